"""Background work that outlasts faults and ends with its owner."""

import asyncio
import logging
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

from gql_server.base.errors import PASSING_FAULTS, DatabaseOutOfMemory, StatementTimeout

logger = logging.getLogger(__name__)
Result = TypeVar("Result")

PAUSE_SECONDS = 0.25
# A statement that is too slow or too large every time is no passing fault, and would load the database for ever.
_RETRIES: dict[type, int] = {StatementTimeout: 3, DatabaseOutOfMemory: 7}


async def cancel_all(tasks: Iterable[asyncio.Task[Any]]) -> None:
    tasks = list(tasks)
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


def log_failure(task: asyncio.Task[None]) -> None:
    if not task.cancelled() and (error := task.exception()):
        logger.error("The background task %s failed", task.get_coro(), exc_info=error)


@asynccontextmanager
async def background(*coroutines: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    """Runs the coroutines for the length of the block. One that fails is logged."""
    tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
    for task in tasks:
        task.add_done_callback(log_failure)
    try:
        yield
    finally:
        await cancel_all(tasks)


async def wait_for_event(event: asyncio.Event, seconds: float | None) -> None:
    """Returns when the event is set or the time is up, and clears it."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    event.clear()


class Retries:
    """Counts the passing faults of one operation. An outage is waited out without end, and the others are not."""

    def __init__(self) -> None:
        self._faults: Counter[type] = Counter()

    def allow(self, fault: type) -> bool:
        self._faults[fault] += 1
        return issubclass(fault, PASSING_FAULTS) and (fault not in _RETRIES or self._faults[fault] <= _RETRIES[fault])

    @property
    def pause(self) -> float:
        """The seconds before the next try. They double while memory is short, so the tries span about a minute."""
        return PAUSE_SECONDS * 2.0 ** self._faults[DatabaseOutOfMemory]


async def outlast_outage(operation: Callable[[], Awaitable[Result]]) -> Result:
    """Repeats an operation, which must be safe to repeat, until the database answers or has refused it too often."""
    retries = Retries()
    while True:
        try:
            return await operation()
        except PASSING_FAULTS as fault:
            if not retries.allow(type(fault)):
                raise
            await asyncio.sleep(retries.pause)
