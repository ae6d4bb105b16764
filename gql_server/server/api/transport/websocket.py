"""A WebSocket and its operations: one task reads frames, and one for each operation writes its results."""

import asyncio
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any, ClassVar

from starlette.types import Message, Receive, Scope, Send

from gql_server.base.errors import ApiError, BadInput, Forbidden, LimitExceeded, Unauthenticated, Unavailable
from gql_server.catalog.auth.caller import Caller
from gql_server.server.api.auth_headers import AuthHeaders
from gql_server.server.api.execution import Operation, RequestErrors, Results, Subscription
from gql_server.server.api.transport.connections import (
    CLOSE_SECONDS,
    PEER_GONE,
    TOKEN_EXPIRED,
    ClientConnection,
    CloseReason,
)
from gql_server.server.api.transport.params import Params, parse_json, read_params
from gql_server.server.api.transport.resources import ApiResources

INIT_SECONDS = 10
# What a stranger may make the server parse.
INIT_CHARACTERS = 64 * 1024
ID_CHARACTERS = 256
REASON_BYTES = 123

NO_INIT = CloseReason(4408, f"No connection_init within {INIT_SECONDS} s.")
TRY_AGAIN_LATER = 1013
CLOSE_CODES = {Unauthenticated.code: 4403, Forbidden.code: 4403, BadInput.code: 4400}

Frame = dict[str, Any]


def frame_id(frame: Frame) -> str:
    """The operation's id as JSON, ready to be spliced into a frame."""
    value = frame.get("id")
    if type(value) not in (str, int) or not 0 < len(str(value)) <= ID_CHARACTERS:
        raise BadInput(f"A frame's id must be a string of 1 to {ID_CHARACTERS} characters.")
    return json.dumps(value)


class Socket(ClientConnection, ABC):
    """What the two protocols share. A subclass gives the words."""

    __slots__ = ("_auth", "_executing", "_send", "_tasks", "_write_text", "operations", "service")

    subprotocol: ClassVar[str]
    result_type: ClassVar[str]

    def __init__(self, service: ApiResources, scope: Scope, send: Send) -> None:
        super().__init__(INIT_SECONDS)
        self.service = service
        self._send = send
        # Our own server offers a shorter way than ASGI's to a socket that is ready. It says False for any other.
        offer = (scope.get("extensions") or {}).get("gql_server.write_text")
        self._write_text: Callable[[bytes], bool] = offer["write"] if offer else lambda _: False
        self._auth = AuthHeaders.of_request(scope["headers"])
        self.operations: dict[str, asyncio.Task[None]] = {}
        self._tasks: list[asyncio.Task[None]] = []
        self._executing: list[asyncio.Task[bytes]] = []

    @abstractmethod
    async def on_frame(self, frame: Frame) -> None:
        """Acts on a frame. Raises BadInput for one that breaks the protocol."""

    @abstractmethod
    async def on_broken_frame(self, error: ApiError) -> None: ...

    @abstractmethod
    def error_payload(self, errors: RequestErrors) -> object: ...

    async def run(self, receive: Receive) -> None:
        connections = self.service.connections
        try:
            async with self.lifetime:
                connections.add(self)
                await self._transmit({"type": "websocket.accept", "subprotocol": self.subprotocol})
                while self.ending is None:
                    await self._on_message(await receive())
        except TimeoutError:
            pass
        finally:
            self.ending = self.ending or (TOKEN_EXPIRED if self.caller else NO_INIT)
            try:
                await self._close(self.ending)
            finally:
                connections.remove(self)

    async def initialise(self, payload: object) -> ApiError | None:
        """Acknowledges the caller, or returns why not."""
        if not isinstance(payload, dict | None):
            raise BadInput("The payload of connection_init must be an object.")
        self.expire_at(None)  # A slow check of the credential is not the client's fault.
        try:
            caller = await self.service.authenticator.authenticate(self._auth.with_init_payload(payload or {}))
            self.service.connections.admit(self, caller)
        except ApiError as error:
            return error
        await self.send('{"type":"connection_ack"}')
        return None

    def refuse(self, error: ApiError) -> None:
        code = CLOSE_CODES.get(error.code, TRY_AGAIN_LATER)
        self.end(CloseReason(code, f"{error.code}: {error.message}"))

    async def start(self, id: str, payload: object, caller: Caller) -> None:
        """Starts an operation. A subscription is live when this returns, and only then is the next frame read."""
        limit = self.service.backend.config.limits.subscriptions_per_socket
        try:
            if max(len(self.operations), len(self._executing)) >= limit:
                raise LimitExceeded(
                    f"This socket has {limit} operations running (limits.subscriptions_per_socket). End one first."
                )
            params = read_params(payload)
            operation = await self.service.prepare(params, caller)
            if operation.kind == "subscription":
                work = self._stream(id, await self.service.subscribe(operation, params, caller))
            else:
                work = self._answer(id, operation, params, caller)
        except Exception as error:
            await self._fail(id, error)
        else:
            await self._spawn(work, id)

    async def _spawn(self, work: Coroutine[None, None, None], id: str) -> None:
        task = self.operations[id] = asyncio.create_task(work)
        self._tasks.append(task)
        task.add_done_callback(self._tasks.remove)
        # A task cancelled before its first step would never reach its `finally`.
        await asyncio.sleep(0)

    def stop(self, id: str) -> None:
        if task := self.operations.pop(id, None):
            task.cancel()

    async def send(self, text: str) -> None:
        await self._transmit({"type": "websocket.send", "text": text})

    async def _transmit(self, message: Message) -> None:
        """Waits while the peer does not read, which is what bounds a slow subscriber's memory."""
        try:
            await self._send(message)
        except (OSError, RuntimeError):  # RuntimeError: the server has closed the socket on its own
            self.end(PEER_GONE)

    async def _on_message(self, message: Message) -> None:
        if message["type"] == "websocket.disconnect":
            self.end(PEER_GONE)
        if message["type"] != "websocket.receive":
            return
        try:
            text = message.get("text")
            if text is None:
                raise BadInput("A frame must be text, not binary.")
            if self.caller is None and len(text) > INIT_CHARACTERS:
                raise LimitExceeded(f"connection_init may have at most {INIT_CHARACTERS} characters.")
            frame = await parse_json(text, "The frame")
            if not isinstance(frame, dict):
                raise BadInput("A frame must be a JSON object.")
            await self.on_frame(frame)
        except ApiError as error:
            await self.on_broken_frame(error)

    async def _stream(self, id: str, subscription: Results) -> None:
        head = self._result_head(id).encode()
        self.subscriptions += 1
        try:
            if isinstance(subscription, Subscription):
                subscription.send_directly(partial(self._write_at_once, head))
            async for body in subscription:
                if not await self.may_deliver():
                    return
                if not self._write_text(frame := b"%b%b}" % (head, body)):
                    await self.send(frame.decode())
                del body, frame  # They may be large, and the next one hours away.
            await self.complete(id)
        except Exception as error:
            await self._fail(id, error)
        finally:
            self._release(id)
            try:
                await subscription.aclose()
            finally:
                self.subscriptions -= 1

    def _write_at_once(self, head: bytes, body: bytes) -> bool:
        return self.may_deliver_at_once() and self._write_text(b"%b%b}" % (head, body))

    async def _answer(self, id: str, operation: Operation, params: Params, caller: Caller) -> None:
        try:
            if await self.may_deliver():
                answer = asyncio.create_task(self.service.execute(operation, params, caller))
                self._executing.append(answer)
                answer.add_done_callback(self._on_executed)
                # As over HTTP, a mutation runs to its end even when the client no longer waits for it.
                body = await (asyncio.shield(answer) if operation.kind == "mutation" else answer)
                if await self.may_deliver():
                    await self.send(f"{self._result_head(id)}{body.decode()}}}")
                    await self.complete(id)
        except Exception as error:
            await self._fail(id, error)
        finally:
            self._release(id)

    def _on_executed(self, answer: asyncio.Task[bytes]) -> None:
        self._executing.remove(answer)
        if not answer.cancelled():
            answer.exception()  # Nobody else may be left to take it.

    def _result_head(self, id: str) -> str:
        return f'{{"id":{id},"type":"{self.result_type}","payload":'

    def _release(self, id: str) -> None:
        if self.operations.get(id) is asyncio.current_task():
            del self.operations[id]

    async def complete(self, id: str) -> None:
        if self.ending is None:
            await self.send(f'{{"id":{id},"type":"complete"}}')

    async def _fail(self, id: str, error: Exception) -> None:
        errors = error if isinstance(error, RequestErrors) else RequestErrors.of(error)
        if errors.passing:
            # An `error` frame would end the operation for good; after this close, clients connect again.
            self.refuse(Unavailable(errors.errors[0]["message"]))
        elif self.ending is None:
            await self.send(f'{{"id":{id},"type":"error","payload":{json.dumps(self.error_payload(errors))}}}')

    async def _close(self, ending: CloseReason) -> None:
        for id in list(self.operations):
            self.stop(id)
        if ending is not PEER_GONE:
            reason = ending.reason.encode(errors="replace")[:REASON_BYTES].decode(errors="ignore")
            with suppress(TimeoutError):
                async with asyncio.timeout(CLOSE_SECONDS):
                    await self._transmit({"type": "websocket.close", "code": ending.code, "reason": reason})
        await asyncio.gather(*self._tasks, *self._executing, return_exceptions=True)
