"""The newest entries of one log, and the subscribers of this process that wait for more."""

import asyncio
from contextlib import suppress
from itertools import islice
from typing import Protocol

from gql_server.base.errors import ApiError
from gql_server.storage.feed.entries import Entry, Interest, Place

_KEPT_ENTRIES = 1000
# Of this many alike, one is woken first, and has up to this long to work out what they can share.
_CROWD = 20
_HEAD_START_SECONDS = 0.02

Waiter = asyncio.Future[Entry]


class DirectSender(Protocol):
    """Sends a waiting subscriber a result that another has worked out, which spares waking its task."""

    async def wait_for_results(self, entry: Entry) -> None:
        """Returns once the results of the entry that are being worked out are done."""

    def send(self, entry: Entry) -> bool:
        """Sends the entry's finished result. False if the subscriber must be woken for it."""


Waiters = dict[Waiter, DirectSender]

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
        self._waiters: dict[str | None, dict[Interest, Waiters]] = {}

    def wait(self, interest: Interest, sender: DirectSender) -> Waiter:
        """A future for the next entry of interest that `sender` does not send. Pass it to `forget` to give it up."""
        waiter: Waiter = asyncio.get_running_loop().create_future()
        self._waiting_for(interest)[waiter] = sender
        return waiter

    def forget(self, interest: Interest, waiter: Waiter) -> None:
        route = interest.session_id or interest.owner
        waiters = self._waiters.get(route, {}).get(interest)
        if waiters is not None:
            waiters.pop(waiter, None)
            if not waiters:
                self._take(route, interest)

    def append(self, entry: Entry) -> None:
        self.following[self.end.number] = entry
        self.end = entry.place
        routes = list(self._waiters) if entry.kind == "AGENT_DELETED" else {None, entry.owner, entry.session_id}
        for route in routes:
            for interest in list(self._waiters.get(route, ())):
                if interest.covers(entry) or interest.ends_with(entry):
                    self._wake(interest, self._take(route, interest), entry)
        if len(self.following) > 2 * _KEPT_ENTRIES:
            self.following = dict(islice(self.following.items(), _KEPT_ENTRIES, None))

    def drop_through(self, number: int) -> None:
        self.following = {before: entry for before, entry in self.following.items() if before >= number}

    def fail(self, error: ApiError) -> None:
        self.error = error
        for route, groups in list(self._waiters.items()):
            for interest in list(groups):
                for waiter in self._take(route, interest):
                    if not waiter.done():
                        waiter.set_exception(error)

    def _waiting_for(self, interest: Interest) -> Waiters:
        return self._waiters.setdefault(interest.session_id or interest.owner, {}).setdefault(interest, {})

    def _take(self, route: str | None, interest: Interest) -> Waiters:
        groups = self._waiters[route]
        waiters = groups.pop(interest)
        if not groups:
            del self._waiters[route]
        return waiters

    def _is_latest(self, entry: Entry, interest: Interest) -> bool:
        """Whether the entries after it are all still kept, and none is of interest."""
        while entry.place.number < self.end.number:
            later = self.following.get(entry.place.number)
            if later is None or interest.covers(later) or interest.ends_with(later):
                return False
            entry = later
        return True

    def _wake(self, interest: Interest, waiters: Waiters, entry: Entry) -> None:
        for waiter in waiters:
            if not waiter.done():
                waiter.set_result(entry)
                if len(waiters) >= _CROWD:
                    _waking.add(task := asyncio.create_task(self._serve_the_rest(interest, waiters, entry)))
                    task.add_done_callback(_waking.discard)
                    return

    async def _serve_the_rest(self, interest: Interest, waiters: Waiters, entry: Entry) -> None:
        """Sends the first subscriber's result to the others, without waking them."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_HEAD_START_SECONDS):
                await next(iter(waiters.values())).wait_for_results(entry)
        can_wait_on = not (self.error or interest.ends_with(entry)) and self._is_latest(entry, interest)
        served = {}
        for waiter, sender in waiters.items():
            if not waiter.done():
                if can_wait_on and sender.send(entry):
                    served[waiter] = sender
                else:
                    waiter.set_result(entry)
        if served:
            self._waiting_for(interest).update(served)
