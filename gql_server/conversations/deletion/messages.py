"""Deletes a message, and every copy of its text."""

from gql_server.base.errors import Conflict
from gql_server.base.scope import Scope
from gql_server.catalog.files.references import release_files
from gql_server.conversations.backend import Backend
from gql_server.conversations.memory.notes import forget_notes_from
from gql_server.conversations.runs.control import cancel
from gql_server.conversations.runs.pending_calls import erase_pending_calls
from gql_server.conversations.runs.state import get_run
from gql_server.conversations.schedules.store import delete_reminders_set_in
from gql_server.conversations.sessions.appending import forget_derived_text
from gql_server.conversations.sessions.change import SessionChange, lock_message
from gql_server.conversations.sessions.quotations import forget_errors, forget_search_hits
from gql_server.conversations.sessions.rows import MESSAGES, Message
from gql_server.conversations.sessions.staff import protect_answered_by_staff, protect_staff_reply
from gql_server.conversations.sessions.tree import gave_title, refresh_last_message

# All other places that hold a message's words: its parts and deltas, what it asked, and what it handed off.
_ERASE_TEXT = """
WITH parts AS (DELETE FROM parts WHERE tenant_id = $1 AND message_id = $3),
state AS (UPDATE messages SET state_in_prompt = NULL WHERE tenant_id = $1 AND id = $3 AND state_in_prompt IS NOT NULL),
cases AS (DELETE FROM cases WHERE tenant_id = $1 AND message_id = $3),
deltas AS (DELETE FROM deltas WHERE tenant_id = $1 AND session_id = $2 AND message_id = $3),
interrupts AS (DELETE FROM interrupts WHERE tenant_id = $1 AND run_id = $4 AND coalesce(message_id, $3) = $3)
UPDATE runs SET handoff_text = NULL
WHERE tenant_id = $1 AND session_id = $2 AND handoff_text IS NOT NULL
    AND $3 IN (prompt_id, (SELECT in_reply_to_id FROM messages WHERE tenant_id = $1 AND id = runs.regenerates_id))
RETURNING id
"""

# A provider's state may hold any part of the conversation.
_ERASE_STATE = """UPDATE runs SET provider_state = NULL
WHERE tenant_id = $1 AND session_id = $2 AND finished_at IS NOT NULL AND provider_state IS NOT NULL"""
_ERASE_CONTEXT = """
UPDATE runs SET context = NULL WHERE tenant_id = $1 AND session_id = $2 AND prompt_id = $3 AND context IS NOT NULL
"""

# The messages of a run's subagents, but for those that one of its remaining replies called. A steered run has several.
_LEFT_WITHOUT_CALLER = """tenant_id = $1 AND session_id = $2 AND in_subrun AND NOT deleted AND run_id IN (
    WITH RECURSIVE called (id) AS (
        SELECT subrun_id FROM runs JOIN parts ON parts.tenant_id = $1
            AND message_id = ANY (earlier_message_ids || reply_id) AND subrun_id IS NOT NULL
        WHERE runs.tenant_id = $1 AND runs.id = $3
        UNION SELECT runs.id FROM called JOIN runs ON tenant_id = $1 AND parent_id = called.id
    )
    SELECT id FROM runs WHERE tenant_id = $1 AND session_id = $2 AND root_id = $3 EXCEPT SELECT id FROM called
)"""


async def _erase(change: SessionChange, message: Message) -> None:
    await erase_pending_calls(change, message)
    message.deleted, message.content, message.metadata, message.parts = True, "", {}, []
    message.model_context = None
    message.rating = message.rating_comment = message.rated_at = None
    message.staff_rating = message.staff_rating_comment = message.staff_rated_at = None
    if message.state in ("QUEUED", "STREAMING"):
        message.state = "ABORTED"
    change.tx.put(MESSAGES, message)
    await forget_derived_text(change, message)
    await delete_reminders_set_in(change.tx, *change.key, message.id)
    await release_files(change.tx, message.tenant_id, [message.id])
    await forget_notes_from(change.tx, message)
    if message.role == "USER":
        await change.tx.fetch(_ERASE_CONTEXT, *change.key, message.id)
    change.emit("MESSAGE_DELETED", message.id).role = message.role
    for (run_id,) in await change.tx.fetch(_ERASE_TEXT, *change.key, message.id, message.run_id):
        change.emit("RUN_CHANGED", run_id)
    await change.tx.fetch(_ERASE_STATE, *change.key)


async def _announce_selected_sibling(change: SessionChange, message: Message) -> None:
    """Tells subscribers of the selected sibling, whose place among its alternatives has changed."""
    for id, role in await change.tx.fetch(
        """SELECT id, role FROM messages WHERE tenant_id = $1 AND session_id = $2 AND selected AND NOT deleted
        AND parent_id IS NOT DISTINCT FROM $3""",
        *change.key,
        message.parent_id,
    ):
        change.emit("MESSAGE_CHANGED", id).role = role


async def delete_message(backend: Backend, scope: Scope, id: str) -> None:
    async with backend.db.transaction() as tx:
        change, message = await lock_message(backend, tx, scope, id)
        protect_staff_reply(scope, message)
        await protect_answered_by_staff(change, scope, message)
        session = change.session
        if message.in_subrun:
            raise Conflict("A subagent's messages go with the reply that called it. Delete that.", field="id")
        if message.selected:
            change.require_idle()
        if message.state == "QUEUED" and (run := await get_run(change, message.run_id)):
            await cancel(change, run)
        if gave_title(session, message):
            session.title = None
        await _erase(change, message)
        await forget_errors(change, message.created_at)
        await forget_search_hits(change, message.id)
        if message.role == "ASSISTANT":
            session.branched_at_sequence = session.last_sequence
        if message.role == "ASSISTANT" and message.run_id:
            for below in await tx.select(MESSAGES, _LEFT_WITHOUT_CALLER, *change.key, message.run_id):
                await _erase(change, below)
        if message.selected and message.role != "SYSTEM":
            session.message_count -= 1
            await refresh_last_message(change)
        if message.sequence and not message.selected:
            await _announce_selected_sibling(change, message)
