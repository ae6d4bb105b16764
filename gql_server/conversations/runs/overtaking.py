"""Turns an approval that waits for staff into a pending call, so that the conversation can go on meanwhile."""

from contextlib import suppress

from gql_server.conversations.runs.pending_calls import TooManyPendingCalls, add_pending_call, require_room
from gql_server.conversations.runs.replies import load_reply
from gql_server.conversations.runs.rows import INTERRUPTS
from gql_server.conversations.runs.state import get_run, settle, unfinished_runs
from gql_server.conversations.sessions.change import SessionChange
from gql_server.conversations.sessions.parts import ToolCallPart

# An outside agent makes its calls itself, and so can only wait.
_WAITING_FOR_STAFF = """tenant_id = $1 AND session_id = $2 AND status = 'PENDING' AND kind = 'APPROVAL' AND for_staff
AND NOT overtaken AND outside_key IS NULL ORDER BY created_at"""


async def overtake_staff_approvals(change: SessionChange, *, within_limit: bool = True) -> None:
    """Lets runs go on past open staff approvals. One that would pass the owner's limit keeps its run waiting."""
    if change.session.status != "INTERRUPTED":
        return
    with suppress(TooManyPendingCalls):
        for interrupt in await change.tx.select(INTERRUPTS, _WAITING_FOR_STAFF, *change.key):
            if within_limit:
                await require_room(change)
            run = await get_run(change, interrupt.run_id)
            if not (run and (loaded := await load_reply(change, run))):
                continue
            reply, parts = loaded
            for call in parts:
                if isinstance(call, ToolCallPart) and call.id == interrupt.part_id:
                    call.status, call.pending_id, interrupt.overtaken = "PENDING", call.id, True
                    change.put_message(reply, [call])
                    change.tx.put(INTERRUPTS, interrupt)
                    add_pending_call(change, run, call, interrupt)
                    await settle(change, run)


async def overtake_for_queued_messages(change: SessionChange) -> None:
    """Lets a run that has just parked go on past staff approvals, if the user wrote again while it worked."""
    if change.session.waiting_runs:
        head, *queued = await unfinished_runs(change)
        if any(run.trigger == "MESSAGE" and run.turn > head.turn for run in queued):
            await overtake_staff_approvals(change)
