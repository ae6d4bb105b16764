"""Hosted models, through pydantic-ai: one request for each stream."""

import asyncio
from collections import OrderedDict
from collections.abc import AsyncGenerator, Callable
from typing import cast

from pydantic_ai import ModelSettings, ToolCallPart, ToolDefinition
from pydantic_ai.direct import model_request_stream
from pydantic_ai.exceptions import ModelAPIError, UnexpectedModelBehavior, UserError
from pydantic_ai.messages import InstructionPart
from pydantic_ai.models import Model, ModelRequestParameters, infer_model
from pydantic_ai.providers import infer_provider

from gql_server.config import HOSTED_PROVIDERS
from gql_server.errors import misconfigured
from gql_server.providers.failures import cut_short, filtered, read_key, redact, unavailable
from gql_server.providers.history import parse_arguments
from gql_server.providers.hosted.pydantic_messages import PartStream, model_failure, model_messages, provider_data
from gql_server.providers.interface import Provider, ProviderEvent, Request, ToolCall, Usage
from gql_server.providers.model_settings import model_settings

_CACHED_MODELS = 100


class Hosted(Provider):
    is_model = True

    def __init__(self, name: str) -> None:
        self._name = name
        self._secrets = [read_key(HOSTED_PROVIDERS[name], f"Provider '{name}'")]
        self._provider = infer_provider(name)
        self._models: OrderedDict[str, Model] = OrderedDict()

    async def stream(self, request: Request) -> AsyncGenerator[ProviderEvent, None]:
        parts = PartStream()
        try:
            model = await self._model(request.model)
            async with model_request_stream(
                model,
                model_messages(request.history, model.system),
                # The queue retries, where a caller can see it.
                model_settings=cast(ModelSettings, {**model_settings(request.settings), "max_retries": 0}),
                model_request_parameters=_parameters(request),
            ) as stream:
                async for model_event in stream:
                    for event in parts.read(model_event):
                        yield event
                response = stream.get()
        except ModelAPIError as error:
            raise model_failure(self._name, error, self._secrets) from None
        except UnexpectedModelBehavior as error:
            raise unavailable(self._name, f"failed: {redact(error.message, self._secrets)}") from None
        except UserError as error:
            raise misconfigured(f"Provider '{self._name}': {redact(error.message, self._secrets)}") from None
        for event in parts.end():
            yield event
        yield Usage(response.usage.input_tokens, response.usage.output_tokens)
        if response.finish_reason == "content_filter":
            raise filtered(self._name)
        if response.state != "complete" or response.finish_reason in (None, "error"):
            raise cut_short(self._name)
        for part in response.parts:
            if isinstance(part, ToolCallPart):
                arguments = parse_arguments(part.args) if isinstance(part.args, str) else part.args or {}
                yield ToolCall(part.tool_call_id, part.tool_name, arguments, provider_data(part))

    async def close(self) -> None:
        # Leaving the provider closes its HTTP client.
        async with self._provider:
            pass

    async def _model(self, name: str) -> Model:
        if not name:
            raise misconfigured(f"The agent's model must name one of the provider's, as in '{self._name}:<model>'.")
        if not (model := self._models.get(name)):
            # The first one imports more of the SDK.
            model = await asyncio.to_thread(self._new_model, name)
            self._models[name] = model
            if len(self._models) > _CACHED_MODELS:
                self._models.popitem(last=False)
        return model

    def _new_model(self, name: str) -> Model:
        model = infer_model(f"{self._name}:{name}", lambda _: self._provider)
        if self._name not in ("deepseek", "openrouter"):
            return model
        # By default, pydantic-ai takes a chat completion that was cut off for a finished one.
        profile = {**model.profile, "openai_chat_streaming_requires_finish_reason": True}
        return cast(Callable[..., Model], type(model))(name, provider=self._provider, profile=profile)


def _parameters(request: Request) -> ModelRequestParameters:
    return ModelRequestParameters(
        instruction_parts=[InstructionPart(request.instructions)] if request.instructions else None,
        function_tools=[
            ToolDefinition(name=spec.name, description=spec.description, parameters_json_schema=spec.parameters)
            for spec in request.tools
        ],
    )
