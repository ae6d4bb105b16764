"""Gathers the reads that the resolvers of one request ask for, so that a list costs one statement, not one a row."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar, TypeVarTuple

from gql_server.base.errors import NotFound
from gql_server.base.scope import Scope
from gql_server.conversations.sessions.messages import load_parts
from gql_server.conversations.sessions.parts import Part
from gql_server.conversations.sessions.rows import Message
from gql_server.conversations.sessions.visibility import shown_parts
from gql_server.server.api.auditing import SessionReads
from gql_server.storage.db.database import Reader

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")
Options = TypeVarTuple("Options")

# A read, and its options.
_Batch = tuple[Callable[..., Awaitable[Mapping[Any, Any]]], tuple[Any, ...]]
# A key, whether it must exist, and where its value goes.
_Lookup = tuple[Any, bool, asyncio.Future[Any]]


class SubjectGone(NotFound):
    """An object was deleted between two reads. A subscription skips the event."""

    def __init__(self) -> None:
        super().__init__("object")


class Loaders:
    """Batches a request's reads. Nothing is cached: every answer is read after it was asked for.

    So a mutation never sees what an earlier one replaced, and no nested field is older than the `eventCursor` read.
    A read is a function `(db, scope, distinct keys, *options) -> {key: value}`, and its options must be hashable.
    """

    __slots__ = ("_batches", "_db", "_latest", "_reading", "_scope", "session_reads", "stand_ins")

    def __init__(self, db: Reader, scope: Scope, session_reads: SessionReads | None = None) -> None:
        # For a caller whose reads are on record.
        self.session_reads = session_reads
        # For a read: a cheaper one that gives all that this request needs of it.
        self.stand_ins: Mapping[object, Any] = {}
        self._db = db
        self._scope = scope
        # Those whose read has not begun.
        self._batches: dict[_Batch, list[_Lookup]] = {}
        self._reading: list[asyncio.Task[None]] = []
        self._latest: dict[_Batch, asyncio.Task[None]] = {}

    def find(
        self,
        read: Callable[[Reader, Scope, list[Key], *Options], Awaitable[Mapping[Key, Value]]],
        key: Key,
        *options: *Options,
    ) -> Awaitable[Value | None]:
        return self._load((read, options), key, required=False)

    def get(
        self,
        read: Callable[[Reader, Scope, list[Key], *Options], Awaitable[Mapping[Key, Value]]],
        key: Key,
        *options: *Options,
    ) -> Awaitable[Value]:
        """Loads a value that must exist. Raises `SubjectGone` where `find` gives None."""
        return self._load((read, options), key, required=True)

    def each(
        self, read: Callable[[Reader, Scope, list[str]], Awaitable[Mapping[str, Value]]], ids: list[str]
    ) -> Awaitable[list[Value]]:
        """Loads those that exist, in the order of their ids."""
        return self.get(_read_each, tuple(ids), self.stand_ins.get(read, read))

    def parts(self, message: Message) -> Awaitable[list[Part]]:
        """Loads a message's parts, as the caller is shown them."""
        return self.get(_read_parts, _Itself(message))

    def cancel(self) -> None:
        """Cancels the reads, for whose answers nobody waits, so that they give their connections back."""
        for read in self._reading:
            read.cancel()

    def _load(self, batch: _Batch, key: Hashable, *, required: bool) -> asyncio.Future[Any]:
        loop = asyncio.get_running_loop()
        lookups = self._batches.setdefault(batch, [])
        if not lookups:
            # It begins after all that is ready to run now, which may add to the batch.
            self._latest[batch] = read = loop.create_task(self._read(batch, self._latest.get(batch)))
            self._reading.append(read)
        lookups.append((key, required, future := loop.create_future()))
        return future

    async def _read(self, batch: _Batch, earlier: asyncio.Task[None] | None) -> None:
        # A large result is completed in slices. Each would otherwise take a connection of its own.
        if earlier and not earlier.done():
            await asyncio.wait([earlier])
        (read, options), lookups = batch, self._batches.pop(batch)
        try:
            read = self.stand_ins.get(read, read)
            found = await read(self._db, self._scope, list({lookup[0]: None for lookup in lookups}), *options)
            if self.session_reads:
                await self.session_reads.of_rows(found.values())
        except Exception as error:
            for _, _, future in lookups:
                if not future.done():
                    future.set_exception(error)
            return
        for key, required, future in lookups:
            if future.done():
                continue
            if required and key not in found:
                future.set_exception(SubjectGone())
            else:
                future.set_result(found.get(key))


@dataclass(slots=True, eq=False)
class _Itself:
    """A message as a key. Two reads of one message may differ, so its id will not do."""

    message: Message


async def _read_parts(db: Reader, scope: Scope, keys: list[_Itself]) -> dict[_Itself, list[Part]]:
    await load_parts(db, [key.message for key in keys])
    return {key: shown_parts(scope, key.message, key.message.parts or []) for key in keys}


async def _read_each(
    db: Reader,
    scope: Scope,
    lists: list[tuple[str, ...]],
    read: Callable[[Reader, Scope, list[str]], Awaitable[Mapping[str, Value]]],
) -> dict[tuple[str, ...], list[Value]]:
    wanted = list({id for ids in lists for id in ids})
    found = await read(db, scope, wanted) if wanted else {}
    return {ids: [found[id] for id in ids if id in found] for ids in lists}
