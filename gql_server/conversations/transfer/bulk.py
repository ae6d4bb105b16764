"""Work on one very large message, kept off the event loop that serves other callers."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

from gql_server.base.values import Json

Result = TypeVar("Result")

LONG_LIST = 1_000


def has_long_list(record: Json) -> bool:
    return isinstance(record, dict) and any(
        isinstance(item, list) and len(item) > LONG_LIST for item in record.values()
    )


async def in_thread_if(is_large: bool, work: Callable[[], Result]) -> Result:
    """A thread would cost more than ordinary work does."""
    return await asyncio.to_thread(work) if is_large else work()
