"""The worker's spans, named and described as OpenTelemetry's GenAI conventions say."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING

import orjson

from gql_server.base.tracing import captures_text, mark_failed, span
from gql_server.base.values import Json, as_text, storable_json
from gql_server.catalog.usage.calls import AFTER_THE_RUN, ModelCall
from gql_server.conversations.runs.rows import Run
from gql_server.conversations.sessions.parts import TextPart, ToolCallPart
from gql_server.engine.providers.history import call_id_of, result_text, steps_of
from gql_server.engine.providers.interface import HistoryMessage, ProviderEvent, Request, Text, ToolCall

if TYPE_CHECKING:
    from opentelemetry.trace import Span

_PROVIDER_NAMES = {"google": "gcp.gemini", "mistral": "mistral_ai"}


def run_span(run: Run) -> "AbstractContextManager[Span | None]":
    """Opens the span of one attempt at the run, under the span that queued it."""
    attributes = {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.provider.name": _PROVIDER_NAMES.get(run.provider, run.provider),
        "gen_ai.agent.id": run.agent_id,
        "gen_ai.agent.name": run.name,
        "gen_ai.conversation.id": run.session_id,
        "gql.tenant": run.tenant_id,
        "gql.run.id": run.id,
        "gql.run.kind": run.kind,
        "gql.run.attempt": run.attempt,
    }
    return span(f"invoke_agent {run.name}", attributes, parent=parent_of(run))


def parent_of(run: Run) -> dict[str, str]:
    return {"traceparent": run.traceparent} if run.traceparent else {}


@contextmanager
def tool_span(call: ToolCallPart) -> Iterator[None]:
    """Opens the span of a tool call, which must be finished inside it."""
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": call.name,
        "gen_ai.tool.call.id": call.call_id,
    }
    with span(f"execute_tool {call.name}", attributes) as current:
        yield
        if call.status == "FAILED":
            mark_failed("TOOL_FAILED")
        if current and captures_text():
            current.set_attribute("gen_ai.tool.call.arguments", as_text(call.arguments))
            current.set_attribute("gen_ai.tool.call.result", as_text(call.result))


@contextmanager
def model_span(call: ModelCall, run: Run, request: Request) -> Iterator[list[ProviderEvent] | None]:
    """Opens the span of a model call, which must end inside it. If it gives a list, add the answer's events."""
    provider, _, name = call.model.partition(":")
    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": _PROVIDER_NAMES.get(provider, provider),
        "gen_ai.request.model": name or provider,
        "gen_ai.conversation.id": call.session_id,
        "gql.model_call.id": call.id,
        "gql.model_call.purpose": call.purpose,
    }
    parent = parent_of(run) if call.purpose in AFTER_THE_RUN else None
    with span(f"chat {name or provider}", attributes, "CLIENT", parent) as current:
        answer: list[ProviderEvent] | None = [] if current and captures_text() else None
        try:
            yield answer
        finally:
            if current:
                current.set_attributes(_outcome(call) | ({} if answer is None else _texts(call, request, answer)))


def _outcome(call: ModelCall) -> dict[str, Json]:
    attributes: dict[str, Json] = {}
    if call.finish_reason:
        attributes["gen_ai.response.finish_reasons"] = [call.finish_reason.lower()]
    if not call.usage_estimated:
        attributes["gen_ai.usage.input_tokens"] = call.input_tokens
        attributes["gen_ai.usage.output_tokens"] = call.output_tokens
        attributes["gen_ai.usage.cache_read.input_tokens"] = call.cached_input_tokens
        attributes["gen_ai.usage.cache_creation.input_tokens"] = call.cache_write_tokens
    return attributes


def _texts(call: ModelCall, request: Request, answer: list[ProviderEvent]) -> dict[str, Json]:
    text = "".join(event.text for event in answer if isinstance(event, Text))
    parts = [_text(text)] if text else []
    parts += [_tool_call(event.call_id, event) for event in answer if isinstance(event, ToolCall)]
    output = {"role": "assistant", "parts": parts, "finish_reason": (call.finish_reason or "error").lower()}
    texts = {
        "gen_ai.system_instructions": [_text(request.instructions)],
        "gen_ai.input.messages": [shown for message in request.history for shown in _messages(message)],
        "gen_ai.output.messages": [output],
    }
    return {name: orjson.dumps(storable_json(value)).decode() for name, value in texts.items()}


def _text(content: str) -> Json:
    return {"type": "text", "content": content}


def _tool_call(id: str, call: ToolCall | ToolCallPart) -> Json:
    return {"type": "tool_call", "id": id, "name": call.name, "arguments": call.arguments}


def _messages(message: HistoryMessage) -> Iterator[Json]:
    for step in steps_of(message):
        said = [_text(part.text) for part in step.said if isinstance(part, TextPart)]
        calls = [_tool_call(call_id_of(call), call) for call in step.calls]
        yield {"role": message.role.lower(), "parts": said + calls}
        for call in step.calls:
            response = {"type": "tool_call_response", "id": call_id_of(call), "response": result_text(call)}
            yield {"role": "tool", "parts": [response]}
