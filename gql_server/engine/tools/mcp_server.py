"""One MCP server: a connection that all runs of a worker share, made again when it breaks."""

import asyncio
import base64
import logging
import sys
import time
from contextlib import AsyncExitStack, suppress
from functools import partial
from pathlib import Path

import httpx2
import orjson
from mcp import Client, MCPError, StdioServerParameters, types
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.client.subscriptions import SubscriptionLost
from mcp.shared.exceptions import ConnectionClosedError

from gql_server.base.config import MIB, ToolServer
from gql_server.base.errors import RunFailure, ToolError
from gql_server.base.http_faults import root_cause
from gql_server.base.processes.launching import environment, kept_command, passed_secrets
from gql_server.base.values import Json
from gql_server.engine.providers.failures import mask, read_key, redact
from gql_server.engine.providers.interface import ToolSpec
from gql_server.engine.tools.interface import Tool, ToolContext, ToolImage, ToolResult

logger = logging.getLogger(__name__)

# Long enough for `npx` or `uvx` to fetch the server.
_ANSWER_SECONDS = 60
_EVENT_BYTES = 64 * MIB
_LISTING_PAGES = 100
# A server without sessions may promise to announce changes, and have no way to.
_LISTING_SECONDS = 60
_CALLER_KEY = "gql-server/caller"


class McpServer:
    def __init__(self, name: str, section: ToolServer, directory: Path) -> None:
        self._name = name
        self._section = section
        self._directory = directory
        self._label = f"Tool server '{name}'"
        self._keys = [read_key(section.api_key_env, self._label)] if section.api_key_env else []
        self._secrets = self._keys + passed_secrets(section.pass_env)
        self._connection: _Connection | None = None
        self._tasks: set[asyncio.Task[None]] = set()

    async def tools(self) -> list[Tool]:
        connection, listing = await self._checked_connection(for_call=False)
        return [
            Tool(
                ToolSpec(tool.name, tool.description or "", tool.input_schema),
                self._name,
                partial(self._call, tool.name),
                server_instructions=connection.ready.result().instructions or "",
                read_only=bool(tool.annotations and tool.annotations.read_only_hint),
            )
            for tool in listing
        ]

    async def close(self) -> None:
        for task in self._tasks:
            if not task.cancelling():
                task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _call(self, name: str, arguments: dict[str, Json], context: ToolContext) -> ToolResult:
        try:
            connection, _ = await self._checked_connection(for_call=True)
        except RunFailure as failure:
            raise ToolError(f"{failure.message} The call was not made.") from None
        client = connection.ready.result()
        caller = context.for_another_server(self._section.send_caller)
        meta: Json = {_CALLER_KEY: caller | {"callId": context.call_id}} if caller else None
        connection.calls += 1
        try:
            result = await client.call_tool(name, arguments, meta=meta)
        except Exception as error:
            if isinstance(error, MCPError) and not isinstance(error, ConnectionClosedError):
                raise ToolError(self._cause(error)) from None
            raise ToolError(
                f"{self._label} failed during the call: {self._cause(error)}. Whether the call took effect is unknown."
            ) from None
        finally:
            connection.calls -= 1
            self._close_if_retired(connection)
        text = "\n".join(map(_block_text, result.content))
        if result.is_error:
            raise ToolError(mask(text, self._secrets) or "The tool failed, and gave no reason.")
        try:
            await client.session.validate_tool_result(name, result)
        except RuntimeError as error:
            cause = redact(str(error).partition("\n")[0], self._secrets)
            raise ToolError(f"The call was made, but its result does not fit the tool's schema. {cause}") from None
        value = _value(result.structured_content, text)
        images = [block for block in result.content if isinstance(block, types.ImageContent)]
        decoded = tuple(ToolImage(image.mime_type, base64.b64decode(image.data)) for image in images)
        return ToolResult(value, "" if _says_the_same(text, value) else text, decoded)

    async def _checked_connection(self, *, for_call: bool) -> tuple["_Connection", list[types.Tool]]:
        """A ping or a listing is safe to repeat and a call is not, so it is those that find a connection dead."""
        while True:
            connection = self._connection = self._connection or self._connect()
            was_open = connection.ready.done()
            connection.calls += 1
            try:
                async with asyncio.timeout(_ANSWER_SECONDS):
                    return connection, await connection.check(for_call=for_call)
            except Exception as error:
                if self._connection is connection:
                    self._connection = None
                if isinstance(error, RunFailure):
                    raise
                if not was_open:
                    message = f"{self._label} could not be reached: {self._cause(error)}."
                    raise RunFailure("TOOL_SERVER_UNAVAILABLE", message, transient=True) from None
            finally:
                connection.calls -= 1
                self._close_if_retired(connection)

    def _connect(self) -> "_Connection":
        connection = _Connection()
        task = connection.task = asyncio.create_task(self._hold(connection))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return connection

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
            logger.warning("%s is disconnected: %s", self._label, self._cause(error))
            if not ready.done():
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
            http = await asyncio.to_thread(
                httpx2.AsyncClient,
                headers=[("Authorization", f"Bearer {key}") for key in self._keys],
                timeout=httpx2.Timeout(None, connect=10),
                limits=httpx2.Limits(max_connections=None, keepalive_expiry=2),
            )
            await stack.enter_async_context(http)
            transport = streamable_http_client(
                section.url, http_client=http, max_sse_event_size=_EVENT_BYTES, keep_open_on_network_error=True
            )
        client = Client(transport, cache=None, validate_tool_results=False, message_handler=connection.receive)
        return await stack.enter_async_context(client)

    def _cause(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, MCPError | RunFailure) and not error.__cause__:
            return redact(error.message, self._secrets)
        return root_cause(error)


class _Connection:
    task: asyncio.Task[None]

    def __init__(self) -> None:
        self.ready: asyncio.Future[Client] = asyncio.Future()
        # Requests in flight. A connection that was replaced stays open until they end.
        self.calls = 0
        self._listing: list[types.Tool] | None = None
        self._listed_at = 0.0
        self._changed_at = 0.0
        self._announces_changes = False

    async def check(self, *, for_call: bool) -> list[types.Tool]:
        """Makes one request, and returns the tools. They are listed again only if a new run may find them changed."""
        client, now = await asyncio.shield(self.ready), time.monotonic()
        is_current = self._announces_changes and self._listed_at > max(self._changed_at, now - _LISTING_SECONDS)
        if self._listing is not None and (for_call or is_current):
            await _ping(client)
        else:
            self._listing, self._listed_at = await _list_tools(client), now
        return self._listing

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


async def _list_tools(client: Client) -> list[types.Tool]:
    tools, cursor = [], None
    for _ in range(_LISTING_PAGES):
        page = await client.list_tools(cursor=cursor)
        tools += page.tools
        if not (cursor := page.next_cursor):
            break
    return tools


def _block_text(block: types.ContentBlock) -> str:
    match block:
        case types.TextContent(text=text) | types.EmbeddedResource(resource=types.TextResourceContents(text=text)):
            return text
        case types.ImageContent():
            return "[The tool gave an image. If you can see images, it follows this result.]"
        case types.ResourceLink():
            return f"[{block.name}]({block.uri})"
    return f"[The tool gave {block.type} content, which is left out.]"


def _value(structured: Json, text: str) -> Json:
    match structured:
        case None:
            return text
        # How the official SDKs wrap a value that is no object.
        case {"result": value} if len(structured) == 1:
            return value
    return structured


def _says_the_same(text: str, value: Json) -> bool:
    """Most servers send their structured content as text too, and that need not be stored twice."""
    with suppress(orjson.JSONDecodeError):
        return bool(text == value or orjson.loads(text) == value)
    return False
