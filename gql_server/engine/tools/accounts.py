"""The tool servers with `auth = "user"`: each owner has a connection, a token and a list of tools of their own."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial

from mcp.client.oauth import AuthorizationRequiredError, Challenge, OAuthError

from gql_server.base.errors import ToolError
from gql_server.base.tasks import outlast_outage
from gql_server.base.values import Json
from gql_server.catalog.auth.guests import present_owner
from gql_server.catalog.credentials.oauth import LINK_SECONDS, auth_for, start_sign_in
from gql_server.catalog.credentials.rows import Slot
from gql_server.conversations.backend import Backend
from gql_server.conversations.sessions.rows import Session
from gql_server.engine.providers.interface import ToolSpec
from gql_server.engine.tools.interface import SignInRequired, Tool, ToolContext, ToolResult
from gql_server.engine.tools.mcp_server import McpServer

logger = logging.getLogger(__name__)

_IDLE_SECONDS = 300


@dataclass(slots=True)
class _Kept:
    server: McpServer
    # The listings and calls that are under way.
    uses: int = 0
    expiry: asyncio.TimerHandle | None = None


class Accounts:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        # By the credential's id, so that a new token gets a new connection. The one used longest ago is first.
        self._kept: dict[str, _Kept] = {}
        self._closing: set[asyncio.Task[None]] = set()

    async def tools(self, name: str, session: Session) -> list[Tool]:
        """The server's tools for the session's owner, or else one that asks to sign in. Raises `ToolServerDown`."""
        # Such an owner stands for many people, who must not all act as the one who signed in.
        if not session.owner or session.person_key:
            return [_sign_in_tool(name, _refuse_shared_owner)]
        slot = Slot(session.tenant_id, session.owner, "TOOL_SERVER", name)
        try:
            async with self._server(slot) as server:
                tools, problems = await server.tools()
        except AuthorizationRequiredError as refusal:
            return [_sign_in_tool(name, partial(self._ask_to_sign_in, slot, refusal.challenge))]
        for problem in problems:
            logger.debug("%s", problem)
        return [replace(tool, call=partial(self._call, slot, tool.spec.name)) for tool in tools]

    async def close(self) -> None:
        for id in list(self._kept):
            self._drop(id)
        await asyncio.gather(*self._closing)

    async def _call(self, slot: Slot, name: str, arguments: dict[str, Json], context: ToolContext) -> ToolResult:
        try:
            async with self._server(slot) as server:
                return await server.call(name, arguments, context)
        except AuthorizationRequiredError as refusal:
            raise await self._sign_in_for(slot, refusal.challenge) from None

    async def _ask_to_sign_in(
        self, slot: Slot, challenge: Challenge | None, arguments: dict[str, Json], context: ToolContext
    ) -> ToolResult:
        raise await self._sign_in_for(slot, challenge)

    async def _sign_in_for(self, slot: Slot, challenge: Challenge | None) -> Exception:
        """Asks for a sign-in. Without `oauth` there is no link, and the run waits for the app to store a token."""
        if not self._backend.config.tool_servers[slot.name].oauth:
            return SignInRequired(slot.name)
        # A link works only for the owner for whom it was made.
        slot = slot._replace(owner=await present_owner(self._backend.db, slot.tenant, slot.owner))
        try:
            return SignInRequired(
                slot.name, await start_sign_in(self._backend.credentials, slot, challenge), LINK_SECONDS
            )
        except OAuthError as error:
            logger.warning("No link to sign in to tool server '%s' could be made: %s", slot.name, error)
            return ToolError(f"The user can't sign in to '{slot.name}' at present. The call was not made.")

    @asynccontextmanager
    async def _server(self, slot: Slot) -> AsyncIterator[McpServer]:
        """The credential is read each time, so one that was deleted on any replica is not used again."""
        credentials, config = self._backend.credentials, self._backend.config
        credential = await outlast_outage(partial(credentials.find, slot))
        if credential is None:
            raise AuthorizationRequiredError
        if not (kept := self._kept.pop(credential.id, None)):
            if not (auth := auth_for(credentials, credential)):
                raise AuthorizationRequiredError
            kept = _Kept(McpServer(slot.name, config.tool_servers[slot.name], config.directory, auth))
        self._kept[credential.id] = kept
        kept.uses += 1
        if kept.expiry:
            kept.expiry.cancel()
        try:
            yield kept.server
        finally:
            kept.uses -= 1
            if not kept.uses and credential.id in self._kept:
                kept.expiry = asyncio.get_running_loop().call_later(_IDLE_SECONDS, self._drop, credential.id)
                self._drop_surplus()

    def _drop_surplus(self) -> None:
        if (surplus := len(self._kept) - self._backend.config.runs.account_connections) > 0:
            for id in [id for id, kept in self._kept.items() if not kept.uses][:surplus]:
                self._drop(id)

    def _drop(self, id: str) -> None:
        kept = self._kept.pop(id)
        if kept.expiry:
            kept.expiry.cancel()
        self._closing.add(task := asyncio.create_task(kept.server.close()))
        task.add_done_callback(self._closing.discard)


def _sign_in_tool(server: str, call: Callable[[dict[str, Json], ToolContext], Awaitable[ToolResult]]) -> Tool:
    description = (
        f"Ask the user to sign in to {server}, and wait until they have. "
        f"You get the tools of {server} only after that, so call this when the user wants something done there."
    )
    spec = ToolSpec(f"sign_in_to_{server}", description, {"type": "object", "properties": {}})
    return Tool(spec, server, call, read_only=True, is_sign_in=True)


async def _refuse_shared_owner(arguments: dict[str, Json], context: ToolContext) -> ToolResult:
    raise ToolError("Nobody can sign in here, because this session is not one user's own.")
