"""Which machines and web pages may talk to the server at all."""

import logging
import re
from functools import lru_cache
from ipaddress import IPv6Address, ip_address

from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from gql_server.base.errors import Forbidden
from gql_server.server.api.transport.responses import error_response

logger = logging.getLogger(__name__)

LOCAL_HOST = r"(?:(?:[a-z0-9-]+\.)*localhost|127(?:\.[0-9]{1,3}){3}|\[::1\])(?::[0-9]+)?"
LOCAL_ORIGIN = f"https?://{LOCAL_HOST}"
PROXY_HEADERS = frozenset([b"forwarded", b"x-forwarded-for", b"x-forwarded-host", b"x-real-ip", b"via"])
# An orchestrator probes these under any name, and they tell nothing.
PROBES = ("/healthz", "/readyz")
_PROXY_ADVICE = (
    " If the page is the server's own, a proxy must pass the browser's Host header: "
    "in nginx, proxy_set_header Host $http_host."
)
# What is meant for an image or a script tag. A file's URL is its own credential, and the widget is the same for all.
EMBEDDED_PATH = re.compile(r"/(files/[0-9a-f-]{36}|widget\.js)$")


@lru_cache(64)
def _is_local_host(host: bytes) -> bool:
    return re.fullmatch(LOCAL_HOST.encode(), host.lower()) is not None


@lru_cache(64)
def _is_loopback(peer: str) -> bool:
    try:
        address = ip_address(peer)
    except ValueError:
        return False
    return ((isinstance(address, IPv6Address) and address.ipv4_mapped) or address).is_loopback


class OriginCheck:
    def __init__(self, app: ASGIApp, allowed_origins: list[str], is_open: bool) -> None:
        self._app = app
        self._is_open = is_open
        self._has_warned = False
        self._cors = CORSMiddleware(
            app,
            # An open server asks for no credential, so "*" would hand it to every page on the web.
            allow_origins=[origin for origin in allowed_origins if not (is_open and origin == "*")],
            allow_origin_regex=LOCAL_ORIGIN if is_open else None,
            allow_methods=["GET", "POST"],
            allow_headers=["*"],
            allow_private_network=True,
            expose_headers=[
                "Content-Disposition",
                "Retry-After",
                "X-Session-Count",
                "X-Session-Id",
                "X-Ignored-Parameters",
            ],
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = {name.lower(): value for name, value in scope["headers"]}
        origin = headers.get(b"origin")
        fault = self._why_not_local(scope, headers) if self._is_open else None
        if fault:
            fault = f"Without authentication this server serves only its own machine, and {fault}. Use --require-auth."
        # CORS does not cover WebSockets, nor does it stop a request from being run.
        elif (
            origin is not None and (self._is_open or scope["type"] == "websocket") and not self._allows(origin, headers)
        ):
            fault = "This web page's origin is not in auth.allowed_origins."
            if not self._is_open:
                fault += _PROXY_ADVICE
                self._warn_of_origin()

        if not fault or scope["path"] in PROBES:
            await (self._app if origin is None else self._cors)(scope, receive, send)
        else:
            await error_response(Forbidden(fault))(scope, receive, send)

    def _warn_of_origin(self) -> None:
        """Once, because a browser shows no page the body of a refused WebSocket."""
        if not self._has_warned:
            self._has_warned = True
            logger.warning("A WebSocket was refused: its origin is not in auth.allowed_origins.%s", _PROXY_ADVICE)

    def _allows(self, origin: bytes, headers: dict[bytes, bytes]) -> bool:
        own_hosts = (headers.get(b"host"), headers.get(b"x-forwarded-host"))
        return origin.partition(b"://")[2] in own_hosts or self._cors.is_allowed_origin(origin.decode("latin-1"))

    @staticmethod
    def _why_not_local(scope: Scope, headers: dict[bytes, bytes]) -> str | None:
        if not PROXY_HEADERS.isdisjoint(headers):
            return "this request came through a proxy"
        # Starlette's TestClient calls the app within this process. No socket's peer has that name.
        if scope["client"] and scope["client"][0] == "testclient":
            return None
        if not scope["client"] or not _is_loopback(scope["client"][0]):
            return "this request came from another"
        # A foreign name that resolves to loopback makes a foreign page same-origin.
        if not _is_local_host(headers.get(b"host", b"")):
            return "this request's Host is not localhost"
        # An image or a script tag sends no Origin.
        from_tag = headers.get(b"sec-fetch-site") == b"cross-site" and headers.get(b"sec-fetch-mode") == b"no-cors"
        if from_tag and not EMBEDDED_PATH.search(scope["path"]):
            return "this request came from a foreign web page"
        return None
