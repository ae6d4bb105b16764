"""Gathers the reads that the resolvers of one request ask for, so that a list costs one statement, not one a row."""

from collections.abc import Awaitable, Callable, Hashable, Mapping
from typing import Any, TypeVar, TypeVarTuple

from strawberry.dataloader import DataLoader

from gql_server.db.pool import Reader
from gql_server.errors import NotFound
from gql_server.scope import Scope
from gql_server.sessions.messages import load_parts
from gql_server.sessions.rows import Message, Part

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")
Options = TypeVarTuple("Options")


class SubjectGone(NotFound):
    """An object was deleted between two reads. A subscription skips the event."""

    def __init__(self) -> None:
        super().__init__("object")


class Loaders:
    """Nothing is cached: every answer is read after it was asked for.

    So a mutation never sees what an earlier one replaced, and no nested field is older than the `eventCursor` read.
    A read is a function `(db, scope, distinct keys, *options) -> {key: value}`, and its options must be hashable.
    """

    __slots__ = ("_batches", "_db", "_scope")

    def __init__(self, db: Reader, scope: Scope) -> None:
        self._db = db
        self._scope = scope
        self._batches: dict[Hashable, DataLoader[Any, Any]] = {}

    def find(
        self,
        read: Callable[[Reader, Scope, list[Key], *Options], Awaitable[Mapping[Key, Value]]],
        key: Key,
        *options: *Options,
    ) -> Awaitable[Value | None]:
        return self._loader(read, options, required=False).load(key)

    def get(
        self,
        read: Callable[[Reader, Scope, list[Key], *Options], Awaitable[Mapping[Key, Value]]],
        key: Key,
        *options: *Options,
    ) -> Awaitable[Value]:
        """Raises `SubjectGone` where `find` gives None."""
        return self._loader(read, options, required=True).load(key)

    def each(
        self, read: Callable[[Reader, Scope, list[str]], Awaitable[Mapping[str, Value]]], ids: list[str]
    ) -> Awaitable[list[Value]]:
        """Those that exist, in the order of their ids."""
        return self.get(_read_each, tuple(ids), read)

    def parts(self, message: Message) -> Awaitable[list[Part]]:
        if "parts" not in self._batches:
            self._batches["parts"] = DataLoader(self._read_parts, cache=False)
        return self._batches["parts"].load(message)

    async def _read_parts(self, messages: list[Message]) -> list[list[Part]]:
        await load_parts(self._db, messages)
        return [message.parts or [] for message in messages]

    def _loader(
        self, read: Callable[..., Awaitable[Mapping[Any, Any]]], options: tuple[Any, ...], *, required: bool
    ) -> DataLoader[Any, Any]:
        loader = self._batches.get(batch := (read, options, required))
        if loader is None:
            db, scope = self._db, self._scope

            async def read_batch(keys: list[Hashable]) -> list[Any]:
                found = await read(db, scope, list(dict.fromkeys(keys)), *options)
                return [found[key] if key in found else SubjectGone() if required else None for key in keys]

            loader = self._batches[batch] = DataLoader(read_batch, cache=False)
        return loader


async def _read_each(
    db: Reader,
    scope: Scope,
    lists: list[tuple[str, ...]],
    read: Callable[[Reader, Scope, list[str]], Awaitable[Mapping[str, Value]]],
) -> dict[tuple[str, ...], list[Value]]:
    wanted = list({id for ids in lists for id in ids})
    found = await read(db, scope, wanted) if wanted else {}
    return {ids: [found[id] for id in ids if id in found] for ids in lists}
