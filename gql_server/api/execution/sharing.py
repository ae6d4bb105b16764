"""The results of a feed's entry, which are worked out once for all subscribers who must see the same."""

import asyncio
from collections.abc import Awaitable, Callable
from weakref import WeakKeyDictionary

from gql_server.feed.entries import Entry

# By entry and audience, for as long as the feed keeps the entry. An Event stands for a result that is under way.
_results: WeakKeyDictionary[Entry, dict[str, bytes | asyncio.Event]] = WeakKeyDictionary()


def finished_result(entry: Entry, audience: str) -> bytes | None:
    results = _results.get(entry)
    return body if results and type(body := results.get(audience)) is bytes else None


async def share_result(entry: Entry, audience: str, execute: Callable[[Entry], Awaitable[bytes]]) -> bytes:
    """The first to arrive executes. If it is cancelled, the next in line takes over."""
    results = _results.setdefault(entry, {})
    while isinstance(found := results.get(audience), asyncio.Event):
        await found.wait()
    if found is not None:
        return found
    done = results[audience] = asyncio.Event()
    entry.under_way += (done,)
    try:
        body = results[audience] = await execute(entry)
    except BaseException:
        del results[audience]
        raise
    finally:
        done.set()
    return body
