"""HTTP and GraphQL WebSocket clients cut to the bone: a usual one costs more CPU than the servers it times."""

import asyncio
import os
from base64 import b64encode
from collections.abc import Callable
from typing import Any, cast
from urllib.parse import urlencode

import httptools
import orjson

from bench.report import WrongAnswer

HOST = "127.0.0.1"


class Http(asyncio.Protocol):
    """One kept-alive connection, one request at a time."""

    def __init__(self, port: int, key: str) -> None:
        self._headers = f"Host: {HOST}:{port}\r\nAuthorization: Bearer {key}\r\n"
        self._port = port
        self._transport: asyncio.Transport | None = None
        self._response: asyncio.Future[bytes] | None = None
        self._chunks: list[bytes] = []
        self.on_chunk: Callable[[bytes], None] | None = None

    def request(self, path: str, body: Any) -> bytes:
        return self._written(path, "application/json", orjson.dumps(body))

    def form(self, path: str, fields: dict[str, str]) -> bytes:
        return self._written(path, "application/x-www-form-urlencoded", urlencode(fields).encode())

    def _written(self, path: str, media_type: str, content: bytes) -> bytes:
        about_content = f"Content-Type: {media_type}\r\nContent-Length: {len(content)}\r\n"
        return f"POST {path} HTTP/1.1\r\n{self._headers}{about_content}\r\n".encode() + content

    async def connect(self) -> None:
        await asyncio.get_running_loop().create_connection(lambda: self, HOST, self._port)

    async def send(self, request: bytes) -> bytes:
        if self._transport is None:
            await self.connect()
        assert self._transport is not None
        self._response, self._chunks = asyncio.Future(), []
        self._transport.write(request)
        return await self._response

    async def post(self, path: str, body: Any) -> Any:
        return orjson.loads(await self.send(self.request(path, body)))

    async def graphql(self, query: str, **variables: Any) -> Any:
        """The value of the one root field."""
        response = await self.post("/graphql", {"query": query, "variables": variables})
        if "errors" in response:
            raise WrongAnswer(response["errors"])
        (value,) = response["data"].values()
        return value

    def close(self) -> None:
        if self._transport:
            self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._parser = httptools.HttpResponseParser(cast(Any, self))

    def connection_lost(self, error: Exception | None) -> None:
        self._transport = None
        if self._response and not self._response.done():
            self._response.set_exception(ConnectionError("The server closed the connection."))

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_body(self, chunk: bytes) -> None:
        self._chunks.append(chunk)
        if self.on_chunk:
            self.on_chunk(chunk)

    def on_message_complete(self) -> None:
        if self._response and not self._response.done():
            if (status := self._parser.get_status_code()) in (200, 201):
                self._response.set_result(b"".join(self._chunks))
            else:
                self._response.set_exception(WrongAnswer(status, b"".join(self._chunks)[:600]))


class Subscriber(asyncio.Protocol):
    """One graphql-transport-ws socket with one subscription. `on_frame` gets each `next` frame, not decoded."""

    def __init__(self, port: int, key: str, on_frame: Callable[[bytes], None], on_fault: Callable[[str], None]) -> None:
        self._port, self._key = port, key
        self._on_frame, self._on_fault = on_frame, on_fault
        self._buffer = b""
        self._upgraded = self._closing = False
        self._acknowledged = asyncio.Event()

    async def subscribe(self, query: str, variables: dict[str, Any]) -> None:
        """Returns once the subscription is sent. The protocol does not say when it has begun."""
        await asyncio.get_running_loop().create_connection(lambda: self, HOST, self._port)
        await self._acknowledged.wait()
        self._send(orjson.dumps({"id": "1", "type": "subscribe", "payload": {"query": query, "variables": variables}}))

    def close(self) -> None:
        self._closing = True
        self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._transport.write(
            f"GET /graphql HTTP/1.1\r\nHost: {HOST}:{self._port}\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"
            f"Sec-WebSocket-Key: {b64encode(os.urandom(16)).decode()}\r\nSec-WebSocket-Version: 13\r\n"
            "Sec-WebSocket-Protocol: graphql-transport-ws\r\n\r\n".encode()
        )

    def connection_lost(self, error: Exception | None) -> None:
        if not self._closing:
            self._on_fault(f"The server closed a socket: {error or self._buffer[:300]!r}")

    def data_received(self, data: bytes) -> None:
        data, start = self._buffer + data, 0
        if not self._upgraded and data.startswith(b"HTTP/1.1 101") and b"\r\n\r\n" in data:
            self._upgraded, start = True, data.index(b"\r\n\r\n") + 4
            self._send(orjson.dumps({"type": "connection_init", "payload": {"Authorization": f"Bearer {self._key}"}}))
        while self._upgraded and len(data) - start >= 2:
            size, body = data[start + 1], start + 2
            if size >= 126:
                body += 2 if size == 126 else 8
                size = int.from_bytes(data[start + 2 : body])
            if len(data) < body + size:
                break
            self._receive(data[start] & 0x0F, data[body : body + size])
            start = body + size
        self._buffer = data[start:]

    def _receive(self, opcode: int, frame: bytes) -> None:
        if b'"next"' in frame and b'"errors"' not in frame:
            self._on_frame(frame)
        elif opcode == 0x9:
            self._send(frame, opcode=0xA)
        elif b'"connection_ack"' in frame:
            self._acknowledged.set()
        elif b'"ping"' in frame:
            self._send(b'{"type":"pong"}')
        else:
            self._on_fault(f"A socket got {frame[:600]!r}")

    def _send(self, payload: bytes, opcode: int = 0x1) -> None:
        size = bytes([0x80 | len(payload)]) if len(payload) < 126 else b"\xfe" + len(payload).to_bytes(2)
        # A mask of zeros leaves the payload as it is.
        self._transport.write(bytes([0x80 | opcode]) + size + bytes(4) + payload)


def event_of(frame: bytes) -> Any:
    (value,) = orjson.loads(frame)["payload"]["data"].values()
    return value
