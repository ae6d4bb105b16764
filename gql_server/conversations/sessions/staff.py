"""Keeps a user from altering what staff wrote in their session, and staff from writing as anyone else."""

from gql_server.base.errors import Forbidden
from gql_server.base.scope import Scope
from gql_server.conversations.sessions.change import SessionChange
from gql_server.conversations.sessions.inputs import MessageEdit, NewMessage
from gql_server.conversations.sessions.rows import Message, Role


def require_plain_reply(role: Role, given: NewMessage | MessageEdit) -> None:
    """Refuses all from staff but text in their own name: no customer's words, no agent's, no instructions."""
    if role != "ASSISTANT":
        raise Forbidden("Staff can write only replies, whose role is ASSISTANT.", field="role")
    if any(part.kind != "TEXT" for part in given.parts or ()):
        raise Forbidden("A reply from staff holds only text and files.", field="parts")
    if isinstance(given, NewMessage):
        # A relay delivers a reply to its channel and sender, which must stay the customer's.
        for field, value in {
            "agentId": given.agent_id,
            "alternativeToId": given.alternative_to_id,
            "channel": given.channel,
            "sender": given.sender,
        }.items():
            if value:
                raise Forbidden(f"Staff can't give a reply's {field}.", field=field)


def require_own_reply(scope: Scope, message: Message) -> None:
    if scope.is_staff and not (message.from_staff and message.author == scope.author):
        raise Forbidden("Staff can edit only their own replies.", field="id")


def protect_staff_reply(scope: Scope, message: Message) -> None:
    if message.from_staff and not scope.is_admin:
        raise Forbidden("Only an admin can alter a reply from staff.", field="id")


async def protect_answered_by_staff(change: SessionChange, scope: Scope, message: Message) -> None:
    """Refuses a user's deletion of anything that leads to a staff reply, which answers the whole conversation."""
    sql = """WITH RECURSIVE later AS (
        SELECT $3::uuid AS id, false AS by_staff
        UNION ALL
        SELECT child.* FROM later, LATERAL (
            SELECT id, from_staff AND NOT deleted FROM messages
            WHERE tenant_id = $1 AND session_id = $2 AND parent_id = later.id OFFSET 0
        ) child
    ) SELECT FROM later WHERE by_staff LIMIT 1"""
    if not scope.is_admin and await change.tx.fetch(sql, *change.key, message.id):
        raise Forbidden("Staff have answered this message, so it stays. You can delete the whole session.", field="id")


async def protect_followed(change: SessionChange, scope: Scope, message: Message) -> None:
    """Refuses a user's edit of a message that a reply follows, on any branch, or that is being answered."""
    if scope.serves_customers or message.sequence is None:
        return
    sql = """SELECT EXISTS (SELECT FROM messages WHERE tenant_id = $1 AND session_id = $2 AND parent_id = $3)"""
    is_being_answered = message.selected and change.session.head_run_id
    if message.in_subrun or is_being_answered or await change.tx.fetchval(sql, *change.key, message.id):
        raise Forbidden(
            "Something follows this message, so it can't be edited. Resend it with replacesId, or send a new one.",
            field="id",
        )


async def protect_staff_replies_after(change: SessionChange, scope: Scope, sequence: int) -> None:
    """Refuses all but an admin a change that would take a later staff reply out of the transcript."""
    sql = """SELECT FROM messages WHERE tenant_id = $1 AND session_id = $2 AND selected AND sequence > $3
    AND from_staff AND NOT deleted LIMIT 1"""
    if not scope.is_admin and await change.tx.fetch(sql, *change.key, sequence):
        raise Forbidden("This would take a reply from staff out of the transcript. Send a new message instead.")
