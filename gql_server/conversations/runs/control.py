"""Cancels and retries runs."""

from gql_server.base.errors import Conflict
from gql_server.base.scope import Scope
from gql_server.catalog.agents.serving import served_agents
from gql_server.catalog.usage.budgets import announcing_refusal
from gql_server.conversations.backend import Backend
from gql_server.conversations.runs.admission import (
    require_agent_in_reach,
    require_budget,
    require_not_taken_over,
    require_queue_room,
)
from gql_server.conversations.runs.attempts import withdraw_unfinished_step
from gql_server.conversations.runs.callers import note_claims
from gql_server.conversations.runs.ending import abort_runs, end_run, update_chain
from gql_server.conversations.runs.pending_calls import cancel_pending_calls
from gql_server.conversations.runs.rows import RUNS, Run
from gql_server.conversations.runs.state import get_run, join_queue, unfinished_runs
from gql_server.conversations.sessions.change import SessionChange, lock_session_of
from gql_server.conversations.sessions.messages import read_message
from gql_server.conversations.sessions.rows import Message


async def cancel(change: SessionChange, run: Run) -> None:
    """Ends the run, the rest of its chain of hand-offs, and their pending calls; a subagent's run ends alone."""
    if run.parent_id is None:
        await abort_runs(change, [other for other in await unfinished_runs(change) if other.turn == run.turn])
    elif not (run.finished_at or run.outside_key):
        await end_run(change, run, "ABORTED")
    elif not run.finished_at and (parent := await get_run(change, run.parent_id)):
        await cancel(change, parent)  # an outside agent can only be stopped whole
    await cancel_pending_calls(change, run)


async def cancel_run(backend: Backend, scope: Scope, id: str) -> Run:
    async with backend.db.transaction() as tx:
        change, run = await lock_session_of(backend, tx, scope, RUNS, id)
        await cancel(change, run)
    return run


async def _require_retryable(change: SessionChange, run: Run, prompt: Message | None) -> None:
    if run.parent_id:
        raise Conflict("A subagent's run can't be retried by itself. Regenerate the reply that called it.", field="id")
    if run.status not in ("FAILED", "ABORTED"):
        raise Conflict(f"Only a failed or aborted run can be retried; this one is {run.status}.", field="id")
    # Hand-offs of one turn don't wait for each other's success, so a sibling that has run is no obstacle.
    if await change.tx.fetchval(
        """SELECT EXISTS (SELECT FROM runs WHERE tenant_id = $1 AND session_id = $2 AND turn >= $3
        AND (turn > $3 OR hop > 0 AND $4)
        AND (is_head OR started_at IS NOT NULL OR kind = 'TURN' AND regenerates_id IS NULL AND NOT dropped
            AND finished_at IS NOT NULL AND joined_run_id IS NULL))""",
        *change.key,
        run.turn,
        run.kind == "TURN",
    ):
        raise Conflict("A later turn has started. Use regenerateMessage, or send the message again.", field="id")
    reply = await read_message(change.tx, run.tenant_id, run.reply_id)
    original = None if reply else await read_message(change.tx, run.tenant_id, run.regenerates_id)
    never_joined = prompt is not None and prompt.sequence is None
    if (
        (run.dropped and not never_joined)
        or (prompt and prompt.deleted)
        or (original and not original.selected)
        or (reply and (reply.deleted or reply.state not in ("ABORTED", "INVALID")))
    ):
        raise Conflict("The run's messages were completed, deleted or left on another branch. Send again.", field="id")


async def retry_run(backend: Backend, scope: Scope, id: str) -> Run:
    backend.enqueue_rates.count(scope)
    async with announcing_refusal(backend.db, backend.config), backend.db.transaction() as tx:
        change, run = await lock_session_of(backend, tx, scope, RUNS, id)
        prompt = await read_message(tx, scope.tenant, run.prompt_id)
        await _require_retryable(change, run, prompt)
        require_not_taken_over(change)
        require_queue_room(change)
        await require_budget(change)
        if not run.handoff_text:
            await require_agent_in_reach(change, scope, run.agent_id)
        agents = await served_agents(tx, scope.tenant, change.session.recipient, [run.agent_id] if run.agent_id else [])
        if not agents:
            raise Conflict("The run's agent was deleted. Send the message again.", field="id")

        await withdraw_unfinished_step(change, run)
        if prompt and prompt.sequence is None:
            prompt.state = "QUEUED"
            change.put_message(prompt)
        if run.started_at and run.finished_at:
            run.idle_seconds = (run.idle_seconds or 0) + max((change.now - run.finished_at).total_seconds(), 0)
        run.status, run.finished_at, run.error_code, run.error_message = "QUEUED", None, None, None
        run.dropped = run.chain_finished = run.resumes = False
        run.last_attempt, run.seconds_used = run.attempt + backend.config.runs.attempts, 0
        if run.kind == "TURN":
            note_claims(run, scope)
        # The usual fix for a failed run is an edit of its agent.
        run.agent_version, run.provider = None, agents[0].provider
        await join_queue(change, run, prompt)
        await update_chain(change, run)
    return run
