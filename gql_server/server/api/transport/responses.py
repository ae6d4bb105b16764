"""Refusals over HTTP."""

from starlette.responses import Response

from gql_server.base.errors import PASSING_FAULTS, ApiError, BucketFailed
from gql_server.server.api.execution import RequestErrors

STATUS_BY_CODE = {
    "UNAUTHENTICATED": 401,
    "BUDGET_EXCEEDED": 402,
    "FORBIDDEN": 403,
    "NOT_FOUND": 404,
    "CONFLICT": 409,
    "SESSION_BUSY": 409,
    "LIMIT_EXCEEDED": 429,
}
HEADERS_BY_STATUS = {401: {"www-authenticate": "Bearer"}, 405: {"allow": "GET, POST"}, 503: {"retry-after": "1"}}


class Refusal(Exception):
    """An error whose HTTP status does not follow from its code."""

    def __init__(self, status: int, error: ApiError) -> None:
        super().__init__(error.message)
        self.status = status
        self.error = error


def status_of(error: ApiError) -> int:
    return 503 if isinstance(error, (*PASSING_FAULTS, BucketFailed)) else STATUS_BY_CODE.get(error.code, 400)


def error_response(error: ApiError, status: int | None = None) -> Response:
    status = status or status_of(error)
    body = RequestErrors.of(error).body()
    return Response(body, status, HEADERS_BY_STATUS.get(status), "application/json; charset=utf-8")
