"""Gives every error its code, and masks those that were not meant for the caller."""

import logging
import re
from traceback import walk_tb
from typing import Any

import orjson
from graphql import ExecutionResult, GraphQLError
from strawberry.exceptions import StrawberryInputCoercionError
from strawberry.types import ExecutionResult as StrawberryResult

from gql_plan import InvalidArguments
from gql_server.base.errors import PASSING_FAULTS, ApiError, BadInput, Forbidden
from gql_server.base.values import storable_text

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
        located = GraphQLError(str(error), original_error=error)
        log_bugs([located])
        return cls([_format(located, _cause_to_show(located))], passing=isinstance(error, PASSING_FAULTS))

    @classmethod
    def invalid(cls, errors: list[GraphQLError]) -> "RequestErrors":
        """Faults in the document or the variables."""
        return cls([_format(error, _bad_input(error)) for error in errors])

    def body(self) -> bytes:
        return orjson.dumps({"errors": self.errors})


def encode_result(result: ExecutionResult | StrawberryResult, extensions: dict[str, Any] | None = None) -> bytes:
    return orjson.dumps(response_of(result, extensions))


def response_of(result: ExecutionResult | StrawberryResult, extensions: dict[str, Any] | None = None) -> dict[str, Any]:
    response: dict[str, Any] = {"data": result.data}
    if result.errors:
        response["errors"] = [_format(error, _cause_to_show(error)) for error in result.errors]
    if extensions:
        response["extensions"] = extensions
    return response


def log_bugs(errors: list[GraphQLError]) -> None:
    """Logs the errors that are bugs, each once, however many rows it struck."""
    logged = set()
    for error in errors:
        cause, place = error.original_error, ".".join(key for key in error.path or () if isinstance(key, str))
        if (place, type(cause)) not in logged and _cause_to_show(error) is None:
            logged.add((place, type(cause)))
            logger.error("Unexpected error in %.200s", place or "a request", exc_info=cause)


def _cause_to_show(error: GraphQLError) -> ApiError | GraphQLError | None:
    """Gives the cause that the caller may see, or None for a bug. An app's GraphQLError counts if it has a code."""
    cause = error.original_error or error
    if isinstance(cause, ApiError):
        return cause
    if isinstance(cause, InvalidArguments | StrawberryInputCoercionError):
        return _bad_input(cause)
    if isinstance(cause, GraphQLError) and "code" in (cause.extensions or ()):
        return cause
    # A permission class may refuse with an error of any class, so only the place of the raise tells.
    if any(frame.f_code.co_name == "on_unauthorized" for frame, _ in walk_tb(cause.__traceback__)):
        message = getattr(cause, "message", str(cause)) or "You may not use this field."
        return GraphQLError(message, extensions={**(error.extensions or {}), "code": Forbidden.code})
    if cause is error:  # A schema extension has put it in the result.
        return GraphQLError(error.message, extensions={**(error.extensions or {}), "code": "INTERNAL"})
    return None


def _bad_input(error: GraphQLError) -> BadInput:
    named = _NAMED_INPUT.match(error.message)
    return BadInput(error.message, field=(named[2] or named[1]) if named else None)


def _format(error: GraphQLError, cause: ApiError | GraphQLError | None) -> FormattedError:
    extensions: dict[str, Any] | None = {"code": "INTERNAL"}
    if isinstance(cause, ApiError):
        extensions = {"code": cause.code, **({"field": cause.field} if cause.field else {}), **cause.details}
    elif cause:
        extensions = cause.extensions
    message = storable_text(cause.message[:_MESSAGE_CHARACTERS]) if cause else _MASK
    return {**error.formatted, "message": message, "extensions": extensions}
