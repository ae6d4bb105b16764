"""Reads the chunks of a streamed chat completion, in the dialects of the servers that speak it."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from gql_server.base.values import Json, as_text, new_id
from gql_server.engine.providers.history import parse_arguments
from gql_server.engine.providers.interface import (
    CallWritten,
    EndPart,
    HeldBack,
    ProviderEvent,
    Reasoning,
    Text,
    ToolCall,
    Usage,
)
from gql_server.engine.providers.openai.think_tags import ThinkTags

REASONING_FIELDS = ("reasoning_content", "reasoning")
# Signed or encrypted reasoning, from OpenRouter and from LiteLLM. Each wants it back whole, under the same name.
BLOCK_FIELDS = ("reasoning_details", "thinking_blocks")
_BLOCK_TEXTS = ("text", "summary", "thinking")


@dataclass(slots=True)
class _Call:
    id: str
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    # Gemini's signature of the call, which it wants back.
    extra_content: Json = None


class StreamReader:
    """Turns chunks into events. `read` raises a built-in error, such as TypeError, for one of another shape."""

    def __init__(self, source: str) -> None:
        self.finish: str | None = None
        self.usage: Usage | None = None
        self._source = source
        self._reasoning_field: str | None = None
        self._blocks: dict[str, list[Json]] = {}
        self._tags = ThinkTags()
        self._calls: list[_Call] = []
        self._call_at: dict[int | None, _Call] = {}

    def read(self, chunk: Json) -> Iterator[ProviderEvent]:
        if usage := chunk.get("usage") or (chunk.get("x_groq") or {}).get("usage"):
            self.usage = _usage_in(usage)
        if not (choices := chunk.get("choices")):
            return
        self.finish = choices[0].get("finish_reason") or self.finish
        delta = choices[0].get("delta") or {}
        for name in REASONING_FIELDS:
            if thought := delta.get(name):
                self._reasoning_field = name
                yield Reasoning(_text(thought))
                break
        for name in BLOCK_FIELDS:
            for block in delta.get(name) or ():
                _add_block(self._blocks.setdefault(name, []), block)
                yield HeldBack(len(as_text(block)))
        if isinstance(content := delta.get("content") or delta.get("refusal"), list):
            yield from self._read_content_parts(content)
        elif content:
            yield from self._read_text(_text(content))
        for piece in delta.get("tool_calls") or ():
            yield self._add_to_call(piece)

    def end(self) -> Iterator[ProviderEvent]:
        if self._reasoning_field:
            yield self._end_reasoning()
        yield from self._tags.flush()
        blocks: dict[str, Json] = self._blocks
        if blocks and not self._calls:
            yield EndPart({"source": self._source, **blocks})
        for call in self._calls:
            kept = blocks | ({"extra_content": call.extra_content} if call.extra_content else {})
            arguments = parse_arguments("".join(call.arguments))
            yield ToolCall(call.id, call.name, arguments, {"source": self._source, **kept} if kept else None)
            blocks = {}

    def _read_content_parts(self, parts: list[Json]) -> Iterator[ProviderEvent]:
        """Mistral's reasoning models send a list. Parts of other types, such as references, hold nothing to show."""
        for part in parts:
            if part["type"] == "thinking":
                yield Reasoning("".join(_text(piece.get("text", "")) for piece in part["thinking"]))
            elif part["type"] == "text":
                yield from self._read_text(_text(part["text"]))

    def _read_text(self, text: str) -> Iterator[ProviderEvent]:
        if self._reasoning_field:
            yield self._end_reasoning()
        if self._tags.passed:
            yield Text(text)
        else:
            yield from self._tags.feed(text)

    def _end_reasoning(self) -> EndPart:
        name, self._reasoning_field = self._reasoning_field, None
        return EndPart({"source": self._source, "field": name})

    def _add_to_call(self, piece: Json) -> CallWritten:
        index, call_id, function = piece.get("index"), piece.get("id"), piece.get("function") or {}
        call = self._call_at.get(index)
        # Some servers give every call the same index, or none.
        if call is None or (call_id and call_id != call.id and function.get("name")):
            call = self._call_at[index] = _Call(str(call_id or new_id()))
            self._calls.append(call)
        call.name = call.name or _text(function.get("name") or "")
        call.arguments.append(as_text(function.get("arguments") or ""))
        call.extra_content = piece.get("extra_content") or call.extra_content
        size = len((call.arguments[-1] + (function.get("name") or "")).encode(errors="replace"))
        return CallWritten(size, call.id, call.name, call.arguments[-1])


def _usage_in(usage: Json) -> Usage:
    details = usage.get("prompt_tokens_details") or {}
    read, total = int(usage.get("prompt_tokens") or 0), int(usage.get("total_tokens") or 0)
    # xAI and Gemini leave reasoning out of `completion_tokens`, and OpenAI does not. All have it in the total.
    written = max(int(usage.get("completion_tokens") or 0), total - read)
    cached = details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens")  # the latter is DeepSeek's
    cache_write = details.get("cache_write_tokens") or usage.get("cache_creation_input_tokens")  # and LiteLLM's
    return Usage(read, written, int(cached or 0), int(cache_write or 0), cost=_cost_in(usage))


def _cost_in(usage: Json) -> float | None:
    match usage:
        case {"cost_in_usd_ticks": int(ticks)}:  # xAI
            return ticks / 1e10
        # OpenRouter with the operator's own key for the vendor, who then bills the rest
        case {"is_byok": True, "cost": int() | float() as fee, "cost_details": {"upstream_inference_cost": rest}}:
            return float(fee + (rest or 0))
        case {"cost": int() | float() as cost} | {"cost": {"total_cost": int() | float() as cost}}:  # or Perplexity
            return float(cost)
    return None


def _add_block(blocks: list[Json], piece: Json) -> None:
    """A block's text comes in pieces, and its signature ends it."""
    last = blocks[-1] if blocks else {}
    same_block = (last.get("type"), last.get("index")) == (piece.get("type"), piece.get("index"))
    if not same_block or last.get("signature") or "data" in piece:
        blocks.append(dict(piece))
        return
    for key, value in piece.items():
        if key not in _BLOCK_TEXTS:
            last[key] = value or last.get(key)
        elif not (piece.get("signature") and value == last.get(key)):  # the signed piece may repeat the whole text
            last[key] = (last.get(key) or "") + (value or "")


def _text(value: Json) -> str:
    if not isinstance(value, str):
        raise TypeError
    return value
