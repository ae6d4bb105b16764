"""Types that several domains use."""

from collections.abc import Callable
from typing import Any

import strawberry

from gql_server.catalog.usage.totals import Totals
from gql_server.server.api.types.fields import field

_LARGEST_INT = 2**31 - 1


@strawberry.interface(description="An object that `Query.node` finds by its id.")
class Node:
    """A row's class has the name of its type."""

    id: strawberry.ID = field("A UUID, unique in its tenant across all types.")

    @classmethod
    def resolve_type(cls, row: object, *_: Any) -> str:
        return type(row).__name__

    @classmethod
    def is_type_of(cls, row: object, _: Any) -> bool:
        return type(row).__name__ == cls.__name__


@strawberry.type(description="What a deletion removed.")
class DeletePayload:
    deleted_id: strawberry.ID = field("The id of the deleted object.")


@strawberry.type(description="The cause of a failure.")
class RunError:
    code: str = field("A stable name for the kind of cause. More may be added.")
    message: str = field("The cause, in words. A user gets only a plain sentence for the code.")


def _count(name: str) -> Callable[[Totals], int]:
    def count(root: Totals) -> int:
        return min(int(getattr(root, name)), _LARGEST_INT)

    return count


@strawberry.type(description="Tokens that models have reported. A count stops at 2,147,483,647, the largest Int.")
class Usage:
    input_tokens: int = field("Tokens sent to the model.", _count("input_tokens"))
    output_tokens: int = field("Tokens that the model wrote, with its reasoning.", _count("output_tokens"))
    cached_input_tokens: int = field(
        "Those of the input tokens that came from a provider's cache.", _count("cached_input_tokens")
    )
    cache_write_tokens: int = field(
        "Those of the input tokens that were written to a provider's cache.", _count("cache_write_tokens")
    )
    cost: float | None = field("US dollars, with titles and estimated calls. Null if a price is not known.")


def deleted(id: str) -> DeletePayload:
    return DeletePayload(deleted_id=strawberry.ID(id))


def itself(root: object) -> object:
    """Resolves the one field of a payload, so that a mutation can return the row."""
    return root
