"""Between our parts and pydantic-ai's, for hosted models and for agents written with it."""

from collections.abc import Iterator

import pydantic_ai
from pydantic_ai import messages as ai
from pydantic_ai.exceptions import (
    ModelAPIError,
    ModelContextWindowExceededError,
    ModelHTTPError,
    ModelQuotaExceededError,
    ModelRequestRejectedError,
)

from gql_server.errors import RunFailure
from gql_server.http_faults import root_cause
from gql_server.providers.failures import http_failure, redact, unavailable
from gql_server.providers.history import Step, arguments_of, call_id_of, result_text, steps_of
from gql_server.providers.interface import ContextOverflow, EndPart, HistoryMessage, ProviderEvent, Reasoning, Text
from gql_server.sessions.parts import Part, TextPart, joined_text
from gql_server.values import Json

# The banner also turns on a daily version check, and the server contacts nothing that was not configured.
pydantic_ai.BANNER_ENABLED = False

_KEPT = ("id", "provider_name", "provider_details")


def model_messages(history: list[HistoryMessage], provider: str | None) -> list[ai.ModelMessage]:
    """Ids, signatures and reasoning go back only to the provider that made them."""
    messages: list[ai.ModelMessage] = []
    for message in history:
        if message.role != "ASSISTANT":
            text = joined_text(message.parts)
            prompt = ai.UserPromptPart(text) if message.role == "USER" else ai.SystemPromptPart(text)
            messages.append(ai.ModelRequest([prompt]))
            continue
        for step in steps_of(message):
            messages.append(ai.ModelResponse(list(_response_parts(step, provider)), provider_name=provider))
            if results := [ai.ToolReturnPart(call.name, result_text(call), call_id_of(call)) for call in step.calls]:
                messages.append(ai.ModelRequest(results))
    return messages


def provider_data(part: ai.TextPart | ai.ThinkingPart | ai.ToolCallPart) -> Json:
    kept = {name: value for name in (*_KEPT, "signature") if (value := getattr(part, name, None))}
    return kept or None


class PartStream:
    """Turns the part events of a model's response into ours."""

    def __init__(self) -> None:
        self._open: ai.TextPart | ai.ThinkingPart | None = None
        self._signature: str | None = None

    def read(self, event: object) -> Iterator[ProviderEvent]:
        match event:
            case ai.PartDeltaEvent(delta=ai.TextPartDelta(content_delta=text)):
                yield Text(text)
            case ai.PartDeltaEvent(delta=ai.ThinkingPartDelta() as delta):
                self._signature = delta.signature_delta or self._signature
                yield Reasoning(delta.content_delta) if delta.content_delta else ProviderEvent()
            case ai.PartStartEvent(part=ai.ThinkingPart() as part) if self._is_continued_by(part):
                yield Reasoning("\n\n" + part.content)
            case ai.PartStartEvent(part=part):
                yield from self.end()
                if isinstance(part, ai.TextPart | ai.ThinkingPart):
                    self._open = part
                    yield Text(part.content) if isinstance(part, ai.TextPart) else Reasoning(part.content)
            case ai.PartEndEvent(part=ai.TextPart() | ai.ThinkingPart() as part):
                self._open = part
                self._signature = self._signature or getattr(part, "signature", None)
            case _:
                yield ProviderEvent()

    def end(self) -> Iterator[ProviderEvent]:
        if self._open:
            data = provider_data(self._open)
            yield EndPart({**(data or {}), "signature": self._signature} if self._signature else data)
        self._open = self._signature = None

    def _is_continued_by(self, part: ai.ThinkingPart) -> bool:
        """OpenAI sends several summaries of one reasoning item, and its signature after the last."""
        return (
            isinstance(self._open, ai.ThinkingPart)
            and bool(part.id)
            and part.id == self._open.id
            and not part.signature
        )


def model_failure(provider: str, error: ModelAPIError, secrets: list[str]) -> RunFailure:
    failure = None
    if isinstance(error, ModelHTTPError):
        failure = http_failure(provider, error.status_code, error.body, secrets, error.retry_after)
    cause = f"failed: {redact(error.message, secrets)}"
    message = failure.message if failure else f"Provider '{provider}' {cause}"
    if isinstance(error, ModelContextWindowExceededError):
        return ContextOverflow(message)
    if isinstance(error, ModelQuotaExceededError) or (not failure and isinstance(error, ModelRequestRejectedError)):
        return RunFailure("PROVIDER_REJECTED", message)
    return failure or unavailable(provider, f"{cause} ({root_cause(error)})", error.retry_after)


def _response_parts(step: Step, provider: str | None) -> Iterator[ai.ModelResponsePart]:
    for part in step.said:
        kept = _kept(part, provider)
        if isinstance(part, TextPart):
            yield ai.TextPart(part.text, **kept)
        elif kept:
            yield ai.ThinkingPart(part.text, signature=part.provider_data.get("signature"), **kept)
    for call in step.calls:
        yield ai.ToolCallPart(call.name, arguments_of(call), call_id_of(call), **_kept(call, provider))


def _kept(part: Part, provider: str | None) -> dict[str, Json]:
    data = part.provider_data or {}
    return {name: data.get(name) for name in _KEPT} if provider and data.get("provider_name") == provider else {}
