"""Long work on the event loop, cut into slices between which other callers are served.

A thread would not do: it takes the interpreter's lock from the loop, and keeps it for the whole of each call into C.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable, Iterator
from itertools import islice
from typing import TypeVar

Item = TypeVar("Item")

# A request takes several turns of the loop, and may wait for one slice in each.
_SLICE_SECONDS = 0.003


async def paced(items: Iterable[Item], pause_seconds: float = 0) -> AsyncIterator[Item]:
    """Pauses whenever making and using the items has taken a slice. Short work never pauses."""
    end = time.monotonic() + _SLICE_SECONDS
    for item in items:
        if time.monotonic() > end:
            await asyncio.sleep(pause_seconds)
            end = time.monotonic() + _SLICE_SECONDS
        yield item


def batches(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    rest = iter(items)
    return iter(lambda: list(islice(rest, size)), [])


async def distinct(items: Iterable[Item], pause_seconds: float = 0) -> list[Item]:
    found: set[Item] = set()
    async for batch in paced(batches(items, 500), pause_seconds):
        found.update(batch)
    return list(found)
