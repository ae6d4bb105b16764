import asyncio
from contextlib import asynccontextmanager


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
