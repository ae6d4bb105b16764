"""The tree of a session's messages, and the selected branch through it."""

import textwrap

from gql_server.base.errors import Conflict
from gql_server.base.scope import Scope
from gql_server.base.values import new_id
from gql_server.conversations.sessions.change import SessionChange
from gql_server.conversations.sessions.rows import Message, MessageState, Role, Session
from gql_server.conversations.sessions.staff import protect_staff_replies_after

_TITLE_LENGTH = 60

# From a message up to the nearest one on the selected branch, oldest first.
WAY_UP = """
WITH RECURSIVE way AS (
    SELECT id, parent_id, sequence, selected FROM messages WHERE tenant_id = $1 AND id = $2
    UNION ALL
    SELECT parent.* FROM way, LATERAL (
        SELECT id, parent_id, sequence, selected FROM messages WHERE tenant_id = $1 AND id = way.parent_id LIMIT 1
    ) parent WHERE NOT way.selected
)
SELECT id, sequence, selected FROM way ORDER BY sequence
"""

# The child of the row `way` that was last selected.
NEXT_ON_BRANCH = """
SELECT id, sequence FROM messages
WHERE tenant_id = $1 AND session_id = $2 AND parent_id = way.id AND NOT in_subrun AND selection_rank >= 0
ORDER BY selection_rank DESC, sequence DESC LIMIT 1
"""

# The continuation that was last selected below a message, oldest first.
_WAY_DOWN = f"""
WITH RECURSIVE way (id, sequence) AS (
    SELECT $3::uuid, 0
    UNION ALL
    SELECT child.* FROM way, LATERAL ({NEXT_ON_BRANCH}) child
)
SELECT id FROM way WHERE sequence > 0 ORDER BY sequence
"""

_COUNTED = "NOT deleted AND role <> 'SYSTEM'"

_UNSELECT_AFTER = f"""
WITH changed AS (
    UPDATE messages SET selected = false WHERE tenant_id = $1 AND session_id = $2 AND selected AND sequence > $3
    RETURNING deleted, role
)
SELECT count(*) FROM changed WHERE {_COUNTED}
"""

_SELECT = f"""
WITH changed AS (
    UPDATE messages SET selected = true, selection_rank = $3 WHERE tenant_id = $1 AND id = ANY($2)
    RETURNING deleted, role
)
SELECT count(*) FROM changed WHERE {_COUNTED}
"""

# A run lies where its reply does; without one, where the message does that it answers or regenerates.
# IS TRUE makes the planner hash `moved`. Without statistics, it would join with a nested loop.
_UPDATE_DROPPED_RUNS = """
WITH moved AS MATERIALIZED (
    SELECT id, NOT dropped AS dropped FROM runs root
    WHERE tenant_id = $1 AND session_id = $2 AND parent_id IS NULL
        AND dropped = (
            SELECT selected FROM messages
            WHERE tenant_id = $1 AND id = coalesce(root.reply_id, root.prompt_id, root.regenerates_id)
                AND sequence IS NOT NULL
        )
)
UPDATE runs SET dropped = root_id IN (SELECT id FROM moved WHERE dropped)
WHERE tenant_id = $1 AND session_id = $2 AND (root_id IN (SELECT id FROM moved)) IS TRUE RETURNING id
"""


def title_from(content: str) -> str | None:
    words = " ".join(content[: 10 * _TITLE_LENGTH].split())
    first_line, *rest = textwrap.wrap(words, _TITLE_LENGTH) or [""]
    return f"{first_line}…" if rest else first_line or None


def gave_title(session: Session, message: Message) -> bool:
    """Whether the title was made from this message. For an imported or older session, only its words tell."""
    return message.id == session.title_message_id or (
        message.role == "USER" and session.title == title_from(message.content)
    )


def new_message(change: SessionChange, role: Role, state: MessageState, id: str | None = None) -> Message:
    session = change.session
    session.active_at = change.tick()
    return Message(session.tenant_id, id or new_id(), session.id, session.owner, role, state, change.now, parts=[])


def _rank(change: SessionChange) -> int:
    return int(change.tick().timestamp() * 1_000_000)


def place(change: SessionChange, message: Message) -> None:
    """Hangs a message on the transcript's end; a subagent's only gets its number."""
    session = change.session
    message.sequence = session.last_sequence = session.last_sequence + 1
    message.placed_at = session.active_at = change.tick()
    if message.in_subrun:
        return
    message.parent_id, session.leaf_id = session.leaf_id, message.id
    message.selected, message.selection_rank = True, _rank(change)
    if message.role != "SYSTEM":
        session.message_count += 1
        session.last_message_id = message.id
    if message.role == "USER" and session.title is None:
        session.title, session.title_message_id = title_from(message.content), message.id
    if message.role == "USER" and session.taken_over and not session.needs_staff:
        session.needs_staff_since = change.now


def require_in_tree(message: Message, field: str = "id") -> None:
    if message.in_subrun:
        raise Conflict("This message is a subagent's, and on no branch of the session.", field=field)
    if message.sequence is None:
        raise Conflict("This message has not joined the transcript. Edit or delete it instead.", field=field)


async def refresh_last_message(change: SessionChange) -> None:
    change.session.last_message_id = await change.tx.fetchval(
        f"""SELECT id FROM messages WHERE tenant_id = $1 AND session_id = $2 AND selected AND {_COUNTED}
        ORDER BY sequence DESC LIMIT 1""",
        *change.key,
    )


async def switch_branch(
    change: SessionChange, message_id: str | None, *, with_continuation: bool = False, asked_by: Scope | None = None
) -> None:
    """Makes the transcript end at this message (None empties it), or at the continuation last selected there.

    `asked_by` is the caller, unless the server does this by itself.
    """
    session, tx = change.session, change.tx
    if message_id == session.leaf_id:
        return
    way = await tx.fetch(WAY_UP, session.tenant_id, message_id) if message_id else []
    kept_through = way[0]["sequence"] if way and way[0]["selected"] else 0
    if asked_by:
        await protect_staff_replies_after(change, asked_by, kept_through)
    joining = [step["id"] for step in way if not step["selected"]]
    if with_continuation:
        joining += [step["id"] for step in await tx.fetch(_WAY_DOWN, *change.key, message_id)]

    session.message_count -= await tx.fetchval(_UNSELECT_AFTER, *change.key, kept_through)
    if joining:
        session.message_count += await tx.fetchval(_SELECT, session.tenant_id, joining, _rank(change))
    session.leaf_id = joining[-1] if joining else message_id
    session.branched_at_sequence = session.last_sequence
    await refresh_last_message(change)
    change.emit("TRANSCRIPT_CHANGED", new_id()).kept_through = kept_through
    for (run_id,) in await tx.fetch(_UPDATE_DROPPED_RUNS, *change.key):
        change.emit("RUN_CHANGED", run_id)
