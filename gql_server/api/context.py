"""What a resolver knows of its request."""

from typing import TypeAlias

import strawberry

from gql_server.api.loaders import Loaders, SubjectGone
from gql_server.auth.caller import Caller
from gql_server.backend import Backend

__all__ = ["Context", "Info", "SubjectGone"]


class Context:
    """One for each request, and for each event of a subscription."""

    __slots__ = ("attributes", "backend", "caller", "db", "loaders", "scope")

    def __init__(self, backend: Backend, caller: Caller) -> None:
        self.backend = backend
        self.caller = caller
        self.db = backend.db
        self.scope = caller.scope
        # The attributes of rows that the operation reads, once that is known.
        self.attributes: frozenset[str] | None = None
        self.loaders = Loaders(backend.db, caller.scope)


Info: TypeAlias = strawberry.Info[Context, None]
