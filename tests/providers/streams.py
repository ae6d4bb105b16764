"""Requests for providers, and ways to read what they yield."""

from contextlib import aclosing

import psutil
import pytest

from gql_server.base.errors import RunFailure
from gql_server.base.values import new_id
from gql_server.conversations.sessions.parts import (
    part_from_columns,
)
from gql_server.engine.providers.interface import HeldBack, HistoryMessage, Request, Text


def part(kind, **fields):
    return part_from_columns(kind, tenant_id="tenant", message_id="message", id=new_id(), **fields)


def call(name, result, *, status="SUCCEEDED", **fields):
    return part(
        "TOOL_CALL", name=name, result=result, status=status, **{"call_id": f"id-{name}", "arguments": {}} | fields
    )


def said(role, *parts):
    return HistoryMessage(new_id(), role, [part("TEXT", text=one) if isinstance(one, str) else one for one in parts])


def request(*history, **fields):
    defaults = {"tenant": "acme", "owner": "ada", "session_id": new_id(), "run_id": new_id(), "agent_handle": "helper"}
    defaults |= {"model": "small", "instructions": "", "settings": {}}
    messages = [said("USER", one) if isinstance(one, str) else one for one in history]
    return Request(history=messages, **defaults | fields)


async def collect(stream):
    """Without the counts of what is held back."""
    async with aclosing(stream):
        return [event async for event in stream if not isinstance(event, HeldBack)]


async def failure_of(stream):
    with pytest.raises(RunFailure) as raised:
        await collect(stream)
    return raised.value


def only(events, *kinds):
    return [event for event in events if isinstance(event, kinds)]


def text_of(events, kind=Text):
    return "".join(event.text for event in only(events, kind))


def is_alive(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
