"""One MCP server: a connection that all runs of a worker share, made again when it breaks."""

import asyncio
import logging
import sys
import time
from collections.abc import Coroutine
from contextlib import AsyncExitStack, suppress
from contextvars import Context
from functools import partial
from pathlib import Path
from typing import Any

import httpx2
from mcp import Client, MCPError, StdioServerParameters, types
from mcp.client.oauth import AuthorizationRequiredError, OAuthError
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.client.subscriptions import SubscriptionLost
from mcp.shared.exceptions import ConnectionClosedError

from gql_server.base.config import MIB, CallRules, ToolServer
from gql_server.base.errors import CallInDoubt, RunFailure, ToolError
from gql_server.base.http_faults import root_cause
from gql_server.base.processes.launching import environment, kept_command, passed_secrets
from gql_server.base.values import Json, as_text
from gql_server.engine.providers.failures import mask, read_key, redact
from gql_server.engine.providers.interface import ToolSpec
from gql_server.engine.tools.asking import AnswerRequired
from gql_server.engine.tools.interface import Tool, ToolContext, ToolResult, ToolServerDown
from gql_server.engine.tools.mcp_calls import McpCall, with_tasks
from gql_server.engine.tools.mcp_listings import ServerTools, list_tools, needs_task, without_odd_tools
from gql_server.engine.tools.mcp_questions import OpenCalls
from gql_server.engine.tools.mcp_results import read_result

logger = logging.getLogger(__name__)

# Long enough for `npx` or `uvx` to fetch the server.
_ANSWER_SECONDS = 60
_EVENT_BYTES = 64 * MIB
# How long a run waits for a server's tools, before it goes on without them.
_WAIT_SECONDS_FOR_URL = 5
_WAIT_SECONDS_FOR_COMMAND = 20
_LONGEST_PAUSE_SECONDS = 30
# A server without sessions may promise to announce changes, and have no way to.
_LISTING_SECONDS = 60
_USUAL_RULES = CallRules()
_CALLER_KEY = "gql-server/caller"


class McpServer:
    def __init__(self, name: str, section: ToolServer, directory: Path, auth: httpx2.Auth | None = None) -> None:
        """With one owner's `auth`, a listing or a call raises `AuthorizationRequiredError` if that is refused."""
        self._name = name
        self._auth = auth
        self._section = section
        self._directory = directory
        self._label = f"Tool server '{name}'"
        self._secrets = passed_secrets(section.pass_env)
        # Why it is down, until an attempt in the background reaches it.
        self._outage: str | None = None
        self._connection: _Connection | None = None
        self._tasks: set[asyncio.Task[None]] = set()

    async def tools(self) -> tuple[list[Tool], list[str]]:
        """Lists its tools, and why others are left out. Raises `ToolServerDown`, at once if that is known already."""
        connection, listing = await self._connection_in_time()
        tools = [
            Tool(
                ToolSpec(tool.name, tool.description or "", tool.input_schema),
                self._name,
                partial(self.call, tool.name),
                server_instructions=connection.ready.result().instructions or "",
                read_only=bool(tool.annotations and tool.annotations.read_only_hint),
                rules=self._rules_for(tool),
            )
            for tool in listing.tools
        ]
        unknown = sorted(self._section.tools.keys() - {tool.name for tool in listing.tools})
        problems = [*listing.problems, *(f"has no tool {name!r}, which its configuration names." for name in unknown)]
        return tools, [redact(f"{self._label} {problem}", self._secrets) for problem in problems]

    def _rules_for(self, tool: types.Tool) -> CallRules:
        rules = self._section.tools.get(tool.name, _USUAL_RULES)
        is_hinted = rules.background and tool.annotations and tool.annotations.idempotent_hint
        return rules.model_copy(update={"idempotent": True}) if is_hinted else rules

    async def _pass_on_progress(
        self, context: ToolContext, progress: float, total: float | None, message: str | None
    ) -> None:
        context.report_progress(progress / total if total else None, message and mask(message, self._secrets))

    async def close(self) -> None:
        for task in self._tasks:
            if not task.cancelling():
                task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def call(self, name: str, arguments: dict[str, Json], context: ToolContext) -> ToolResult:
        try:
            connection, listing = await self._checked_connection(for_call=True)
        except ToolServerDown:
            raise ToolError(f"{self._label} could not be reached. The call was not made.") from None
        client = connection.ready.result()
        caller = context.for_another_server(self._section.send_caller)
        meta: Json = {_CALLER_KEY: caller | {"callId": context.call_id}} if caller else None
        call = McpCall(client, self._name, name, arguments, meta, partial(self._pass_on_progress, context))
        is_task = any(tool.name == name and needs_task(tool) for tool in listing.tools)
        connection.calls += 1
        try:
            with connection.open_calls.including(context):
                result = await (call.as_task() if is_task else call.in_rounds())
        except (AuthorizationRequiredError, AnswerRequired, ToolError):
            raise
        except OAuthError as error:
            raise ToolError(f"{self._label} could not be signed in to: {error}. The call was not made.") from None
        except Exception as error:
            if isinstance(error, MCPError) and not isinstance(error, ConnectionClosedError):
                raise ToolError(self._cause(error)) from None
            raise CallInDoubt(
                f"{self._label} failed during the call: {self._cause(error)}. Whether the call took effect is unknown."
            ) from None
        finally:
            connection.calls -= 1
            self._close_if_retired(connection)
        read = read_result(result)
        if result.is_error:
            raise ToolError(
                mask(read.text or as_text(read.value), self._secrets) or "The tool failed, and gave no reason."
            )
        try:
            await client.session.validate_tool_result(name, result)
        except RuntimeError as error:
            cause = redact(str(error).partition("\n")[0], self._secrets)
            raise CallInDoubt(f"The call was made, but its result does not fit the tool's schema. {cause}") from None
        return read

    async def _connection_in_time(self) -> tuple["_Connection", ServerTools]:
        if self._outage:
            raise ToolServerDown(self._outage)
        section = self._section
        seconds = section.wait_seconds or (_WAIT_SECONDS_FOR_URL if section.url else _WAIT_SECONDS_FOR_COMMAND)
        try:
            async with asyncio.timeout(seconds):
                return await self._checked_connection(for_call=False)
        except TimeoutError:
            cause = f"{self._label} did not answer within {seconds:g} seconds (wait_seconds)."
        except ToolServerDown as down:
            cause = str(down)
        if not self._outage:
            logger.warning("%s Agents go without its tools until it answers.", cause)
            self._outage = cause
            self._spawn(self._await_return(seconds if section.url else _ANSWER_SECONDS))
        raise ToolServerDown(cause)

    async def _await_return(self, patience: float) -> None:
        """A request to a URL may be lost for good, so the first tries give up soon. Later ones allow a slow server."""
        pause = 0.5
        while self._outage:
            try:
                await self._checked_connection(for_call=False, seconds=patience)
            except ToolServerDown:
                patience = min(2 * patience, _ANSWER_SECONDS)
                await asyncio.sleep(pause := min(2 * pause, _LONGEST_PAUSE_SECONDS))
            except AuthorizationRequiredError:
                self._outage = None
            else:
                logger.info("%s answers again", self._label)
                self._outage = None

    async def _checked_connection(
        self, *, for_call: bool, seconds: float = _ANSWER_SECONDS
    ) -> tuple["_Connection", ServerTools]:
        """A ping or a listing is safe to repeat and a call is not, so it is those that find a connection dead."""
        while True:
            connection = self._connection = self._connection or self._connect()
            was_open = connection.ready.done()
            connection.calls += 1
            try:
                async with asyncio.timeout(seconds):
                    return connection, await connection.check(for_call=for_call)
            except Exception as error:
                if self._connection is connection:
                    self._connection = None
                if isinstance(refusal := _first_error(error), AuthorizationRequiredError):
                    raise refusal from None
                if isinstance(error, RunFailure):
                    raise ToolServerDown(error.message) from None
                if not was_open:
                    cause = connection.refusal or f"could not be reached: {self._cause(error)}."
                    raise ToolServerDown(f"{self._label} {cause}") from None
            finally:
                connection.calls -= 1
                self._close_if_retired(connection)

    def _connect(self) -> "_Connection":
        connection = _Connection(OpenCalls(self._name))
        connection.task = self._spawn(self._hold(connection))
        return connection

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work, context=Context())  # it outlives the run that happens to start it
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def _close_if_retired(self, connection: "_Connection") -> None:
        if connection is not self._connection and not connection.calls:
            connection.task.cancel()

    async def _hold(self, connection: "_Connection") -> None:
        """The SDK's contexts must be entered and left by one task, which therefore cannot be a run's."""
        ready = connection.ready
        try:
            async with AsyncExitStack() as stack:
                ready.set_result(await self._open(stack, connection))
                await connection.watch_for_changes()
                await asyncio.Future()
        except Exception as error:
            if ready.done():
                logger.warning("%s is disconnected: %s", self._label, self._cause(error))
            else:
                ready.set_exception(error)
                ready.exception()  # Its waiters may all have been cancelled.

    async def _open(self, stack: AsyncExitStack, connection: "_Connection") -> Client:
        section = self._section
        if section.command:
            program, *arguments = kept_command(section.command, self._directory, self._label)
            parameters = StdioServerParameters(
                command=program, args=arguments, env=environment(section.pass_env), cwd=self._directory
            )
            transport = stdio_client(parameters, errlog=sys.__stderr__ or sys.stderr)
        else:
            assert section.url
            keys = [read_key(section.api_key_env, self._label)] if section.api_key_env else []
            self._secrets = keys + passed_secrets(section.pass_env)
            http = await asyncio.to_thread(
                httpx2.AsyncClient,
                headers=[("Authorization", f"Bearer {key}") for key in keys],
                auth=self._auth,
                event_hooks={"request": [self._note_token], "response": [connection.note_status]},
                timeout=httpx2.Timeout(None, connect=10),
                limits=httpx2.Limits(max_connections=None, keepalive_expiry=2),
            )
            await stack.enter_async_context(http)
            transport = streamable_http_client(
                section.url, http_client=http, max_sse_event_size=_EVENT_BYTES, keep_open_on_network_error=True
            )
        client = Client(
            transport,
            cache=None,
            validate_tool_results=False,
            message_handler=connection.receive,
            elicitation_callback=connection.open_calls.ask,
            middleware=[without_odd_tools, with_tasks],
        )
        return await stack.enter_async_context(client)

    async def _note_token(self, request: httpx2.Request) -> None:
        """An owner's token changes when it is refreshed. An error may quote this one, or the one before."""
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if self._auth and token and token not in self._secrets:
            self._secrets = [token, *self._secrets[:1]]

    def _cause(self, error: BaseException) -> str:
        if isinstance(error := _first_error(error), OAuthError):
            return redact(str(error), self._secrets)
        if isinstance(error, MCPError | RunFailure) and not error.__cause__:
            return redact(error.message, self._secrets)
        return root_cause(error)


class _Connection:
    task: asyncio.Task[None]

    def __init__(self, open_calls: OpenCalls) -> None:
        self.open_calls = open_calls
        self.ready: asyncio.Future[Client] = asyncio.Future()
        # Requests in flight. A connection that was replaced stays open until they end.
        self.calls = 0
        # What was wrong with the last HTTP answer, whose status the SDK does not pass on.
        self.refusal: str | None = None
        self._listing: ServerTools | None = None
        self._listed_at = 0.0
        self._changed_at = 0.0
        self._announces_changes = False

    async def check(self, *, for_call: bool) -> ServerTools:
        """Makes one request, and returns the tools. They are listed again only if a new run may find them changed."""
        client, now = await asyncio.shield(self.ready), time.monotonic()
        is_current = self._announces_changes and self._listed_at > max(self._changed_at, now - _LISTING_SECONDS)
        if self._listing is not None and (for_call or is_current):
            await _ping(client)
        else:
            self._listing, self._listed_at = await list_tools(client), now
        return self._listing

    async def note_status(self, response: httpx2.Response) -> None:
        if response.request.method == "POST":
            status = response.status_code
            advice = " Check the key that api_key_env names." if status in (401, 403) else ""
            self.refusal = f"answered HTTP {status}.{advice}" if status >= 400 else None

    async def receive(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self._changed_at = time.monotonic()

    async def watch_for_changes(self) -> None:
        client = self.ready.result()
        if not ((tools := client.server_capabilities.tools) and tools.list_changed):
            return
        if _has_handshake(client):  # such a server sends its notifications unasked
            self._announces_changes = True
            return
        with suppress(MCPError, SubscriptionLost):
            async with client.listen(tools_list_changed=True) as changes:
                self._announces_changes, self._changed_at = bool(changes.honored.tools_list_changed), time.monotonic()
                async for _ in changes:
                    self._changed_at = time.monotonic()
        self._announces_changes = False


def _first_error(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


def _has_handshake(client: Client) -> bool:
    """Whether it speaks a protocol version before 2026-07-28, which dropped the handshake and `ping`."""
    return client.session.discover_result is None


async def _ping(client: Client) -> None:
    if not _has_handshake(client):
        await client.session.send_discover(client.protocol_version)
        return
    try:
        await client.session.send_ping()
    except MCPError as error:
        if error.code != types.METHOD_NOT_FOUND:
            raise
