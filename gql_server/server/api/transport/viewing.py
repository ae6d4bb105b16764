"""What staff may do while they look at a session as its customer, with X-View-As."""

from graphql import FieldNode

from gql_server.base.errors import Forbidden
from gql_server.server.api.execution import Operation, RequestErrors

# These show a customer less than staff can read anyway. Others, such as `memories`, would show more.
_FIELDS = {"query": {"session", "message", "run", "__typename"}, "subscription": {"sessionEvents"}}


def require_only_viewing(operation: Operation) -> None:
    allowed = _FIELDS.get(operation.kind, set())
    selections = operation.plan.operation.selection_set.selections
    if not all(isinstance(node, FieldNode) and node.name.value in allowed for node in selections):
        raise RequestErrors.of(
            Forbidden(
                "X-View-As only reads. Select session, message, run or sessionEvents, with no fragment at the root."
            )
        )
