"""Asks a server what a model takes. OpenAI's protocol has no word for that, so each server has its own."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass

from gql_server.base.values import Json
from gql_server.engine.providers.endpoint import Endpoint

_KEPT_SECONDS = 60
_KEPT_MODELS = 1000
# As vLLM, OpenRouter, Groq and Mistral name it in their list of models.
_LISTED_AS = ("max_model_len", "context_length", "context_window", "max_context_length")
_OLLAMA_DEFAULT = 4096
_OLLAMA_LOAD_SECONDS = 120
_ODD_ANSWER = (AttributeError, LookupError, TypeError)


@dataclass(frozen=True, slots=True)
class StatedWindow:
    tokens: int | None = None
    # Ollama cuts a prompt that is too long, and reports no error.
    cuts_silently: bool = False


class StatedWindows:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._known: dict[str, tuple[StatedWindow, float]] = {}
        self._asking = asyncio.Lock()

    def known(self, model: str) -> StatedWindow:
        return self._known.get(model, (StatedWindow(), 0))[0]

    async def of(self, model: str) -> StatedWindow:
        """A server that gives no answer, as while it restarts, is taken at its last word."""
        if not self._is_fresh(model):
            async with self._asking:
                if not self._is_fresh(model):
                    stated = await self._ask(model)
                    if len(self._known) >= _KEPT_MODELS:
                        self._known.clear()
                    # A server that has never answered is asked again soon, since it may be starting.
                    seconds = _KEPT_SECONDS if stated or model in self._known else 1
                    self._known[model] = stated or self.known(model), time.monotonic() + seconds
        return self.known(model)

    async def sees_images(self, model: str) -> bool:
        """Whether it takes images: yes, unless llama.cpp or Ollama says no. They refuse one with a 500, as if busy."""
        with suppress(ConnectionError, *_ODD_ANSWER):
            if self.known(model).cuts_silently:
                return "vision" in (await self._endpoint.lookup("../api/show", body={"model": model}))["capabilities"]
            return bool((await self._endpoint.lookup("../props", query={"model": model}))["modalities"]["vision"])
        return True

    def _is_fresh(self, model: str) -> bool:
        return model in self._known and time.monotonic() < self._known[model][1]

    async def _ask(self, model: str) -> StatedWindow | None:
        """None if the server could not be reached."""
        try:
            for ask in (self._ask_list, self._ask_llama_cpp, self._ask_ollama, self._ask_lm_studio):
                with suppress(*_ODD_ANSWER):
                    if stated := await ask(model):
                        return stated
        except ConnectionError:
            return None
        return StatedWindow()

    async def _ask_list(self, model: str) -> StatedWindow | None:
        listed = _entry((await self._endpoint.lookup("models"))["data"], "id", model)
        return _stated(next((listed[name] for name in _LISTED_AS if name in listed), None))

    async def _ask_llama_cpp(self, model: str) -> StatedWindow | None:
        properties = await self._endpoint.lookup("../props", query={"model": model})
        return _stated(properties["default_generation_settings"]["n_ctx"])

    async def _ask_ollama(self, model: str) -> StatedWindow:
        """It chooses the window when it loads a model, which the request that follows would do anyway."""

        async def loaded() -> Json:
            return _entry((await self._endpoint.lookup("../api/ps"))["models"], "name", model, f"{model}:latest")

        if not (running := await loaded()):
            await self._endpoint.lookup("../api/generate", body={"model": model}, seconds=_OLLAMA_LOAD_SECONDS)
            running = await loaded()
        return _stated(running.get("context_length"), True) or StatedWindow(_OLLAMA_DEFAULT, True)

    async def _ask_lm_studio(self, model: str) -> StatedWindow | None:
        return _stated(
            _entry((await self._endpoint.lookup("../api/v0/models"))["data"], "id", model)["loaded_context_length"]
        )


def _entry(entries: list[Json], key: str, *names: str) -> Json:
    return next((entry for entry in entries if entry.get(key) in names), {})


def _stated(tokens: Json, cuts_silently: bool = False) -> StatedWindow | None:
    return StatedWindow(tokens, cuts_silently) if type(tokens) is int and tokens > 0 else None
