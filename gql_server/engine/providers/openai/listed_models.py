"""Finds the model names that an OpenAI-compatible server does not list, which are most likely mistyped."""

import asyncio
import difflib
from collections.abc import Iterable
from contextlib import suppress

from cachetools import TTLCache

from gql_server.base.config import Config, OpenAIProvider
from gql_server.base.errors import RunFailure
from gql_server.engine.providers.endpoint import Endpoint

# By the server's URL and the variable of its key.
_lists: TTLCache[tuple[str, str | None], list[str]] = TTLCache(maxsize=100, ttl=10)


async def unlisted_models(config: Config, models: Iterable[str]) -> dict[str, str]:
    """A warning for each such model. A server that is away, or has no list, gives none."""
    wanted = [(model, *model.split(":", 1)) for model in models if model.partition(":")[2].strip()]
    servers = {name: found for _, name, _ in wanted if isinstance(found := config.providers.get(name), OpenAIProvider)}
    lists = dict(zip(servers, await asyncio.gather(*(_listed(*server) for server in servers.items())), strict=True))
    warnings = {}
    for model, provider, name in wanted:
        # Ollama adds a tag to a name, and Google a prefix.
        if (listed := lists.get(provider)) and not {name, f"{name}:latest", f"models/{name}"} & set(listed):
            [nearest] = difflib.get_close_matches(name, listed, n=1, cutoff=0)
            warnings[model] = (
                f"The server of '{provider}' does not list '{name}'. The nearest that it lists is '{nearest}'."
            )
    return warnings


async def _listed(provider: str, section: OpenAIProvider) -> list[str]:
    key = section.base_url, section.api_key_env
    if (listed := _lists.get(key)) is None:
        listed = []
        with suppress(RunFailure, ConnectionError, AttributeError, LookupError, TypeError):
            listed = await _ask(Endpoint(provider, section.base_url, section.api_key_env))
        _lists[key] = listed
    return listed


async def _ask(endpoint: Endpoint) -> list[str]:
    try:
        entries = (await endpoint.lookup("models"))["data"]
    finally:
        await endpoint.close()
    if len(entries) == 1 and entries[0].get("owned_by") == "llamacpp":  # it answers to any name
        return []
    return [str(name) for entry in entries for name in (entry["id"], *(entry.get("aliases") or ()))]
