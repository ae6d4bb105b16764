"""Between our parts and pydantic-ai's, for hosted models and for agents written with it."""

from collections.abc import Iterator
from typing import cast

import pydantic_ai
from pydantic_ai import messages as ai
from pydantic_ai.exceptions import (
    ModelAPIError,
    ModelContextWindowExceededError,
    ModelHTTPError,
    ModelQuotaExceededError,
    ModelRequestRejectedError,
)

from gql_server.base.errors import RunFailure
from gql_server.base.http_faults import root_cause
from gql_server.base.values import Json, as_text
from gql_server.conversations.sessions.parts import Part, TextPart
from gql_server.engine.providers.conversation import Conversation, UserTurn
from gql_server.engine.providers.failures import http_failure, redact, unavailable
from gql_server.engine.providers.history import Step, arguments_of, result_text
from gql_server.engine.providers.interface import (
    CallWritten,
    ContextOverflow,
    EndPart,
    HeldBack,
    PromptRejected,
    ProviderEvent,
    Reasoning,
    Text,
    Usage,
)
from gql_server.engine.providers.model_settings import model_settings

# The banner also turns on a daily version check, and the server contacts nothing that was not configured.
pydantic_ai.BANNER_ENABLED = False

_KEPT = ("id", "provider_name", "provider_details")


def model_messages(conversation: Conversation, provider: str | None) -> list[ai.ModelMessage]:
    """Converts all but the system prompt. Ids, signatures and reasoning go back only to their own provider."""
    messages: list[ai.ModelMessage] = []
    for turn in conversation.turns:
        if isinstance(turn, UserTurn):
            messages.append(ai.ModelRequest([ai.UserPromptPart(user_content(turn))]))
            continue
        for step in turn.steps:
            messages.append(ai.ModelResponse(list(_response_parts(step, provider)), provider_name=provider))
            if results := [ai.ToolReturnPart(call.name, result_text(call), call.call_id) for call in step.calls]:
                messages.append(ai.ModelRequest(results))
    return messages


def user_content(turn: UserTurn) -> str | list[ai.UserContent]:
    files = [ai.BinaryContent(file.content, media_type=file.media_type) for file in turn.files]
    return [turn.text, *files] if files else turn.text


def pydantic_settings(configuration: dict[str, Json], **defaults: Json) -> pydantic_ai.ModelSettings:
    settings = defaults | model_settings(configuration)
    if settings.get("thinking") == "none":
        settings["thinking"] = False
    return cast(pydantic_ai.ModelSettings, settings)


def usage_of(counted: pydantic_ai.RequestUsage | pydantic_ai.RunUsage) -> Usage:
    return Usage(
        counted.input_tokens,
        counted.output_tokens,
        counted.cache_read_tokens,
        counted.cache_write_tokens,
        counted.cache_write_1h_tokens,
        None if counted.cost is None else float(counted.cost),
    )


def provider_data(part: ai.TextPart | ai.ThinkingPart | ai.ToolCallPart) -> Json:
    kept = {name: value for name in (*_KEPT, "signature") if (value := getattr(part, name, None))}
    return kept or None


class PartStream:
    """Turns the part events of a model's response into ours."""

    def __init__(self, *, calls_come_last: bool = False) -> None:
        """Where the calls are stored after the other parts, each of those notes how many calls came before it."""
        self._counts_calls = calls_come_last
        self._calls = 0
        self._call_at: dict[int, ai.ToolCallPart] = {}
        self._open: ai.TextPart | ai.ThinkingPart | None = None
        self._signature: str | None = None

    def read(self, event: object) -> Iterator[ProviderEvent]:
        match event:
            case ai.PartDeltaEvent(delta=ai.TextPartDelta(content_delta=text)):
                yield Text(text)
            case ai.PartDeltaEvent(delta=ai.ThinkingPartDelta() as delta):
                self._signature = delta.signature_delta or self._signature
                if delta.content_delta:
                    yield Reasoning(delta.content_delta)
            case ai.PartDeltaEvent(delta=ai.ToolCallPartDelta(args_delta=arguments)):
                yield _written(self._call_at.get(event.index), arguments)
            case ai.PartStartEvent(part=ai.ThinkingPart() as part) if self._is_continued_by(part):
                yield Reasoning("\n\n" + part.content)
            case ai.PartStartEvent(part=part):
                yield from self.end()
                if isinstance(part, ai.TextPart | ai.ThinkingPart):
                    self._open = part
                    yield Text(part.content) if isinstance(part, ai.TextPart) else Reasoning(part.content)
                elif isinstance(part, ai.ToolCallPart):
                    self._calls += self._counts_calls
                    self._call_at[event.index] = part
                    yield HeldBack(len(part.tool_name))
                    yield _written(part, part.args)
            case ai.PartEndEvent(part=ai.TextPart() | ai.ThinkingPart() as part):
                self._open = part
                self._signature = self._signature or getattr(part, "signature", None)
            case _:
                yield HeldBack(0)

    def end(self) -> Iterator[ProviderEvent]:
        if self._open:
            notes = {"signature": self._signature, "calls_before": self._calls}
            data = (provider_data(self._open) or {}) | {name: value for name, value in notes.items() if value}
            yield EndPart(data or None)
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
    if isinstance(error, ModelQuotaExceededError):
        return RunFailure("PROVIDER_REJECTED", message)
    if isinstance(error, ModelContextWindowExceededError) and not (failure and failure.transient):
        return ContextOverflow(message)
    if not failure and isinstance(error, ModelRequestRejectedError):
        return PromptRejected(message)
    return failure or unavailable(provider, f"{cause} ({root_cause(error)})", error.retry_after)


def _response_parts(step: Step, provider: str | None) -> Iterator[ai.ModelResponsePart]:
    """In the order in which the model wrote them, which Claude's signatures depend on."""
    calls = [
        ai.ToolCallPart(call.name, arguments_of(call), call.call_id, **_kept(call, provider)) for call in step.calls
    ]
    calls_sent = 0
    for part in step.said:
        kept = _kept(part, provider)
        if kept and (calls_before := part.provider_data.get("calls_before", 0)) > calls_sent:
            yield from calls[calls_sent:calls_before]
            calls_sent = calls_before
        if isinstance(part, TextPart):
            yield ai.TextPart(part.text, **kept)
        # OpenAI keeps nothing, so it knows reasoning only by its encrypted content.
        elif kept and (provider != "openai" or part.provider_data.get("signature")):
            yield ai.ThinkingPart(part.text, signature=part.provider_data.get("signature"), **kept)
    yield from calls[calls_sent:]


def _kept(part: Part, provider: str | None) -> dict[str, Json]:
    data = part.provider_data if isinstance(part.provider_data, dict) else {}
    return {name: data.get(name) for name in _KEPT} if provider and data.get("provider_name") == provider else {}


def _written(call: ai.ToolCallPart | None, arguments: Json) -> HeldBack:
    text = as_text(arguments or "")
    size = len(text.encode(errors="replace"))
    return CallWritten(size, call.tool_call_id, call.tool_name, text) if call else HeldBack(size)
