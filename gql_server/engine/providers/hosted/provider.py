"""Hosted models, through pydantic-ai: one request for each stream."""

from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import cast

import httpx2
from cachetools import LRUCache
from pydantic_ai import ModelSettings, ToolCallPart, ToolDefinition
from pydantic_ai.direct import model_request_stream
from pydantic_ai.exceptions import ModelAPIError, UnexpectedModelBehavior, UserError
from pydantic_ai.messages import InstructionPart
from pydantic_ai.models import Model, ModelRequestParameters, create_async_httpx2_client, infer_model
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.providers import infer_provider_class

from gql_server.base.config import HOSTED_PROVIDERS
from gql_server.base.errors import misconfigured
from gql_server.base.late_imports import run_importing
from gql_server.base.tracing import trace_headers
from gql_server.base.values import Json
from gql_server.engine.providers.conversation import SHORT_ID, conversation_of, id_rule_for
from gql_server.engine.providers.failures import cut_short, filtered, read_key, redact, unavailable
from gql_server.engine.providers.history import parse_arguments
from gql_server.engine.providers.hosted.groq import groq_client
from gql_server.engine.providers.hosted.limits import MOST_IMAGES
from gql_server.engine.providers.hosted.pydantic_messages import (
    PartStream,
    model_failure,
    model_messages,
    provider_data,
    pydantic_settings,
    usage_of,
)
from gql_server.engine.providers.interface import (
    FileKind,
    InputCounted,
    Provider,
    ProviderEvent,
    Request,
    ToolCall,
    Truncated,
)
from gql_server.engine.providers.schemas import can_be_enforced, portable_schema

_CACHED_MODELS = 1000
# For a model that is only asked what it takes, which needs no request.
_NO_KEY = "unused"
# These cache only what a request asks them to.
_ASK_FOR_CACHING = ("anthropic", "openrouter", "openai")
_HTTP_SECONDS = 1200

# The running request's `keep_alive`.
_keep_alive: ContextVar[Callable[[], None]] = ContextVar("keep_alive")


class _WatchedBody(httpx2.AsyncByteStream):
    """Reports every read. The SDKs swallow pings, which are all that comes while a model thinks in silence."""

    def __init__(self, body: httpx2.AsyncByteStream, keep_alive: Callable[[], None]) -> None:
        self._body = body
        self._keep_alive = keep_alive

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for chunk in self._body:
            self._keep_alive()
            yield chunk

    async def aclose(self) -> None:
        await self._body.aclose()


async def _watch_body(response: httpx2.Response) -> None:
    if isinstance(response.stream, httpx2.AsyncByteStream):
        response.stream = _WatchedBody(response.stream, _keep_alive.get())


class Hosted(Provider):
    is_model = True

    def __init__(self, name: str) -> None:
        self._name = name
        self._http = create_async_httpx2_client(timeout=httpx2.Timeout(_HTTP_SECONDS, connect=10))
        self._http.event_hooks["response"].append(_watch_body)
        self._groq_http = groq_client(_HTTP_SECONDS) if name == "groq" else None
        self.most_images = MOST_IMAGES.get(name)
        # By name and key. All keys share the one HTTP client.
        self._models = LRUCache[tuple[str, str], Model](_CACHED_MODELS)

    async def context_window(self, model: str) -> int | None:
        return (await self._model(model)).context_window if model else None

    async def file_kinds(self, model: str) -> frozenset[FileKind]:
        """What the model's profile does not rule out is tried. If that is refused, the worker sends text instead."""
        profile = (await self._model(model)).profile if model else {}
        flags: dict[FileKind, str] = {"image": "supports_image_input", "pdf": "supports_document_input"}
        return frozenset(kind for kind, flag in flags.items() if profile.get(flag, True))

    async def stream(self, request: Request) -> AsyncGenerator[ProviderEvent, None]:
        parts = PartStream(calls_come_last=True)
        id_rule = SHORT_ID if self._name == "mistral" else id_rule_for(request.model)
        conversation = conversation_of(request.instructions, request.history, id_rule)
        # The queue retries, where a caller can see it.
        settings = pydantic_settings(request.settings, max_retries=0, cache=self._name in _ASK_FOR_CACHING)
        if declined := _without_a_kept_copy(self._name, settings.get("extra_body") or {}):
            settings["extra_body"] = declined
        if headers := trace_headers():
            settings["extra_headers"] = settings.get("extra_headers", {}) | headers
        key = request.api_key or read_key(HOSTED_PROVIDERS[self._name], f"Provider '{self._name}'")
        _keep_alive.set(request.keep_alive)
        try:
            model = await self._model(request.model, key)
            async with model_request_stream(
                model,
                model_messages(conversation, model.system),
                model_settings=settings,
                model_request_parameters=_parameters(model, settings, conversation.system, request),
            ) as stream:
                input_is_counted = False
                async for model_event in stream:
                    if not input_is_counted and stream.usage.input_tokens:
                        input_is_counted = True
                        yield InputCounted(usage_of(stream.usage))
                    for event in parts.read(model_event):
                        yield event
                response = stream.get()
        except ModelAPIError as error:
            raise model_failure(self._name, error, [key]) from None
        except UnexpectedModelBehavior as error:
            raise unavailable(self._name, f"failed: {redact(error.message, [key])}") from None
        except UserError as error:
            raise misconfigured(f"Provider '{self._name}': {redact(error.message, [key])}") from None
        for event in parts.end():
            yield event
        yield usage_of(response.usage)
        if response.finish_reason == "content_filter":
            raise filtered(self._name)
        if response.state != "complete" or response.finish_reason in (None, "error"):
            raise cut_short(self._name)
        for part in response.parts:
            if isinstance(part, ToolCallPart):
                arguments = parse_arguments(part.args) if isinstance(part.args, str) else part.args or {}
                yield ToolCall(part.tool_call_id, part.tool_name, arguments, provider_data(part))
        if response.finish_reason == "length":
            yield Truncated()

    async def close(self) -> None:
        await self._http.aclose()
        if self._groq_http:
            await self._groq_http.aclose()

    async def _model(self, name: str, key: str = _NO_KEY) -> Model:
        if not name:
            raise misconfigured(f"The agent's model must name one of the provider's, as in '{self._name}:<model>'.")
        if not (model := self._models.get((name, key))):
            # The first one imports more of the SDK.
            model = await run_importing(self._new_model, name, key)
            self._models[name, key] = model
        return model

    def _new_model(self, name: str, key: str) -> Model:
        options = {"api_key": key, "http_client": self._groq_http or self._http}
        provider = infer_provider_class(self._name)(**options)
        model = infer_model(f"{self._name}:{name}", lambda _: provider)
        if self._name not in ("deepseek", "openrouter"):
            return model
        # By default, pydantic-ai takes a chat completion that was cut off for a finished one.
        profile = {**model.profile, "openai_chat_streaming_requires_finish_reason": True}
        return cast(Callable[..., Model], type(model))(name, provider=provider, profile=profile)


def _without_a_kept_copy(vendor: str, extra_body: Json) -> Json:
    """Adds the fields that ask the vendor to keep nothing, unless the agent has set them itself."""
    if vendor == "openai":
        return {"store": False} | extra_body
    if vendor == "openrouter" and isinstance(routing := extra_body.get("provider", {}), dict):
        return extra_body | {"provider": {"data_collection": "deny"} | routing}
    return extra_body


def _parameters(model: Model, settings: ModelSettings, system: str, request: Request) -> ModelRequestParameters:
    # For Gemini behind OpenRouter, pydantic-ai would turn an enum's numbers into strings.
    is_routed_gemini = model.system == "openrouter" and "google/" in request.model
    portable = partial(portable_schema, text_enums_only=is_routed_gemini)
    tools = []
    for spec in request.tools:
        schema = portable(spec.parameters)
        # Left to itself, pydantic-ai closes every object, so that a free-form one can only be empty.
        strict = None if can_be_enforced(schema) and not is_routed_gemini else False
        tools.append(
            ToolDefinition(name=spec.name, description=spec.description, parameters_json_schema=schema, strict=strict)
        )
    plain = ModelRequestParameters(
        instruction_parts=[InstructionPart(system)] if system else None, function_tools=tools
    )
    if not (request.output_schema and request.output_schema.get("type") == "object"):
        return plain
    if not can_be_enforced(schema := portable(request.output_schema)):  # the instructions hold it too
        return plain
    native = replace(plain, output_mode="native", output_object=OutputObjectDefinition(schema, "output"))
    try:
        model.prepare_request(settings, native)
    except (UserError, ModelAPIError):  # the model has no structured output, none beside tools, or none so complex
        return plain
    return native
