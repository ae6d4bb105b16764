"""Keeps a user from altering the replies that staff wrote in their session."""

from gql_server.base.errors import Forbidden
from gql_server.base.scope import Scope
from gql_server.conversations.sessions.change import SessionChange
from gql_server.conversations.sessions.rows import Message


def protect_staff_reply(scope: Scope, message: Message) -> None:
    if message.from_staff and not scope.is_admin:
        raise Forbidden("Only an admin can alter a reply from staff.", field="id")


async def protect_staff_replies_after(change: SessionChange, scope: Scope, sequence: int) -> None:
    """Call it before the messages after this one leave the transcript."""
    sql = """SELECT FROM messages WHERE tenant_id = $1 AND session_id = $2 AND selected AND sequence > $3
    AND from_staff AND NOT deleted LIMIT 1"""
    if not scope.is_admin and await change.tx.fetch(sql, *change.key, sequence):
        raise Forbidden("This would take a reply from staff out of the transcript. Send a new message instead.")
