"""The further processes of `serve --processes`, which the first one starts, restarts and stops."""

import asyncio
import logging
import multiprocessing
from collections.abc import Callable
from contextlib import suppress

logger = logging.getLogger(__name__)

_RESTART_SECONDS = 1


def call_at_end(sentinel: int, callback: Callable[[], object]) -> None:
    """A process's sentinel becomes readable when that process ends."""
    loop = asyncio.get_running_loop()

    def on_end() -> None:
        loop.remove_reader(sentinel)
        callback()

    loop.add_reader(sentinel, on_end)


async def keep_running(work: Callable[[], None], stop: asyncio.Event) -> None:
    """Runs `work`, which must be picklable, in a process of its own. After `stop`, it waits for that to drain."""
    while not stop.is_set():
        # Not forked, because this process has threads and an event loop.
        process = multiprocessing.get_context("spawn").Process(target=work)
        process.start()
        ended = asyncio.Event()
        call_at_end(process.sentinel, ended.set)
        waits = [asyncio.create_task(event.wait()) for event in (ended, stop)]
        await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        process.terminate()
        await waits[0]
        process.join()
        with suppress(TimeoutError):
            await asyncio.wait_for(waits[1], _RESTART_SECONDS)
        if not stop.is_set():
            logger.warning("Process %s ended with exit code %s, and is started again", process.pid, process.exitcode)
