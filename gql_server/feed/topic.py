"""The newest entries of one log, and the subscribers of this process that wait for more."""

import asyncio
from itertools import islice

from gql_server.errors import ApiError
from gql_server.feed.entries import Entry, Interest, Place

_KEPT_ENTRIES = 1000

Waiter = asyncio.Future[Entry]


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
        groups = self._waiters.setdefault(interest.session_id or interest.owner, {})
        groups.setdefault(interest, set()).add(waiter)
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
                    for waiter in self._take(route, interest):
                        waiter.set_result(entry)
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
