"""Imports a large library at its first use, in a thread, so that neither the start nor the event loop waits for it."""

import asyncio
from collections.abc import Callable
from threading import RLock
from typing import TypeVar

Result = TypeVar("Result")

# Python fails one of two threads that enter a package by different modules at once, so all such imports take turns.
IMPORT_LOCK = RLock()


async def run_importing(work: Callable[..., Result], *arguments: object) -> Result:
    """Calls a function that may import something, in a thread."""

    def in_turn() -> Result:
        with IMPORT_LOCK:
            return work(*arguments)

    return await asyncio.to_thread(in_turn)
