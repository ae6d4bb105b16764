"""Who is making a request."""

from collections.abc import Hashable
from dataclasses import dataclass, replace

from gql_server.base.errors import Forbidden
from gql_server.base.scope import Scope
from gql_server.catalog.audit.entries import Actor
from gql_server.catalog.audit.reads import AuditedReader
from gql_server.catalog.auth.keys import refuse_guest_name


@dataclass(frozen=True, slots=True)
class Caller:
    scope: Scope
    # When the caller's token ends, in seconds since the epoch.
    expires_at: float | None = None
    # Who made the API key that was sent, where that is known.
    key_created_by: str | None = None
    # The credential of an admin or of staff stands behind the user that the scope names.
    is_on_behalf: bool = False
    # The member of staff who looks through the eyes of the user that the scope names.
    viewer: Scope | None = None

    def on_behalf_of(self, owner: str) -> "Caller":
        """That user, for as long as this admin's credential holds. The admin's claims are not lent."""
        if not self.scope.is_admin:
            raise Forbidden("Only an admin can send X-On-Behalf-Of.")
        refuse_guest_name(owner, "X-On-Behalf-Of")
        scope = Scope(self.scope.tenant, owner, key_id=self.key_id, author=self.scope.author)
        return replace(self, scope=scope, is_on_behalf=True)

    def viewing_as(self, owner: str) -> "Caller":
        """That user, for reading only. It uses up the limits of this caller, and not the user's."""
        if not self.scope.serves_customers:
            raise Forbidden("Only staff or an admin can send X-View-As, and not together with X-On-Behalf-Of.")
        scope = Scope(self.scope.tenant, owner, key_id=self.key_id, author=self.scope.author)
        return replace(self, scope=scope, is_on_behalf=True, viewer=self.scope)

    @property
    def actor(self) -> Actor:
        """Who really made the request: the holder of its credential."""
        return Actor(self.scope.tenant, self.scope.author or "anonymous", self.key_id, self.key_created_by)

    @property
    def is_audited(self) -> bool:
        return self.scope.serves_customers or self.is_on_behalf

    @property
    def reader(self) -> AuditedReader:
        return AuditedReader(self.actor, None if self.is_on_behalf else self.scope.subject)

    @property
    def identity(self) -> Hashable:
        return (self.viewer or self.scope).identity

    @property
    def key_id(self) -> str | None:
        return self.scope.key_id
