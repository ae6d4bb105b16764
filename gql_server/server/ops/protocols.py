"""uvicorn's protocols, with shorter ways to send a result, and an abrupt end for a silent WebSocket."""

import asyncio
from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.protocol import OPEN


class HttpProtocol(HttpToolsProtocol):
    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        if cycle.scope["method"] == "POST":
            cycle.transport = cast(asyncio.Transport, _HeadWithBody(cycle.transport))
        super()._start_asgi_task(cycle, app)


class _HeadWithBody:
    """The transport of one response. If that states its length, its head waits to share a write with its body."""

    __slots__ = ("_head", "_transport")

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        # None until the first write.
        self._head: bytes | None = None

    def write(self, data: bytes) -> None:
        head, self._head = self._head, b""
        if head:
            self._transport.writelines((head, data))
        elif head is None and b"\r\ncontent-length: " in data:
            self._head = data
        else:
            self._transport.write(data)

    def is_closing(self) -> bool:
        return self._transport.is_closing()

    def close(self) -> None:
        self._transport.close()


class WebSocketProtocol(WebSocketsSansIOProtocol):
    async def run_asgi(self) -> None:
        self.scope["extensions"]["gql_server.write_text"] = {"write": self._write_text}
        await super().run_asgi()

    def _write_text(self, text: bytes) -> bool:
        """Sends UTF-8 as one frame. False if that is not possible at once: `send` then waits, or tells why not."""
        if self.conn.state is not OPEN or self.transport.is_closing() or not self.writable.is_set():
            return False
        size = len(text)
        if size < 126:
            self.transport.write(b"\x81%c%b" % (size, text))
        elif size < 65_536:
            self.transport.write(b"\x81\x7e%b%b" % (size.to_bytes(2), text))
        else:
            self.transport.write(b"\x81\x7f%b%b" % (size.to_bytes(8), text))
        return True

    def keepalive_timeout(self) -> None:
        # uvicorn would close with 1011, after which the graphql-ws client never reconnects: a laptop that slept
        # would stay cut off. It would also wait for ever to flush to a peer that has stopped reading.
        self.transport.abort()
