"""Makes and deletes cases, and finds the past replies that they are made from."""

from datetime import datetime
from typing import Literal

from gql_server.base.clock import database_time
from gql_server.base.errors import BadInput, Conflict, NotFound
from gql_server.base.scope import Scope
from gql_server.base.values import new_id
from gql_server.catalog.agents.store import get_agents
from gql_server.catalog.audit.changes import current_change
from gql_server.conversations.backend import Backend
from gql_server.conversations.experiments.checks import require_valid
from gql_server.conversations.experiments.listing import cases_by_id
from gql_server.conversations.experiments.rows import CASES, Case, Check, ScriptedChat
from gql_server.conversations.sessions.change import lock_message
from gql_server.conversations.sessions.inputs import check_content, check_label
from gql_server.conversations.sessions.tree import require_in_tree
from gql_server.storage.db.database import Reader, Transaction
from gql_server.storage.db.ids import id_conflict, reserve_id
from gql_server.storage.db.where import TENANT_WIDE

CaseSource = Literal["RATED_DOWN", "TAKEOVERS", "DENIED_APPROVALS"]

CASES_AT_ONCE = 1_000

_SIGNS: dict[CaseSource, str] = {
    "RATED_DOWN": "'DOWN' IN (messages.rating, messages.staff_rating)",
    # The agent's last word before staff replied, or before a takeover that still lasts.
    "TAKEOVERS": """messages.selected AND coalesce((
        SELECT from_staff FROM messages next WHERE next.tenant_id = $1 AND next.session_id = messages.session_id
        AND next.selected AND next.sequence > messages.sequence AND next.role = 'ASSISTANT' AND next.state = 'COMPLETE'
        ORDER BY next.sequence LIMIT 1
    ), sessions.taken_over)""",
    "DENIED_APPROVALS": """EXISTS (
        SELECT FROM runs family JOIN interrupts ON interrupts.tenant_id = $1 AND interrupts.run_id = family.id
        WHERE family.tenant_id = $1 AND family.session_id = runs.session_id AND family.root_id = runs.id
        AND interrupts.kind = 'APPROVAL' AND NOT interrupts.approved
    )""",
}


def _replies_sql(condition: str) -> str:
    """The newest $3 finished replies of the agent $2 to customers. The lock waits for a deletion of one."""
    return f"""SELECT messages.id, messages.session_id FROM runs
    JOIN messages ON messages.tenant_id = $1 AND messages.id = runs.reply_id
    JOIN sessions ON sessions.tenant_id = $1 AND sessions.id = runs.session_id
    WHERE runs.tenant_id = $1 AND runs.{TENANT_WIDE} AND runs.agent_id = $2 AND runs.parent_id IS NULL
        AND runs.finished_at IS NOT NULL AND runs.trigger IS DISTINCT FROM 'TOOL_RESULT' AND sessions.test_kind IS NULL
        AND NOT messages.deleted AND messages.parent_id IS NOT NULL AND {condition}
    ORDER BY runs.created_at DESC, runs.id DESC LIMIT $3 FOR SHARE OF messages"""


async def latest_replies(tx: Transaction, tenant: str, agent_id: str, count: int) -> list[tuple[str, str]]:
    """Each is the ids of a reply and of its session."""
    records = await tx.fetch(_replies_sql("runs.status = 'COMPLETED'"), tenant, agent_id, count)
    return [(id, session_id) for id, session_id in records]


async def _require_agent(db: Reader, scope: Scope, id: str) -> None:
    if not await get_agents(db, scope.tenant, [id]):
        raise NotFound("agent", field="agentId")


async def create_case(
    backend: Backend,
    scope: Scope,
    agent_id: str,
    source: str | ScriptedChat,
    checks: list[Check],
    name: str | None = None,
    id: str | None = None,
) -> Case:
    """`source` is the id of a past reply, or a conversation of the case's own. With `id`, it is safe to repeat."""
    require_valid(backend.config, checks)
    check_label(name, "name")
    case = Case(scope.tenant, id or new_id(), agent_id, database_time(), checks, name)
    async with backend.db.transaction() as tx:
        if id and not await reserve_id(tx, scope.tenant, id):
            made = (await cases_by_id(tx, scope, [id])).get(id)
            sent = agent_id, source, checks, name
            if not made or (made.agent_id, made.message_id or made.script, made.checks, made.name) != sent:
                raise id_conflict()
            return made
        await _require_agent(tx, scope, agent_id)
        if isinstance(source, ScriptedChat):
            for text in source.turns:
                check_content(backend.config.limits, text)
            case.script = source
        else:
            _, reply = await lock_message(backend, tx, scope, source, "messageId")
            require_in_tree(reply, "messageId")
            if reply.role != "ASSISTANT" or not reply.parent_id:
                raise BadInput("messageId must be a reply to an earlier message.", field="messageId")
            if reply.state == "STREAMING":
                raise Conflict("This reply is still being written. Wait for it.", field="messageId")
            case.message_id = reply.id
        tx.put(CASES, case)
    return case


async def create_cases(
    backend: Backend,
    scope: Scope,
    agent_id: str,
    source: CaseSource,
    since: datetime | None,
    until: datetime | None,
    checks: list[Check],
) -> list[Case]:
    """Passes over the replies that are the agent's cases already, so that a repeat goes on with older ones."""
    require_valid(backend.config, checks)
    if since and until and until <= since:
        raise BadInput("to must be later than from.", field="to")
    if change := current_change():
        change.target_id = agent_id
    sql = _replies_sql(f"""{_SIGNS[source]}
        AND runs.created_at >= coalesce($4::timestamptz, '-infinity')
        AND runs.created_at < coalesce($5::timestamptz, 'infinity')
        AND NOT EXISTS (SELECT FROM cases WHERE tenant_id = $1 AND message_id = messages.id AND agent_id = $2)""")
    async with backend.db.transaction() as tx:
        await tx.lock("cases", scope.tenant, agent_id)
        await _require_agent(tx, scope, agent_id)
        records, now = await tx.fetch(sql, scope.tenant, agent_id, CASES_AT_ONCE, since, until), database_time()
        cases = [Case(scope.tenant, new_id(), agent_id, now, checks, message_id=id) for id, _ in records]
        for case in cases:
            tx.put(CASES, case)
    return cases


async def delete_case(backend: Backend, scope: Scope, id: str) -> None:
    """Its results go with it."""
    async with backend.db.transaction() as tx:
        if not await tx.fetch("DELETE FROM cases WHERE tenant_id = $1 AND id = $2 RETURNING true", scope.tenant, id):
            raise NotFound("case", field="id")
