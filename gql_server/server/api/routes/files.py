"""`POST /files`, and the signed `GET /files/{id}` that `File.url` names."""

import re
from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterator, Hashable
from contextlib import AsyncExitStack
from functools import partial
from urllib.parse import quote, unquote

from python_multipart.exceptions import FormParserError
from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from gql_server.base.config import Limits
from gql_server.base.errors import BadInput, Forbidden, LimitExceeded
from gql_server.base.values import parse_id
from gql_server.catalog.files.media_types import PDF, UNKNOWN, WEB_IMAGE_TYPES
from gql_server.catalog.files.store import too_large
from gql_server.catalog.files.urls import file_at_url
from gql_server.server.api.gateway import Gateway
from gql_server.server.api.routes.endpoint import HttpEndpoint, StreamedResponse, check_parameters
from gql_server.server.api.transport.responses import Refusal

# Room for the boundaries and the part's headers.
_ENVELOPE_BYTES = 16 * 1024
_HOW = "Send multipart/form-data with one file, in a field named file."


def file_routes(gateway: Gateway) -> list[Route]:
    return [
        Route("/files", HttpEndpoint(gateway, partial(_upload, Counter())), methods=["POST"]),
        Route("/files/{id}", HttpEndpoint(gateway, _download), methods=["GET"]),
    ]


async def _upload(running: Counter[Hashable], gateway: Gateway, request: Request, stack: AsyncExitStack) -> Response:
    caller = await gateway.authenticate(request, action="uploadFile", admits_staff=True)
    scope, limits = caller.scope, gateway.backend.config.limits
    check_parameters(request, "owner")
    owner = request.query_params.get("owner", scope.subject)
    if owner != scope.subject and not scope.serves_customers:
        raise Forbidden("Only staff or an admin can upload a file for another owner.")
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        raise Refusal(415, BadInput(_HOW))
    if running[caller.identity] >= limits.uploads_per_caller:
        raise LimitExceeded(f"You have {limits.uploads_per_caller} uploads running (limits.uploads_per_caller).")
    one = Counter([caller.identity])
    running += one
    stack.callback(running.__isub__, one)

    try:
        form = await _UploadParser(request, limits).parse()
    except (MultiPartException, FormParserError):
        raise BadInput(_HOW, field="file") from None
    stack.push_async_callback(form.close)
    if not isinstance(upload := form.get("file"), UploadFile):
        raise BadInput(_HOW, field="file")
    if (upload.size or 0) > limits.file_bytes:
        raise Refusal(413, too_large(limits))
    await gateway.authenticate(request, admits_staff=True)  # a slow upload may have outlasted its credential
    # Browsers and HTTP libraries escape these three characters of a name, and no others.
    name = re.sub("%22|%0D|%0A", lambda escape: unquote(escape[0]), upload.filename or "")
    file = await gateway.backend.files.save(scope.tenant, owner, name, upload.content_type, upload.file)
    return JSONResponse({"id": file.id, "name": file.name, "mediaType": file.media_type, "size": file.size}, 201)


class _UploadParser(MultiPartParser):
    """Stops a body that is too long, and refuses one that is cut short. A file of over a megabyte goes to disk."""

    def __init__(self, request: Request, limits: Limits) -> None:
        super().__init__(request.headers, self._body(request, limits), max_files=1, max_fields=0)
        self._complete = False

    def on_end(self) -> None:
        self._complete = True

    async def _body(self, request: Request, limits: Limits) -> AsyncGenerator[bytes]:
        room = limits.file_bytes + _ENVELOPE_BYTES
        if int(request.headers.get("content-length", 0)) > room:
            raise Refusal(413, too_large(limits))
        async for chunk in request.stream():
            if (room := room - len(chunk)) < 0:
                raise Refusal(413, too_large(limits))
            yield chunk
        if not self._complete:
            raise MultiPartException("The last boundary is missing.")


async def _download(gateway: Gateway, request: Request, _: AsyncExitStack) -> Response:
    backend, query = gateway.backend, request.query_params
    id = parse_id(request.path_params["id"])
    file = await file_at_url(backend.db, id, query.get("expires", ""), query.get("signature", ""))
    is_image = file.media_type in WEB_IMAGE_TYPES
    # An upload must never run as a page or a script of this origin, whatever it claims to be.
    headers = {
        "content-type": file.media_type if is_image or file.media_type == PDF else UNKNOWN,
        "content-disposition": f"{'inline' if is_image else 'attachment'}; filename*=UTF-8''{quote(file.name)}",
        "content-security-policy": "default-src 'none'; sandbox",
        "x-content-type-options": "nosniff",
        "content-length": str(file.size),
        "cache-control": f"private, max-age={int(backend.config.uploads.url_seconds / 2)}",
    }
    chunks = backend.files.chunks(file)
    # Read before the headers are sent, so that a store that is down gives an error and not half a response.
    first = await anext(chunks)

    async def all_chunks() -> AsyncIterator[bytes]:
        yield first
        async for chunk in chunks:
            yield chunk

    return StreamedResponse(all_chunks(), headers=headers)
