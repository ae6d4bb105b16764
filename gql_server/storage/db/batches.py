"""Gathers the work that many tasks ask for at once, so that it shares statements."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextvars import Context
from functools import partial
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
Work = Callable[[list[Item]], Coroutine[Any, Any, None]]

_LARGEST_BATCH = 50
# A slow batch holds up the next for no longer than this.
_PATIENCE_SECONDS = 0.05


class Batches:
    """An item that finds its kind idle starts a batch at once. Those that come meanwhile form the next."""

    def __init__(self) -> None:
        self._waiting: dict[object, list[Any]] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    def add(self, kind: object, work: Work[Item], item: Item) -> None:
        """Adds an item to its kind's batch. `work` is the same for all, and must tell each item's task the outcome."""
        if kind not in self._waiting:
            self._waiting[kind] = []
            self._spawn(self._start_batches(kind, work))
        self._waiting[kind].append(item)

    async def ask(
        self, kind: object, answer_all: Callable[[list[Item]], Awaitable[Sequence[Result]]], item: Item
    ) -> Result:
        """The item's own among the results of `answer_all`. An error is raised to all of the batch."""
        answer: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self.add(kind, partial(_answer, answer_all), (item, answer))
        return await answer

    async def finish(self) -> None:
        """Waits for the last batches. Call it once the pool is closed, so that they fail at once."""
        while self._tasks:
            await asyncio.wait(self._tasks)

    async def _start_batches(self, kind: object, work: Work[Item]) -> None:
        waiting = self._waiting[kind]
        while waiting:
            running = self._spawn(work(waiting[:_LARGEST_BATCH]))
            del waiting[:_LARGEST_BATCH]
            if len(waiting) < _LARGEST_BATCH:
                await asyncio.wait([running], timeout=_PATIENCE_SECONDS)
        del self._waiting[kind]

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        # A batch is the server's own work: it belongs to no caller's share of the pool, and to no caller's trace.
        task = asyncio.create_task(work, context=Context())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task


async def _answer(
    answer_all: Callable[[list[Item]], Awaitable[Sequence[Result]]], asked: list[tuple[Item, asyncio.Future[Result]]]
) -> None:
    if not (asked := [(item, answer) for item, answer in asked if not answer.cancelled()]):
        return
    try:
        results = await answer_all([item for item, _ in asked])
    except Exception as error:
        for _, answer in asked:
            if not answer.cancelled():
                answer.set_exception(error)
        return
    for (_, answer), result in zip(asked, results, strict=True):
        if not answer.cancelled():
            answer.set_result(result)
