"""Whose rows a piece of work may touch."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, Self

DEFAULT_TENANT = "default"
# A guest's name as an owner begins with this, and no other credential can name such a subject.
GUEST_PREFIX = "gql-guest:"


def is_guest(owner: str) -> bool:
    return owner.startswith(GUEST_PREFIX)


@dataclass(frozen=True, slots=True)
class Scope:
    """One user's rows in a tenant or, for an admin, all of the tenant's rows. Staff read all of its sessions."""

    tenant: str
    # Owns the sessions made in this scope. Only an admin's may be empty.
    subject: str
    is_admin: bool = False
    # The claims of the caller's token that tools are told.
    claims: dict[str, Any] = field(default_factory=dict, compare=False, repr=False)
    # The API key or the guest's token that the caller sent, if any.
    key_id: str | None = field(default=None, compare=False, repr=False)
    # The groups that the caller's token names, which let them find documents.
    groups: tuple[str, ...] = field(default=(), compare=False)
    # The role between a user's and an admin's. It is never set together with `is_admin`.
    is_staff: bool = False
    # Who holds the request's credential, for the record. With X-On-Behalf-Of, that is not the subject.
    author: str | None = field(default=None, compare=False, repr=False)
    # For a guest, the handles of the only agents that they can choose, in lower case.
    only_agents: tuple[str, ...] | None = field(default=None, compare=False, repr=False)

    @classmethod
    def admin(cls, tenant: str) -> Self:
        """The whole tenant, for work that the server or an operator does on no user's behalf."""
        return cls(tenant, "", is_admin=True)

    @property
    def serves_customers(self) -> bool:
        """Whether this is staff or an admin."""
        return self.is_admin or self.is_staff

    @property
    def owner(self) -> str | None:
        """The one owner whose sessions are visible, or None for the whole tenant."""
        return None if self.serves_customers else self.subject

    @property
    def sees_workings(self) -> bool:
        """Whether this reader is shown how answers came about, and not only the answers."""
        return self.serves_customers

    @property
    def identity(self) -> Hashable:
        """What the per-caller limits count by: a subject's tokens and keys share one allowance."""
        return self, None if self.subject else self.key_id
