"""What a resolver knows of its request."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, TypeAlias, TypeVar

import strawberry
from strawberry.dataloader import DataLoader

from gql_server.catalog.auth.caller import Caller
from gql_server.conversations.backend import Backend
from gql_server.server.api.auditing import NAMING_ATTRIBUTES, SessionReads
from gql_server.server.api.loaders import Loaders, SubjectGone

__all__ = ["EXISTENCE", "Context", "Info", "SubjectGone"]

# Among a context's attributes, unless a selected field shows by itself that its row exists. See `proved_by`.
EXISTENCE = "its existence"

Key = TypeVar("Key")
Value = TypeVar("Value")


class Context:
    """One for each request, and for each event of a subscription."""

    __slots__ = ("_attributes", "_data_loaders", "backend", "caller", "db", "loaders", "scope", "state")

    def __init__(self, backend: Backend, caller: Caller) -> None:
        self.backend = backend
        self.caller = caller
        self.db = backend.db
        self.scope = caller.scope
        self._attributes: frozenset[str] | None = None
        reads = SessionReads(backend.read_log, caller.reader) if caller.is_audited else None
        self.loaders = Loaders(backend.db, caller.scope, reads)
        # For an app's own extensions and resolvers. The events of a subscription share one.
        self.state: dict[Any, Any] = {}
        self._data_loaders: dict[object, DataLoader[Any, Any]] = {}

    @property
    def attributes(self) -> frozenset[str] | None:
        """The attributes of rows that the operation reads, once that is known."""
        return self._attributes

    @attributes.setter
    def attributes(self, selected: frozenset[str] | None) -> None:
        self._attributes = selected | NAMING_ATTRIBUTES if selected and self.loaders.session_reads else selected

    def data_loader(
        self, load: Callable[["Context", list[Key]], Awaitable[Sequence[Value | BaseException]]]
    ) -> DataLoader[Key, Value]:
        """This context's Strawberry DataLoader for `load`, so that nothing cached reaches another caller or event."""
        if load not in self._data_loaders:
            self._data_loaders[load] = DataLoader(partial(load, self))
        return self._data_loaders[load]


Info: TypeAlias = strawberry.Info[Context, None]
