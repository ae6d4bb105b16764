"""Finds the tools that an agent names, and keeps the connections to tool servers."""

import asyncio
import importlib
import time
from collections import Counter
from dataclasses import replace
from typing import TYPE_CHECKING, Protocol

from gql_server.base.errors import ToolError, misconfigured
from gql_server.base.late_imports import run_importing
from gql_server.base.values import Json, storable_text
from gql_server.base.workspace import Workspace
from gql_server.catalog.agents.rows import Agent
from gql_server.catalog.agents.tool_listings import (
    SEARCH_KNOWLEDGE,
    ToolListing,
    has_server_tool,
    record_listing,
    record_outage,
    sources_of,
)
from gql_server.conversations.backend import Backend
from gql_server.conversations.runs.rows import Run
from gql_server.conversations.sessions.rows import Session
from gql_server.engine.providers.conversation import LONGEST_TOOL_NAME
from gql_server.engine.providers.interface import ToolSpec
from gql_server.engine.tools.files import file_tools
from gql_server.engine.tools.functions import load_function_tool
from gql_server.engine.tools.interface import Tool, ToolContext, ToolResult, ToolServerDown
from gql_server.engine.tools.knowledge import knowledge_tool
from gql_server.engine.tools.memory import memory_tools
from gql_server.engine.tools.names import possible_names
from gql_server.engine.tools.reminders import reminder_tool
from gql_server.engine.tools.staff import human_tool
from gql_server.engine.tools.state import UPDATE_STATE
from gql_server.engine.tools.threads import ToolThreads

if TYPE_CHECKING:
    from gql_server.engine.tools.accounts import Accounts
    from gql_server.engine.tools.mcp_server import McpServer

# A listing is stored again after this time, because another worker may have stored what it saw.
_RECORD_SECONDS = 60


class Toolbox(Protocol):
    async def tools_for(self, agent: Agent, session: Session, run: Run) -> list[Tool]:
        """Gives the tools that the server calls for this run. A wrapper may change them, or their `call`."""


class ConfiguredToolbox:
    """The built-in tools, and the functions and tool servers of the configuration."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._servers: dict[str, McpServer] = {}
        self._accounts: Accounts | None = None
        # What this worker last stored of each server, and when.
        self._recorded: dict[str, tuple[ToolListing, float]] = {}
        config = backend.config
        # Not the loop's own few threads, or slow tools would hold up the worker's name look-ups and file reads.
        self._threads = {name: ToolThreads(name, config.runs.concurrency) for name in config.tools}
        self._functions = {
            name: load_function_tool(name, section, config.directory, self._threads[name])
            for name, section in config.tools.items()
        }

    async def tools_for(self, agent: Agent, session: Session, run: Run) -> list[Tool]:
        config = self._backend.config
        tools = (
            [knowledge_tool(self._backend.db, self._backend.embedder, agent, session, run)]
            if agent.knowledge_base_ids and SEARCH_KNOWLEDGE not in agent.tools
            else []
        )
        if not agent.tools:
            return tools
        workspace = Workspace(config.files.roots, session.accessible_paths)
        built_in = [
            UPDATE_STATE,
            *file_tools(workspace, config.runs.tool_result_bytes),
            *memory_tools(self._backend.db, session, run),
            human_tool(self._backend, run),
        ]
        # A subagent's reminder would start it on its own, free of the approvals that its caller binds it to.
        if not run.parent_id:
            built_in.append(reminder_tool(self._backend, agent, session))
        tools += [tool for tool in built_in if tool.source in agent.tools and tool.source in config.built_in_tools]
        named = [name for name in sources_of(agent) if name not in config.built_in_tools]
        tools += [self._functions[name] for name in named if name in self._functions]
        listings = await asyncio.gather(
            *(self._listing(name, session) for name in named if name not in self._functions)
        )
        taken = {"ask_user", SEARCH_KNOWLEDGE, *(tool.spec.name for tool in tools)}
        chosen = [tool for listing in listings for tool in listing if _is_chosen(tool, agent)]
        return tools + _named_apart(chosen, taken)

    async def close(self) -> None:
        for threads in self._threads.values():
            threads.close()
        if self._accounts:
            await self._accounts.close()
        await asyncio.gather(*(server.close() for server in self._servers.values()))

    async def _listing(self, server: str, session: Session) -> list[Tool]:
        section = self._backend.config.tool_servers.get(server)
        if section and not section.allows(session.tenant_id):
            raise misconfigured(f"This tenant has no tool '{server}'. Edit the agent.")
        return await (self._own_listing(server, session) if section and section.auth else self._shared_listing(server))

    async def _own_listing(self, server: str, session: Session) -> list[Tool]:
        """Lists an owner's tools, and records nothing: what one owner is offered is no other's business."""
        if not self._accounts:
            module = await run_importing(importlib.import_module, "gql_server.engine.tools.accounts")
            self._accounts = self._accounts or module.Accounts(self._backend)
        try:
            return await self._accounts.tools(server, session)
        except ToolServerDown:
            return [_unavailable_tool(server, server)]

    async def _shared_listing(self, server: str) -> list[Tool]:
        """A server that is down gives its last known tools as unavailable ones, or else one under its own name."""
        db, now = self._backend.db, time.monotonic()
        recorded, recorded_at = self._recorded.get(server, (None, now))
        recorded = recorded if now - recorded_at < _RECORD_SECONDS else None
        try:
            tools, problems = await (await self._server(server)).tools()
        except ToolServerDown as down:
            problem = storable_text(f"{down} Runs go without its tools until it answers.")
            if not (recorded and recorded.problems == [problem]):
                recorded = await record_outage(db, server, problem)
                self._recorded[server] = recorded, now
            return [_unavailable_tool(server, name) for name in recorded.tools or [server]]
        names = sorted({name for tool in tools for name in possible_names(tool.source, tool.spec.name)})
        columns = [tool.spec.name for tool in tools], names, problems
        if (listing := ToolListing(server, *(list(map(storable_text, column)) for column in columns))) != recorded:
            await record_listing(db, listing)
            self._recorded[server] = listing, now
        return tools

    async def _server(self, name: str) -> "McpServer":
        if name not in self._servers:
            section = self._backend.config.tool_servers.get(name)
            if section is None:
                raise misconfigured(
                    f"This worker has no tool '{name}'. Add it to the configuration, or edit the agent."
                )
            # The SDK takes a second to import.
            module = await run_importing(importlib.import_module, "gql_server.engine.tools.mcp_server")
            self._servers.setdefault(name, module.McpServer(name, section, self._backend.config.directory))
        return self._servers[name]


def _is_chosen(tool: Tool, agent: Agent) -> bool:
    stands_for_all = tool.is_sign_in or (not tool.is_available and tool.spec.name == tool.source)
    return stands_for_all or has_server_tool(agent, tool.source, tool.spec.name)


def _unavailable_tool(server: str, name: str) -> Tool:
    async def call(arguments: dict[str, Json], context: ToolContext) -> ToolResult:
        raise ToolError(f"Tool server '{server}' is unavailable. The call was not made.")

    return Tool(ToolSpec(name, "", {"type": "object"}), server, call, is_available=False)


def _named_apart(tools: list[Tool], taken: set[str]) -> list[Tool]:
    """Every party to a clash gets its server's name in front, so no name moves from one server to another."""
    uses = Counter([*taken, *(tool.spec.name for tool in tools)])
    named = []
    for tool in tools:
        _, plain, prefixed, _ = other_names = possible_names(tool.source, tool.spec.name)
        name = stem = plain if uses[tool.spec.name] == 1 else prefixed
        number = 1
        while name in taken or (name != tool.spec.name and name in uses):
            number += 1
            name = f"{stem[: LONGEST_TOOL_NAME - 6]}_{number}"
        taken.add(name)
        named.append(replace(tool, spec=replace(tool.spec, name=name), other_names=other_names))
    return named
