"""The operator's own async function or pydantic-ai agent, named by its import path."""

import asyncio
import inspect
import logging
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing
from copy import deepcopy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

from gql_server.base.config import PythonProvider
from gql_server.base.errors import RunFailure, misconfigured
from gql_server.base.targets import import_target
from gql_server.conversations.sessions.parts import (
    calls_among,
)
from gql_server.conversations.sessions.rows import Role
from gql_server.engine.providers.failures import agent_error, redact
from gql_server.engine.providers.history import call_id_of, files_in, in_words, jsonable, steps_of
from gql_server.engine.providers.interface import (
    FileKind,
    HistoryMessage,
    Provider,
    ProviderEvent,
    Reasoning,
    Request,
    Text,
    ToolFinished,
    ToolStarted,
    Usage,
)
from gql_server.engine.providers.python.turn import Turn, TurnCall, TurnFile, TurnMessage

logger = logging.getLogger(__name__)

_ROLES: dict[Role, Literal["system", "user", "assistant"]] = {
    "SYSTEM": "system",
    "USER": "user",
    "ASSISTANT": "assistant",
}
_Reply = Callable[[Request, Turn], AsyncGenerator[ProviderEvent, None]]


class PythonAgent(Provider):
    is_model = False

    def __init__(self, name: str, reply: _Reply) -> None:
        self._name = name
        self._reply = reply

    async def file_kinds(self, model: str) -> frozenset[FileKind]:
        return frozenset({"image", "pdf"})

    async def stream(self, request: Request) -> AsyncGenerator[ProviderEvent, None]:
        try:
            async with aclosing(self._reply(request, _turn(request))) as events:
                async for event in events:
                    yield event
        except RunFailure:
            raise
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            # An agent that awaits a task which it cancelled raises this too, though nobody cancelled the run.
            if isinstance(error, asyncio.CancelledError) and (task := asyncio.current_task()) and task.cancelling():
                raise
            logger.exception("Provider '%s' raised an exception", self._name)
            raise agent_error(self._name, _describe(error)) from None


def _import_target(name: str, target: str, directory: Path) -> Any:
    try:
        return import_target(target, directory)
    except (Exception, SystemExit) as error:
        logger.exception("Provider '%s' could not import its target", name)
        raise misconfigured(f"Provider '{name}' could not import {target}. {_describe(error)}") from None


def is_function(name: str, section: PythonProvider, directory: Path) -> bool:
    target = _import_target(name, section.target, directory)
    return inspect.iscoroutinefunction(target) or inspect.isasyncgenfunction(target)


def load_target(name: str, section: PythonProvider, directory: Path) -> Provider:
    target = _import_target(name, section.target, directory)
    if is_function(name, section, directory):
        if section.deps:
            raise misconfigured(f"Provider '{name}': deps is only for a pydantic-ai agent. Remove it.")
        return PythonAgent(name, lambda _, turn: _function_events(target, turn))

    from gql_server.engine.providers.python import pydantic_agent

    if pydantic_agent.is_agent(target):
        make_deps = _import_target(name, section.deps, directory) if section.deps else lambda turn: turn
        return PythonAgent(name, partial(pydantic_agent.agent_events, name, target, make_deps))
    raise misconfigured(f"Provider '{name}': {section.target} is neither an async function nor a pydantic-ai agent.")


async def _function_events(function: Callable[[Turn], Any], turn: Turn) -> AsyncGenerator[ProviderEvent, None]:
    outcome = function(turn)
    if inspect.isasyncgen(outcome):
        async with aclosing(outcome):
            async for item in outcome:
                yield _event(item)
    elif (reply := await outcome) is not None:
        yield _event(reply)


def _event(item: object) -> ProviderEvent:
    match item:
        case str():
            return Text(item)
        case Reasoning(str()) | Usage(int(), int()):
            return item
        case ToolStarted(str(), str()):
            return replace(item, arguments=jsonable(item.arguments))
        case ToolFinished(str()):
            return replace(item, result=jsonable(item.result))
    raise TypeError(f"An agent gives str, Reasoning, ToolStarted, ToolFinished or Usage, not {item!r:.100}.")


def _turn(request: Request) -> Turn:
    history = [(_ROLES[message.role], in_words(message.parts)) for message in request.history]
    last = max((place for place, (role, _) in enumerate(history) if role == "user"), default=None)
    own = [part for said in request.history[-1:] if said.role == "ASSISTANT" for part in calls_among(said.parts)]
    files = [] if last is None else files_in(request.history[last])
    return Turn(
        files=[TurnFile(name=file.name, media_type=file.media_type, content=file.content) for file in files],
        text="" if last is None else history[last][1],
        history=history[:last],
        instructions=request.instructions,
        configuration=deepcopy(request.settings),
        agent=request.agent_handle,
        model=request.model,
        tenant=request.tenant,
        owner=request.owner,
        claims=deepcopy(request.claims),
        private_metadata=deepcopy(request.private_metadata),
        untrusted_context=deepcopy(request.untrusted_context),
        session_id=request.session_id,
        run_id=request.run_id,
        accessible_paths=request.accessible_paths,
        finished_calls={part.call_id: part.result for part in own if part.status in ("SUCCEEDED", "FAILED")},
        messages=[message for said in request.history for message in _turn_messages(said)],
    )


def _turn_messages(message: HistoryMessage) -> Iterator[TurnMessage]:
    if message.role != "ASSISTANT":
        yield TurnMessage(role=_ROLES[message.role], text=in_words(message.parts))
        return
    for step in steps_of(message):
        calls = [
            TurnCall(
                id=call_id_of(call),
                name=call.name,
                arguments=deepcopy(call.arguments),
                result=deepcopy(call.result),
                failed=call.status != "SUCCEEDED",
            )
            for call in step.calls
        ]
        yield TurnMessage(role="assistant", text=in_words(step.said), calls=calls)


def _describe(error: BaseException) -> str:
    return redact(f"{type(error).__name__}: {error}")
