"""A server that speaks OpenAI's chat completions: llama.cpp, Ollama, vLLM.

It reads the stream itself. Through pydantic-ai and OpenAI's SDK a token costs over ten times the CPU.
"""

import re
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing

from gql_server.base.config import OpenAIProvider
from gql_server.base.errors import RunFailure
from gql_server.base.values import Json
from gql_server.engine.providers.conversation import SHORT_ID, id_rule_for
from gql_server.engine.providers.endpoint import DONE, Endpoint
from gql_server.engine.providers.failures import cut_short, filtered, http_failure, unavailable
from gql_server.engine.providers.interface import (
    ContextOverflow,
    FileKind,
    Provider,
    ProviderEvent,
    Request,
    Text,
    Truncated,
)
from gql_server.engine.providers.openai.request import request_body, usual_fields
from gql_server.engine.providers.openai.stream import StreamReader
from gql_server.engine.providers.openai.windows import StatedWindows

# How Mistral's templates refuse a call id. A local model's name need not tell that it has one of them.
_WANTS_SHORT_IDS = re.compile(r"length (of )?9\b")
# How llama.cpp reports any error of a chat template, and how the templates without tools refuse a result.
_TEMPLATE_FAILED = re.compile(r"While executing \w+ at line|roles must alternate")
# No tokenizer fits ordinary text into fewer tokens than this implies.
_MOST_CHARACTERS_PER_TOKEN = 6


class OpenAICompatible(Provider):
    is_model = True

    def __init__(self, name: str, section: OpenAIProvider) -> None:
        self._name = name
        self._endpoint = Endpoint(name, section.base_url, section.api_key_env, "/chat/completions")
        self._usual_fields = usual_fields(section.base_url)
        self._inputs = section.inputs
        self._windows = StatedWindows(self._endpoint)
        self._short_id_models: set[str] = set()

    async def context_window(self, model: str) -> int | None:
        return (await self._windows.of(model)).tokens

    async def file_kinds(self, model: str) -> frozenset[FileKind]:
        if self._inputs is None:
            return frozenset({"image"} if await self._windows.sees_images(model) else ())
        return frozenset(self._inputs)

    async def stream(self, request: Request) -> AsyncGenerator[ProviderEvent, None]:
        source = f"{self._name}:{request.model}"
        calls_as_text = False
        while True:
            id_rule = SHORT_ID if request.model in self._short_id_models else id_rule_for(request.model)
            body = self._usual_fields | request_body(request, source, id_rule, calls_as_text=calls_as_text)
            reader = StreamReader(source)
            self._refuse_what_would_be_cut(request.model, body)
            try:
                async with aclosing(self._endpoint.events(body, request.keep_alive, request.api_key)) as reads:
                    async for chunks in reads:
                        for event in _with_text_joined(self._events_of(reader, chunks, request.api_key)):
                            yield event
                break
            except RunFailure as failure:
                if id_rule is not SHORT_ID and _WANTS_SHORT_IDS.search(failure.message):
                    self._short_id_models.add(request.model)
                elif _TEMPLATE_FAILED.search(failure.message) and any(m["role"] == "tool" for m in body["messages"]):
                    calls_as_text = True
                else:
                    raise
        if reader.usage:
            yield reader.usage
        if reader.finish in (None, "error", "abort"):
            raise cut_short(self._name)
        if reader.finish == "content_filter":
            raise filtered(self._name)
        for event in reader.end():
            yield event
        if reader.finish in ("length", "model_length"):
            yield Truncated()

    def _refuse_what_would_be_cut(self, model: str, body: Json) -> None:
        window = self._windows.known(model)
        if window.cuts_silently and window.tokens:
            characters = sum(len(_text_of(message["content"])) for message in body["messages"])
            if characters > window.tokens * _MOST_CHARACTERS_PER_TOKEN:
                raise ContextOverflow(
                    f"Provider '{self._name}' would cut this prompt to its window of {window.tokens:,} tokens. "
                    "Send less, or start Ollama with a larger OLLAMA_CONTEXT_LENGTH."
                )

    def _events_of(self, reader: StreamReader, chunks: list[Json], key: str | None) -> Iterator[ProviderEvent]:
        for chunk in chunks:
            if chunk is DONE:
                reader.finish = reader.finish or "stop"
                continue
            try:
                if error := chunk.get("error") or (chunk.get("object") == "error" and chunk):
                    raise http_failure(self._name, _status_of(error), error, self._endpoint.secrets(key))
                yield from reader.read(chunk)
            except (AttributeError, LookupError, TypeError, ValueError):
                raise unavailable(self._name, "sent an event that is no chat completion chunk.") from None

    async def close(self) -> None:
        await self._endpoint.close()


def _text_of(content: Json) -> str:
    return str(content[0]["text"] if isinstance(content, list) else content)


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


def _status_of(error: Json) -> int:
    """Of an error that came inside the stream."""
    match error:
        case {"code": int(status)} if 400 <= status < 600:
            return status
        case {"type": "invalid_request_error"}:
            return 400
    return 500
