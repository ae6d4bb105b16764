"""Gives every error its code, and masks those that were not meant for the caller."""

import logging
import re
from typing import Any

import orjson
from graphql import ExecutionResult, GraphQLError
from strawberry.exceptions import StrawberryInputCoercionError

from gql_plan import InvalidArguments
from gql_server.errors import PASSING_FAULTS, ApiError, BadInput
from gql_server.values import storable_text

logger = logging.getLogger(__name__)

FormattedError = dict[str, Any]

_MASK = "Something went wrong on the server. Its log has the cause."
# A message can quote the caller's input, which may be megabytes long.
_MESSAGE_CHARACTERS = 2_000
_NAMED_INPUT = re.compile(r"(?:Variable '\$|Argument ')(\w+)' has invalid value(?: at \S*\.(\w+))?")


class RequestErrors(Exception):
    """The request was refused, or its stream failed: there is no data. `passing` says that a retry can succeed."""

    def __init__(self, errors: list[FormattedError], *, passing: bool = False) -> None:
        super().__init__(errors[0]["message"])
        self.errors = errors
        self.passing = passing
        self.code: str = errors[0]["extensions"]["code"]

    @classmethod
    def of(cls, error: Exception) -> "RequestErrors":
        if isinstance(error, RequestErrors):
            return error
        errors = _format_all([GraphQLError(str(error), original_error=error)])
        return cls(errors, passing=isinstance(error, PASSING_FAULTS))

    @classmethod
    def invalid(cls, errors: list[GraphQLError]) -> "RequestErrors":
        """Faults in the document or the variables."""
        return cls([_format(error, _bad_input(error)) for error in errors])

    def body(self) -> bytes:
        return orjson.dumps({"errors": self.errors})


def encode_result(result: ExecutionResult) -> bytes:
    if result.errors:
        return orjson.dumps({"data": result.data, "errors": _format_all(result.errors)})
    return orjson.dumps({"data": result.data})


def _format_all(errors: list[GraphQLError]) -> list[FormattedError]:
    """The errors of an execution. A bug is logged once, however many rows it struck."""
    formatted, logged = [], set()
    for error in errors:
        cause: Exception = error.original_error or error
        if isinstance(cause, InvalidArguments | StrawberryInputCoercionError):
            cause = _bad_input(cause)
        place = ".".join(key for key in error.path or () if isinstance(key, str))
        if not isinstance(cause, ApiError) and (place, type(cause)) not in logged:
            logged.add((place, type(cause)))
            logger.error("Unexpected error in %.200s", place or "a request", exc_info=cause)
        formatted.append(_format(error, cause))
    return formatted


def _bad_input(error: GraphQLError) -> BadInput:
    named = _NAMED_INPUT.match(error.message)
    return BadInput(error.message, field=(named[2] or named[1]) if named else None)


def _format(error: GraphQLError, cause: Exception) -> FormattedError:
    message, extensions = _MASK, {"code": "INTERNAL"}
    if isinstance(cause, ApiError):
        message, extensions = storable_text(cause.message[:_MESSAGE_CHARACTERS]), {"code": cause.code}
        if cause.field:
            extensions["field"] = cause.field
    return {**error.formatted, "message": message, "extensions": extensions}
