"""What a client asks for, in the shape that every transport shares."""

import json
from typing import Any, NamedTuple

from gql_server.base.errors import BadInput, LimitExceeded
from gql_server.base.large_json import LARGE, load_large


class Params(NamedTuple):
    # At least one of these two is given.
    query: str | None
    query_id: str | None
    operation_name: str | None
    variables: dict[str, Any] | None
    extensions: dict[str, Any] | None


def _parse_int(digits: str) -> int:
    # Python refuses thousands of digits. This many are already beyond any number that the engine accepts.
    return int(digits[:400])


# Not orjson, which fails on NaN and lone surrogates: the engine names the argument that holds one, and a socket's other
# operations go on.
_DECODER = json.JSONDecoder(parse_int=_parse_int)


def _loads(text: str | bytes | bytearray) -> Any:
    """As `json.loads`, which would make a new decoder each time."""
    return _DECODER.decode(text if isinstance(text, str) else text.decode(json.detect_encoding(text), "surrogatepass"))


async def parse_json(text: str | bytearray, what: str) -> Any:
    try:
        if len(text) <= LARGE:
            return _loads(text)
        return await load_large(text.encode() if isinstance(text, str) else bytes(text), _loads)
    except ValueError as error:
        raise BadInput(f"{what} is not valid JSON: {error}") from None
    except RecursionError:
        raise LimitExceeded(f"{what} is nested deeper than limits.json_depth.") from None


def _persisted_hash(extensions: dict[str, Any]) -> str | None:
    match extensions.get("persistedQuery"):
        case {"version": 1, "sha256Hash": str(hash)} if hash:
            return hash
    return None


def read_params(request: object) -> Params:
    if not isinstance(request, dict):
        raise BadInput('A request is one JSON object, such as {"query": "{ viewer { role } }"}.')
    if not isinstance(operation_name := request.get("operationName"), str | None):
        raise BadInput("`operationName` must be a string.")
    for name in ("variables", "extensions"):
        if not isinstance(request.get(name), dict | None):
            raise BadInput(f"`{name}` must be an object.")
    query, query_id = request.get("query"), _persisted_hash(request.get("extensions") or {})
    # Some clients of persisted queries send an empty query beside the id.
    if query in (None, "") and (query_id := query_id or request.get("documentId")) is not None:
        if not isinstance(query_id, str):
            raise BadInput("`documentId` must be a string.")
        query = None
    elif not isinstance(query, str):
        raise BadInput("A request needs `query`, as a string, or the `sha256Hash` of a version 1 `persistedQuery`.")
    return Params(query, query_id, operation_name or None, request.get("variables"), request.get("extensions"))
