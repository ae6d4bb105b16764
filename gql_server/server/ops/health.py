"""Routes for whoever watches the process: /healthz, /readyz and /metrics."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from typing import get_args

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, PROCESS_COLLECTOR, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from gql_server.base.errors import PASSING_FAULTS
from gql_server.base.upkeep import upkeep_metrics
from gql_server.conversations.runs.queue import queue_health
from gql_server.engine.tools.threads import STUCK_THREADS
from gql_server.engine.worker.metrics import FIRST_OUTPUT_SECONDS, RUN_SECONDS
from gql_server.server.ops.service import Service
from gql_server.storage.db.faults import Cause
from gql_server.storage.webhooks.deliveries import webhook_backlog

DATABASE_SECONDS = 2
OUTCOMES = ("COMPLETED", "FAILED", "ABORTED")

Refusal = Callable[[Request], Awaitable[Response | None]]


def health_routes(service: Service, refuse_metrics: Refusal | None = None) -> list[Route]:
    async def healthz(_: Request) -> Response:
        return PlainTextResponse("ok\n")

    async def readyz(_: Request) -> Response:
        obstacle = await _obstacle(service)
        return PlainTextResponse(f"{obstacle or 'ready'}\n", 503 if obstacle else 200)

    async def metrics(request: Request) -> Response:
        if refuse_metrics and (refusal := await refuse_metrics(request)):
            return refusal
        try:
            async with asyncio.timeout(DATABASE_SECONDS):
                queue = await queue_health(service.backend.db)
                backlog = await webhook_backlog(service.backend.db, service.backend.config)
        except (*PASSING_FAULTS, TimeoutError):
            queue, backlog = None, {}
        return Response(generate_latest(Readings(service, queue, backlog)), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    return [Route("/healthz", healthz), Route("/readyz", readyz), Route("/metrics", metrics)]


async def _obstacle(service: Service) -> str | None:
    """A lost LISTEN connection is none: the process polls meanwhile."""
    if not service.accepting:
        return "shutting down"
    try:
        async with asyncio.timeout(DATABASE_SECONDS):
            await service.backend.db.fetchval("SELECT 1")
    except (*PASSING_FAULTS, TimeoutError):
        return "the database does not answer"
    return None


@dataclass
class Readings(Collector):
    """Totals only: no label or value names a tenant."""

    service: Service
    queue: tuple[int, float] | None
    webhook_backlog: dict[str, int]

    def collect(self) -> Iterator[Metric]:
        backend, worker, gateway = self.service.backend, self.service.worker, self.service.gateway
        yield GaugeMetricFamily("gql_database_up", "Whether the database answered.", self.queue is not None)
        yield GaugeMetricFamily("gql_listener_up", "Whether the LISTEN connection works.", backend.listener.healthy)
        if self.queue:
            depth, age = self.queue
            yield GaugeMetricFamily("gql_queue_depth", "Runs that wait for a worker, in the whole database.", depth)
            yield GaugeMetricFamily("gql_queue_age_seconds", "How long the oldest of those has waited.", age)
        if self.webhook_backlog:
            backlog = GaugeMetricFamily("gql_webhook_backlog", "Deliveries that are pending.", labels=["webhook"])
            for name, pending in self.webhook_backlog.items():
                backlog.add_metric([name], pending)
            yield backlog
        if worker:
            yield GaugeMetricFamily("gql_runs_active", "Runs that this process is working on.", worker.active)
            outcomes = CounterMetricFamily("gql_run_outcomes", "How this process's runs ended.", labels=["status"])
            for status, count in {**dict.fromkeys(OUTCOMES, 0), **worker.outcomes}.items():
                outcomes.add_metric([status.lower()], count)
            yield outcomes
            yield from FIRST_OUTPUT_SECONDS.collect()
            yield from RUN_SECONDS.collect()
            yield from STUCK_THREADS.collect()
        if gateway:
            yield GaugeMetricFamily("gql_subscribers", "Open subscriptions.", gateway.subscriptions)
            yield GaugeMetricFamily("gql_feed_lag_seconds", "Delay of the last event read.", backend.hub.lag_seconds)
        pool = backend.db.pool
        connections = GaugeMetricFamily("gql_pool_connections", "Open database connections.", labels=["state"])
        connections.add_metric(["busy"], pool.busy)
        connections.add_metric(["idle"], pool.idle)
        yield connections
        yield GaugeMetricFamily("gql_pool_max_connections", "The setting database.size.", pool.size)
        faults = CounterMetricFamily("gql_database_faults", "Statements that failed, by cause.", labels=["cause"])
        for cause in get_args(Cause):
            faults.add_metric([cause], pool.faults.counts[cause])
        yield faults
        yield from upkeep_metrics()
        yield from PROCESS_COLLECTOR.collect()
