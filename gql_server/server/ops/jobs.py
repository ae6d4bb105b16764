"""The kinds of background job that a worker process takes."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from gql_server.base.upkeep import running_upkeep
from gql_server.catalog.knowledge.indexing import indexing_jobs
from gql_server.catalog.reports.counting import outcome_counting
from gql_server.conversations.backend import Backend
from gql_server.conversations.schedules.firing import tick_jobs
from gql_server.conversations.sessions.reindexing import long_message_jobs, reindexing_jobs
from gql_server.engine.experiments.trials import experiment_jobs
from gql_server.engine.tools.toolbox import Toolbox
from gql_server.engine.worker.background_calls import background_call_jobs
from gql_server.engine.worker.labelling import label_jobs
from gql_server.engine.worker.models import Models
from gql_server.engine.worker.titles import title_jobs
from gql_server.storage.jobs.kinds import JobKind
from gql_server.storage.jobs.runner import JobRunner


@asynccontextmanager
async def running_jobs(backend: Backend, models: Models, toolbox: Toolbox) -> AsyncIterator[JobRunner]:
    kinds: list[JobKind] = [tick_jobs(backend), long_message_jobs(backend.db), reindexing_jobs(backend.db)]
    kinds.append(background_call_jobs(backend, toolbox))
    kinds.append(experiment_jobs(backend, models))
    async with AsyncExitStack() as stack:
        direct_url = backend.settings.listen_url or backend.settings.database_url
        kinds += await stack.enter_async_context(
            indexing_jobs(backend.db, backend.listener, backend.embedder, direct_url)
        )
        if backend.config.webhooks:
            # Only now, because the HTTP client is slow to import.
            from gql_server.storage.webhooks.sending import webhook_jobs

            kinds += await stack.enter_async_context(webhook_jobs(backend.config))
        if model := backend.config.runs.title_model:
            kinds.append(title_jobs(backend, models, model))
        if model := backend.config.experiments.judge_model:
            kinds.append(label_jobs(backend, models, model))
        await stack.enter_async_context(running_upkeep(outcome_counting(backend.db, backend.listener, backend.config)))
        runner = JobRunner(backend.db, backend.listener, kinds, backend.config.runs.lease_seconds)
        async with runner.running():
            yield runner
