"""The threads of one synchronous tool. Each tool has its own, so one that hangs holds up no other."""

import asyncio
import contextvars
import logging
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from prometheus_client import Gauge

from gql_server.base.errors import ToolError

logger = logging.getLogger(__name__)

STUCK_THREADS = Gauge(
    "gql_tool_threads_stuck",
    "Threads that still run a tool's call after it timed out or was cancelled.",
    ["tool"],
    registry=None,
)


class ToolThreads:
    def __init__(self, tool: str, size: int) -> None:
        self._tool = tool
        self._size = size
        self._pool = ThreadPoolExecutor(size, "tool")
        self._stuck: set[Future[Any]] = set()

    async def run(self, function: Callable[[], Any]) -> Any:
        """Runs a function in a thread. Raises `ToolError` at once while every thread is stuck."""
        if len(self._stuck) >= self._size:
            logger.warning("The tool %s was not called, because all its %d threads are stuck", self._tool, self._size)
            raise ToolError("The call was not made, because this tool's earlier calls hang.")
        call = self._pool.submit(contextvars.copy_context().run, function)
        try:
            return await asyncio.wrap_future(call)
        except asyncio.CancelledError:
            if not call.cancel() and not call.done():
                self._stuck.add(call)
                STUCK_THREADS.labels(self._tool).inc()
                logger.warning("The tool %s goes on in a thread that cannot be stopped", self._tool)
                call.add_done_callback(self._forget)
            raise

    def _forget(self, call: Future[Any]) -> None:
        self._stuck.discard(call)
        STUCK_THREADS.labels(self._tool).dec()

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)
