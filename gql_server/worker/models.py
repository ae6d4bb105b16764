"""The one way to a model: every request of a worker passes through `Models.ask`."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import aclosing

from gql_server.backend import Backend
from gql_server.errors import RunFailure
from gql_server.providers.interface import Provider, ProviderEvent, Request
from gql_server.providers.registry import Providers

Receiver = Callable[[ProviderEvent], Awaitable[None]]


class Models:
    def __init__(self, backend: Backend) -> None:
        self._providers = Providers(backend.config)
        self._stall_seconds = backend.config.runs.stall_seconds

    async def provider_of(self, model: str) -> Provider:
        """`model` is as an agent names it: `provider` or `provider:name`."""
        return await self._providers.get(model.partition(":")[0])

    async def ask(self, model: str, request: Request, receive: Receiver) -> None:
        """Sends one request, and passes each event of the answer to `receive`. Raises `RunFailure`."""
        provider = await self.provider_of(model)
        try:
            async with asyncio.timeout(None) as stall, aclosing(provider.stream(request)) as events:
                watchdog = _Watchdog(stall, self._stall_seconds if provider.is_model else None)
                try:
                    async for event in events:
                        watchdog.pause()
                        await receive(event)
                        watchdog.restart()
                finally:
                    watchdog.stop()
        except TimeoutError:
            if not stall.expired():
                raise
            raise RunFailure(
                "PROVIDER_STALLED", f"The model sent nothing for {self._stall_seconds:g} seconds.", transient=True
            ) from None

    async def close(self) -> None:
        await self._providers.close()


class _Watchdog:
    """Expires a timeout after a silence. One timer looks at a clock: a timer per token costs more than the token."""

    def __init__(self, timeout: asyncio.Timeout, seconds: float | None) -> None:
        self._loop = asyncio.get_running_loop()
        self._timeout = timeout
        self._silent_since: float | None = self._loop.time()
        self._timer = self._loop.call_later(seconds, self._check, seconds) if seconds else None

    def pause(self) -> None:
        self._silent_since = None

    def restart(self) -> None:
        self._silent_since = self._loop.time()

    def stop(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _check(self, seconds: float) -> None:
        silence = 0 if self._silent_since is None else self._loop.time() - self._silent_since
        if silence >= seconds:
            self._timeout.reschedule(0)
        else:
            self._timer = self._loop.call_later(seconds - silence, self._check, seconds)
