"""Moves a guest's chats to the account that they have signed in to."""

from gql_server.base.errors import Forbidden
from gql_server.base.scope import Scope, is_guest
from gql_server.catalog.auth.guests import mark_claimed
from gql_server.catalog.auth.keys import REVOKED_CHANNEL
from gql_server.catalog.credentials.store import delete_credentials_of
from gql_server.conversations.backend import Backend
from gql_server.conversations.sessions.change import SessionChange, change_from, timed
from gql_server.conversations.sessions.rows import SESSIONS
from gql_server.storage.db.where import TENANT_WIDE

_LOCK_SESSIONS = timed(f"""SELECT {SESSIONS.columns} FROM sessions
WHERE tenant_id = $1 AND owner = $2 AND {TENANT_WIDE} ORDER BY created_at, id FOR NO KEY UPDATE""")

_SENDER_KEY_IS_TAKEN = "SELECT FROM sessions WHERE tenant_id = $1 AND owner = $2 AND sender_key = $3"

_IN_SESSIONS = "session_id = ANY ($4::uuid[])"
# Each table whose rows move, with the condition that finds them by an index. What the guest spent, and the audit log
# and webhook deliveries that name them, stay as the record of what a guest did.
_MOVING = {
    "messages": _IN_SESSIONS,
    "runs": _IN_SESSIONS,
    "interrupts": TENANT_WIDE,
    "pending_calls": f"message_id = ANY (ARRAY(SELECT id FROM messages WHERE tenant_id = $1 AND {_IN_SESSIONS}))",
    "schedules": "true",
    "memories": "true",
    "files": "true",
    "documents": "true",
    "events": """session_id = ANY ($4::uuid[] || ARRAY(
        SELECT session_id FROM events WHERE owner = $2 AND tenant_id = $1 AND kind = 'SESSION_DELETED'
    ))""",
}


async def claim_guest(backend: Backend, scope: Scope, token: str) -> int:
    """Ends the guest's token, and makes all that is theirs the caller's. Returns how many sessions moved.

    The token ends in a transaction of its own, after which nothing is added under the guest's name. If the move then
    fails, the same call completes it.
    """
    if not scope.subject or is_guest(scope.subject):
        raise Forbidden("Only a user who has signed in can claim a guest. Send their credential with the request.")
    guest = await mark_claimed(backend.db, scope.tenant, token, scope.subject)
    # The notification could arrive after the guest's next request.
    backend.listener.deliver(REVOKED_CHANNEL, guest.id)
    async with backend.db.transaction() as tx:
        changes = [change_from(backend, tx, row) for row in await tx.fetch(_LOCK_SESSIONS, scope.tenant, guest.owner)]
        for change in changes:
            await _hand_over(change, scope.subject)
        names = scope.tenant, guest.owner, scope.subject
        session_ids = [change.session.id for change in changes]
        for table, condition in _MOVING.items():
            if table == "events":  # the lock under which they are numbered, or the two could wait for each other
                await tx.fetch("SELECT FROM tenants WHERE id = $1 FOR UPDATE", scope.tenant)
            sql = f"UPDATE {table} SET owner = $3 WHERE tenant_id = $1 AND owner = $2 AND {condition}"
            await tx.fetch(sql, *names, *([session_ids] if "$4" in condition else []))
        # Whoever held the guest's token must not choose the account at a tool server that the user's calls go to.
        await delete_credentials_of(tx, scope.tenant, guest.owner)
    return len(changes)


async def _hand_over(change: SessionChange, owner: str) -> None:
    session = change.session
    session.owner = owner
    if session.sender_key:
        await change.tx.lock("sender", session.tenant_id, owner, session.sender_key)
        # The user's own chat keeps that id, and this one is reached by its session's.
        if await change.tx.fetch(_SENDER_KEY_IS_TAKEN, session.tenant_id, owner, session.sender_key):
            session.memory_key, session.sender_key = session.person_key, None
    change.announce_session()
