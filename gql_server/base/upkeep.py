"""Work that a process repeats for as long as it runs. Each service fails, backs off, logs and is counted by itself."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field

from prometheus_client import Counter, Metric
from prometheus_client.core import GaugeMetricFamily

from gql_server.base.errors import Unavailable
from gql_server.base.tasks import PAUSE_SECONDS, background, wait_for_event

logger = logging.getLogger(__name__)

_FAILURES = Counter("gql_upkeep_failures", "Rounds of a service that failed.", ["service"], registry=None)
# The services that run, each with the time since which it has tried to finish a round, or None while it rests.
_busy_since: dict["UpkeepService", float | None] = {}


@dataclass(frozen=True, eq=False)
class UpkeepService:
    """Runs `step` at the start, then whenever `wake` is set or `every` seconds have passed, and again if it failed."""

    name: str
    step: Callable[[], Awaitable[object]]
    every: float | None = None
    wake: asyncio.Event = field(default_factory=asyncio.Event)
    start_delay: float = 0
    # The pause after a failure doubles up to this. It is short unless nobody waits for the work.
    longest_pause: float = 1

    async def run(self) -> None:
        failed, failures, pause = _FAILURES.labels(self.name), 0, PAUSE_SECONDS
        _busy_since[self] = None
        try:
            if self.start_delay:
                await asyncio.sleep(self.start_delay)
            while True:
                _busy_since[self] = _busy_since[self] or time.monotonic()
                try:
                    await self.step()
                except Unavailable:  # the pool logs an outage, once for all services
                    failed.inc()
                    await asyncio.sleep(PAUSE_SECONDS)
                except Exception:
                    failed.inc()
                    failures += 1
                    if failures.bit_count() == 1:  # the 1st, 2nd, 4th, 8th...
                        logger.exception("The service %s failed (%d in a row), and tries again", self.name, failures)
                    await asyncio.sleep(pause := min(2 * pause, self.longest_pause))
                else:
                    if failures:
                        logger.info("The service %s works again", self.name)
                    _busy_since[self], failures, pause = None, 0, PAUSE_SECONDS
                    await wait_for_event(self.wake, self.every)
        finally:
            del _busy_since[self]


def running_upkeep(*services: UpkeepService) -> AbstractAsyncContextManager[None]:
    return background(*(service.run() for service in services))


def upkeep_metrics() -> Iterator[Metric]:
    yield from _FAILURES.collect()
    now, seconds = time.monotonic(), dict[str, float]()
    for service, since in _busy_since.items():
        seconds[service.name] = max(seconds.get(service.name, 0), now - (since or now))
    busy = GaugeMetricFamily("gql_upkeep_busy_seconds", "How long a round has been unfinished.", labels=["service"])
    for name, value in seconds.items():
        busy.add_metric([name], value)
    yield busy
