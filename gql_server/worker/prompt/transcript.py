"""Reads what was said before a run's reply."""

from collections.abc import AsyncGenerator
from typing import NamedTuple

from gql_server.db.database import Reader, Record
from gql_server.runs.rows import Run
from gql_server.sessions.parts import (
    PARTS,
    Part,
    TextPart,
)
from gql_server.sessions.rows import Role

_PAGE = 100
_OPENING_MESSAGES = 10
_NO_BOUND = 2**31 - 1

# Parts are read only where the content does not say it all.
_SAID = """
SELECT id, role, sequence,
    CASE WHEN role = 'ASSISTANT' AND agent_id <> $2 THEN
        (SELECT handle FROM agents WHERE tenant_id = $1 AND id = agent_id) END,
    content,
    CASE WHEN role = 'ASSISTANT' AND (agent_id IS NULL OR agent_id = $2) THEN
        (SELECT jsonb_agg(parts ORDER BY position) FROM parts WHERE tenant_id = $1 AND message_id = messages.id
         HAVING bool_or(kind <> 'TEXT')) END
FROM messages WHERE tenant_id = $1 AND NOT deleted AND state IN ('COMPLETE', 'ABORTED')
"""

_BEFORE = f"""{_SAID} AND session_id = $3 AND selected
AND sequence < least($4::integer, (SELECT sequence FROM messages WHERE tenant_id = $1 AND id = $5))
ORDER BY sequence DESC LIMIT {_PAGE}"""


class Said(NamedTuple):
    id: str
    role: Role
    sequence: int
    # The handle of its author, if that is another agent.
    other_agent: str | None
    content: str
    parts: list[Part]


def _said(run: Run, record: Record) -> Said:
    id, role, sequence, other_agent, content, stored_parts = record
    if stored_parts:
        return Said(id, role, sequence, other_agent, content, PARTS.load(stored_parts))
    return Said(id, role, sequence, other_agent, content, [TextPart(run.tenant_id, id, 0, id, text=content)])


async def newest_first(db: Reader, run: Run) -> AsyncGenerator[Said, None]:
    """A subagent has only its task. Failed and unfinished replies are left out."""
    if run.parent_id:
        for record in await db.fetch(f"{_SAID} AND id = $3", run.tenant_id, run.agent_id, run.prompt_id):
            yield _said(run, record)
        return
    bound = _NO_BOUND
    while True:
        records = await db.fetch(
            _BEFORE, run.tenant_id, run.agent_id, run.session_id, bound, run.reply_id or run.regenerates_id
        )
        for record in records:
            yield _said(run, record)
        if len(records) < _PAGE:
            return
        bound = records[-1]["sequence"]


async def opening_messages(db: Reader, run: Run) -> list[Said]:
    records = await db.fetch(
        f"{_SAID} AND session_id = $3 AND selected ORDER BY sequence LIMIT {_OPENING_MESSAGES}",
        run.tenant_id,
        run.agent_id,
        run.session_id,
    )
    return [_said(run, record) for record in records]
