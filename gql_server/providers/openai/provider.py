"""A server that speaks OpenAI's chat completions: llama.cpp, Ollama, vLLM.

It reads the stream itself. Through pydantic-ai and OpenAI's SDK a token costs over ten times the CPU.
"""

from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from dataclasses import dataclass, field

from gql_server.config import OpenAIProvider
from gql_server.errors import RunFailure
from gql_server.providers.endpoint import DONE, Endpoint
from gql_server.providers.failures import cut_short, filtered, http_failure, unavailable
from gql_server.providers.history import (
    Step,
    arguments_of,
    as_text,
    call_id_of,
    parse_arguments,
    result_text,
    steps_of,
)
from gql_server.providers.interface import EndPart, Provider, ProviderEvent, Reasoning, Request, Text, ToolCall, Usage
from gql_server.providers.model_settings import model_settings
from gql_server.providers.openai.think_tags import ThinkTags
from gql_server.sessions.parts import (
    ToolCallPart,
    joined_text,
)
from gql_server.values import Json, new_id

_SETTING_NAMES = {"stop_sequences": "stop", "thinking": "reasoning_effort"}
_REASONING_FIELDS = ("reasoning_content", "reasoning")


class OpenAICompatible(Provider):
    is_model = True

    def __init__(self, name: str, section: OpenAIProvider) -> None:
        self._name = name
        self._endpoint = Endpoint(name, section.base_url, section.api_key_env, "/chat/completions")

    async def stream(self, request: Request) -> AsyncGenerator[ProviderEvent, None]:
        reply = _Reply()
        async with aclosing(self._endpoint.events(_body(request))) as reads:
            async for chunks in reads:
                for event in _with_text_joined(self._events_of(reply, chunks)):
                    yield event
        if reply.usage:
            yield reply.usage
        if reply.finish in (None, "error", "abort"):
            raise cut_short(self._name)
        if reply.finish == "content_filter":
            raise filtered(self._name)
        for event in reply.end():
            yield event

    def _events_of(self, reply: "_Reply", chunks: list[Json]) -> Iterator[ProviderEvent]:
        for chunk in chunks:
            if chunk is DONE:
                reply.finish = reply.finish or "stop"
                continue
            try:
                if error := chunk.get("error") or (chunk.get("object") == "error" and chunk):
                    raise http_failure(self._name, _status_of(error), error, self._endpoint.secrets)
                yield from reply.read(chunk)
            except (AttributeError, LookupError, TypeError, ValueError):
                raise unavailable(self._name, "sent an event that is no chat completion chunk.") from None

    async def close(self) -> None:
        await self._endpoint.close()


def _with_text_joined(events: Iterator[ProviderEvent]) -> Iterator[ProviderEvent]:
    """Tokens that arrive together are recorded together."""
    texts: list[str] = []
    try:
        for event in events:
            if type(event) is Text:
                texts.append(event.text)
                continue
            if texts:
                yield Text("".join(texts))
                texts.clear()
            yield event
    except RunFailure:
        yield Text("".join(texts))
        raise
    if texts:
        yield Text("".join(texts))


@dataclass(slots=True)
class _Call:
    id: str
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    # Gemini's signature of the call, which it wants back.
    extra_content: Json = None


class _Reply:
    def __init__(self) -> None:
        self.finish: str | None = None
        self.usage: Usage | None = None
        self._reasoning_field: str | None = None
        self._tags = ThinkTags()
        self._calls: list[_Call] = []
        self._call_at: dict[int | None, _Call] = {}

    def read(self, chunk: Json) -> Iterator[ProviderEvent]:
        if usage := chunk.get("usage"):
            self.usage = Usage(int(usage.get("prompt_tokens") or 0), int(usage.get("completion_tokens") or 0))
        if not (choices := chunk.get("choices")):
            return
        self.finish = choices[0].get("finish_reason") or self.finish
        delta = choices[0].get("delta") or {}
        for name in _REASONING_FIELDS:
            if thought := delta.get(name):
                self._reasoning_field = name
                yield Reasoning(_text(thought))
                break
        if text := delta.get("content") or delta.get("refusal"):
            if self._reasoning_field:
                yield self._end_reasoning()
            if self._tags.passed:
                yield Text(_text(text))
            else:
                yield from self._tags.feed(_text(text))
        for piece in delta.get("tool_calls") or ():
            self._add_to_call(piece)
            yield ProviderEvent()

    def end(self) -> Iterator[ProviderEvent]:
        if self._reasoning_field:
            yield self._end_reasoning()
        yield from self._tags.flush()
        for call in self._calls:
            kept = call.extra_content and {"extra_content": call.extra_content}
            yield ToolCall(call.id, call.name, parse_arguments("".join(call.arguments)), kept)

    def _end_reasoning(self) -> EndPart:
        name, self._reasoning_field = self._reasoning_field, None
        return EndPart({"field": name})

    def _add_to_call(self, piece: Json) -> None:
        index, call_id, function = piece.get("index"), piece.get("id"), piece.get("function") or {}
        call = self._call_at.get(index)
        # Some servers give every call the same index, or none.
        if call is None or (call_id and call_id != call.id and function.get("name")):
            call = self._call_at[index] = _Call(str(call_id or new_id()))
            self._calls.append(call)
        call.name = call.name or _text(function.get("name") or "")
        call.arguments.append(as_text(function.get("arguments") or ""))
        call.extra_content = piece.get("extra_content") or call.extra_content


def _text(value: Json) -> str:
    if not isinstance(value, str):
        raise TypeError
    return value


def _status_of(error: Json) -> int:
    """Of an error that came inside the stream."""
    match error:
        case {"code": int(status)} if 400 <= status < 600:
            return status
        case {"type": "invalid_request_error"}:
            return 400
    return 500


def _body(request: Request) -> Json:
    body = {_SETTING_NAMES.get(name, name): value for name, value in model_settings(request.settings).items()}
    body |= {
        "model": request.model,
        "messages": list(_messages(request)),
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    if request.tools:
        body["tools"] = [{"type": "function", "function": spec} for spec in request.tools]
    else:
        body.pop("parallel_tool_calls", None)
    return body


def _messages(request: Request) -> Iterator[Json]:
    if request.instructions:
        yield {"role": "system", "content": request.instructions}
    for message in request.history:
        if message.role != "ASSISTANT":
            yield {"role": message.role.lower(), "content": joined_text(message.parts)}
            continue
        for step in steps_of(message):
            yield _assistant_message(step)
            for call in step.calls:
                yield {"role": "tool", "tool_call_id": call_id_of(call), "content": result_text(call)}


def _assistant_message(step: Step) -> Json:
    message: Json = {"role": "assistant", "content": joined_text(step.said)}
    if step.calls:
        message["tool_calls"] = [_tool_call(call) for call in step.calls]
        # A model that reasons between calls needs that reasoning back, in the field that it came in.
        for part in step.said:
            if (name := (part.provider_data or {}).get("field")) in _REASONING_FIELDS:
                message[name] = message.get(name, "") + part.text
    return message


def _tool_call(call: ToolCallPart) -> Json:
    function = {"name": call.name, "arguments": as_text(arguments_of(call))}
    sent = {"id": call_id_of(call), "type": "function", "function": function}
    if extra_content := (call.provider_data or {}).get("extra_content"):
        sent["extra_content"] = extra_content
    return sent
