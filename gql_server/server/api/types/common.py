"""Types that several domains use."""

from dataclasses import dataclass
from typing import Any

import strawberry

from gql_server.catalog.usage.calls import Spending, spending_of
from gql_server.server.api.context import Info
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


@dataclass(frozen=True, slots=True)
class Tokens:
    """What a `Usage` is read from. It has its `spending`, or the ids of a session and a run to look that up by."""

    read: int
    written: int
    spending: Spending | None = None
    calls_of: tuple[str, str | None] = ("", None)


def input_tokens(root: Tokens) -> int:
    return min(root.read, _LARGEST_INT)


def output_tokens(root: Tokens) -> int:
    return min(root.written, _LARGEST_INT)


async def _spending(root: Tokens, info: Info) -> Spending:
    return root.spending or await info.context.loaders.get(spending_of, root.calls_of)


async def cached_input_tokens(root: Tokens, info: Info) -> int:
    return min((await _spending(root, info)).cached_input_tokens, _LARGEST_INT)


async def cost(root: Tokens, info: Info) -> float | None:
    return (await _spending(root, info)).cost


@strawberry.type(description="Tokens that models have reported. A count stops at 2,147,483,647, the largest Int.")
class Usage:
    input_tokens: int = field("Tokens sent to the model.", input_tokens)
    output_tokens: int = field("Tokens that the model wrote.", output_tokens)
    cached_input_tokens: int = field(
        "Those of the input tokens that came from a provider's cache.", cached_input_tokens
    )
    cost: float | None = field("US dollars, with titles and estimated calls. Null if a price is not known.", cost)


def deleted(id: str) -> DeletePayload:
    return DeletePayload(deleted_id=strawberry.ID(id))


def itself(root: object) -> object:
    """Resolves the one field of a payload, so that a mutation can return the row."""
    return root
