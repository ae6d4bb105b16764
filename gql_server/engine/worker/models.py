"""The one way to a model: every request of a worker passes through `Models.ask`."""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from dataclasses import replace
from functools import partial

from gql_server.base.errors import RunFailure
from gql_server.base.tasks import outlast_outage
from gql_server.base.values import Json, storable_text
from gql_server.catalog.usage.calls import ModelCall, Purpose, StoredRequest
from gql_server.catalog.usage.prices import tariff_of
from gql_server.conversations.backend import Backend
from gql_server.conversations.runs.leases import LeaseLost
from gql_server.conversations.runs.rows import Run
from gql_server.engine.providers.interface import Provider, ProviderEvent, Request, Text, Truncated, Usage
from gql_server.engine.providers.labels import without_forged_labels
from gql_server.engine.providers.registry import Providers
from gql_server.engine.providers.reports import with_reports_as_text
from gql_server.engine.providers.stored_messages import user_message
from gql_server.engine.stored_requests import copy_of
from gql_server.engine.worker.metering import Meter, store_finished_call, store_while_stopping
from gql_server.engine.worker.spans import model_span

logger = logging.getLogger(__name__)

Receiver = Callable[[ProviderEvent], Awaitable[None]]

_LONGEST_WRITING = 200_000


class WritingCut(RunFailure):
    def __init__(self, purpose: Purpose, text: str) -> None:
        super().__init__("TOKEN_LIMIT", f"The model reached its token limit inside its {purpose.lower()}.")
        self.text = text


class Models(ABC):
    """What a worker asks of models."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    @abstractmethod
    async def provider_of(self, model: str) -> Provider:
        """Finds the provider of a model, which is named as an agent names it: `provider` or `provider:name`."""

    @abstractmethod
    async def ask(
        self, model: str, run: Run, request: Request, receive: Receiver, *, purpose: Purpose, stored: StoredRequest
    ) -> ModelCall:
        """Sends one request, and passes each event of the answer to `receive`. Raises `RunFailure` or `LeaseLost`.

        The end of a call that fails is stored here. One that succeeds is returned, for the caller to store.
        """

    async def write(
        self,
        model: str,
        run: Run,
        *,
        purpose: Purpose,
        instructions: str,
        text: str,
        receive_usage: Receiver | None = None,
        output_schema: Json = None,
    ) -> str:
        """Asks a model to answer one message, for the server's own use on behalf of a run.

        Raises `RunFailure`, which is a `WritingCut` if the answer was cut.
        """
        pieces: list[str] = []
        size, was_cut = 0, False

        async def receive(event: ProviderEvent) -> None:
            nonlocal size, was_cut
            if isinstance(event, Text):
                pieces.append(event.text)
                if (size := size + len(event.text)) > _LONGEST_WRITING:
                    raise RunFailure("REPLY_TOO_LARGE", f"The model's {purpose.lower()} had no end.")
            elif isinstance(event, Truncated):
                was_cut = True
            elif isinstance(event, Usage) and receive_usage:
                await receive_usage(event)

        request = Request(
            tenant=run.tenant_id,
            owner=run.owner,
            session_id=run.session_id,
            run_id=run.id,
            agent_handle="",
            model=model.partition(":")[2],
            instructions=instructions,
            settings={"cache": False},  # no later prompt begins like this one
            history=[user_message(run.id, text)],
            output_schema=output_schema,
        )
        call = await self.ask(model, run, request, receive, purpose=purpose, stored=copy_of(request))
        await outlast_outage(partial(store_finished_call, self._backend, call))
        written = storable_text("".join(pieces)).strip()
        if was_cut:
            raise WritingCut(purpose, written)
        if written:
            return written
        raise RunFailure("EMPTY_REPLY", f"The model wrote no {purpose.lower()}.")


class ModelsWrapper(Models):
    """The base of a policy around other `Models`. `engine/wrappers.py` stacks them."""

    def __init__(self, backend: Backend, inner: Models) -> None:
        super().__init__(backend)
        self._inner = inner

    async def provider_of(self, model: str) -> Provider:
        return await self._inner.provider_of(model)


class MeteredModels(Models):
    """Calls the configured providers, within the budgets, and records each call."""

    def __init__(self, backend: Backend) -> None:
        super().__init__(backend)
        self._providers = Providers(backend.config)
        self._stall_seconds = backend.config.runs.stall_seconds

    async def provider_of(self, model: str) -> Provider:
        return await self._providers.get(model.partition(":")[0])

    async def ask(
        self, model: str, run: Run, request: Request, receive: Receiver, *, purpose: Purpose, stored: StoredRequest
    ) -> ModelCall:
        backend, provider = self._backend, await self.provider_of(model)
        request = replace(request, history=without_forged_labels(with_reports_as_text(request.history)))
        meter = Meter(backend.config, run, model, purpose, request, await tariff_of(backend.config, model))
        await meter.start(backend, stored)
        logger.debug("Asking %s for a %s", model, purpose, extra={"run_id": run.id})
        with model_span(meter.call, run, request) as traced_events:

            def see(event: ProviderEvent) -> Awaitable[None]:
                meter.see(event)
                if traced_events is not None:
                    traced_events.append(event)
                return receive(event)

            try:
                await self._stream(provider, request, see)
            except RunFailure as failure:
                meter.finish(failure.code)
                await outlast_outage(partial(store_finished_call, backend, meter.call, failure.message))
                raise
            except BaseException as error:
                meter.finish("ABORTED" if isinstance(error, asyncio.CancelledError | LeaseLost) else "INTERNAL")
                await store_while_stopping(backend, meter.call)
                raise
            meter.finish()
        return meter.call

    async def _stream(self, provider: Provider, request: Request, receive: Receiver) -> None:
        try:
            async with asyncio.timeout(None) as stall:
                watchdog = _Watchdog(stall, self._stall_seconds if provider.is_model else None)
                try:
                    async with aclosing(provider.stream(replace(request, keep_alive=watchdog.restart))) as events:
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
