"""Serves the built web pages: the console and GraphiQL, the widget and the client package."""

import gzip
import hashlib
import mimetypes
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

STATIC = Path(__file__).parents[2] / "static"
POLICY = (
    "default-src 'none'; script-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'"
)


@dataclass(frozen=True)
class WebApp:
    name: str
    # The directory of its assets, beside index.html and in URLs. Their names hold a hash of their content.
    assets: str
    policy: str

    def index(self, _: Request) -> Response:
        path = STATIC / self.name / "index.html"
        if not path.exists():
            return PlainTextResponse(f"The {self.name} page is not built. Run `make run` in the checkout.\n", 404)
        return Response(path.read_bytes(), media_type="text/html", headers=self._headers("no-cache", vary="Accept"))

    def asset_route(self) -> Route:
        return Route(f"/{self.assets}/{{name}}", self._asset)

    def _asset(self, request: Request) -> Response:
        files = {path.name: path for path in (STATIC / self.name / self.assets).glob("*")}
        if not (path := files.get(request.path_params["name"])):
            raise HTTPException(404)
        headers = self._headers("public, max-age=31536000, immutable", vary="Accept-Encoding")
        media_type, _ = mimetypes.guess_type(path)
        return _encoded(request, path.read_bytes(), media_type, headers)

    def _headers(self, cache_control: str, vary: str) -> dict[str, str]:
        return {
            "Cache-Control": cache_control,
            "Content-Security-Policy": self.policy,
            "Referrer-Policy": "same-origin",
            "Vary": vary,
            "X-Content-Type-Options": "nosniff",
        }


def client_package(_: Request) -> Response:
    """The npm tarball that was built against this server's schema."""
    path = STATIC / "client/client.tgz"
    if not path.exists():
        return PlainTextResponse("The client package is not built. Run `make run` in the checkout.\n", 404)
    return Response(path.read_bytes(), media_type="application/gzip", headers={"Cache-Control": "no-cache"})


def widget_script(request: Request) -> Response:
    """The chat for any page. Its address never changes, so a browser asks after five minutes whether it has."""
    path = STATIC / "widget/widget.js"
    if not path.exists():
        return PlainTextResponse("The widget is not built. Run `make run` in the checkout.\n", 404)
    script = path.read_bytes()
    headers = {
        "Access-Control-Allow-Origin": "*",
        "Cache-Control": "public, max-age=300",
        "Cross-Origin-Resource-Policy": "cross-origin",
        "ETag": f'W/"{hashlib.sha256(script).hexdigest()[:16]}"',
        "Vary": "Accept-Encoding",
        "X-Content-Type-Options": "nosniff",
    }
    if headers["ETag"] in request.headers.get("if-none-match", ""):
        return Response(status_code=304, headers=headers)
    return _encoded(request, script, "text/javascript", headers)


def _encoded(request: Request, content: bytes, media_type: str | None, headers: dict[str, str]) -> Response:
    if "gzip" in request.headers.get("accept-encoding", ""):
        return Response(_compressed(content), media_type=media_type, headers=headers | {"Content-Encoding": "gzip"})
    return Response(content, media_type=media_type, headers=headers)


@cache
def _compressed(content: bytes) -> bytes:
    return gzip.compress(content, compresslevel=6)


CONSOLE = WebApp("console", "assets", f"{POLICY}; style-src 'self'; font-src 'self'; img-src 'self' blob:")
# Its editor writes style elements, and its style sheet embeds fonts and icons.
GRAPHIQL = WebApp(
    "graphiql",
    "graphiql-assets",
    f"{POLICY}; style-src 'self' 'unsafe-inline'; font-src 'self' data:; img-src 'self' data:",
)
