"""Types that several domains use."""

from typing import Any

import strawberry

from gql_server.api.types.fields import field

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


@strawberry.type(description="Tokens that models have reported. A count stops at 2,147,483,647, the largest Int.")
class Usage:
    input_tokens: int = field("Tokens sent to the model.")
    output_tokens: int = field("Tokens that the model wrote.")


def usage(input_tokens: int, output_tokens: int) -> Usage:
    return Usage(input_tokens=min(input_tokens, _LARGEST_INT), output_tokens=min(output_tokens, _LARGEST_INT))


def deleted(id: str) -> DeletePayload:
    return DeletePayload(deleted_id=strawberry.ID(id))


def itself(root: object) -> object:
    """Resolves the one field of a payload, so that a mutation can return the row."""
    return root
