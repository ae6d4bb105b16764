"""uvicorn's WebSocket protocol, with a shorter way to send a result, and an abrupt end for a silent socket."""

from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.protocol import OPEN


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
