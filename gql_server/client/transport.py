"""Requests and event streams over HTTP, which outlast a restart of the server."""

import asyncio
import inspect
import json
import math
import random
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any, TypeVar

import httpx2
from pydantic_core import to_jsonable_python

from gql_server.client.errors import ApiError, api_error

T = TypeVar("T")
Token = str | Callable[[], str | Awaitable[str]]

_HTTP_DEFAULTS: dict[str, Any] = {
    # A stream gets a keep-alive every 10 s, so a longer silence means that the connection is dead.
    "timeout": httpx2.Timeout(35, connect=10),
    # Each wait holds a connection, and needs a second one to go on.
    "limits": httpx2.Limits(max_connections=None, max_keepalive_connections=20, keepalive_expiry=2),
}
_BROKEN = (httpx2.NetworkError, httpx2.TimeoutException, httpx2.RemoteProtocolError, httpx2.ProxyError)
_NOT_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout)


def _is_passing(fault: Exception) -> bool:
    return isinstance(fault, _BROKEN) or (isinstance(fault, ApiError) and fault.code == "UNAVAILABLE")


class Outage:
    """Paces the tries of one operation, and ends them."""

    def __init__(self, url: str, seconds: float) -> None:
        self._url = url
        self._seconds = seconds
        self._since: float | None = None

    def end(self) -> None:
        self._since = None

    async def pause_after(self, fault: Exception) -> None:
        """Raises the fault if another try can't help, and UNAVAILABLE once the outage has lasted too long."""
        if not _is_passing(fault):
            raise fault
        self._since = self._since or time.monotonic()
        lasted = time.monotonic() - self._since
        if lasted >= self._seconds:
            message = f"{self._url} was out of reach for {self._seconds:g} s: {str(fault) or type(fault).__name__}"
            raise api_error("UNAVAILABLE", message) from fault
        await asyncio.sleep(min(0.05 + lasted / 2, 3, self._seconds - lasted) * random.uniform(0.5, 1))


@dataclass(frozen=True)
class Transport:
    url: str
    token: Token | None = field(repr=False)
    retry_seconds: float
    http_options: Mapping[str, Any] = field(repr=False)
    owner: str | None = None
    # Connections belong to the event loop that opened them. Copies for other owners share these.
    pools: dict[asyncio.AbstractEventLoop, httpx2.AsyncClient] = field(default_factory=dict)

    def outage(self) -> Outage:
        return Outage(self.url, self.retry_seconds)

    async def execute(self, document: str, variables: Mapping[str, Any], *, repeatable: bool = True) -> Any:
        """Gives the operation's data."""
        body = {"query": document, "variables": to_jsonable_python(variables)}

        async def post() -> Any:
            response = await self._pool().post(f"{self.url}/graphql", json=body, headers=await self._headers())
            return _checked(_json_of(response))["data"]

        return await self._persist(post, repeatable=repeatable)

    async def upload(self, name: str, content: bytes, media_type: str | None) -> Any:
        """A repeated upload leaves an unused file, which the server purges."""

        async def post() -> Any:
            files = {"file": (name, content, media_type)}
            response = await self._pool().post(f"{self.url}/files", files=files, headers=await self._headers())
            return _checked(_json_of(response))

        return await self._persist(post)

    async def download(self, signed_url: str) -> bytes:
        async def get() -> bytes:
            url = self.url + signed_url if signed_url.startswith("/") else signed_url
            response = await self._pool().get(url, follow_redirects=True)
            if not response.is_success:
                _checked(_json_of(response))
            return response.content

        return await self._persist(get)

    async def subscribe(self, document: str, variables: Callable[[], Mapping[str, Any]]) -> AsyncGenerator[Any, None]:
        """Gives None whenever the subscription has started or started again, and then the data of each event."""
        outage = self.outage()
        while True:
            body, started = {"query": document, "variables": to_jsonable_python(variables())}, math.inf
            try:
                async with aclosing(self._events(body)) as events:
                    async for data in events:
                        if data is None:
                            started = time.monotonic()
                        else:
                            outage.end()
                        yield data
                return
            except (ApiError, *_BROKEN) as fault:
                # A stream that breaks as soon as it starts belongs to the same outage.
                if time.monotonic() - started > 1:
                    outage.end()
                await outage.pause_after(fault)

    async def close(self) -> None:
        if pool := self.pools.pop(asyncio.get_running_loop(), None):
            await pool.aclose()

    async def _events(self, body: Mapping[str, Any]) -> AsyncGenerator[Any, None]:
        headers = await self._headers() | {b"Accept": b"text/event-stream"}
        async with self._pool().stream("POST", f"{self.url}/graphql", json=body, headers=headers) as response:
            if not response.headers.get("content-type", "").startswith("text/event-stream"):
                await response.aread()
                _checked(_json_of(response))
                raise _not_our_server(response)
            yield None
            # An event holds whole messages, whose size the server limits.
            async for event in httpx2.EventSource(response, max_event_size=None):
                if event.event == "complete":
                    return
                yield _checked(json.loads(event.data))["data"]
        raise api_error("UNAVAILABLE", "The server ended the stream.")

    async def _persist(self, request: Callable[[], Awaitable[T]], *, repeatable: bool = True) -> T:
        outage = self.outage()
        while True:
            try:
                return await request()
            except (ApiError, *_BROKEN) as fault:
                if _is_passing(fault) and not (repeatable or isinstance(fault, _NOT_SENT)):
                    cause = str(fault) or type(fault).__name__
                    message = f"The mutation may or may not have been made, so it was not sent again: {cause}"
                    raise api_error("UNAVAILABLE", message) from fault
                await outage.pause_after(fault)

    async def _headers(self) -> dict[bytes, bytes]:
        headers = {}
        if self.token is not None:
            token = self.token() if callable(self.token) else self.token
            headers[b"Authorization"] = (
                f"Bearer {await token if inspect.isawaitable(token) else token}".strip().encode()
            )
        if self.owner is not None:
            headers[b"X-On-Behalf-Of"] = self.owner.encode()
        return headers

    def _pool(self) -> httpx2.AsyncClient:
        loop = asyncio.get_running_loop()
        if loop not in self.pools:
            for ended in [other for other in list(self.pools) if other.is_closed()]:
                self.pools.pop(ended, None)
            self.pools[loop] = httpx2.AsyncClient(**_HTTP_DEFAULTS | dict(self.http_options))
        return self.pools[loop]


def _json_of(response: httpx2.Response) -> dict[str, Any]:
    try:
        body = response.json()
    except ValueError:
        body = None
    if isinstance(body, dict) and (body.get("errors") or (response.is_success and body.keys() & {"data", "id"})):
        return body
    if response.status_code in (502, 503, 504):
        raise api_error("UNAVAILABLE", f"A proxy answered with status {response.status_code}.")
    raise _not_our_server(response)


def _not_our_server(response: httpx2.Response) -> ApiError:
    url = response.url.copy_with(query=None)
    return api_error("BAD_RESPONSE", f"{url} gave status {response.status_code}, and no answer of gql-server's.")


def _checked(body: dict[str, Any]) -> dict[str, Any]:
    if body.get("errors"):
        raise ApiError(body["errors"], body.get("data"))
    return body
