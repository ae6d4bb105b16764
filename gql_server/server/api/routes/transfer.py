"""`POST /import` and `GET /export`. They are plain HTTP, because GraphQL does not stream files."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from dataclasses import asdict
from tempfile import TemporaryFile
from typing import IO

import orjson
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from strawberry.utils.str_converters import to_camel_case

from gql_server.base.errors import BadInput, Forbidden, LimitExceeded
from gql_server.base.tasks import background
from gql_server.conversations.transfer.exporting import DEFAULT_FORMAT, open_export
from gql_server.conversations.transfer.importing import Import, open_import
from gql_server.conversations.transfer.limiter import TakeSlot
from gql_server.server.api.execution import RequestErrors
from gql_server.server.api.gateway import Gateway
from gql_server.server.api.routes.endpoint import HttpEndpoint, StreamedResponse, check_parameters
from gql_server.server.api.transport.responses import Refusal

NDJSON = "application/x-ndjson"
# No form can send these types, and a foreign page's script only after a CORS preflight.
_UPLOAD_TYPES = (NDJSON, "application/jsonl", "application/json", "application/zip", "application/x-zip-compressed")
_HEADERS = {"cache-control": "no-store", "x-content-type-options": "nosniff", "x-accel-buffering": "no"}
_PROGRESS_SECONDS = 0.25

Line = dict[str, object]


def transfer_routes(gateway: Gateway) -> list[Route]:
    return [
        Route("/import", HttpEndpoint(gateway, _import), methods=["POST"]),
        Route("/export", HttpEndpoint(gateway, _export), methods=["GET"]),
    ]


async def _export(gateway: Gateway, request: Request, stack: AsyncExitStack) -> Response:
    caller = await gateway.authenticate(request, admits_staff=True)
    check_parameters(request, "format", "session", "owner")
    turn = stack.enter_context(gateway.transfers.admit(caller.identity))

    @asynccontextmanager
    async def turn_while_authenticated() -> AsyncIterator[None]:
        # The reader sets the pace, and could otherwise get what was written long after the credential ended.
        async with turn():
            await gateway.authenticate(request, admits_staff=True)
            yield

    query = request.query_params
    export = await open_export(
        gateway.backend,
        caller.scope,
        caller.reader,
        query.get("format", DEFAULT_FORMAT),
        query.getlist("session"),
        query.get("owner"),
    )
    headers = {
        "content-disposition": f'attachment; filename="sessions.{export.format}.jsonl"',
        "x-session-count": str(export.total),
    }
    chunks = await stack.enter_async_context(aclosing(export.chunks(turn_while_authenticated)))
    return StreamedResponse(chunks, headers=_HEADERS | headers, media_type=NDJSON)


async def _import(gateway: Gateway, request: Request, stack: AsyncExitStack) -> Response:
    caller = await gateway.authenticate(request, action="import")
    if not caller.scope.is_admin:
        raise Forbidden("Only an admin can import.")
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() not in _UPLOAD_TYPES:
        types = f"{NDJSON}, application/json or application/zip"
        raise Refusal(415, BadInput(f"Send the file as the request's body, with Content-Type: {types}."))
    check_parameters(request, "owner", "agent")
    turn = stack.enter_context(gateway.transfers.admit(caller.identity))
    query = request.query_params
    importing = await open_import(gateway.backend, caller.scope, query.get("owner"), query.get("agent"))
    # All of the upload comes before any of the report: a browser reads nothing until it has sent everything.
    file = stack.enter_context(TemporaryFile())  # noqa: SIM115
    await _receive(request, file, gateway.backend.config.limits.import_bytes)
    await gateway.authenticate(request)

    lines: asyncio.Queue[Line] = asyncio.Queue(100)
    await stack.enter_async_context(background(_report(importing, file, turn, lines)))
    return StreamedResponse(_encoded(lines), headers=_HEADERS, media_type=NDJSON)


async def _receive(request: Request, file: IO[bytes], limit: int) -> None:
    size = int(request.headers.get("content-length", 0))
    if size <= limit:
        async for chunk in request.stream():
            file.write(chunk)
            if (size := file.tell()) > limit:
                break
    if size > limit:
        raise Refusal(413, LimitExceeded(f"The file is larger than limits.import_bytes ({limit:,}). Split it."))


async def _report(importing: Import, file: IO[bytes], turn: TakeSlot, lines: asyncio.Queue[Line]) -> None:
    """Puts progress every little while, and the outcome last."""

    async def put_progress() -> None:
        while True:
            await lines.put({"type": "progress", **asdict(importing.progress)})
            await asyncio.sleep(_PROGRESS_SECONDS)

    try:
        async with background(put_progress()), aclosing(importing.run(file, turn)) as notices:
            async for notice in notices:
                await lines.put(asdict(notice))
    except Exception as error:
        errors = RequestErrors.of(error)
        await lines.put({"type": "aborted", "code": errors.code, "message": errors.errors[0]["message"]})
    else:
        await lines.put({"type": "done", **asdict(importing.progress)})


async def _encoded(lines: asyncio.Queue[Line]) -> AsyncIterator[bytes]:
    while True:
        waiting = [await lines.get(), *(lines.get_nowait() for _ in range(lines.qsize()))]
        yield b"".join(orjson.dumps({to_camel_case(key): line[key] for key in line}) + b"\n" for line in waiting)
        if waiting[-1]["type"] in ("done", "aborted"):
            return
