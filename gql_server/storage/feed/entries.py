"""The two kinds of log (a session's and a tenant's), their cursors, and what is read from them."""

import re
import zlib
from dataclasses import dataclass, replace
from typing import NamedTuple

from gql_server.base.errors import CursorInvalid
from gql_server.storage.feed.rows import SESSION_KINDS, DeltaShown, EventKind

_CURSOR = re.compile(r"([0-9a-f]{8})-([0-9a-f]{1,15})-([0-9a-f]{1,15})-([0-9a-f]{1,15})")


class Log(NamedTuple):
    tenant: str
    # None for the tenant's feed.
    session_id: str | None = None

    @property
    def tag(self) -> str:
        return f"{zlib.crc32(f'{self.session_id} {self.tenant}'.encode()):08x}"


class Place(NamedTuple):
    """A place in a log, with the last event up to it that is no delta."""

    number: int
    anchor: int
    stamp: int


def format_cursor(log: Log, place: Place) -> str:
    return f"{log.tag}-{place.number:x}-{place.anchor:x}-{place.stamp:x}"


def parse_cursor(log: Log, cursor: str) -> Place:
    match = _CURSOR.fullmatch(cursor)
    if match and match[1] == log.tag:
        place = Place(int(match[2], 16), int(match[3], 16), int(match[4], 16))
        if place.anchor == place.number or (log.session_id and place.anchor < place.number):
            return place
    raise CursorInvalid("This is no cursor of this stream. Pass one that the same stream gave you.", field="after")


@dataclass(slots=True, weakref_slot=True, eq=False)
class Entry:
    place: Place
    cursor: str
    kind: EventKind
    session_id: str
    subject_id: str | None = None
    owner: str | None = None
    kept_through: int | None = None
    role: str | None = None
    completes: bool = False
    agent_id: str | None = None
    channel: str | None = None
    # Seconds between its writing and this read.
    age: float = 0
    part_id: str | None = None
    revision: int | None = None
    superseded: bool | None = None
    text: str | None = None
    shown: DeltaShown = "TEXT"
    _as_part_event: "Entry | None" = None
    _without_text: "Entry | None" = None

    @property
    def is_delta(self) -> bool:
        return self.kind in ("MESSAGE_DELTA", "ARGUMENTS_DELTA")

    def without_text(self) -> "Entry":
        """Gives the entry without its text: the same object for every subscriber, so they share its result."""
        self._without_text = self._without_text or replace(self, text="")
        return self._without_text

    def as_part_event(self) -> "Entry":
        """Gives the entry as PART_CHANGED: the same object for every subscriber, so they share its result."""
        if self.kind != "MESSAGE_CHANGED" or self.part_id is None:
            return self
        self._as_part_event = self._as_part_event or replace(self, kind="PART_CHANGED")
        return self._as_part_event


class Interest(NamedTuple):
    """The entries that a subscriber wants. Of a tenant's feed: completed messages of `roles`, or else `kinds`."""

    owner: str | None = None
    session_id: str | None = None
    agent_id: str | None = None
    channel: str | None = None
    roles: frozenset[str] | None = None
    whole_session: bool = False
    part_events: bool = False
    kinds: tuple[EventKind, ...] = SESSION_KINDS
    sees_workings: bool = False
    argument_events: bool = False

    def ends_with(self, entry: Entry) -> bool:
        return (entry.kind == "SESSION_DELETED" and entry.session_id == self.session_id) or (
            entry.kind == "AGENT_DELETED" and entry.session_id == self.agent_id
        )

    def covers(self, entry: Entry) -> bool:
        if self.owner is not None and entry.role == "SYSTEM":
            return False
        if entry.shown == "NOTHING" and not self.sees_workings:
            return False
        if entry.kind == "ARGUMENTS_DELTA":
            return self.argument_events
        if self.whole_session:
            return self.part_events or not entry.superseded
        if self.owner is not None and entry.owner != self.owner:
            return False
        if self.roles is None:
            return entry.kind in self.kinds
        return (
            entry.completes
            and entry.role in self.roles
            and self.session_id in (None, entry.session_id)
            and self.agent_id in (None, entry.agent_id)
            and self.channel in (None, entry.channel)
        )
