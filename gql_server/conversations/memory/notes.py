"""Short notes that agents keep on an owner, from one session to the next."""

from dataclasses import dataclass
from datetime import datetime

from gql_server.base.errors import LimitExceeded, NotFound
from gql_server.base.sandboxes import real_tenant
from gql_server.base.scope import Scope
from gql_server.base.values import new_id
from gql_server.conversations.runs.rows import Run
from gql_server.conversations.sessions.rows import Message, Session
from gql_server.storage.db.database import Database, Reader
from gql_server.storage.db.tables import Table
from gql_server.storage.db.where import in_scope, in_scope_by_key

LONGEST_NOTE = 500
MOST_NOTES = 50
_MOST_LISTED = 1000


@dataclass(slots=True)
class Memory:
    tenant_id: str
    id: str
    owner: str
    # The session's `person_key`.
    memory_key: str
    # Where it was written. The note is deleted with that session, and with any message of that turn.
    session_id: str
    run_id: str
    text: str
    created_at: datetime

    @property
    def label(self) -> str:
        """How a model names it. The end of an id is its random part."""
        return self.id[-8:]


MEMORIES = Table("memories", Memory)

_OF_PERSON = "tenant_id = $1 AND owner = $2 AND memory_key = $3"


def _person(session: Session) -> tuple[str, str, str]:
    return session.tenant_id, session.owner, session.person_key


async def notes_for(db: Reader, session: Session) -> list[Memory]:
    """Reads the notes on the person whom this session is with, oldest first."""
    tenant, *person = _person(session)
    return await MEMORIES.read(db, f"{_OF_PERSON} ORDER BY created_at, id", real_tenant(tenant), *person)


async def keep_note(db: Database, session: Session, run: Run, text: str, replaces: str | None) -> Memory:
    """Stores a note, in place of the one labelled `replaces`. The same text twice makes one note."""
    async with db.transaction() as tx:
        await tx.lock("memory", *_person(session))
        notes = await notes_for(tx, session)
        outdated = [note.id for note in notes if note.label == replaces or note.text == text]
        if replaces is not None and not outdated:
            raise NotFound("note")
        if len(notes) - len(outdated) >= MOST_NOTES:
            raise LimitExceeded(f"There are {MOST_NOTES} notes already. Replace or forget one.")
        await tx.fetch("DELETE FROM memories WHERE tenant_id = $1 AND id = ANY ($2)", session.tenant_id, outdated)
        tenant, owner, memory_key = _person(session)
        now = await tx.fetchval("SELECT clock_timestamp()")
        note = Memory(tenant, new_id(), owner, memory_key, session.id, run.root_id, text, now)
        tx.put(MEMORIES, note)
    return note


async def forget_note(db: Reader, session: Session, label: str) -> None:
    sql = f"DELETE FROM memories WHERE {_OF_PERSON} AND right(id::text, 8) = $4 RETURNING id"
    if not await db.fetch(sql, *_person(session), label):
        raise NotFound("note")


async def forget_notes_from(db: Reader, message: Message) -> None:
    """Deletes the notes written in the message's turn, or by a run that answered it anew or took it in."""
    await db.fetch(
        """DELETE FROM memories WHERE tenant_id = $1 AND session_id = $2 AND (
            SELECT $3 = prompt_id OR $3 = ANY (earlier_message_ids)
                OR turn = (SELECT turn FROM runs WHERE tenant_id = $1 AND id = $4)
            FROM runs WHERE tenant_id = $1 AND id = memories.run_id
        )""",
        message.tenant_id,
        message.session_id,
        message.id,
        message.run_id,
    )


async def list_memories(db: Reader, scope: Scope, owner: str | None) -> list[Memory]:
    """Lists an owner's notes. Without `owner`, they are the caller's own."""
    where = in_scope("memories", scope).also("owner = {}", scope.subject if owner is None else owner)
    return await MEMORIES.read(db, f"{where.sql} ORDER BY created_at, id LIMIT {_MOST_LISTED}", *where.args)


async def memories_by_id(db: Reader, scope: Scope, ids: list[str]) -> dict[str, Memory]:
    if scope.is_staff:
        return {}
    return await MEMORIES.by_id(db, in_scope_by_key("memories", scope).among("id", ids))


async def delete_memory(db: Reader, scope: Scope, id: str) -> None:
    where = in_scope_by_key("memories", scope).among("id", [id])
    if not await db.fetch(f"DELETE FROM memories WHERE {where.sql} RETURNING id", *where.args):
        raise NotFound("memory", field="id")
