"""Who may use a field, as ordinary Strawberry permission classes. Every root field must name at least one."""

from typing import Any

from strawberry import BasePermission

from gql_server.base.errors import Forbidden
from gql_server.server.api.context import Info


class AnyCaller(BasePermission):
    """Everyone who is authenticated. The resolver narrows what it reads and writes to the caller's scope."""

    def has_permission(self, source: Any, info: Info, /, **arguments: Any) -> bool:  # type: ignore[override]
        return True


class IsAdmin(BasePermission):
    """The admins of the caller's tenant."""

    def has_permission(self, source: Any, info: Info, /, **arguments: Any) -> bool:  # type: ignore[override]
        if not info.context.scope.is_admin:
            # Raised here, because `on_unauthorized` is not told which field was refused.
            raise only_for_admins(info.field_name)
        return True


def only_for_admins(field_name: str) -> Forbidden:
    return Forbidden(f"Only an admin may use {field_name}.")


# As the built-in fields name them: `field("…", resolver, ADMIN)`.
ADMIN = IsAdmin
ANY_CALLER = AnyCaller
