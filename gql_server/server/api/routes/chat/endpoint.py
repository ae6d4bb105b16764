"""What every chat route does around its handler: credentials, limits, server-sent events and errors."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

import orjson
from graphql import GraphQLString
from pydantic import BaseModel, ValidationError
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from gql_server.base.errors import ApiError, BadInput, Forbidden, LimitExceeded, Unauthenticated, Unavailable
from gql_server.base.tasks import background
from gql_server.base.values import Json
from gql_server.catalog.auth.caller import Caller
from gql_server.conversations.backend import Backend
from gql_server.server.api.execution.inputs import check_input
from gql_server.server.api.gateway import Gateway
from gql_server.server.api.transport.connections import (
    CLOSE_SECONDS,
    KEEP_ALIVE_SECONDS,
    PEER_GONE,
    TOKEN_EXPIRED,
    ClientConnection,
)
from gql_server.server.api.transport.http import read_json_body
from gql_server.server.api.transport.responses import HEADERS_BY_STATUS, Refusal, status_of

logger = logging.getLogger(__name__)

Model = TypeVar("Model", bound=BaseModel)

# OpenAI's SDKs must be given a key, also for a server that asks for none.
_NO_CREDENTIAL = (b"authorization", b"Bearer none")
_STREAM_HEADERS = {
    "content-type": "text/event-stream",
    "cache-control": "no-store, no-transform",
    "x-accel-buffering": "no",
}


@dataclass(frozen=True, slots=True)
class ChatRequest:
    backend: Backend
    caller: Caller
    path: Mapping[str, str]
    body: Json

    def parsed(self, model: type[Model]) -> Model:
        try:
            return model.model_validate(self.body)
        except ValidationError as error:
            fault = error.errors()[0]
            place = ".".join(map(str, fault["loc"]))
            raise BadInput(f"{place or 'The request'}: {fault['msg']}.", field=place or None) from None


@dataclass(frozen=True, slots=True)
class EventStream:
    """A response of server-sent events. Each is JSON, or bytes that go out as they are."""

    events: AsyncGenerator[Json, None]
    headers: Mapping[str, str] = field(default_factory=dict)


class ErrorShape(NamedTuple):
    """A protocol's error as a response with this status, and as an event once the stream has begun."""

    response: Callable[[ApiError, int], Response]
    event: Callable[[ApiError], Json]


class _InternalError(ApiError):
    code = "INTERNAL"


Handler = Callable[[ChatRequest], Awaitable[Response | EventStream]]


def json_response(value: Json, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(orjson.dumps(value), status, {"cache-control": "no-store", **(headers or {})}, "application/json")


class ChatEndpoint:
    """A handler that `waits` for a run counts as one of its caller's sockets, and ends with their credential."""

    def __init__(self, gateway: Gateway, errors: ErrorShape, handler: Handler, *, waits: bool = False) -> None:
        self._gateway = gateway
        self._errors = errors
        self._handler = handler
        self._waits = waits

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange = _Exchange(scope, receive, send)
        headers = [header for header in scope["headers"] if header != _NO_CREDENTIAL]
        try:
            await self._serve(Request({**scope, "headers": headers}), exchange)
        except Refusal as refusal:
            await exchange.fail(self._errors, refusal.error, refusal.status)
        except ApiError as error:
            # A limit on one of the request's fields holds for every repeat too, and SDKs would repeat a 429.
            is_too_large = isinstance(error, LimitExceeded) and error.field
            await exchange.fail(self._errors, error, 413 if is_too_large else status_of(error))
        except Exception:
            logger.exception("A chat request failed")
            await exchange.fail(self._errors, _InternalError("The server failed. Its log has the cause."), 500)

    async def _serve(self, request: Request, exchange: "_Exchange") -> None:
        backend, connections = self._gateway.backend, self._gateway.connections
        # Once before the body, which a stranger should not get to send, and again after, for it may take any time.
        is_admin = (await self._gateway.authenticate(request, action="chat")).scope.is_admin
        if backend.config.auth.allowed_operations and not is_admin:
            raise Forbidden("Users may run only the operations in auth.allowed_operations, so this is for admins.")
        body = await self._read_body(request, exchange.receive) if request.method == "POST" else None
        check_input(request.path_params, GraphQLString, "The URL", backend.config.limits)
        caller = await self._gateway.authenticate(request)
        handling = ChatRequest(backend, caller, request.path_params, body)
        if not self._waits:
            await exchange.answer(await self._handler(handling))
            return
        try:
            async with exchange.lifetime, background(exchange.watch_peer()):
                connections.add(exchange)
                connections.admit(exchange, caller)
                await exchange.answer(await self._handler(handling))
        except TimeoutError:
            if not exchange.lifetime.expired():
                raise
        finally:
            connections.remove(exchange)
        if not exchange.is_answered and (ending := exchange.ending or TOKEN_EXPIRED) is not PEER_GONE:
            raise (Unauthenticated if ending.code == TOKEN_EXPIRED.code else Unavailable)(ending.reason)

    async def _read_body(self, request: Request, receive: Receive) -> Json:
        limits, headers = self._gateway.backend.config.limits, dict(request.headers.raw)
        if b"transfer-encoding" not in headers and headers.get(b"content-length", b"0") == b"0":
            return None
        try:
            body = await read_json_body(headers, receive, limits.request_bytes)
            check_input(body, GraphQLString, "The request", limits)
        except LimitExceeded as error:  # not 429, which clients would try again
            raise Refusal(400, error) from None
        return body


class _Exchange(ClientConnection):
    """One request's response."""

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        super().__init__()
        self.receive = receive
        self.is_answered = False
        self._scope = scope
        self._send = send
        self._is_streaming = False

    async def answer(self, answer: Response | EventStream) -> None:
        if isinstance(answer, Response):
            if await self.may_deliver():
                self.is_answered = True
                await answer(self._scope, self.receive, self._send)
            return
        async with aclosing(answer.events) as events:
            headers = [(name.encode(), value.encode()) for name, value in {**_STREAM_HEADERS, **answer.headers}.items()]
            await self._send({"type": "http.response.start", "status": 200, "headers": headers})
            self._is_streaming = True
            async for event in events:
                if not await self.may_deliver():
                    return
                await self._write(_frame(event))
        self.is_answered = True
        await self._send({"type": "http.response.body"})

    async def fail(self, errors: ErrorShape, error: ApiError, status: int) -> None:
        if not self._is_streaming:
            response = errors.response(error, status)
            response.headers.update(HEADERS_BY_STATUS.get(status, {}))
            await response(self._scope, self.receive, self._send)
            return
        with suppress(TimeoutError):
            async with asyncio.timeout(CLOSE_SECONDS):
                await self._send({"type": "http.response.body", "body": _frame(errors.event(error))})

    async def watch_peer(self) -> None:
        while True:
            try:
                async with asyncio.timeout(KEEP_ALIVE_SECONDS):
                    if (await self.receive())["type"] == "http.disconnect":
                        self.end(PEER_GONE)
                        return
            except TimeoutError:
                if self._is_streaming and not self.is_answered:
                    await self._write(b":\n\n")

    async def _write(self, chunk: bytes) -> None:
        await self._send({"type": "http.response.body", "body": chunk, "more_body": True})


def _frame(event: Json) -> bytes:
    return b"data: %b\n\n" % (event if isinstance(event, bytes) else orjson.dumps(event))
