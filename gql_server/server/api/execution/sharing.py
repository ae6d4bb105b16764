"""The results of a feed's entry, which are worked out once for all subscribers who must see the same."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from itertools import takewhile
from weakref import WeakKeyDictionary

from gql_server.storage.feed.entries import Entry

# By entry and audience, for as long as the feed keeps the entry. An Event stands for a result that is under way.
_results: WeakKeyDictionary[Entry, dict[str, bytes | asyncio.Event]] = WeakKeyDictionary()


def finished_result(entry: Entry, audience: str) -> bytes | None:
    results = _results.get(entry)
    return body if results and type(body := results.get(audience)) is bytes else None


@dataclass(frozen=True, slots=True)
class SharedResultSender:
    """The feed's `DirectSender` for one subscriber."""

    audience: str
    send_body: Callable[[bytes], bool]

    async def wait_for_results(self, entry: Entry) -> None:
        for result in list(_results.get(entry, {}).values()):
            if isinstance(result, asyncio.Event):
                await result.wait()

    def send(self, entry: Entry) -> bool:
        body = finished_result(entry, self.audience)
        return self.send_body(body) if body else False


async def share_result(entry: Entry, audience: str, execute: Callable[[Entry], Awaitable[bytes]]) -> bytes:
    """Executes an entry once for its audience. If the first to arrive is cancelled, the next takes over."""
    results = _results.setdefault(entry, {})
    while isinstance(found := results.get(audience), asyncio.Event):
        await found.wait()
    if found is not None:
        return found
    done = results[audience] = asyncio.Event()
    try:
        body = results[audience] = await execute(entry)
    except BaseException:
        del results[audience]
        raise
    finally:
        done.set()
    return body


async def share_results(
    entries: list[Entry], audience: str, execute: Callable[[list[Entry]], Awaitable[list[bytes]]]
) -> None:
    """Executes the entries together, up to the first that another has begun. `execute` may leave out the last ones."""
    entries = list(takewhile(lambda entry: audience not in _results.get(entry, ()), entries))
    if len(entries) < 2:
        return
    done = asyncio.Event()
    for entry in entries:
        _results.setdefault(entry, {})[audience] = done
    bodies: list[bytes] = []
    try:
        bodies = await execute(entries)
    finally:
        for entry, body in zip(entries, bodies, strict=False):
            _results[entry][audience] = body
        for entry in entries[len(bodies) :]:
            del _results[entry][audience]
        done.set()
