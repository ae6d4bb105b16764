"""The wrapper of a `Toolbox` that has the run's guards judge all that a tool says, before it is stored."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial

from gql_server.base.errors import ToolError
from gql_server.base.values import Json, storable_json
from gql_server.catalog.agents.rows import Agent
from gql_server.conversations.backend import Backend
from gql_server.conversations.runs.rows import Run
from gql_server.conversations.runs.run_guards import RunGuards, withheld
from gql_server.conversations.sessions.rows import Session
from gql_server.engine.tools.asking import ASKER, AnswerRequired, Asker, UserAnswer
from gql_server.engine.tools.interface import Tool, ToolContext, ToolResult
from gql_server.engine.tools.toolbox import Toolbox


class GuardedToolbox:
    def __init__(self, backend: Backend, toolbox: Toolbox) -> None:
        self._backend = backend
        self._toolbox = toolbox

    async def tools_for(self, agent: Agent, session: Session, run: Run) -> list[Tool]:
        tools = await self._toolbox.tools_for(agent, session, run)
        if not agent.guards:
            return tools
        guards = RunGuards(self._backend, run, agent.guards)
        return [
            replace(
                tool,
                call=partial(_call, guards, tool),
                check=partial(_check, guards, tool),
                judge_progress=partial(_passed, guards, tool.spec.name),
            )
            for tool in tools
        ]


@asynccontextmanager
async def _judging_errors(guards: RunGuards, name: str) -> AsyncIterator[None]:
    try:
        yield
    except ToolError as error:
        judgement = await guards.judge("result", str(error), name)
        error.args = ("The call failed, and a guard withheld the cause." if judgement.refusal else judgement.value,)
        raise


async def _passed(guards: RunGuards, name: str, text: str) -> str | None:
    judgement = await guards.judge("result", text, name)
    return None if judgement.refusal else str(judgement.value)


@asynccontextmanager
async def _judging_questions(guards: RunGuards, name: str) -> AsyncIterator[None]:
    """A tool asks its user either while its call is open, or by ending the call unfinished."""

    async def ask(asker: Asker, request: dict[str, Json]) -> UserAnswer:
        question = await _passed(guards, name, request["question"])
        return UserAnswer("cancel") if question is None else await asker.ask(request | {"question": question})

    asker = ASKER.get()
    token = ASKER.set(replace(asker, ask=partial(ask, asker)) if asker else None)
    try:
        yield
    except AnswerRequired as required:
        if (question := await _passed(guards, name, required.request["question"])) is None:
            raise ToolError("The call was left unfinished, because a guard withheld its question.") from None
        required.request = required.request | {"question": question}
        raise
    finally:
        ASKER.reset(token)


async def _check(guards: RunGuards, tool: Tool, arguments: dict[str, Json], context: ToolContext) -> None:
    async with _judging_errors(guards, tool.spec.name):
        await tool.check(arguments, context)


async def _call(guards: RunGuards, tool: Tool, arguments: dict[str, Json], context: ToolContext) -> ToolResult:
    name = tool.spec.name
    async with _judging_questions(guards, name), _judging_errors(guards, name):
        result = await tool.call(arguments, context)
    value = await guards.judge("result", storable_json(result.value), name)
    if value.refusal:
        return ToolResult(withheld(value))
    if not result.text:
        return replace(result, value=value.value)
    text = await guards.judge("result", result.text, name)
    return ToolResult(withheld(text)) if text.refusal else replace(result, value=value.value, text=text.value)
