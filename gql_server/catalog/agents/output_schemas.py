"""The JSON Schema that an agent's replies must satisfy."""

import re

import orjson
from jsonschema import FormatChecker, SchemaError
from jsonschema.exceptions import best_match
from jsonschema.protocols import Validator
from jsonschema.validators import Draft202012Validator, validator_for
from referencing import Registry
from referencing.exceptions import Unresolvable

from gql_server.base.errors import BadInput
from gql_server.base.values import Json

_FENCED = re.compile(r"```[a-z]*\s(.*)```", re.DOTALL | re.IGNORECASE)
_LONGEST_CAUSE = 500


def _validator_class(schema: Json) -> type[Validator]:
    return validator_for(schema, default=Draft202012Validator)


def check_output_schema(schema: Json) -> None:
    if not isinstance(schema, dict) or not isinstance(schema.get("$schema", ""), str):
        raise BadInput('outputSchema must be a JSON Schema object, such as {"type": "object"}.', field="outputSchema")
    try:
        _validator_class(schema).check_schema(schema)
    except SchemaError as error:
        cause = error.message[:_LONGEST_CAUSE]
        raise BadInput(f"outputSchema is wrong at {error.json_path}: {cause}", field="outputSchema") from None


def parse_output(schema: Json, text: str) -> Json:
    """The value in a reply, which may stand in a code fence. Raises ValueError, with words for the model."""
    fenced = _FENCED.fullmatch(text.strip())
    try:
        value = orjson.loads(fenced[1] if fenced else text)
    except orjson.JSONDecodeError as error:
        raise ValueError(f"it is not JSON: {error}") from None
    check_fit(schema, value)
    return value


def check_fit(schema: Json, value: Json, *, formats: bool = False) -> None:
    """Checks a value against a JSON Schema. Raises ValueError, which says where it does not fit."""
    checker = FormatChecker() if formats else None
    try:
        # With an empty registry, a $ref to another document is never fetched.
        fault = best_match(
            _validator_class(schema)(schema, registry=Registry(), format_checker=checker).iter_errors(value)
        )
    except Unresolvable as error:
        raise ValueError(f"the schema's $ref {error.ref!r} points outside the schema, or at nothing") from None
    if fault:
        raise ValueError(f"at {fault.json_path}, {fault.message[:_LONGEST_CAUSE]}")
