"""Whose rows a piece of work may touch."""

from dataclasses import dataclass

DEFAULT_TENANT = "default"


@dataclass(frozen=True, slots=True)
class Scope:
    tenant: str
    # Owns the sessions made in this scope. Only an admin's may be empty.
    subject: str = ""
    is_admin: bool = True

    @property
    def owner(self) -> str | None:
        """The one owner whose sessions are visible, or None for the whole tenant."""
        return None if self.is_admin else self.subject
