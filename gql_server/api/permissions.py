"""Who may use a root field. Each states it, as `metadata=ADMIN` or `metadata=ANY_CALLER`."""

from collections.abc import Mapping

from strawberry.types.field import StrawberryField

Permission = Mapping[str, str]

ADMIN: Permission = {"permission": "admin"}
# The resolver narrows what it reads and writes to the caller's scope.
ANY_CALLER: Permission = {"permission": "any caller"}


def permission_of(field: StrawberryField) -> Permission:
    for permission in (ADMIN, ANY_CALLER):
        if field.metadata and field.metadata.get("permission") == permission["permission"]:
            return permission
    raise TypeError(f"The root field {field.python_name} must state metadata=ADMIN or metadata=ANY_CALLER.")
