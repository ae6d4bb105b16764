"""What a client asks for, in the shape that every transport shares."""

import json
from typing import Any, NamedTuple

from gql_server.errors import BadInput, LimitExceeded


class Params(NamedTuple):
    query: str
    operation_name: str | None
    variables: dict[str, Any] | None
    extensions: dict[str, Any] | None


def _parse_int(digits: str) -> int:
    # Python refuses thousands of digits. This many are already beyond any number that the engine accepts.
    return int(digits[:400])


def parse_json(text: str | bytearray, what: str) -> Any:
    # Not orjson, which fails on NaN and lone surrogates: the engine names the argument that holds one, and a
    # socket's other operations go on.
    try:
        return json.loads(text, parse_int=_parse_int)
    except ValueError as error:
        raise BadInput(f"{what} is not valid JSON: {error}") from None
    except RecursionError:
        raise LimitExceeded(f"{what} is nested deeper than limits.json_depth.") from None


def read_params(request: object) -> Params:
    if not isinstance(request, dict):
        raise BadInput('A request is one JSON object, such as {"query": "{ viewer { role } }"}.')
    if not isinstance(query := request.get("query"), str):
        raise BadInput("A request needs `query`, as a string.")
    if not isinstance(operation_name := request.get("operationName"), str | None):
        raise BadInput("`operationName` must be a string.")
    for name in ("variables", "extensions"):
        if not isinstance(request.get(name), dict | None):
            raise BadInput(f"`{name}` must be an object.")
    return Params(query, operation_name or None, request.get("variables"), request.get("extensions"))
