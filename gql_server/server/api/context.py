"""What a resolver knows of its request."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, TypeAlias, TypeVar

import strawberry
from strawberry.dataloader import DataLoader

from gql_server.catalog.auth.caller import Caller
from gql_server.conversations.backend import Backend
from gql_server.server.api.auditing import SessionReads
from gql_server.server.api.loaders import Loaders, SubjectGone

__all__ = ["Context", "Info", "SubjectGone"]

Key = TypeVar("Key")
Value = TypeVar("Value")


class Context:
    """One for each request, and for each event of a subscription."""

    __slots__ = ("_data_loaders", "backend", "caller", "db", "loaders", "scope", "state")

    def __init__(self, backend: Backend, caller: Caller) -> None:
        self.backend = backend
        self.caller = caller
        self.db = backend.db
        self.scope = caller.scope
        reads = SessionReads(backend.read_log, caller.reader) if caller.is_audited else None
        self.loaders = Loaders(backend.db, caller.scope, reads)
        # For an app's own extensions and resolvers. The events of a subscription share one.
        self.state: dict[Any, Any] = {}
        self._data_loaders: dict[object, DataLoader[Any, Any]] = {}

    def data_loader(
        self, load: Callable[["Context", list[Key]], Awaitable[Sequence[Value | BaseException]]]
    ) -> DataLoader[Key, Value]:
        """This context's Strawberry DataLoader for `load`, so that nothing cached reaches another caller or event."""
        if load not in self._data_loaders:
            self._data_loaders[load] = DataLoader(partial(load, self))
        return self._data_loaders[load]


Info: TypeAlias = strawberry.Info[Context, None]
