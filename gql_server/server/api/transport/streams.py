"""One operation's results in one HTTP response: server-sent events, or Apollo's multipart."""

import asyncio
from contextlib import suppress
from typing import NamedTuple

from starlette.types import Receive, Send

from gql_server.base.errors import Unauthenticated, Unavailable
from gql_server.base.tasks import background
from gql_server.catalog.auth.caller import Caller
from gql_server.server.api.auth_headers import AuthHeaders
from gql_server.server.api.execution import RequestErrors
from gql_server.server.api.transport.connections import (
    CLOSE_SECONDS,
    KEEP_ALIVE_SECONDS,
    PEER_GONE,
    TOKEN_EXPIRED,
    ClientConnection,
)
from gql_server.server.api.transport.params import Params
from gql_server.server.api.transport.resources import ApiResources


class Framing(NamedTuple):
    content_type: bytes
    opening: bytes
    result: bytes
    keep_alive: bytes
    completion: bytes


SSE = Framing(
    b"text/event-stream; charset=utf-8",
    opening=b":\n\n",
    result=b"event: next\ndata: %b\n\n",
    keep_alive=b":\n\n",
    completion=b"event: complete\ndata:\n\n",
)
# A client takes a part as whole when it sees the next boundary, so each part brings that along.
_PART = b"\r\ncontent-type: application/json\r\n\r\n%b\r\n--graphql"
MULTIPART = Framing(
    b'multipart/mixed; boundary="graphql"; subscriptionSpec="1.0"',
    opening=b"\r\n--graphql" + _PART % b"{}",
    result=_PART % b'{"payload":%b}',
    keep_alive=_PART % b"{}",
    completion=b"--\r\n",
)


class ResultStream(ClientConnection):
    """A streamed response. Only an operation that is over for good gets the completion, or clients reconnect."""

    __slots__ = ("_framing", "_send", "_service", "_started")

    def __init__(self, service: ApiResources, framing: Framing, send: Send) -> None:
        super().__init__()
        self._service = service
        self._framing = framing
        self._send = send
        self._started = False

    async def run(self, params: Params, auth: AuthHeaders, receive: Receive) -> None:
        """Streams the operation's results. Raises an ApiError only while the response has not begun."""
        connections = self._service.connections
        async with background(self._watch_peer(receive)):
            try:
                async with self.lifetime:
                    connections.add(self)
                    caller = await self._service.authenticator.authenticate(auth)
                    connections.admit(self, caller)
                    await self._operate(params, caller)
            except TimeoutError:
                pass
            finally:
                self.ending = ending = self.ending or TOKEN_EXPIRED
                connections.remove(self)
        if not self._started:
            raise (Unauthenticated if ending.code == TOKEN_EXPIRED.code else Unavailable)(ending.reason)
        with suppress(TimeoutError):
            async with asyncio.timeout(CLOSE_SECONDS):
                await self._send({"type": "http.response.body"})

    async def _operate(self, params: Params, caller: Caller) -> None:
        try:
            await self._deliver_results(params, caller)
        except RequestErrors as errors:
            if errors.passing:
                if self._started:
                    return
                raise Unavailable(errors.errors[0]["message"]) from None
            await self._deliver(errors.body())
        if self.ending is None:
            await self._write(self._framing.completion)

    async def _deliver_results(self, params: Params, caller: Caller) -> None:
        operation = await self._service.prepare(params, caller)
        if operation.kind != "subscription":
            await self._deliver(await self._service.execute(operation, params, caller))
            return
        subscription = await self._service.subscribe(operation, params, caller)
        self.subscriptions = 1
        try:
            await self._start()
            async for body in subscription:
                if not await self._deliver(body):
                    return
                del body  # It may be large, and the next one hours away.
        finally:
            await subscription.aclose()

    async def _deliver(self, body: bytes) -> bool:
        if not await self.may_deliver():
            return False
        if not self._started:
            await self._start()
        await self._write(self._framing.result % body)
        return True

    async def _start(self) -> None:
        headers = [
            (b"content-type", self._framing.content_type),
            (b"cache-control", b"no-store, no-transform"),
            (b"x-accel-buffering", b"no"),
        ]
        await self._send({"type": "http.response.start", "status": 200, "headers": headers})
        self._started = True
        await self._write(self._framing.opening)

    async def _write(self, chunk: bytes) -> None:
        await self._send({"type": "http.response.body", "body": chunk, "more_body": True})

    async def _watch_peer(self, receive: Receive) -> None:
        while True:
            try:
                async with asyncio.timeout(KEEP_ALIVE_SECONDS):
                    if (await receive())["type"] == "http.disconnect":
                        self.end(PEER_GONE)
                        return
            except TimeoutError:
                if self._started:
                    await self._write(self._framing.keep_alive)
