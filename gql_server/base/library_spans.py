"""Keeps text and repeated token counts out of the spans that libraries make for the server's work."""

from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any

from opentelemetry.context import Context
from opentelemetry.sdk.trace import Span, SpanProcessor
from opentelemetry.trace import Status, StatusCode

# Its requests also run in tasks of their own, outside any span of the server's.
_MCP_SCOPE = "mcp-python-sdk"


class LibrarySpanFilter(SpanProcessor):
    """OpenTelemetry lets nothing be taken out of a span, so this wraps the methods that would put it in."""

    def __init__(self, own_scope: str, operation: ContextVar[str | None], keeps_text: bool) -> None:
        """`operation` is that of the server's innermost span, and None outside its spans."""
        self._own_scope = own_scope
        self._operation = operation
        self._keeps_text = keeps_text

    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        scope, operation = span.instrumentation_scope and span.instrumentation_scope.name, self._operation.get()
        if scope == self._own_scope or (operation is None and scope != _MCP_SCOPE):
            return
        if not self._keeps_text:
            _leave_out_error_texts(span)
        if operation == "chat":
            _leave_out_usage(span)


def _leave_out_error_texts(span: Span) -> None:
    set_status = span.set_status

    def set_code(status: Status | StatusCode, description: str | None = None) -> None:
        set_status(status.status_code if isinstance(status, Status) else status)

    def record_type(exception: BaseException, *_: Any, **__: Any) -> None:
        span.add_event("exception", {"exception.type": type(exception).__name__})

    vars(span).update(set_status=set_code, record_exception=record_type)


def _leave_out_usage(span: Span) -> None:
    """The server's own span of the call has the counts, and tools that read traces add up all that they find."""
    set_attributes = span.set_attributes

    def set_others(attributes: Mapping[str, Any]) -> None:
        set_attributes({key: value for key, value in attributes.items() if ".usage." not in key})

    vars(span).update(set_attributes=set_others, set_attribute=lambda key, value: set_others({key: value}))
