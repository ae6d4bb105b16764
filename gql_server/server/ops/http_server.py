"""Runs an ASGI app under uvicorn, leaving signals and the order of shutdown to the caller."""

import asyncio
import errno
import logging
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import uvicorn
from starlette.types import ASGIApp

from gql_server.base.errors import StartupError
from gql_server.base.tasks import background
from gql_server.server.ops.protocols import WebSocketProtocol

BACKLOG = 4096
PING_SECONDS = 20
REQUEST_GRACE_SECONDS = 3


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """A response is left unfinished on purpose, so that its client knows it to be cut short."""
    return record.msg != "ASGI callable returned without completing response."


logging.getLogger("uvicorn.error").addFilter(_is_worth_logging)


def bind(host: str, port: int, flag: str) -> socket.socket:
    try:
        family, _, _, _, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
        both = family == socket.AF_INET6 and address[0] == "::"
        listener = socket.create_server(address, family=family, backlog=BACKLOG, dualstack_ipv6=both)
        # Connections inherit it. uvloop would set it anyway, but asyncio's own loop does not on this socket.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return listener
    except (OSError, UnicodeError) as error:
        if isinstance(error, OSError) and error.errno == errno.EADDRINUSE:
            raise StartupError(f"Port {port} is already in use. Stop what uses it, or choose another {flag}.") from None
        raise StartupError(f"Cannot listen on {host} port {port}: {error}. Check --host and {flag}.") from None


@asynccontextmanager
async def listening(app: ASGIApp, listener: socket.socket, frame_bytes: int) -> AsyncIterator[None]:
    config = uvicorn.Config(
        app,
        http="httptools",
        ws=WebSocketProtocol,
        ws_max_size=frame_bytes,
        ws_per_message_deflate=False,
        ws_ping_interval=PING_SECONDS,
        ws_ping_timeout=PING_SECONDS,
        lifespan="off",
        proxy_headers=False,
        server_header=False,
        access_log=False,
        log_config=None,
        log_level="warning",
        backlog=BACKLOG,
        # Longer than load balancers keep an idle connection, so that none sends a request into a closing one.
        timeout_keep_alive=75,
        timeout_graceful_shutdown=REQUEST_GRACE_SECONDS + 1,
    )
    config.load()
    server = uvicorn.Server(config)
    server.lifespan = config.lifespan_class(config)
    await server.startup([listener])
    try:
        async with background(server.main_loop()):
            yield
    finally:
        # A stalled reader would hold the stop up, and uvicorn would report that as an error.
        cutting = asyncio.get_running_loop().call_later(REQUEST_GRACE_SECONDS, _cut_connections, server)
        await server.shutdown()
        cutting.cancel()


def _cut_connections(server: uvicorn.Server) -> None:
    for connection in list(server.server_state.connections):
        connection.transport.abort()
