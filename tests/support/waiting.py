import asyncio
import inspect
import time
from contextlib import asynccontextmanager


async def eventually(check, timeout=30):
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


@asynccontextmanager
async def in_own_task(manager):
    """Enters and leaves `manager` in one task, as task groups need; pytest runs a fixture's two halves in two."""
    entered = asyncio.get_running_loop().create_future()
    leave = asyncio.Event()

    async def hold():
        async with manager as value:
            entered.set_result(value)
            await leave.wait()

    task = asyncio.create_task(hold())
    await asyncio.wait([entered, task], return_when=asyncio.FIRST_COMPLETED)
    try:
        yield entered.result() if entered.done() else task.result()
    finally:
        leave.set()
        await task
