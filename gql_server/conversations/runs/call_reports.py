"""Ends a pending call together with the turn that reports it."""

from gql_server.base.errors import Conflict, NotFound
from gql_server.base.scope import Scope
from gql_server.base.values import Json, fingerprint
from gql_server.conversations.backend import Backend
from gql_server.conversations.runs.approvals import bindings_of
from gql_server.conversations.runs.callers import caller_of, token_groups_of
from gql_server.conversations.runs.pending_calls import (
    CALL_JOB,
    ENDED_CALLS,
    PENDING_CALLS,
    REPORT_TEXT,
    Outcome,
    PendingCall,
    end_pending_call,
    report_without_turn,
)
from gql_server.conversations.runs.rows import RUNS, Run
from gql_server.conversations.runs.send_targets import Send, target_in
from gql_server.conversations.runs.state import get_run, make_ready
from gql_server.conversations.runs.turns import start_turn
from gql_server.conversations.sessions.change import SessionChange, lock_session_of
from gql_server.conversations.sessions.inputs import Enqueue, check_size
from gql_server.conversations.sessions.messages import read_message
from gql_server.conversations.sessions.screening import Screen, screened
from gql_server.storage.jobs.queue import cancel_jobs

# How long a report waits for the results of the session's other calls, if any are under way.
_GATHER_SECONDS = 1

# The lock keeps a claim away until the commit.
_UNSTARTED_REPORT = """tenant_id = $1 AND session_id = $2 AND finished_at IS NULL AND parent_id IS NULL
AND trigger = 'TOOL_RESULT' AND agent_id = $3 AND started_at IS NULL ORDER BY turn FOR NO KEY UPDATE"""
_OTHERS_UNDER_WAY = """SELECT FROM pending_calls
WHERE tenant_id = $1 AND session_id = $2 AND owner = $3 AND waits_for IS NOT NULL LIMIT 1"""


async def end_and_report(change: SessionChange, pending: PendingCall, outcome: Outcome) -> None:
    """Stores the outcome of a call that is still pending, and queues or joins the turn that reports it."""
    await end_pending_call(change, pending, outcome.within(change.backend.config.runs.tool_result_bytes))
    maker = await get_run(change, pending.run_id)
    origin = await get_run(change, maker.root_id) if maker else None
    run = origin and (await _join_report(change, pending, origin) or await _start_report(change, pending, origin))
    if not run:
        report_without_turn(change, [pending.id])
        return
    pending.report_run_id = run.id
    change.tx.put(PENDING_CALLS, pending)
    if outcome.made == "IN_DOUBT":  # as a call of that turn, it answers a repeat there
        sql = "UPDATE effects SET turn = $4 WHERE tenant_id = $1 AND session_id = $2 AND origin_id = $3"
        await change.tx.fetch(sql, *change.key, pending.id, run.turn)


async def _join_report(change: SessionChange, pending: PendingCall, origin: Run) -> Run | None:
    for run in await change.tx.select(RUNS, _UNSTARTED_REPORT, *change.key, origin.agent_id):
        report = await read_message(change.tx, run.tenant_id, run.prompt_id)
        if report and isinstance(report.metadata, dict) and isinstance(ids := report.metadata.get(ENDED_CALLS), list):
            ids.append(pending.id)
            change.put_message(report)
            return run
    return None


async def _start_report(change: SessionChange, pending: PendingCall, origin: Run) -> Run | None:
    """Queues a report's turn, for the same caller and channel. None if its agent has been deleted."""
    tx, session = change.tx, change.session
    reply = await read_message(tx, session.tenant_id, pending.message_id)
    if not (reply and origin.agent_id):
        return None
    claims, groups = (await caller_of(tx, session, origin)).claims, await token_groups_of(tx, origin)
    scope = Scope(session.tenant_id, session.owner, claims=claims, groups=tuple(groups))
    report = Enqueue(
        content=REPORT_TEXT,
        agent_id=origin.agent_id,
        channel=reply.channel,
        sender=reply.sender,
        metadata={ENDED_CALLS: [pending.id]},
    )
    send = Send(scope, report, "TOOL_RESULT")
    try:
        started = await start_turn(send, await target_in(change, send))
    except NotFound:
        return None
    run = tx.track(RUNS, started.run)
    if run.ready_at and await tx.fetch(_OTHERS_UNDER_WAY, *change.key, session.owner):
        make_ready(change, run, _GATHER_SECONDS)
    return run


@screened
async def complete_tool_call(
    screen: Screen, backend: Backend, scope: Scope, id: str, result: Json, *, failed: bool
) -> Run:
    """Ends a pending call from outside, and returns the run that reports it. The same result again is harmless."""
    check_size(backend.config.limits, result, "result")
    async with backend.db.transaction() as tx:
        try:
            change, pending = await lock_session_of(backend, tx, scope, PENDING_CALLS, id)
        except NotFound:
            raise NotFound("pending tool call", field="id") from None
        if pending.waits_for == "STAFF":
            raise Conflict("This call waits for an approval. Answer that with resolveInterrupt.", field="id")
        caller = await get_run(change, pending.run_id)
        guards = (await bindings_of(tx, caller)).guards if caller else []
        if guards:
            # Read whatever the call's status, so that a repeat is judged as the first result was.
            sql = "SELECT name FROM parts WHERE tenant_id = $1 AND message_id = $2 AND id = $3"
            tool = await tx.fetchval(sql, scope.tenant, pending.message_id, id)
            result = screen.passed(change, guards, result, "result", "result", tool)
        outcome = Outcome("FAILED" if failed else "SUCCEEDED", result)
        stored = outcome.within(backend.config.runs.tool_result_bytes)
        if pending.waits_for:
            # A function that still runs may be the very one whose work this is, so its job is left to end by itself.
            if pending.waits_for == "OUTSIDE":
                await cancel_jobs(tx, scope.tenant, CALL_JOB, [id])
            await end_and_report(change, pending, outcome)
        elif not (ended := pending.outcome) or ended["status"] == "ABORTED":
            raise Conflict("This call was cancelled, so its result was not stored.", field="id")
        elif fingerprint([ended["status"], ended["result"]]) != fingerprint([stored.status, stored.result]):
            raise Conflict("This call has already ended with another result, or has timed out.", field="id")
        if not (run := await get_run(change, pending.report_run_id or pending.run_id)):
            raise NotFound("run of this call", field="id")
    return run
