"""Carries what a tool says of its progress, from any thread, to whoever makes the call."""

import asyncio
import math
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from gql_server.base.tasks import cancel_all
from gql_server.base.values import storable_text

_PAUSE_SECONDS = 0.5
_LONGEST_MESSAGE = 500

# Stores a fraction and a message. False if it must be tried again later.
ProgressStore = Callable[[float | None, str | None], Awaitable[bool]]
# Gives a message as guards let it pass, or None.
ProgressJudge = Callable[[str], Awaitable[str | None]]

# By call id, and not in the `ToolContext`, which stays plain data that a tool can copy or serialise.
_listeners: dict[str, Callable[[float | None, str | None], None]] = {}


def report_progress(call_id: str, fraction: float | None, message: str | None) -> None:
    """A report is never worth a failed call, so one that is out of range is made to fit."""
    if listener := _listeners.get(call_id):
        fraction = None if fraction is None or math.isnan(fraction) else min(max(float(fraction), 0.0), 1.0)
        listener(fraction, None if message is None else storable_text(str(message)))


@asynccontextmanager
async def storing_progress(call_id: str, store: ProgressStore, judge: ProgressJudge | None) -> AsyncIterator[None]:
    """Stores the call's first report at once, and after each pause the latest."""
    loop, changed, storing = asyncio.get_running_loop(), asyncio.Event(), asyncio.Lock()
    latest: tuple[float | None, str | None] = None, None

    def listen(fraction: float | None, message: str | None) -> None:
        nonlocal latest
        if (fraction, message) != latest:
            latest = fraction, message
            if not changed.is_set():
                loop.call_soon_threadsafe(changed.set)

    async def keep_storing() -> None:
        while await changed.wait():
            changed.clear()
            fraction, message = latest
            if judge and message:
                message = await judge(message)
            async with storing:
                # Shortened last, since a guard would not know a number that was cut in two.
                if not await store(fraction, message and message[:_LONGEST_MESSAGE]):
                    changed.set()
            await asyncio.sleep(_PAUSE_SECONDS)

    _listeners[call_id] = listen
    task = asyncio.create_task(keep_storing())
    try:
        yield
        async with storing:  # a write is not cut off
            task.cancel()
    finally:
        if _listeners.get(call_id) is listen:
            del _listeners[call_id]
        await cancel_all([task])
