"""GraphQL over HTTP."""

import time
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

from starlette.types import Receive, Scope, Send

from gql_server.base.errors import BadInput, LimitExceeded, PersistedQueryNotFound
from gql_server.server.api.auth_headers import AuthHeaders
from gql_server.server.api.execution import RequestErrors
from gql_server.server.api.transport.params import parse_json, read_params
from gql_server.server.api.transport.resources import ApiResources
from gql_server.server.api.transport.responses import Refusal
from gql_server.server.api.transport.streams import MULTIPART, SSE, Framing, ResultStream

JSON = b"application/json; charset=utf-8"
GRAPHQL_RESPONSE = b"application/graphql-response+json; charset=utf-8"
JSON_TYPES = {
    b"application/graphql-response+json": GRAPHQL_RESPONSE,
    b"application/json": JSON,
    b"application/*": JSON,
    b"*/*": JSON,
}

_AT_ONCE_SECONDS = 0.001

Headers = dict[bytes, bytes]


class Accepted(NamedTuple):
    json: bytes | None
    stream: Framing | None
    html: bool


def _quality(parameters: list[bytes]) -> float:
    try:
        return next((float(parameter[2:]) for parameter in parameters if parameter.startswith(b"q=")), 1)
    except ValueError:
        return 1


@lru_cache(256)
def accepted(header: bytes) -> Accepted:
    ranges = [item.split(b";") for item in (header or b"*/*").lower().replace(b" ", b"").split(b",")]
    qualities = {name: _quality(parameters) for name, *parameters in ranges}
    types = sorted((name for name in qualities if qualities[name] > 0), key=lambda name: -qualities[name])
    stream = SSE if b"text/event-stream" in types else MULTIPART if b"multipart/mixed" in types else None
    return Accepted(
        next((JSON_TYPES[name] for name in types if name in JSON_TYPES), None), stream, b"text/html" in types
    )


async def serve_request(service: ApiResources, headers: Headers, scope: Scope, receive: Receive, send: Send) -> None:
    """Answers a GraphQL request. Raises a Refusal or an ApiError only while the response has not begun."""
    method = scope["method"]
    if method not in ("GET", "POST"):
        raise Refusal(405, BadInput("Use GET or POST."))
    accepts = accepted(headers.get(b"accept", b""))
    if not (accepts.json or accepts.stream):
        raise Refusal(406, BadInput("Accept application/graphql-response+json or application/json."))

    limit = service.backend.config.limits.request_bytes
    auth = AuthHeaders.of_request(scope["headers"])
    # Before the body, which a stranger should not get to send, and again if that was not there at once.
    caller, checked_at = await service.authenticator.authenticate(auth), time.monotonic()
    try:
        request = await _query_string(scope) if method == "GET" else await read_json_body(headers, receive, limit)
    except LimitExceeded as error:
        raise Refusal(400, error) from None
    if time.monotonic() - checked_at > _AT_ONCE_SECONDS:
        caller = await service.authenticator.authenticate(auth)
    params = read_params(request)

    status = 200
    try:
        operation = await service.prepare(params, caller)
        if operation.kind == "mutation" and method == "GET":
            raise Refusal(405, BadInput("Send a mutation by POST."))
        if accepts.stream and (operation.kind == "subscription" or not accepts.json):
            body = None
        elif operation.kind == "subscription":
            raise RequestErrors.of(
                BadInput("A subscription needs a WebSocket, or Accept: text/event-stream or multipart/mixed.")
            )
        else:
            body = await service.execute(operation, params, caller)
    except RequestErrors as errors:
        body = errors.body() if accepts.json else None
        # Older clients, which ask for plain JSON, take any other status for a fault of the network.
        # An unknown hash is a step of Apollo's protocol, and no fault.
        status = 400 if accepts.json is GRAPHQL_RESPONSE and errors.code != PersistedQueryNotFound.code else 200

    if body is None:
        await ResultStream(service, accepts.stream or SSE, send).run(params, auth, receive)
        return
    response_headers = [
        (b"content-type", accepts.json),
        (b"content-length", b"%d" % len(body)),
        (b"cache-control", b"no-store"),
    ]
    await send({"type": "http.response.start", "status": status, "headers": response_headers})
    await send({"type": "http.response.body", "body": body})


async def _query_string(scope: Scope) -> dict[str, Any]:
    try:
        request: dict[str, Any] = dict(parse_qsl(scope["query_string"].decode(), errors="strict"))
    except UnicodeDecodeError:
        raise BadInput("The URL is not valid UTF-8.") from None
    for name in request.keys() & {"variables", "extensions"}:
        request[name] = await parse_json(request[name], f"`{name}`")
    return request


async def read_json_body(headers: Headers, receive: Receive, limit: int) -> object:
    # No form can send this type, and a foreign page's script only after a CORS preflight.
    if headers.get(b"content-type", b"").partition(b";")[0].strip().lower() != b"application/json":
        raise Refusal(415, BadInput("Send the request as Content-Type: application/json."))
    body = bytearray()
    size = int(headers.get(b"content-length", 0))
    while max(size, len(body)) <= limit:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise BadInput("The request was cut short.")
        body += message["body"]
        if not message.get("more_body") and len(body) <= limit:
            return await parse_json(body, "The request")
    raise Refusal(413, LimitExceeded(f"The request is larger than {limit} bytes (limits.request_bytes)."))
