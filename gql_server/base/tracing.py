"""OpenTelemetry traces. Until `exporting_traces` finds the standard variables set, nothing here does any work."""

import asyncio
import os
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import AbstractContextManager, asynccontextmanager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Literal

from gql_server.base.errors import StartupError
from gql_server.base.extras import require_extra

if TYPE_CHECKING:
    from opentelemetry.trace import Span, Tracer

SpanKindName = Literal["INTERNAL", "SERVER", "CLIENT", "PRODUCER"]

_SCOPE = "gql_server"
# The GenAI operation of the server's innermost span, or its name. None outside its spans.
_operation: ContextVar[str | None] = ContextVar("_operation", default=None)

_tracer: "Tracer | None" = None
_NO_SPAN = nullcontext()


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip().lower()


def _is_asked_for() -> bool:
    exporter = _variable("OTEL_TRACES_EXPORTER")
    if _variable("OTEL_SDK_DISABLED") == "true" or exporter == "none":
        return False
    if exporter not in ("", "otlp"):
        raise StartupError(f"OTEL_TRACES_EXPORTER is {exporter}, but only otlp and none are supported.")
    return bool(exporter or _variable("OTEL_EXPORTER_OTLP_ENDPOINT") or _variable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"))


def _install_exporter() -> None:
    require_extra("Exporting traces", "traces")
    for name in ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL"):
        if (protocol := _variable(name)) == "http/protobuf":
            break
        if protocol:
            raise StartupError(f"{name} is {protocol}, but only http/protobuf is supported. Its usual port is 4318.")
    from opentelemetry import trace
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import OTELResourceDetector, Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    resource = Resource.create({"service.name": "gql-server"}).merge(OTELResourceDetector().detect())
    provider = TracerProvider(resource=resource)
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)


@asynccontextmanager
async def exporting_traces() -> AsyncIterator[None]:
    """Exports traces if asked to, by the provider of the program that embeds the server, if that has set one."""
    global _tracer
    if not _is_asked_for():
        yield
        return
    from opentelemetry import trace

    if isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        _install_exporter()
    if not _tracer and (add_processor := getattr(trace.get_tracer_provider(), "add_span_processor", None)):
        from gql_server.base.library_spans import LibrarySpanFilter

        add_processor(LibrarySpanFilter(_SCOPE, _operation, captures_text()))
    _tracer = trace.get_tracer(_SCOPE)
    try:
        yield
    finally:
        if flush := getattr(trace.get_tracer_provider(), "force_flush", None):
            await asyncio.to_thread(flush, 2_000)


def is_tracing() -> bool:
    return _tracer is not None


def captures_text() -> bool:
    wanted = _variable("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT")
    return wanted in ("true", "span_only", "span_and_event")


def span(
    name: str, attributes: Mapping[str, Any], kind: SpanKindName = "INTERNAL", parent: Mapping[str, str] | None = None
) -> "AbstractContextManager[Span | None]":
    """Opens a span, under `parent`'s headers if they are given. An attribute of None is left out."""
    return _span(_tracer, name, attributes, kind, parent) if _tracer else _NO_SPAN


@contextmanager
def _span(
    tracer: "Tracer", name: str, attributes: Mapping[str, Any], kind: SpanKindName, parent: Mapping[str, str] | None
) -> "Iterator[Span]":
    from opentelemetry.propagate import extract
    from opentelemetry.trace import SpanKind

    # An exception's message may quote a user, so only its code is recorded.
    with tracer.start_as_current_span(
        name,
        None if parent is None else extract(parent),
        SpanKind[kind],
        {key: value for key, value in attributes.items() if value is not None},
        record_exception=False,
        set_status_on_exception=False,
    ) as started:
        outer = _operation.get()
        _operation.set(attributes.get("gen_ai.operation.name", name))
        try:
            yield started
        except Exception as error:
            mark_failed(str(getattr(error, "code", type(error).__name__)))
            raise
        finally:
            _operation.set(outer)


def mark_failed(code: str) -> None:
    """Marks the current span."""
    if _tracer:
        from opentelemetry.trace import StatusCode, get_current_span

        get_current_span().set_attribute("error.type", code)
        get_current_span().set_status(StatusCode.ERROR)


def trace_headers() -> dict[str, str]:
    """Gives the headers that make the current span the parent of what a request's receiver does."""
    headers: dict[str, str] = {}
    if _tracer:
        from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

        TraceContextTextMapPropagator().inject(headers)
    return headers
