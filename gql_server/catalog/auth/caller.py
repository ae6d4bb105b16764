"""Who is making a request."""

from collections.abc import Hashable
from dataclasses import dataclass

from gql_server.base.errors import Forbidden
from gql_server.base.scope import Scope


@dataclass(frozen=True, slots=True)
class Caller:
    scope: Scope
    # When the caller's token ends, in seconds since the epoch.
    expires_at: float | None = None
    key_name: str | None = None
    # The admin whose credential it is, in a request that runs on a user's behalf.
    acting_admin: "Caller | None" = None

    def on_behalf_of(self, owner: str) -> "Caller":
        """That user, for as long as this admin's credential holds. The admin's claims are not lent."""
        if not self.scope.is_admin:
            raise Forbidden("Only an admin can send X-On-Behalf-Of.")
        return Caller(Scope(self.scope.tenant, owner, key_id=self.key_id), self.expires_at, acting_admin=self)

    @property
    def actor(self) -> "Caller":
        """Who really made the request: the holder of its credential."""
        return self.acting_admin or self

    @property
    def name(self) -> str | None:
        """Whom the request runs as, for the record. None where the server asks for no credential."""
        return self.scope.subject or self.key_name

    @property
    def identity(self) -> Hashable:
        return self.scope.identity

    @property
    def key_id(self) -> str | None:
        return self.scope.key_id
