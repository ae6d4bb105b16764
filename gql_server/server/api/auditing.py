"""Ties the API to the audit log: each mutation and route starts a change, and each read names its sessions."""

import asyncio
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from inspect import isawaitable
from typing import Any

from starlette.requests import HTTPConnection

from gql_server.base.errors import BadInput
from gql_server.base.tasks import outlast_outage
from gql_server.base.values import parse_id
from gql_server.catalog.audit.changes import AuditedChange, auditing
from gql_server.catalog.audit.reads import AuditedReader, ReadLog
from gql_server.catalog.auth.caller import Caller
from gql_server.catalog.auth.keys import NAME_CHARACTERS
from gql_server.catalog.usage.calls import ModelCall
from gql_server.conversations.backend import Backend
from gql_server.conversations.experiments.rows import ExperimentResult
from gql_server.conversations.runs.rows import Interrupt, Run
from gql_server.conversations.sessions.rows import Message, Session
from gql_server.storage.db.database import Database, commit_hook
from gql_server.storage.db.paging import Page
from gql_server.storage.feed.entries import Entry

# A turn of the caller's own is no change by an admin, and its message names its author.
_TURNS = ("enqueueMessage", "chat")
_IN_A_SESSION = (Message, Run, Interrupt, ModelCall, Entry)


def _change(caller: Caller, action: str, named: Mapping[str, Any]) -> AuditedChange:
    change = AuditedChange(caller.actor, action, turn_of=caller.scope.subject if action in _TURNS else None)
    if isinstance(id := named.get("id"), str):
        with suppress(BadInput):
            change.target_id = parse_id(id)
    if caller.is_on_behalf:
        change.owner = caller.scope.subject
    elif isinstance(owner := named.get("owner"), str) and len(owner) <= NAME_CHARACTERS:
        change.owner = owner
    return change


async def audit_mutation(
    db: Database, caller: Caller, name: str, arguments: dict[str, Any], resolve: Callable[[], Any]
) -> Any:
    input = arguments.get("input")
    named = arguments | (input if isinstance(input, dict) else getattr(input, "__dict__", {}))
    with auditing(_change(caller, name, named)) as change:
        result = resolve()
        if isawaitable(result):
            result = await result
        await change.record_alone(db)
    return result


def audit_route(request: HTTPConnection, caller: Caller, action: str | None) -> None:
    """Starts the change of a request that may write. It lasts as long as the request's task."""
    task, method = asyncio.current_task(), request.scope.get("method")
    if task and caller.is_audited and method not in ("GET", "HEAD") and "audited_change" not in request.scope:
        change = _change(caller, action or f"{method} {request.url.path}", request.query_params)
        request.scope["audited_change"] = change
        commit_hook.set(change)
        task.add_done_callback(lambda _: change.end())


class SessionReads:
    """Records the sessions of whatever is read for one caller."""

    __slots__ = ("_log", "reader")

    def __init__(self, log: ReadLog, reader: AuditedReader) -> None:
        self._log = log
        self.reader = reader

    async def of_rows(self, values: Iterable[Any]) -> None:
        """Records the reads of these values' sessions. Each may be a row, a list or a page of rows, or anything."""
        await self.of_sessions(set(self._sessions_in(values)))

    async def of_sessions(self, session_ids: set[str]) -> None:
        if session_ids:
            await self._log.record(self.reader, session_ids)

    async def of_events(self, events: list[Any]) -> None:
        """A subscription waits out an outage."""
        await outlast_outage(partial(self.of_rows, events))

    def _sessions_in(self, values: Iterable[Any]) -> Iterator[str]:
        own = self.reader.own
        for value in values:
            if isinstance(value, _IN_A_SESSION):
                if own is None or value.owner != own:
                    yield value.session_id
            elif isinstance(value, Session):
                if value.owner != own:
                    yield value.id
            elif isinstance(value, ExperimentResult) and value.session_id:
                yield value.session_id
            elif isinstance(value, list | Page):
                yield from self._sessions_in(value.rows if isinstance(value, Page) else value)


async def record_read(backend: Backend, caller: Caller, row: Session | Run) -> None:
    """Records a route's read of a session, which passes no loader. Call it before anything is shown."""
    if caller.is_audited:
        await SessionReads(backend.read_log, caller.reader).of_rows([row])
