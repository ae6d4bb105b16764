"""The root fields through which a federation's gateway reads a subgraph's schema, and its objects by their keys."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Annotated, Any, NewType

import strawberry

from gql_server.base.errors import BadInput
from gql_server.base.scope import Scope
from gql_server.base.values import parse_id
from gql_server.catalog.agents.listing import agents_by_id
from gql_server.conversations.runs.listing import runs_by_id
from gql_server.conversations.sessions.listing import messages_by_id, sessions_by_id
from gql_server.server.api.context import Info
from gql_server.server.api.permissions import ANY_CALLER
from gql_server.server.api.types.agents import Agent
from gql_server.server.api.types.fields import about, field
from gql_server.server.api.types.messages import Message
from gql_server.server.api.types.runs import Run
from gql_server.server.api.types.sessions import Session
from gql_server.storage.db.database import Reader

# By the name of each type that has a key: the read that its own root field makes.
ENTITY_READS: dict[str, Callable[[Reader, Scope, list[str]], Awaitable[Mapping[str, object]]]] = {
    "Session": sessions_by_id,
    "Message": messages_by_id,
    "Agent": agents_by_id,
    "Run": runs_by_id,
}

Representation = NewType("Representation", object)
REPRESENTATION = strawberry.scalar(name="_Any", description="An entity's `__typename` and `id`.")
Entity = Annotated[Session | Message | Agent | Run, strawberry.union("_Entity", description="An object with a key.")]


@strawberry.type(name="_Service", description="This subgraph.")
class Service:
    sdl: str = field("Its schema, as composition takes it.")


def entity_queries(prefix: str, print_sdl: Callable[[], str]) -> type:
    """The type whose fields join `Query`, in a subgraph with that prefix."""
    reads = {prefix + name: read for name, read in ENTITY_READS.items()}

    def find(info: Info, representation: Any) -> Awaitable[object] | BadInput:
        match representation:
            case {"__typename": str(name), "id": str(id)} if name in reads:
                try:
                    return info.context.loaders.find(reads[name], parse_id(id))
                except BadInput as error:  # the others of the batch may be right
                    return error
        return BadInput(f"A representation has an id, and one of {', '.join(reads)} as __typename.")

    def entities(
        info: Info, representations: Annotated[list[Representation], about("The objects to read.")]
    ) -> list[Awaitable[object] | BadInput]:
        return [find(info, representation) for representation in representations]

    def service() -> Service:
        return Service(sdl=print_sdl())

    @strawberry.type
    class EntityQueries:
        by_key: list[Entity | None] = field(
            "Objects by their keys, in order. One that the caller can't see is null.",
            entities,
            ANY_CALLER,
            {"list_size_from": "representations"},
            name="_entities",
        )
        subgraph: Service = field("This subgraph.", service, ANY_CALLER, name="_service")

    return EntityQueries
