"""The notes that agents keep on an owner."""

from datetime import datetime
from typing import Annotated

import strawberry

from gql_server.base.values import parse_id
from gql_server.conversations.memory import notes
from gql_server.server.api.context import Info
from gql_server.server.api.permissions import ANY_CALLER
from gql_server.server.api.types.common import DeletePayload, Node, deleted
from gql_server.server.api.types.fields import Id, about, field


@strawberry.type(description="A note that an agent keeps on an owner, and is shown in their later sessions.")
class Memory(Node):
    text: str = field("The note, as the agent wrote it.")
    created_at: datetime = field("When it was written.")


async def memories(
    info: Info, owner: Annotated[str | None, about("Whose notes. Without it, the caller's own.")] = None
) -> list[notes.Memory]:
    return await notes.list_memories(info.context.db, info.context.scope, owner)


async def delete_memory(info: Info, id: Id) -> DeletePayload:
    await notes.delete_memory(info.context.db, info.context.scope, memory_id := parse_id(id))
    return deleted(memory_id)


@strawberry.type
class MemoryQueries:
    memories: list[Memory] = field("The notes on one owner, oldest first. A user gets their own.", memories, ANY_CALLER)


@strawberry.type
class MemoryMutations:
    delete_memory: DeletePayload = field("Deletes a note.", delete_memory, ANY_CALLER)
