"""Finds sessions and messages by the ids that chat clients give them. Those are any text, and each owner's own."""

from gql_server.base.scope import Scope
from gql_server.conversations.sessions.messages import MESSAGE_COLUMNS, load_messages
from gql_server.conversations.sessions.rows import SESSIONS, Message, Session
from gql_server.storage.db.database import Reader

# The key in a user message's metadata.
CLIENT_ID = "clientMessageId"
_MESSAGES_SEARCHED = 500


async def session_of_sender(db: Reader, scope: Scope, sender_key: str) -> Session | None:
    condition = "tenant_id = $1 AND owner = $2 AND sender_key = $3"
    return await SESSIONS.read_one(db, condition, scope.tenant, scope.subject, sender_key)


def client_id_of(message: Message) -> str:
    given = message.metadata.get(CLIENT_ID) if isinstance(message.metadata, dict) else None
    return given if isinstance(given, str) else message.id


async def user_message_known_as(db: Reader, session: Session, client_id: str) -> Message | None:
    """Finds a user message by its client's id, among the queued messages and the end of the transcript."""
    records = await db.fetch(
        f"""SELECT {MESSAGE_COLUMNS} FROM (
            (SELECT * FROM messages WHERE tenant_id = $1 AND session_id = $2 AND selected
             ORDER BY sequence DESC LIMIT {_MESSAGES_SEARCHED})
            UNION ALL
            SELECT * FROM messages WHERE tenant_id = $1 AND session_id = $2 AND state = 'QUEUED'
        ) messages WHERE role = 'USER' AND NOT deleted AND coalesce(metadata ->> '{CLIENT_ID}', id::text) = $3
        ORDER BY created_at DESC LIMIT 1""",
        session.tenant_id,
        session.id,
        client_id,
    )
    return next(iter(load_messages(records)), None)
