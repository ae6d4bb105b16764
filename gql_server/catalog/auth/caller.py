"""Who is making a request."""

from collections.abc import Hashable
from dataclasses import dataclass

from gql_server.base.scope import Scope


@dataclass(frozen=True, slots=True)
class Caller:
    scope: Scope
    # When the caller's token ends, in seconds since the epoch.
    expires_at: float | None = None
    key_name: str | None = None

    @property
    def name(self) -> str | None:
        """Who it is, for the record. None where the server asks for no credential."""
        return self.scope.subject or self.key_name

    @property
    def identity(self) -> Hashable:
        return self.scope.identity

    @property
    def key_id(self) -> str | None:
        return self.scope.key_id
