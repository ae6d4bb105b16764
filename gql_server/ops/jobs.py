"""The kinds of background job that a worker process takes."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from gql_server.backend import Backend
from gql_server.jobs.kinds import JobKind
from gql_server.jobs.runner import JobRunner


@asynccontextmanager
async def running_jobs(backend: Backend) -> AsyncIterator[None]:
    kinds: list[JobKind] = []
    async with JobRunner(backend.db, backend.listener, kinds, backend.config.runs.lease_seconds).running():
        yield
