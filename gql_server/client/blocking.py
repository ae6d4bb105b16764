"""The client for code that is not async. It runs an AsyncClient on an event loop in another thread."""

import asyncio
import concurrent.futures
import copy
import os
import threading
import weakref
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Mapping
from functools import cache, wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from gql_server.client.async_client import AsyncClient
from gql_server.client.transport import Token

P = ParamSpec("P")
T = TypeVar("T")

_THREAD = "gql-server client"


@cache
def _loop_of(process_id: int) -> asyncio.AbstractEventLoop:
    """A forked process needs its own, because it inherits no threads."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name=_THREAD, daemon=True).start()
    return loop


_starting = threading.Lock()


def _run(work: Awaitable[T]) -> T:
    async def run() -> T:
        return await work

    with _starting:
        loop = _loop_of(os.getpid())
    future = asyncio.run_coroutine_threadsafe(run(), loop)
    try:
        return future.result()
    finally:
        future.cancel()  # after Ctrl-C


def _close(items: AsyncGenerator[object, None], process_id: int) -> None:
    if process_id == os.getpid():
        closed = asyncio.run_coroutine_threadsafe(items.aclose(), _loop_of(process_id))
        # The garbage collector may get here in any thread, also the loop's own.
        if threading.current_thread().name != _THREAD:
            concurrent.futures.wait([closed], timeout=1)


def _blocking(method: Callable[Concatenate[AsyncClient, P], Awaitable[T]]) -> Callable[Concatenate["Client", P], T]:
    @wraps(method)
    def call(client: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return _run(method(client._client, *args, **kwargs))

    return call


def _iterating(
    method: Callable[Concatenate[AsyncClient, P], AsyncGenerator[T, None]],
) -> Callable[Concatenate["Client", P], Generator[T, None, None]]:
    @wraps(method)
    def iterate(client: "Client", /, *args: P.args, **kwargs: P.kwargs) -> Generator[T, None, None]:
        items = method(client._client, *args, **kwargs)
        close = weakref.finalize(items, _close, items, os.getpid())  # which also runs at exit
        try:
            while (item := _run(anext(items, None))) is not None:
                yield item
        finally:
            close()

    return iterate


class Client:
    """Has the arguments and the methods of AsyncClient. Threads can share one."""

    def __init__(
        self,
        url: str,
        token: Token | None = None,
        *,
        retry_seconds: float = 30,
        http_options: Mapping[str, Any] | None = None,
    ) -> None:
        self._client = AsyncClient(url, token, retry_seconds=retry_seconds, http_options=http_options)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def on_behalf_of(self, owner: str) -> Self:
        """A client that acts as that user, with this admin's credential and connections."""
        client = copy.copy(self)
        client._client = self._client.on_behalf_of(owner)
        return client

    close = _blocking(AsyncClient.close)
    ask = _blocking(AsyncClient.ask)
    send = _blocking(AsyncClient.send)
    wait = _blocking(AsyncClient.wait)
    stream = _iterating(AsyncClient.stream)
    answer = _blocking(AsyncClient.answer)
    cancel = _blocking(AsyncClient.cancel)
    upload = _blocking(AsyncClient.upload)
    download = _blocking(AsyncClient.download)
    message = _blocking(AsyncClient.message)
    agent_message_cursor = _blocking(AsyncClient.agent_message_cursor)
    agent_messages = _iterating(AsyncClient.agent_messages)
    execute = _blocking(AsyncClient.execute)
    subscribe = _iterating(AsyncClient.subscribe)
