"""Waits on a condition, in place of a sleep."""

import asyncio
import inspect
import time
from collections.abc import Callable
from typing import Any


async def eventually(check: Callable[[], Any], timeout: float = 30) -> Any:
    """Calls `check` (plain or async) until it returns something true without failing an assertion; returns that."""
    deadline = time.monotonic() + timeout
    pause = 0.005
    while True:
        try:
            result = check()
            if inspect.isawaitable(result):
                result = await result
            assert result, f"still {result!r} after {timeout} s"
            return result
        except AssertionError:
            if time.monotonic() > deadline:
                raise
        await asyncio.sleep(pause)
        pause = min(pause * 1.5, 0.1)
