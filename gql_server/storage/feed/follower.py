"""One subscriber's way through a log."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Iterator
from contextlib import AbstractContextManager
from functools import partial
from itertools import islice

from gql_server.base.tasks import outlast_outage
from gql_server.storage.db.database import Database
from gql_server.storage.feed.entries import Entry, Interest, Log, Place
from gql_server.storage.feed.reading import read_log
from gql_server.storage.feed.topic import DirectSender, Topic


class Follower:
    """An async iterator of every entry of interest after `place`: replay and live in one loop. It must be closed."""

    __slots__ = ("_entries", "_interest", "_live_topic", "_place", "_read", "_sender")

    def __init__(
        self,
        db: Database,
        log: Log,
        interest: Interest,
        place: Place,
        end: Place,
        joining: AbstractContextManager[Topic],
    ) -> None:
        """`end` is the log's end as just read."""
        self._sender: DirectSender | None = None
        self._interest = interest
        self._place = place
        # The entries up to `_place` that were read from the table and are not given out yet, the next one last.
        self._read: list[Entry] = []
        self._live_topic: Topic | None = None
        self._entries = self._follow(db, log, end, joining)

    def __aiter__(self) -> "Follower":
        return self

    def __anext__(self) -> Awaitable[Entry]:
        return self._entries.__anext__()

    async def aclose(self) -> None:
        await self._entries.aclose()

    def upcoming(self, most: int) -> list[Entry]:
        """Gives those of the next `most` entries of the log that are of interest, and in memory already."""
        return [self._shown(entry) for entry in islice(self._in_memory(), most) if self._interest.covers(entry)]

    def _in_memory(self) -> Iterator[Entry]:
        yield from reversed(self._read)
        number = self._place.number
        while self._live_topic and (entry := self._live_topic.following.get(number)):
            yield entry
            number = entry.place.number

    def _shown(self, entry: Entry) -> Entry:
        if entry.shown != "TEXT" and not self._interest.sees_workings:
            return entry.without_text()
        return entry.as_part_event() if self._interest.part_events else entry

    def send_through(self, sender: DirectSender) -> None:
        """Lets `sender` send the next entry while the iterator waits. The iterator then skips that entry."""
        self._sender = sender

    async def wait_for_results(self, entry: Entry) -> None:
        if self._sender:
            await self._sender.wait_for_results(self._shown(entry))

    def send(self, entry: Entry) -> bool:
        if self._sender and entry.place.number > self._place.number and self._sender.send(self._shown(entry)):
            self._place = entry.place
            return True
        return False

    async def _follow(
        self, db: Database, log: Log, end: Place, joining: AbstractContextManager[Topic]
    ) -> AsyncGenerator[Entry, None]:
        interest = self._interest
        with joining as topic:
            while True:
                if topic.error:
                    raise topic.error
                # What was written before this subscriber came is read anew: results shared then may be stale by now.
                if live := self._place.number >= end.number:
                    self._live_topic = topic
                if live and self._place.number >= topic.end.number:
                    waiter = topic.wait(interest, self)
                    try:
                        self._take(await waiter)
                    except asyncio.CancelledError:
                        topic.forget(interest, waiter)
                        raise
                    del waiter
                elif live and self._place.number in topic.following:
                    self._take(topic.following[self._place.number])
                else:
                    page = await outlast_outage(partial(read_log, db, log, self._place, interest))
                    if page.error:
                        raise page.error
                    if page.end.number <= self._place.number:  # the session and all its events are gone
                        return
                    self._read, self._place = page.entries, page.end
                    self._read.reverse()
                # Each is let go once it is sent: an entry holds its results, and the next may be hours away.
                while self._read:
                    entry = self._read.pop()
                    if interest.covers(entry):
                        yield self._shown(entry)
                    if interest.ends_with(entry):
                        return
                    del entry

    def _take(self, entry: Entry) -> None:
        if entry.place.number > self._place.number:
            self._read.append(entry)
            self._place = entry.place
