"""Puts on record who read whose session, once in each UTC day, and who exported what."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from cachetools import LRUCache

from gql_server.base.clock import database_time
from gql_server.catalog.audit.changes import current_change, unaudited
from gql_server.catalog.audit.entries import AUDIT_ENTRIES, Actor
from gql_server.storage.db.database import Database

_REMEMBERED_READS = 50_000

# In the order of the ids, so that two readers' statements can't wait for each other.
_RECORD_READS = """INSERT INTO audit_entries (
    tenant_id, id, created_at, action, actor, key_id, key_created_by, target_id, session_id, owner
)
SELECT $1, gen_random_uuid(), $5, 'readSession', $2, $3, $4, id, id, nullif(owner, '') FROM sessions
WHERE tenant_id = $1 AND id = ANY ($6::uuid[]) AND owner IS DISTINCT FROM $7 ORDER BY id ON CONFLICT DO NOTHING"""


@dataclass(frozen=True, slots=True)
class AuditedReader:
    actor: Actor
    # The owner whose sessions are the reader's own, and so are not on record. None on a user's behalf.
    own: str | None


class ReadLog:
    """Remembers what this process has recorded today, so that only a first read costs a statement."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._recorded = LRUCache[object, bool](_REMEMBERED_READS)

    async def record(self, reader: AuditedReader, session_ids: Iterable[str]) -> None:
        """Records a read of these sessions. Call it first, so that what can't be recorded is not shown."""
        now = database_time()
        day = now.date()
        if new := [id for id in session_ids if not self._recorded.get((reader, day, id))]:
            with unaudited():
                await self._db.fetch(_RECORD_READS, *reader.actor, now, new, reader.own)
            self._recorded.update({(reader, day, id): True for id in new})


async def record_export(
    db: Database, actor: Actor, owners: Mapping[str, str] | None = None, owner: str | None = None
) -> None:
    """An entry for each named session, of which `owners` has the owner by id. Without any, one for all of it."""
    if change := current_change():  # a command's, for which these entries stand
        change.end()
    async with db.transaction() as tx:
        for id, its_owner in owners.items() if owners else [(None, owner)]:
            tx.put(AUDIT_ENTRIES, actor.entry("export", id, id, its_owner))
