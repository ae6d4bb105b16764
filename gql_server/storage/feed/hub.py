"""Reads each log once per process, and fans it out."""

import asyncio
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice

from gql_server.base.upkeep import UpkeepService
from gql_server.storage.db.database import Database
from gql_server.storage.db.listener import Listener
from gql_server.storage.feed.entries import Entry, Interest, Log, Place
from gql_server.storage.feed.follower import Follower
from gql_server.storage.feed.reading import LogPage, entries_of, read_log, read_sessions
from gql_server.storage.feed.rows import Delta, Event
from gql_server.storage.feed.topic import Topic

_LOGS_PER_READ = 500
# In a notification: a session's id, and the number of its last entry.
_LOG_END = re.compile(r"([0-9a-f-]{36}),(\d+)")


class Hub:
    def __init__(self, db: Database, listener: Listener) -> None:
        self.subscribers = 0
        # From the writing of the last event to its fan-out here.
        self.lag_seconds = 0.0
        self._db = db
        self._topics: dict[Log, Topic] = {}
        self._unread: dict[Log, None] = {}
        self._wake = asyncio.Event()
        self._filled: set[Topic] = set()
        self._ageing: dict[Topic, int] = {}
        listener.on("gql_events", partial(self._notified, feed=True))
        listener.on("gql_deltas", partial(self._notified, feed=False))

    def services(self) -> list[UpkeepService]:
        return [
            UpkeepService("feed_read", self._read_unread, wake=self._wake),
            UpkeepService("feed_trim", self._drop_old_entries, 1),
        ]

    def follow(self, log: Log, interest: Interest, place: Place, end: Place) -> Follower:
        """The entries of interest after `place`. `end` is the log's end as just read."""
        return Follower(self._db, log, interest, place, end, self._joining(log, end))

    @contextmanager
    def _joining(self, log: Log, end: Place) -> Iterator[Topic]:
        topic = self._topics.get(log)
        if topic is None or topic.error:
            topic = self._topics[log] = Topic(end)
            self._mark_unread(log)  # something may have been announced since `end` was read
        topic.subscribers += 1
        self.subscribers += 1
        try:
            yield topic
        finally:
            topic.subscribers -= 1
            self.subscribers -= 1
            if not topic.subscribers and self._topics.get(log) is topic:
                del self._topics[log]
                self._unread.pop(log, None)

    def append(self, log: Log, after: int, written: list[Event | Delta]) -> None:
        """Delivers what this process has just committed after that number of a session's log, without reading it."""
        topic = self._topics.get(log)
        if topic and topic.end.number == after:
            self._add(topic, entries_of(log, topic.end, written))
        else:
            self._mark_unread(log)

    def _mark_unread(self, log: Log) -> None:
        if log in self._topics:
            self._unread[log] = None
            self._wake.set()

    def _notified(self, payload: str | None, *, feed: bool) -> None:
        if payload is None:
            for log in self._topics:
                self._mark_unread(log)
            return
        ends, _, tenant = payload.partition(" ")
        for session_id, number in _LOG_END.findall(ends):
            topic = self._topics.get(log := Log(tenant, session_id))
            if topic and int(number) > topic.end.number:
                self._mark_unread(log)
        if feed:
            self._mark_unread(Log(tenant))

    async def _read_unread(self) -> None:
        while self._unread:
            topics = {log: self._topics[log] for log in islice(self._unread, _LOGS_PER_READ)}
            for log in topics:
                del self._unread[log]
            try:
                if sessions := {log: topic.end for log, topic in topics.items() if log.session_id}:
                    for log, page in zip(sessions, await read_sessions(self._db, sessions), strict=True):
                        self._fan_out(log, topics.pop(log), page)
                for log, topic in list(topics.items()):
                    self._fan_out(log, topic, await read_log(self._db, log, topic.end))
                    del topics[log]
            finally:
                for log in topics:
                    self._mark_unread(log)

    def _fan_out(self, log: Log, topic: Topic, page: LogPage) -> None:
        if page.error:
            topic.fail(page.error)
        self._add(topic, page.entries)
        if page.has_more:
            self._mark_unread(log)

    def _add(self, topic: Topic, entries: list[Entry]) -> None:
        for entry in entries:
            if entry.place.number > topic.end.number:  # or else `append` has overtaken this read
                topic.append(entry)
                self._filled.add(topic)
                self.lag_seconds = entry.age or self.lag_seconds

    async def _drop_old_entries(self) -> None:
        for topic, number in self._ageing.items():
            topic.drop_through(number)
        self._ageing = {topic: topic.end.number for topic in self._filled}
        self._filled = set()
