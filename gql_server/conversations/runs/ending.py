"""Ends a run, once, and lets whatever waited for it go on."""

from typing import Literal

from gql_server.base.values import storable_text
from gql_server.conversations.runs.pending_calls import apply_outcomes
from gql_server.conversations.runs.replies import close_reply, cut_to_utf8, load_reply
from gql_server.conversations.runs.rows import RUNS, Run
from gql_server.conversations.runs.state import (
    get_run,
    make_head,
    open_children,
    pending_interrupts,
    put_interrupt,
    put_run,
    settle,
    unfinished_runs,
)
from gql_server.conversations.sessions.change import SessionChange
from gql_server.conversations.sessions.messages import read_message
from gql_server.conversations.sessions.outcomes import Work, note_run_end
from gql_server.conversations.sessions.parts import calls_among, subrun_of
from gql_server.conversations.sessions.rows import Message, MessageState
from gql_server.conversations.sessions.store import CHECK_RUNS_CHANNEL

Ending = Literal["COMPLETED", "FAILED", "ABORTED"]

_REPLY_STATE: dict[Ending, MessageState] = {"COMPLETED": "COMPLETE", "FAILED": "INVALID", "ABORTED": "ABORTED"}
_LONGEST_ERROR = 2000


async def cancel_interrupts(change: SessionChange, run: Run) -> None:
    if run.status == "INTERRUPTED":
        for interrupt in await pending_interrupts(change, run):
            interrupt.status, interrupt.delivered = "CANCELLED", True
            put_interrupt(change, interrupt)


async def close_run(change: SessionChange, run: Run, ending: Ending, reply: Message | None = None) -> Message | None:
    """Ends a run and all below it, and returns its reply. A holder passes the reply that it has just stored."""
    await cancel_interrupts(change, run)
    if reply:
        close_reply(change, reply, _REPLY_STATE[ending], [])
    elif loaded := await load_reply(change, run):
        reply, parts = loaded
        close_reply(change, reply, _REPLY_STATE[ending], parts)
    if reply:
        await apply_outcomes(change, reply)
    if reply and any(map(subrun_of, reply.parts or ())):
        for child in await open_children(change, run):
            await close_run(change, child, "ABORTED")
    if run.lease_expires_at and ending == "ABORTED":
        change.tx.signal(CHECK_RUNS_CHANNEL, run.session_id)
    run.status, run.finished_at = ending, change.tick()
    run.ready_at = run.lease_expires_at = run.last_error = None
    if ending == "COMPLETED":  # it can't be retried, and the state may repeat the conversation
        run.provider_state = None
    run.is_head = False
    run.chain_finished = run.handoff_limit is None
    put_run(change, run)
    return reply


async def _report_to_parent(change: SessionChange, run: Run, reply: Message | None) -> None:
    parent = await get_run(change, run.parent_id)
    if parent and not run.outside_key and (loaded := await load_reply(change, parent)):
        message, parts = loaded
        limit = change.backend.config.runs.tool_result_bytes
        calls = [call for call in calls_among(parts) if subrun_of(call) == run.id]
        for call in calls:
            if run.status == "COMPLETED":
                call.finish("SUCCEEDED", cut_to_utf8(reply.content if reply else "", limit))
            elif run.status == "FAILED":
                call.finish("FAILED", f"The subagent failed: {run.error_message}")
                if call.shown == "ALL":  # a run's error is for staff
                    call.shown = "ARGUMENTS"
            else:
                call.finish("ABORTED", "The subagent was cancelled.")
        change.put_message(message, calls)
    await settle(change, parent)


async def update_chain(change: SessionChange, run: Run) -> None:
    """Tells every run of a turn with hand-offs whether all of them have ended."""
    if run.handoff_limit is None:
        return
    chain = await change.tx.select(
        RUNS, "tenant_id = $1 AND session_id = $2 AND turn = $3 AND parent_id IS NULL", *change.key, run.turn
    )
    finished = all(link.finished_at for link in chain)
    for link in chain:
        if link.chain_finished != finished:
            link.chain_finished = finished
            put_run(change, link)


async def _leave_queue(change: SessionChange, run: Run) -> None:
    session = change.session
    if run.id == session.head_run_id:
        session.head_run_id = None
        if session.waiting_runs:
            session.waiting_runs -= 1
            await make_head(change, (await unfinished_runs(change, 1))[0])
    else:
        session.waiting_runs -= 1
        prompt = await read_message(change.tx, run.tenant_id, run.prompt_id)
        if prompt and prompt.state == "QUEUED":
            prompt.state, run.dropped = "ABORTED", True
            change.put_message(prompt)
            put_run(change, run)


async def end_run(change: SessionChange, run: Run, ending: Ending, reply: Message | None = None) -> None:
    reply = await close_run(change, run, ending, reply)
    if run.agent_id and run.agent_version:
        note_run_end(change.tx, change.session, Work(run.agent_id, run.agent_version, run.created_at), ending)
    if run.parent_id:
        await _report_to_parent(change, run, reply)
    else:
        if ending != "ABORTED":
            change.notify_webhooks(
                "run.completed" if ending == "COMPLETED" else "run.failed",
                run_id=run.id,
                message_id=reply.id if reply else None,
            )
        await update_chain(change, run)
        await _leave_queue(change, run)


def stored_error(message: str) -> str:
    return storable_text(message[:_LONGEST_ERROR])


async def fail_run(change: SessionChange, run: Run, code: str, message: str) -> None:
    run.error_code, run.error_message = code, stored_error(message)
    await end_run(change, run, "FAILED")


async def abort_runs(change: SessionChange, runs: list[Run]) -> None:
    """Aborts the unfinished ones, last first, so that none of them becomes the head on the way."""
    for run in reversed(runs):
        if not run.finished_at:
            await end_run(change, run, "ABORTED")
