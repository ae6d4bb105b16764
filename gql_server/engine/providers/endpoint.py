"""A configured URL that answers a JSON request with server-sent events."""

import asyncio
import io
import urllib.request
from collections import deque
from collections.abc import AsyncGenerator, Callable
from contextlib import suppress
from types import SimpleNamespace

import aiohttp
import orjson
from yarl import URL

from gql_server.base.config import MIB
from gql_server.base.errors import RunFailure, misconfigured
from gql_server.base.http_faults import parse_retry_after, root_cause
from gql_server.base.tracing import trace_headers
from gql_server.base.values import Json
from gql_server.engine.providers.failures import cut_short, http_failure, read_key, unavailable
from gql_server.engine.providers.history import parse_json

# The data of the event with which OpenAI's protocol ends a stream.
DONE = "[DONE]"
_EVENT_BYTES = 64 * MIB
_ERROR_BYTES = 64 * 1024
# Below the five seconds after which uvicorn and Node drop an idle connection.
_KEEP_ALIVE_SECONDS = 2
_LINGER_SECONDS = 0.05
# Waking for a token costs more than reading it, so more streams than this take turns at being read.
_UNPACED_STREAMS = 100
_TICK_SECONDS = 0.01
_READS_PER_TICK = 40


class Endpoint:
    def __init__(self, provider: str, url: str, api_key_env: str | None, path: str = "") -> None:
        self._provider = provider
        self._url = _parse_url(provider, url, path)
        self._base_path = _parse_url(provider, url, "/").path
        self._headers = {"Content-Type": "application/json", "Accept": "text/event-stream"}
        self._secrets = [text for text in (self._url.password or "", *self._url.query.values()) if len(text) > 3]
        if api_key_env:
            key = read_key(api_key_env, f"Provider '{provider}'")
            self._secrets.append(key)
            self._headers["Authorization"] = f"Bearer {key}"
            self._url = self._url.with_user(None)
        # Looked up once: aiohttp's own `trust_env` does it in a thread for each request.
        bypass = urllib.request.proxy_bypass(self._url.host or "")
        self._proxy = None if bypass else urllib.request.getproxies().get(self._url.scheme)
        self._session: aiohttp.ClientSession | None = None
        self._streams = 0
        self._turnstile = _Turnstile()

    def secrets(self, key: str | None) -> list[str]:
        """What must be masked in the errors of a request that was sent with this key."""
        return [key, *self._secrets] if key else self._secrets

    async def events(
        self,
        body: Json,
        keep_alive: Callable[[], None],
        key: str | None = None,
        on_refusal: Callable[[], None] = lambda: None,
    ) -> AsyncGenerator[list[Json], None]:
        """The parsed data of the events that each read brings. `DONE`, if it comes, is the last.

        `key` takes the place of the configured one. `on_refusal` is called before a failure after which the other
        side has surely done nothing.
        """
        self._streams += 1
        try:
            async with await self._post(orjson.dumps(body), key) as response:
                if response.status != 200 or response.content_type in ("application/json", "text/html"):
                    if 400 <= response.status < 500 or response.status == 503:
                        on_refusal()
                    raise await self._refusal(response, key)
                decoder = _EventDecoder()
                while chunk := await response.content.readany():
                    keep_alive()
                    read = decoder.feed(chunk)
                    if b"[DONE]" in read:
                        yield [*map(parse_json, read[: read.index(b"[DONE]")])]
                        await _linger(response)
                        yield [DONE]
                        return
                    yield [*map(parse_json, read)]
                    if self._streams > _UNPACED_STREAMS:
                        await self._turnstile.wait(response)
                if decoder.finish() == [b"[DONE]"]:
                    yield [DONE]
        except aiohttp.ClientPayloadError:
            raise cut_short(self._provider) from None
        except (aiohttp.ClientError, OSError) as error:
            if isinstance(error, aiohttp.ClientConnectorError):
                on_refusal()
            raise unavailable(self._provider, f"could not be reached: {root_cause(error)}.") from None
        except ValueError:
            raise unavailable(self._provider, "sent an event that is too long or is not JSON.") from None
        finally:
            self._streams -= 1

    async def lookup(
        self, path: str, *, query: dict[str, str] | None = None, body: Json = None, seconds: float = 3
    ) -> Json:
        """The JSON at a path relative to the configured URL, or None. Raises ConnectionError if the server is away."""
        url = self._url.with_path(self._base_path + path, keep_query=True).update_query(query or {})
        headers = self._headers | {"Accept": "application/json", "Connection": "close"}
        try:
            async with (
                asyncio.timeout(seconds),
                self._open_session().request(
                    "GET" if body is None else "POST",
                    url,
                    json=body,
                    headers=headers,
                    proxy=self._proxy,
                    allow_redirects=False,
                    trace_request_ctx=SimpleNamespace(),
                ) as response,
            ):
                if response.status == 503:
                    raise ConnectionError
                return parse_json(await response.read()) if response.status == 200 else None
        except aiohttp.ClientConnectorError:
            raise ConnectionError from None
        except (aiohttp.ClientError, TimeoutError, ValueError):
            return None

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    def _open_session(self) -> aiohttp.ClientSession:
        # Made here because it needs the event loop, and providers are built in a thread.
        self._session = self._session or _new_session()
        return self._session

    async def _post(self, data: bytes, key: str | None) -> aiohttp.ClientResponse:
        url, headers = self._url, self._headers | trace_headers()
        if key:
            url, headers["Authorization"] = url.with_user(None), f"Bearer {key}"
        session = self._open_session()
        while True:
            connection = SimpleNamespace(reused=False)
            try:
                return await session.post(
                    url,
                    data=data if len(data) < MIB else io.BytesIO(data),  # which aiohttp sends in pieces
                    headers=headers,
                    proxy=self._proxy,
                    allow_redirects=False,
                    trace_request_ctx=connection,
                )
            except aiohttp.ClientConnectionError:
                # llama.cpp closes a connection after each stream, though it promised to keep it.
                if not connection.reused:
                    raise

    async def _refusal(self, response: aiohttp.ClientResponse, key: str | None) -> RunFailure:
        try:
            raw = await response.content.readexactly(_ERROR_BYTES)
        except asyncio.IncompleteReadError as whole:
            raw = whole.partial
        body: Json = raw.decode(errors="replace")
        with suppress(ValueError):
            body = parse_json(raw)
        if response.status == 200 and not (isinstance(body, dict) and body.get("error")):
            body = f"{response.content_type} in place of an event stream. Check the provider's URL."
        retry_after = parse_retry_after(response.headers.get("Retry-After", ""))
        return http_failure(self._provider, response.status, body, self.secrets(key), retry_after)


class _Turnstile:
    """Lets a few streams through at each tick, so that however many there are, the event loop's turns stay short."""

    def __init__(self) -> None:
        self._waiting: deque[asyncio.Event] = deque()

    async def wait(self, response: aiohttp.ClientResponse) -> None:
        """Meanwhile the response's bytes gather in the kernel, to be received at once."""
        if not (transport := response.connection and response.connection.transport):
            return
        if not self._waiting:
            asyncio.get_running_loop().call_later(_TICK_SECONDS, self._tick)
        self._waiting.append(turn := asyncio.Event())
        transport.pause_reading()
        try:
            await turn.wait()
        finally:
            transport.resume_reading()

    def _tick(self) -> None:
        for _ in range(min(_READS_PER_TICK, len(self._waiting))):
            self._waiting.popleft().set()
        if self._waiting:
            asyncio.get_running_loop().call_later(_TICK_SECONDS, self._tick)


class _EventDecoder:
    def __init__(self) -> None:
        self._line = bytearray()
        self._data: list[bytes] = []
        self._size = 0

    def feed(self, chunk: bytes) -> list[bytes]:
        *lines, rest = chunk.split(b"\n")
        if lines and self._line:
            lines[0] = bytes(self._line) + lines[0]
            self._line.clear()
        self._line += rest
        self._size += len(chunk)
        events = []
        for line in lines:
            if line.startswith(b"data:"):
                self._data.append(line[5:].strip())
            elif not line or line == b"\r":
                if data := b"\n".join(self._data):
                    events.append(data)
                self._data.clear()
                self._size = 0
        if self._size > _EVENT_BYTES:
            raise ValueError
        return events

    def finish(self) -> list[bytes]:
        """The event that the stream ended in, which may be cut short."""
        return self.feed(b"\n\n")


def _new_session() -> aiohttp.ClientSession:
    async def note_reuse(_: object, context: SimpleNamespace, __: object) -> None:
        context.trace_request_ctx.reused = True

    tracing = aiohttp.TraceConfig()
    tracing.on_connection_reuseconn.append(note_reuse)
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE_SECONDS),
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(total=None, sock_connect=10),
        trace_configs=[tracing],
    )


async def _linger(response: aiohttp.ClientResponse) -> None:
    """A connection is used again only if its body was read to the end."""
    if not response.content.is_eof():
        with suppress(TimeoutError, aiohttp.ClientError):
            async with asyncio.timeout(_LINGER_SECONDS):
                await response.content.wait_eof()


def _parse_url(provider: str, text: str, path: str) -> URL:
    with suppress(ValueError):
        url = URL(text)
        if url.scheme in ("http", "https") and url.host:
            return url.with_path(url.path.rstrip("/") + path, keep_query=True) if path else url
    raise misconfigured(f"The URL of provider '{provider}' must begin with http:// or https:// and name a host.")
