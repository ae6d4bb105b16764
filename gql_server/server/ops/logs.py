"""Log lines as text or JSON, without what users wrote."""

import json
import logging
import traceback
from datetime import UTC, datetime

from gql_server.base.errors import StartupError

CONTEXT = ("run_id", "session_id")


def configure_logs(log_format: str, level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(Formatter(as_json=log_format == "json", exception_text=level == "debug"))
    # Below WARNING, libraries log URLs and request bodies.
    logging.basicConfig(handlers=[handler], level=logging.ERROR if level == "error" else logging.WARNING, force=True)
    logging.getLogger("gql_server").setLevel(level.upper())
    logging.captureWarnings(True)


class Formatter(logging.Formatter):
    """Shows an exception's type and stack. Its text may quote a row, a prompt or a key, so that is opt-in."""

    def __init__(self, *, as_json: bool, exception_text: bool) -> None:
        super().__init__()
        self._as_json = as_json
        self._exception_text = exception_text

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        message = self._message(record)
        context = {name: value for name in CONTEXT if (value := getattr(record, name, None))}
        error = record.exc_info[1] if record.exc_info else None
        trace = self._trace(error, set()) if error else ""
        if self._as_json:
            line = {"time": time, "level": record.levelname.lower(), "logger": record.name, "message": message}
            return json.dumps(line | context | ({"exception": trace} if trace else {}), default=str)
        ids = "".join(f" {name}={value}" for name, value in context.items())
        # Indented, so that no text inside a message can pass for a line of its own.
        return "\n    ".join(f"{time} {record.levelname} {message}{ids}\n{trace}".splitlines())

    def _message(self, record: logging.LogRecord) -> str:
        if record.name == "asyncio":  # its further lines quote exceptions and arguments
            return record.getMessage().partition("\n")[0].partition("(")[0]
        if isinstance(record.args, tuple) and record.args:
            args = tuple(self._describe(arg) if isinstance(arg, BaseException) else arg for arg in record.args)
            return str(record.msg) % args
        return self._describe(record.msg) if isinstance(record.msg, BaseException) else record.getMessage()

    def _describe(self, error: BaseException) -> str:
        name = type(error).__qualname__
        if self._exception_text or isinstance(error, StartupError):
            return f"{name}: {error}"
        facts = [getattr(error, fact, None) for fact in ("sqlstate", "constraint_name", "strerror", "status_code")]
        return " ".join([name, *(f"[{fact}]" for fact in facts if fact)])

    def _trace(self, error: BaseException, seen: set[int]) -> str:
        seen.add(id(error))
        causes = list(error.exceptions) if isinstance(error, BaseExceptionGroup) else []
        if cause := error.__cause__ or (None if error.__suppress_context__ else error.__context__):
            causes.append(cause)
        own = "".join([self._describe(error), "\n", *traceback.format_tb(error.__traceback__)])
        return own + "".join(f"caused by {self._trace(cause, seen)}" for cause in causes if id(cause) not in seen)
