"""Providers by name. Each is imported at its first use, off the event loop: an SDK takes seconds to import."""

import asyncio
import os

from gql_server.base.config import (
    HOSTED_PROVIDERS,
    AcpProvider,
    AguiProvider,
    Config,
    HostedProvider,
    OpenAIProvider,
    PythonProvider,
)
from gql_server.base.errors import misconfigured
from gql_server.base.late_imports import run_importing
from gql_server.engine.providers.echo import Echo
from gql_server.engine.providers.interface import Provider


class Providers:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._loaded: dict[str, Provider] = {} if "echo" in config.providers else {"echo": Echo()}
        self._loading = asyncio.Lock()

    async def get(self, name: str) -> Provider:
        if name not in self._loaded:
            async with self._loading:
                if name not in self._loaded:
                    self._loaded[name] = await run_importing(_load, self._config, name)
        return self._loaded[name]

    async def close(self) -> None:
        await asyncio.gather(*(provider.close() for provider in self._loaded.values()))


def available_providers(config: Config) -> list[str]:
    """Lists the providers that this process can use: the configured ones, and hosted ones whose key it has."""
    configured = [name for name, section in config.providers.items() if not isinstance(section, HostedProvider)]
    hosted = [name for name, variable in HOSTED_PROVIDERS.items() if os.environ.get(variable, "").strip()]
    return sorted({"echo", *configured, *hosted})


def _load(config: Config, name: str) -> Provider:
    match section := config.providers.get(name):
        case OpenAIProvider():
            from gql_server.engine.providers.openai.provider import OpenAICompatible

            return OpenAICompatible(name, section)
        case AguiProvider():
            from gql_server.engine.providers.agui.provider import Agui

            return Agui(name, section)
        case AcpProvider():
            from gql_server.engine.providers.acp.provider import Acp

            return Acp(name, section, config)
        case PythonProvider():
            from gql_server.engine.providers.python.provider import load_target

            return load_target(name, section, config.directory)
        case HostedProvider() | None if name in HOSTED_PROVIDERS:
            from gql_server.engine.providers.hosted.provider import Hosted

            return Hosted(name)
    raise misconfigured(f"The running workers have no provider '{name}'. Configure it on one, or change the model.")
