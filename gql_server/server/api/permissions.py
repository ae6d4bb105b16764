"""Who may use a field, as ordinary Strawberry permission classes. Every root field must name at least one."""

from abc import abstractmethod
from typing import Any

from strawberry import BasePermission

from gql_server.base.errors import Forbidden
from gql_server.base.scope import Scope
from gql_server.server.api.context import Info


class AnyCaller(BasePermission):
    """Everyone who is authenticated. The resolver narrows what it reads and writes to the caller's scope."""

    def has_permission(self, source: Any, info: Info, /, **arguments: Any) -> bool:  # type: ignore[override]
        return True


class HasRole(BasePermission):
    """A permission that depends on the caller's role alone, so that a compiled plan can check it by itself."""

    @staticmethod
    @abstractmethod
    def check(scope: Scope, field_name: str) -> None:
        """Checks the caller's role. Raises Forbidden, because `on_unauthorized` is not told the field."""

    def has_permission(self, source: Any, info: Info, /, **arguments: Any) -> bool:  # type: ignore[override]
        self.check(info.context.scope, info.field_name)
        return True


class IsAdmin(HasRole):
    """The admins of the caller's tenant."""

    @staticmethod
    def check(scope: Scope, field_name: str) -> None:
        if not scope.is_admin:
            raise Forbidden(f"Only an admin may use {field_name}.")


class IsStaff(HasRole):
    """The staff of the caller's tenant, and its admins."""

    @staticmethod
    def check(scope: Scope, field_name: str) -> None:
        if not scope.serves_customers:
            raise Forbidden(f"Only staff or an admin may use {field_name}.")


# The built-in root fields that staff may use. Any other is refused to them, so a new one is until it is listed here.
STAFF_FIELDS = {
    "Query": {
        *("viewer", "node", "agent", "agents", "team", "teams", "session", "sessions", "message", "messages"),
        *("agentMessages", "agentMessageCursor", "run", "runs", "interrupts", "queueCounts"),
        *("guardVerdicts", "_entities", "_service"),
    },
    "Mutation": {
        *("takeOverSession", "handBackSession", "assignSession", "resolveInterrupt", "cancelInterrupt"),
        *("appendMessage", "updateMessage", "rateMessage"),
    },
    "Subscription": {"agentMessage", "sessionEvents", "liveSession", "sessionListEvents"},
}


def not_for_staff(what: str) -> Forbidden:
    return Forbidden(f"Staff may not use {what}.")


# As the built-in fields name them: `field("…", resolver, ADMIN)`.
ADMIN = IsAdmin
STAFF = IsStaff
ANY_CALLER = AnyCaller
