"""What resolvers get as `info`, on the compiled path and through Strawberry's own resolvers."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from strawberry.extensions import SchemaExtension

from gql_plan import ResolveInfo
from gql_server.server.api.context import Context


class Extras(NamedTuple):
    """What a request brings for the fields that Strawberry resolves."""

    # The `extensions` member of the request.
    request_extensions: dict[str, Any] | None = None
    # The request's schema extensions that have a `resolve` hook, the innermost first.
    middleware: Sequence[SchemaExtension] = ()
    # Whether the result may hold JSON that is encoded already. Schema extensions must be able to look into it.
    takes_json: bool = True


class BuiltInInfo:
    """Stands in for `strawberry.Info`, of which built-in resolvers use only the context. One serves an execution."""

    __slots__ = ("context", "extras")

    def __init__(self, context: Context, extras: Extras) -> None:
        self.context = context
        self.extras = extras


class StrawberryResolveInfo(ResolveInfo):
    """What Strawberry's own executor would pass to its resolvers, which wrap it in a `strawberry.Info`."""

    __slots__ = ()

    @property
    def context(self) -> Any:
        return super().context.context

    @property
    def variable_values(self) -> Any:
        return super().variable_values.coerced

    @property
    def operation_extensions(self) -> dict[str, Any]:
        return super().context.extras.request_extensions or {}

    @property
    def middleware(self) -> Any:
        return super().context.extras.middleware
