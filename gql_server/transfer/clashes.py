"""A client's new message and an import that want one id at the same time."""

from collections.abc import Iterator
from contextlib import contextmanager

import asyncpg

from gql_server.sessions.ids import id_conflict


@contextmanager
def yielding_to_imports() -> Iterator[None]:
    """The database keeps the imported message. The client is told what it would have been told a moment later."""
    try:
        yield
    except asyncpg.UniqueViolationError as error:
        if getattr(error, "constraint_name", None) == "messages_keep_their_input":
            raise id_conflict() from None
        raise
