"""The two GraphQL protocols for WebSockets."""

import asyncio
import json

from starlette.types import Receive, Scope, Send

from gql_server.base.errors import ApiError, BadInput
from gql_server.base.tasks import background
from gql_server.server.api.execution import RequestErrors
from gql_server.server.api.transport.connections import KEEP_ALIVE_SECONDS, CloseReason
from gql_server.server.api.transport.resources import ApiResources
from gql_server.server.api.transport.websocket import Frame, Socket, frame_id

KEEP_ALIVE = '{"type":"ka"}'


class TransportSocket(Socket):
    """The protocol of the graphql-ws package."""

    __slots__ = ()
    subprotocol = "graphql-transport-ws"
    result_type = "next"

    async def on_frame(self, frame: Frame) -> None:
        match frame.get("type"):
            case "connection_init" if self.caller:
                self.end(CloseReason(4429, "Too many initialisation requests"))
            case "connection_init":
                if error := await self.initialise(frame.get("payload")):
                    self.refuse(error)
            case "subscribe":
                id = frame_id(frame)
                if self.caller is None:
                    self.end(CloseReason(4401, "Unauthorized"))
                elif id in self.operations:
                    self.end(CloseReason(4409, f"Subscriber for {frame['id']} already exists"))
                else:
                    await self.start(id, frame.get("payload"), self.caller)
            case "complete":
                self.stop(frame_id(frame))
            case "ping":
                await self.send('{"type":"pong"}')
            case "pong":
                pass
            case _:
                raise BadInput("A frame's type must be connection_init, subscribe, complete, ping or pong.")

    async def on_broken_frame(self, error: ApiError) -> None:
        self.end(CloseReason(4400, f"{error.code}: {error.message}"))

    def error_payload(self, errors: RequestErrors) -> object:
        return errors.errors


class LegacySocket(Socket):
    """The protocol of the subscriptions-transport-ws package."""

    __slots__ = ()
    subprotocol = "graphql-ws"
    result_type = "data"

    async def run(self, receive: Receive) -> None:
        async with background(self._keep_alive()):
            await super().run(receive)

    async def on_frame(self, frame: Frame) -> None:
        match frame.get("type"):
            case "connection_init" if self.caller:
                raise BadInput("This socket has had its connection_init.")
            case "connection_init":
                if error := await self.initialise(frame.get("payload")):
                    await self.on_broken_frame(error)
                    self.refuse(error)
                else:
                    await self.send(KEEP_ALIVE)
            case "start" if self.caller:
                id = frame_id(frame)
                self.stop(id)
                await self.start(id, frame.get("payload"), self.caller)
            case "start":
                self.end(CloseReason(4401, "Unauthorized"))
            case "stop":
                id = frame_id(frame)
                if id in self.operations:
                    self.stop(id)
                    await self.complete(id)
            case "connection_terminate":
                self.end(CloseReason(1000, ""))
            case _:
                raise BadInput("A frame's type must be connection_init, start, stop or connection_terminate.")

    async def on_broken_frame(self, error: ApiError) -> None:
        payload = self.error_payload(RequestErrors.of(error))
        await self.send(json.dumps({"type": "connection_error", "payload": payload}))

    def error_payload(self, errors: RequestErrors) -> object:
        return errors.errors[0]

    async def _keep_alive(self) -> None:
        while True:
            await asyncio.sleep(KEEP_ALIVE_SECONDS)
            if self.caller and self.ending is None:
                await self.send(KEEP_ALIVE)


async def serve_socket(service: ApiResources, scope: Scope, receive: Receive, send: Send) -> None:
    for protocol in (TransportSocket, LegacySocket):
        if protocol.subprotocol in scope["subprotocols"]:
            await protocol(service, scope, send).run(receive)
            return
    await send({"type": "websocket.accept"})
    reason = "Ask for the subprotocol graphql-transport-ws, or graphql-ws."
    await send({"type": "websocket.close", "code": 4406, "reason": reason})
