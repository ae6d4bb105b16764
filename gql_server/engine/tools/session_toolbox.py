"""Gives each tool its session: `ToolContext` reaches the files and the state, and named files become arguments."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import TypeVar

from gql_server.base.values import Json
from gql_server.catalog.agents.rows import Agent
from gql_server.conversations.backend import Backend
from gql_server.conversations.runs.rows import Run
from gql_server.conversations.runs.run_guards import RunGuards
from gql_server.conversations.sessions.rows import Session
from gql_server.engine.tools.interface import Tool, ToolContext
from gql_server.engine.tools.session_access import accessing
from gql_server.engine.tools.tool_files import Encoding, file_parameters, with_advice, with_files
from gql_server.engine.tools.toolbox import Toolbox

_T = TypeVar("_T")


class SessionToolbox:
    """Approvals, guards and the stored call all have a file's name. Only the tool gets its bytes."""

    def __init__(self, backend: Backend, inner: Toolbox) -> None:
        self._backend = backend
        self._inner = inner

    async def tools_for(self, agent: Agent, session: Session, run: Run) -> list[Tool]:
        guards = RunGuards(self._backend, run, agent.guards)
        return [self._in_session(tool, run, guards) for tool in await self._inner.tools_for(agent, session, run)]

    def _in_session(self, tool: Tool, run: Run, guards: RunGuards) -> Tool:
        parameters = file_parameters(tool.spec)
        if not tool.other_names:  # a function takes a file only as a `ToolFile`
            parameters = {name: encoding for name, encoding in parameters.items() if encoding == "OBJECT"}

        with_session = partial(self._with_session, run, guards, tool.spec.name, parameters)
        spec = with_advice(tool.spec, parameters) if parameters else tool.spec
        return replace(tool, spec=spec, call=partial(with_session, tool.call), check=partial(with_session, tool.check))

    async def _with_session(
        self,
        run: Run,
        guards: RunGuards,
        tool_name: str,
        parameters: dict[str, Encoding],
        step: Callable[[dict[str, Json], ToolContext], Awaitable[_T]],
        arguments: dict[str, Json],
        context: ToolContext,
    ) -> _T:
        with accessing(self._backend, run, context.call_id, guards, tool_name) as access:
            files = {
                name: await with_files(arguments[name], encoding, access.read_file)
                for name, encoding in parameters.items()
                if name in arguments
            }
            return await step(arguments | files, context)
