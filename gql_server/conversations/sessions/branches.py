"""Selects another branch of a session's message tree as its transcript."""

from gql_server.base.scope import Scope
from gql_server.conversations.backend import Backend
from gql_server.conversations.sessions.change import lock_message
from gql_server.conversations.sessions.rows import Session
from gql_server.conversations.sessions.tree import require_in_tree, switch_branch


async def select_message(backend: Backend, scope: Scope, id: str) -> Session:
    async with backend.db.transaction() as tx:
        change, message = await lock_message(backend, tx, scope, id)
        require_in_tree(message)
        if not message.selected:
            change.require_idle()
            await switch_branch(change, id, with_continuation=True, asked_by=scope)
    return change.session


async def rewind_session(backend: Backend, scope: Scope, message_id: str) -> Session:
    async with backend.db.transaction() as tx:
        change, message = await lock_message(backend, tx, scope, message_id, "messageId")
        require_in_tree(message, "messageId")
        change.require_idle()
        await switch_branch(change, message_id, asked_by=scope)
        await tx.fetch(
            "UPDATE messages SET selection_rank = -1 WHERE tenant_id = $1 AND session_id = $2 AND parent_id = $3",
            *change.key,
            message_id,
        )
    return change.session
