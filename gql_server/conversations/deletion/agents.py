"""Deletes an agent, and aborts its unfinished runs."""

from contextlib import suppress

from gql_server.base.errors import NotFound
from gql_server.base.scope import Scope
from gql_server.catalog.agents.store import mark_deleted
from gql_server.conversations.backend import Backend
from gql_server.conversations.runs.ending import abort_runs
from gql_server.conversations.runs.rows import RUNS
from gql_server.conversations.schedules.store import delete_schedules_of_agent
from gql_server.conversations.sessions.change import change_session
from gql_server.storage.db.database import Transaction
from gql_server.storage.feed.rows import EVENTS, Event, new_stamp


async def delete_agent(backend: Backend, scope: Scope, id: str) -> None:
    async with backend.db.transaction() as tx:
        await remove_agent(tx, scope, id)
    await abort_runs_of(backend, scope, id)


async def remove_agent(tx: Transaction, scope: Scope, id: str) -> None:
    """Deletes an agent in this transaction. After the commit, call `abort_runs_of`."""
    await mark_deleted(tx, scope, id)
    await delete_schedules_of_agent(tx, scope.tenant, id)
    now = await tx.fetchval("SELECT clock_timestamp()")
    tx.put(EVENTS, Event(scope.tenant, id, 1, new_stamp(), "", "AGENT_DELETED", now, published=True))


async def abort_runs_of(backend: Backend, scope: Scope, id: str) -> None:
    """Announces the agent's deletion, and aborts its runs in a transaction for each session."""
    backend.notifier.publish(scope.tenant)
    # A run that is queued after this read is ended when it is claimed. If it was claimed with its message, it is
    # refused its model call, and so is claimed anew when its lease runs out.
    its_runs = "tenant_id = $1 AND agent_id = $2 AND finished_at IS NULL"
    for (session_id,) in await backend.db.fetch(
        f"SELECT DISTINCT session_id FROM runs WHERE {its_runs}", scope.tenant, id
    ):
        with suppress(NotFound):
            async with change_session(backend, scope, session_id) as change:
                condition = f"{its_runs} AND session_id = $3 ORDER BY turn, hop, depth DESC"
                await abort_runs(change, await change.tx.select(RUNS, condition, scope.tenant, id, session_id))
