"""A server or worker process, from its start to the end of its drain."""

import asyncio
import logging
import multiprocessing
import os
import resource
import signal
import socket
import sys
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager, suppress

import uvloop
from starlette.types import ASGIApp

from gql_server.base.tasks import log_failure
from gql_server.server.ops.collector import collect_seldom
from gql_server.server.ops.http_server import listening
from gql_server.server.ops.service import Service
from gql_server.server.ops.siblings import call_at_end, keep_running

logger = logging.getLogger(__name__)

_THREAD_SECONDS = 2


@asynccontextmanager
async def serving(service: Service, apps: Mapping[socket.socket, ASGIApp]) -> AsyncIterator[None]:
    """Leaving drains, with the ports still open, so that /readyz can say so."""
    async with service.running(), AsyncExitStack() as stack:
        for listener, app in apps.items():
            await stack.enter_async_context(listening(app, listener, service.settings.config.limits.request_bytes))
        yield
        await service.drain()


def run_until_signalled(
    service: Service,
    apps: Mapping[socket.socket, ASGIApp],
    announce: Callable[[], Awaitable[None]],
    siblings: Sequence[Callable[[], None]] = (),
) -> None:
    """Serves until a signal to stop. Each of `siblings` runs in a process of its own, for as long as this one."""

    async def run() -> None:
        stop = asyncio.Event()

        def on_signal(number: int) -> None:
            if not stop.is_set():
                stop.set()
            elif number == signal.SIGINT:
                # As safe as a crash: leases run out, and the embedded Postgres ends with us.
                os._exit(128 + number)

        async with serving(service, apps):
            for number in (signal.SIGTERM, signal.SIGINT):
                asyncio.get_running_loop().add_signal_handler(number, on_signal, number)
            if parent := multiprocessing.parent_process():
                call_at_end(parent.sentinel, stop.set)
            keepers = [asyncio.create_task(keep_running(work, stop)) for work in siblings]
            for keeper in keepers:
                keeper.add_done_callback(log_failure)
            collect_seldom()
            # After each system call, the event loop waits this long for a thread that is busy. The default is 5 ms.
            sys.setswitchinterval(0.0001)
            await announce()
            await stop.wait()
            logger.info("Draining. Ctrl-C stops at once.")
        await asyncio.gather(*keepers)
        # A closing loop waits without end for its executor's threads, in which a Python agent's work may hang.
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor())
        logger.info("Stopped.")

    _allow_many_sockets()
    uvloop.run(run())


def limit_wait_for_threads() -> None:
    """A command's last step. Python waits for all threads before it exits, also for those of tools that hang."""

    def give_up() -> None:
        if stuck := [each.name for each in threading.enumerate() if not (each.daemon or each is main)]:
            logger.warning("Exiting without waiting for these threads: %s", ", ".join(stuck))
            os._exit(0)

    main, timer = threading.main_thread(), threading.Timer(_THREAD_SECONDS, give_up)
    timer.daemon = True
    timer.start()


def _allow_many_sockets() -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):  # macOS reports no limit, and then refuses that
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
