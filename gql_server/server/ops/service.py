"""The parts that one process runs, and the order in which they start and stop."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import TYPE_CHECKING

from gql_server.base.config import Settings
from gql_server.base.errors import ApiError, StartupError
from gql_server.base.scope import DEFAULT_TENANT
from gql_server.base.tracing import exporting_traces
from gql_server.catalog.agents.checks import check_model
from gql_server.catalog.manifest.tenants import check_tenant_manifest, provision_tenant
from gql_server.conversations.backend import Backend, open_backend
from gql_server.conversations.runs.pending_calls import CALL_JOB
from gql_server.engine.worker.worker import Worker
from gql_server.engine.wrappers import open_models, open_toolbox
from gql_server.server.ops.jobs import running_jobs
from gql_server.storage.db.away import TenantAway
from gql_server.storage.db.database import connect_once
from gql_server.storage.db.migrate import migrate
from gql_server.storage.jobs.runner import JobRunner

if TYPE_CHECKING:
    from gql_server.server.api.gateway import Gateway

# For the last events to cross the feed. A client that still misses one gets it when it resumes.
LAST_EVENTS_SECONDS = 0.5


class Service:
    """Without a gateway, a process is only a worker."""

    backend: Backend

    def __init__(self, settings: Settings, gateway: "Gateway | None" = None) -> None:
        self.settings = settings
        self.gateway = gateway
        self.worker: Worker | None = None
        self._jobs: JobRunner | None = None
        self.accepting = False

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        settings = self.settings
        _check_models(settings)
        await migrate(settings.database_url)
        if settings.listen_url:
            await (await connect_once(settings.listen_url)).close()
        async with AsyncExitStack() as stack:
            await stack.enter_async_context(exporting_traces())
            self.backend = await stack.enter_async_context(open_backend(settings))
            if self.gateway:
                await check_tenant_manifest(self.backend.db, settings.config, settings.model)
                with suppress(TenantAway):
                    await provision_tenant(self.backend.db, settings.config, DEFAULT_TENANT, settings.model)
                await stack.enter_async_context(self.gateway.serving(self.backend))
            if settings.worker:
                models = await stack.enter_async_context(open_models(self.backend))
                toolbox = await stack.enter_async_context(open_toolbox(self.backend))
                self._jobs = await stack.enter_async_context(running_jobs(self.backend, models, toolbox))
                self.worker = await stack.enter_async_context(Worker(self.backend, models, toolbox).running())
            self.accepting = True
            yield
            await self.drain()

    async def drain(self) -> None:
        """Sockets close last, so that subscribers see the ends of the replies that finish in the grace period."""
        if not self.accepting:
            return
        self.accepting = False
        if self.worker and self._jobs:
            had_runs = self.worker.active > 0
            seconds = self.settings.config.runs.drain_seconds
            await asyncio.gather(self.worker.drain(), self._jobs.wind_down(CALL_JOB, seconds))
            if had_runs and self.gateway and self.gateway.subscriptions:
                await asyncio.sleep(LAST_EVENTS_SECONDS)
        if self.gateway:
            await self.gateway.close_sockets()


def _check_models(settings: Settings) -> None:
    runs = settings.config.runs
    named = {"--model": settings.model, "runs.summary_model": runs.summary_model, "runs.title_model": runs.title_model}
    named["experiments.judge_model"] = settings.config.experiments.judge_model
    for setting, model in named.items():
        try:
            if model is not None:
                check_model(settings.config, model)
        except ApiError as error:
            raise StartupError(f"{setting}: {error.message}") from None
