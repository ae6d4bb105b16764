"""Errors that are shown to a caller or an operator. Any other exception is a bug: logged, and masked."""

from typing import ClassVar


class StartupError(Exception):
    """A command cannot go on. The message is one line that names the cause and the fix."""


class UnsupportedSchema(StartupError, TypeError):
    """An app's own part of the GraphQL schema holds something that would not work."""


class ApiError(Exception):
    code: ClassVar[str]

    def __init__(self, message: str, *, field: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.field = field
        # More for the error's `extensions`.
        self.details: dict[str, str] = {}


class BadInput(ApiError):
    code = "BAD_USER_INPUT"


class NotFound(ApiError):
    code = "NOT_FOUND"

    def __init__(self, kind: str, *, field: str | None = None) -> None:
        super().__init__(f"There is no such {kind}. Check the id; it may have been deleted.", field=field)


class Conflict(ApiError):
    code = "CONFLICT"


class SessionBusy(ApiError):
    code = "SESSION_BUSY"

    def __init__(self, message: str = "The session has an unfinished run. Wait for it, or cancel it.") -> None:
        super().__init__(message)


class Unauthenticated(ApiError):
    code = "UNAUTHENTICATED"


class Forbidden(ApiError):
    code = "FORBIDDEN"


class LimitExceeded(ApiError):
    code = "LIMIT_EXCEEDED"


class GuardBlocked(BadInput):
    code = "GUARD_BLOCKED"


class CursorInvalid(ApiError):
    code = "CURSOR_INVALID"


class CursorExpired(ApiError):
    code = "CURSOR_EXPIRED"


class PersistedQueryNotFound(ApiError):
    """Apollo's clients know this code and this message, and send the request again with its query."""

    code = "PERSISTED_QUERY_NOT_FOUND"

    def __init__(self) -> None:
        super().__init__("PersistedQueryNotFound")


class Unavailable(ApiError):
    """Postgres is out of reach, or a request can't be served just now. Background work waits it out without end."""

    code = "UNAVAILABLE"


class BucketFailed(ApiError):
    """The store that holds files did not do as asked. That may last, so nothing waits for it."""

    code = "UNAVAILABLE"


class DatabaseOutOfMemory(ApiError):
    """Other work may have used the memory, or the statement may always need too much, so it is retried for a while."""

    code = "UNAVAILABLE"


class StatementTimeout(LimitExceeded):
    def __init__(self) -> None:
        super().__init__("The database took longer than limits.statement_seconds. Ask for less, or try again.")


# What background work waits out and tries again.
PASSING_FAULTS = (Unavailable, DatabaseOutOfMemory, StatementTimeout)


class RunFailure(Exception):
    """Ends an attempt. Admins can read the message, and the session's owner only the code."""

    def __init__(self, code: str, message: str, *, transient: bool = False, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.transient = transient
        self.retry_after = retry_after


def misconfigured(message: str) -> RunFailure:
    return RunFailure("MISCONFIGURED", message)


class ToolError(Exception):
    """A tool call failed. The message is the result that the model sees."""


class CallInDoubt(ToolError):
    """A tool call gave no result, but may have taken effect. So its turn does not make it again."""
