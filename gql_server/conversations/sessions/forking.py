"""Copies a branch into a new session."""

from dataclasses import replace
from typing import assert_never

from gql_server.base.errors import Conflict
from gql_server.base.scope import Scope
from gql_server.base.values import new_id
from gql_server.catalog.files.references import keep_files
from gql_server.conversations.backend import Backend
from gql_server.conversations.sessions.attachments import file_ids_in
from gql_server.conversations.sessions.change import SessionChange, lock_message
from gql_server.conversations.sessions.effects import inherit_effects
from gql_server.conversations.sessions.inputs import check_label
from gql_server.conversations.sessions.messages import MESSAGE_COLUMNS, load_messages, load_parts
from gql_server.conversations.sessions.parts import (
    PARTS,
    CallPart,
    CommandPart,
    FilePart,
    Part,
    ReasoningPart,
    SubagentPart,
    TextPart,
    ToolCallPart,
)
from gql_server.conversations.sessions.reindexing import index_rest_later
from gql_server.conversations.sessions.repeats import SentInput
from gql_server.conversations.sessions.rows import MESSAGES, Message, Session
from gql_server.conversations.sessions.screening import Screen, screened
from gql_server.conversations.sessions.store import open_session, repeated_session, screen_title_and_goal
from gql_server.conversations.sessions.summaries import copy_summaries
from gql_server.conversations.sessions.tree import place, require_in_tree
from gql_server.storage.db.database import Transaction

# A batch is read, indexed and written without a pause for other callers.
_BATCH_BYTES = 128 * 1024
_BYTES_PER_ROW = 600
_STILL_PENDING = "This call was still pending when the conversation was copied. Its result goes to the original."

_BRANCH = f"""
WITH RECURSIVE way AS (
    SELECT id, parent_id, sequence, deleted, octet_length(content) AS size FROM messages
    WHERE tenant_id = $1 AND id = $2
    UNION ALL
    SELECT parent.* FROM way, LATERAL (
        SELECT id, parent_id, sequence, deleted, octet_length(content) FROM messages
        WHERE tenant_id = $1 AND id = way.parent_id LIMIT 1
    ) parent
)
SELECT array_agg(id) FROM (
    SELECT id, sum(size + {_BYTES_PER_ROW}) OVER (ORDER BY sequence) / {_BATCH_BYTES} AS batch
    FROM way WHERE NOT deleted
) placed GROUP BY batch ORDER BY batch
"""

_COPY_SHOWN_STATE = """UPDATE messages copy SET state_in_prompt = original.state_in_prompt
FROM unnest($2::uuid[], $4::uuid[]) pair (original_id, copy_id)
JOIN messages original ON original.tenant_id = $1 AND original.id = original_id AND state_in_prompt IS NOT NULL
WHERE copy.tenant_id = $3 AND copy.id = copy_id"""


def _copy(fork: SessionChange, original: Message, copies: dict[str, str]) -> dict[str, str]:
    """Returns the id of each call's copy, by its original's."""
    if original.state == "STREAMING" and original.run_id:
        raise Conflict("A run is still writing a message of this branch. Wait for it, or cancel it.", field="messageId")
    message = replace(
        original,
        tenant_id=fork.session.tenant_id,
        id=copies[original.id],
        session_id=fork.session.id,
        in_reply_to_id=copies.get(original.in_reply_to_id or ""),
        run_id=None,
        input_hash=None,
        revision=1,
        announced=True,
        folded_through=0,
        rating=None,
        rating_comment=None,
        rated_at=None,
        staff_rating=None,
        staff_rating_comment=None,
        staff_rated_at=None,
    )
    place(fork, message)
    fork.tx.put(MESSAGES, message)
    index_rest_later(fork.tx, message)
    parts = copies_of_parts(original.parts or [], message.id)
    for part in parts.values():
        part.tenant_id = message.tenant_id
        if isinstance(part, ToolCallPart) and part.status == "PENDING":
            part.finish("ABORTED", _STILL_PENDING)
        fork.tx.put(PARTS, part)
    return {id: part.id for id, part in parts.items() if isinstance(part, CallPart)}


def copies_of_parts(parts: list[Part], message_id: str) -> dict[str, Part]:
    """Parts for another message, by the ids of their originals. Subagents' runs stay with the original."""
    copies: dict[str, Part] = {}
    for part in parts:
        match part:
            case TextPart() | ReasoningPart() | CommandPart() | FilePart():
                copies[part.id] = replace(part, message_id=message_id, id=new_id(), position=len(copies))
            case ToolCallPart():
                copies[part.id] = replace(
                    part, message_id=message_id, id=new_id(), position=len(copies), subrun_id=None
                )
            case SubagentPart():
                pass
            case _:
                assert_never(part)
    return copies


async def _read(tx: Transaction, tenant: str, ids: list[str]) -> list[Message]:
    sql = f"SELECT {MESSAGE_COLUMNS} FROM messages WHERE tenant_id = $1 AND id = ANY($2) ORDER BY sequence"
    messages = load_messages(await tx.fetch(sql, tenant, ids))
    await load_parts(tx, messages)
    return messages


@screened
async def fork_session(
    screen: Screen, backend: Backend, scope: Scope, message_id: str, id: str | None = None, title: str | None = None
) -> Session:
    check_label(title, "title")
    rest = ["fork", scope.subject, message_id]
    sent = SentInput(whole=[*rest, title], judged=title, rest=rest)
    async with backend.db.transaction() as tx:
        if repeated := await repeated_session(tx, scope, id, sent):
            return repeated
        change, last = await lock_message(backend, tx, scope, message_id, "messageId")
        require_in_tree(last, "messageId")
        source = change.session
        fork = await open_session(backend, tx, scope.tenant, source.owner, id)
        session = fork.session
        _copy_settings(source, session)
        session.title, session.forked_from_id = title or source.title, source.id
        session.test_kind, session.shared_state = source.test_kind, source.shared_state
        await screen_title_and_goal(screen, fork, ["title"] if title else [])
        session.input_hash = sent.hash_after(screen.rewriters)
        copies = await _copy_branch(change, fork, message_id)
        await copy_summaries(change, fork, copies)
        if not title and source.title_message_id in copies:
            session.title_message_id, _ = copies[source.title_message_id]
    return session


def _copy_settings(source: Session, fork: Session) -> None:
    fork.goal, fork.metadata, fork.groups = source.goal, source.metadata, source.groups
    fork.agent_ids, fork.accessible_paths = source.agent_ids, source.accessible_paths
    fork.granted_agent_ids, fork.team_id = source.granted_agent_ids, source.team_id
    fork.instructions, fork.private_metadata = source.instructions, source.private_metadata
    fork.memory_key = source.person_key or None


async def copy_for_sandbox(source: SessionChange, fork: SessionChange, last_id: str | None) -> None:
    """Copies a branch as a model was shown it then: with the state of that time, and not the present one."""
    _copy_settings(source.session, fork.session)
    copies = await _copy_branch(source, fork, last_id)
    await copy_summaries(source, fork, copies)
    if source.session.shared_state or source.session.state_version:
        copy_ids = [id for id, _ in copies.values()]
        await fork.tx.fetch(_COPY_SHOWN_STATE, source.session.tenant_id, list(copies), fork.session.tenant_id, copy_ids)


async def _copy_branch(source: SessionChange, fork: SessionChange, last_id: str | None) -> dict[str, tuple[str, int]]:
    """Returns each copy's id and sequence number, by its original's id."""
    tenant = source.session.tenant_id
    # A fork in a sandbox leaves no trace outside it: no hold on a file, and no share in the record of effects.
    is_beside = fork.session.tenant_id == tenant
    batches = [ids for (ids,) in await fork.tx.fetch(_BRANCH, tenant, last_id)]
    copies = {id: new_id() for ids in batches for id in ids}
    placed = {}
    call_ids: dict[str, str] = {}
    for ids in batches:
        for original in await _read(fork.tx, tenant, ids):
            call_ids |= _copy(fork, original, copies)
            if is_beside and (file_ids := file_ids_in(original.parts or [])):
                await keep_files(fork.tx, Scope.admin(tenant), copies[original.id], file_ids)
            placed[original.id] = copies[original.id], fork.session.last_sequence
    if is_beside:
        await inherit_effects(source, fork, copies, call_ids)
    return placed
