"""Erases all that is one end user's. Each step is a short transaction, and the whole is safe to repeat."""

import uuid
from contextlib import suppress

from gql_server.base.errors import NotFound, SessionBusy
from gql_server.base.scope import Scope
from gql_server.catalog.audit.changes import current_change
from gql_server.catalog.audit.entries import rename_owner
from gql_server.catalog.auth.guests import end_guest, forget_guest, guests_claimed_by
from gql_server.catalog.auth.keys import delete_keys_of_user
from gql_server.catalog.credentials.store import delete_credentials_of
from gql_server.catalog.files.references import discard_files_of
from gql_server.catalog.knowledge.store import delete_documents_of
from gql_server.catalog.reports.watching import forget_troubles_of
from gql_server.catalog.usage.sums import rename_spender
from gql_server.conversations.backend import Backend
from gql_server.conversations.deletion.messages import delete_message
from gql_server.conversations.runs.ending import abort_runs
from gql_server.conversations.runs.state import unfinished_runs
from gql_server.conversations.schedules.store import delete_schedules_of_owner
from gql_server.conversations.sessions.change import SessionChange, change_from, timed
from gql_server.conversations.sessions.inputs import check_label
from gql_server.conversations.sessions.rows import SESSIONS
from gql_server.conversations.sessions.store import erase_session
from gql_server.storage.db.database import Reader, Record, Transaction
from gql_server.storage.db.where import TENANT_WIDE
from gql_server.storage.webhooks.deliveries import delete_deliveries_of

SESSION_BATCH = 50
MESSAGE_BATCH = 500

_LOCK_OLDEST = timed(f"""SELECT {SESSIONS.columns} FROM sessions
WHERE tenant_id = $1 AND owner = $2 AND {TENANT_WIDE} AND created_at <= $3
ORDER BY created_at, id LIMIT $4 FOR NO KEY UPDATE""")

_LOCK_OF_SENDER = timed(f"""SELECT {SESSIONS.columns} FROM sessions
WHERE tenant_id = $1 AND id = ANY ($2::uuid[]) AND created_at <= $3 LIMIT $4 FOR NO KEY UPDATE""")

# In a user's own chats, a message's sender is the chat's id, and names no person.
_SENT = """SELECT messages.id, session_id, sequence, deleted OR in_subrun AS is_gone,
    sessions.owner = '' OR sender_key IS NOT NULL AS is_relayed
FROM messages JOIN sessions ON sessions.tenant_id = $1 AND sessions.id = session_id
WHERE sender = $2 AND messages.tenant_id = $1
    AND NOT (channel IN ('ai-sdk', 'ag-ui') AND sessions.owner <> '' AND coalesce(memory_key, sender_key, '') = '')"""

# Those that a relay holds for this sender alone.
_OF_SENDER = f"""SELECT ARRAY(
    SELECT session_id FROM (SELECT DISTINCT session_id FROM ({_SENT}) sent WHERE is_relayed) relayed WHERE NOT EXISTS (
        SELECT FROM messages WHERE tenant_id = $1 AND session_id = relayed.session_id AND sender <> $2 AND NOT deleted
    )
)"""

# A deleted session's last event is purged last, so it leads to all the others.
_RENAME_EVENTS = f"""UPDATE events SET owner = $3 WHERE tenant_id = $1 AND owner = $2 AND session_id = ANY (ARRAY(
    SELECT session_id FROM events WHERE owner = $2 AND tenant_id = $1 AND kind = 'SESSION_DELETED' LIMIT {SESSION_BATCH}
)) RETURNING kind"""

_IS_KNOWN = "SELECT " + " OR ".join(
    f"EXISTS (SELECT FROM {table} WHERE tenant_id = $1 AND {condition})"
    for table, condition in {
        "sessions": f"owner = $2 AND {TENANT_WIDE}",
        "messages": "sender = $2",
        "api_keys": "subject = $2 AND role = 'USER'",
        "events": "owner = $2 AND kind = 'SESSION_DELETED'",
        **dict.fromkeys(
            ("schedules", "memories", "credentials", "documents", "budgets", "owner_usage", "audit_entries"),
            "owner = $2",
        ),
        "files": "owner = $2 AND readable",
    }.items()
)

_DELETE_MESSAGES = """DELETE FROM messages WHERE tenant_id = $1 AND id = ANY (ARRAY(
    SELECT id FROM messages WHERE tenant_id = $1 AND session_id = $2 LIMIT $3
)) RETURNING selected AND NOT deleted AND role <> 'SYSTEM'"""


async def is_known_owner(db: Reader, tenant: str, owner: str) -> bool:
    """Whether anything that an erasure deletes or renames is stored under this name."""
    check_label(owner, "owner")
    return bool(await db.fetchval(_IS_KNOWN, tenant, owner))


async def erase_owner(backend: Backend, scope: Scope, owner: str) -> int:
    """Deletes all that is an owner's, and returns the number of sessions. The scope must be an admin's.

    A session that is made after the start stays, so that a user who keeps writing can't make this go on for ever.
    """
    check_label(owner, "owner")
    db, tenant, total = backend.db, scope.tenant, 0
    alias = f"erased:{uuid.uuid4()}"
    if change := current_change():
        change.owner = alias
    # First whatever could start new sessions.
    async with db.transaction() as tx:
        await delete_keys_of_user(tx, tenant, owner)
        await end_guest(tx, tenant, owner)
        await delete_schedules_of_owner(tx, tenant, owner)
        started = await tx.fetchval("SELECT clock_timestamp()")
    of_sender = await db.fetchval(_OF_SENDER, tenant, owner)
    for lock, whose in ((_LOCK_OLDEST, owner), (_LOCK_OF_SENDER, of_sender)):
        while True:
            async with db.transaction() as tx:
                if not (records := await tx.fetch(lock, tenant, whose, started, SESSION_BATCH)):
                    break
                total += await _erase_batch(backend, tx, records)
    # After the sessions, because until then a run from before the claim can still write under the guest's name.
    for guest in await guests_claimed_by(db, tenant, owner):
        total += await erase_owner(backend, scope, guest)
    await delete_credentials_of(db, tenant, owner)
    await delete_documents_of(db, tenant, owner)
    await discard_files_of(db, tenant, owner)
    await delete_deliveries_of(db, tenant, owner)
    await rename_owner(db, tenant, owner, alias)
    await forget_troubles_of(db, tenant, owner)
    await rename_spender(db, tenant, owner, alias)
    while await db.fetch(_RENAME_EVENTS, tenant, owner, alias):
        pass
    await forget_guest(db, tenant, owner)
    await _erase_sent_messages(backend, scope, owner)  # last, because a busy session stops it
    return total


async def _erase_sent_messages(backend: Backend, scope: Scope, sender: str) -> None:
    """Deletes the sender's messages, and the replies to them, from the sessions that others share or own."""
    sent = await backend.db.fetch(f"{_SENT} ORDER BY session_id, sequence DESC", scope.tenant, sender)
    for id, session_id, _, is_gone, _ in sent:
        try:
            with suppress(NotFound):
                if not is_gone:
                    await delete_message(backend, scope, id)
        except SessionBusy:
            raise SessionBusy(
                f"This user has messages in the session {session_id}, which is not theirs alone and has an unfinished "
                "run. Wait for it or cancel it, and send the request again."
            ) from None
        await backend.db.fetch("UPDATE messages SET sender = NULL WHERE tenant_id = $1 AND id = $2", scope.tenant, id)


async def _erase_batch(backend: Backend, tx: Transaction, records: list[Record]) -> int:
    """Returns how many of these locked sessions it finished."""
    room = MESSAGE_BATCH
    for erased, record in enumerate(records):
        change = change_from(backend, tx, record)
        room -= await _delete_messages(change, room)
        if not room:
            return erased
        await erase_session(change)
    return len(records)


async def _delete_messages(change: SessionChange, limit: int) -> int:
    if change.session.head_run_id:  # or a worker would write its reply again
        await abort_runs(change, await unfinished_runs(change))
    gone = await change.tx.fetch(_DELETE_MESSAGES, *change.key, limit)
    change.session.message_count -= sum(counted for (counted,) in gone)
    return len(gone)
