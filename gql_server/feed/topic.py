"""The newest entries of one log, and the subscribers of this process that wait for more."""

import asyncio
from contextlib import suppress
from itertools import islice

from gql_server.errors import ApiError
from gql_server.feed.entries import Entry, Interest, Place

_KEPT_ENTRIES = 1000
# Of this many alike, one is woken first, and has up to this long to work out what they can share.
_CROWD = 20
_HEAD_START_SECONDS = 0.02

Waiter = asyncio.Future[Entry]

_waking: set[asyncio.Task[None]] = set()


class Topic:
    __slots__ = ("_waiters", "end", "error", "following", "subscribers")

    def __init__(self, end: Place) -> None:
        self.end = end
        self.subscribers = 0
        self.error: ApiError | None = None
        # Each kept entry, under the number before it. A subscriber that is further behind reads the table.
        self.following: dict[int, Entry] = {}
        # By session id, owner or None, so that an entry wakes no subscriber to other sessions.
        self._waiters: dict[str | None, dict[Interest, set[Waiter]]] = {}

    def wait(self, interest: Interest) -> Waiter:
        """A future for the next entry of interest. One that is given up must be passed to `forget`."""
        waiter: Waiter = asyncio.get_running_loop().create_future()
        try:
            self._waiters[interest.session_id or interest.owner][interest].add(waiter)
        except KeyError:
            self._waiters.setdefault(interest.session_id or interest.owner, {})[interest] = {waiter}
        return waiter

    def forget(self, interest: Interest, waiter: Waiter) -> None:
        route = interest.session_id or interest.owner
        waiters = self._waiters.get(route, {}).get(interest)
        if waiters is not None:
            waiters.discard(waiter)
            if not waiters:
                self._take(route, interest)

    def append(self, entry: Entry) -> None:
        self.following[self.end.number] = entry
        self.end = entry.place
        routes = list(self._waiters) if entry.kind == "AGENT_DELETED" else {None, entry.owner, entry.session_id}
        for route in routes:
            for interest in list(self._waiters.get(route, ())):
                if interest.covers(entry) or interest.ends_with(entry):
                    _wake(self._take(route, interest), entry)
        if len(self.following) > 2 * _KEPT_ENTRIES:
            self.following = dict(islice(self.following.items(), _KEPT_ENTRIES, None))

    def drop_through(self, number: int) -> None:
        self.following = {before: entry for before, entry in self.following.items() if before >= number}

    def fail(self, error: ApiError) -> None:
        self.error = error
        for route, groups in list(self._waiters.items()):
            for interest in list(groups):
                for waiter in self._take(route, interest):
                    waiter.set_exception(error)

    def _take(self, route: str | None, interest: Interest) -> list[Waiter]:
        groups = self._waiters[route]
        waiters = groups.pop(interest)
        if not groups:
            del self._waiters[route]
        return [waiter for waiter in waiters if not waiter.done()]


def _wake(waiters: list[Waiter], entry: Entry) -> None:
    is_crowd = len(waiters) >= _CROWD
    for waiter in waiters[:1] if is_crowd else waiters:
        waiter.set_result(entry)
    if is_crowd:
        _waking.add(task := asyncio.create_task(_wake_the_rest(waiters, entry)))
        task.add_done_callback(_waking.discard)


async def _wake_the_rest(waiters: list[Waiter], entry: Entry) -> None:
    """Woken with the first, each would find its result under way, and have to sleep and wake again."""
    with suppress(TimeoutError):
        async with asyncio.timeout(_HEAD_START_SECONDS):
            for work in entry.under_way:
                await work.wait()
    for waiter in waiters:
        if not waiter.done():
            waiter.set_result(entry)
