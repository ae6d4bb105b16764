"""Calls that outlive their turn: a background tool's, one that ends outside, and one whose approval was overtaken.

The call's part is PENDING, and a row here says what it waits for. A job moves it on. Its outcome is stored in the row
first, because a worker may still be writing the reply, and goes into the part as soon as none is.
"""

from collections.abc import AsyncIterator
from dataclasses import asdict, dataclass, field
from datetime import datetime
from typing import Literal

from gql_server.base.scope import Scope
from gql_server.base.values import Json, as_text, new_id, storable_json
from gql_server.catalog.files.references import keep_files
from gql_server.conversations.runs.replies import cut_to_utf8
from gql_server.conversations.runs.rows import INTERRUPTS, Interrupt, Run
from gql_server.conversations.runs.state import get_run, put_interrupt
from gql_server.conversations.sessions.appending import set_text
from gql_server.conversations.sessions.change import SessionChange
from gql_server.conversations.sessions.effects import forget_effect, settle_effect
from gql_server.conversations.sessions.messages import parts_of, read_message
from gql_server.conversations.sessions.parts import PARTS, CallStatus, FilePart, Part, ToolCallPart
from gql_server.conversations.sessions.rows import SESSIONS, Message, Session
from gql_server.conversations.sessions.tree import new_message, place
from gql_server.storage.db.database import Reader
from gql_server.storage.db.tables import Table
from gql_server.storage.jobs.queue import cancel_jobs, enqueue_job

CALL_JOB = "tool_call"
# A report is a system message with this key in its metadata, which lists the pending ids. It holds no result itself.
ENDED_CALLS = "endedCalls"
REPORT_TEXT = "Tool calls that were pending have ended."

_OPEN = "tenant_id = $1 AND owner = $2 AND session_id = $3 AND waits_for IS NOT NULL"


@dataclass(frozen=True, slots=True)
class Outcome:
    """How a tool call ended."""

    status: CallStatus
    result: Json
    # What the model reads, if that is something else.
    text: str = ""
    # The id and the name of each file that it gave.
    files: list[tuple[str, str]] = field(default_factory=list)
    # IN_DOUBT if it may or may not have taken effect.
    made: Literal["YES", "NO", "IN_DOUBT"] = "YES"

    def within(self, limit: int) -> "Outcome":
        """Cuts the result and the text each to this many bytes, and makes them storable."""
        result, text = storable_json(self.result), cut_to_utf8(storable_json(self.text), limit)
        if isinstance(result, str):
            result = cut_to_utf8(result, limit)
        elif len(encoded := as_text(result).encode()) > limit:
            text = text or cut_to_utf8(as_text(result), limit)
            result = {"cut": True, "bytes": len(encoded), "start": encoded[:limit].decode(errors="ignore")}
        return Outcome(self.status, result, text, self.files, self.made)

    def finish(self, call: ToolCallPart) -> None:
        call.text = self.text
        call.finish(self.status, self.result)


_DELETED = Outcome("ABORTED", "This call was deleted with its message. It may or may not have taken effect.")


@dataclass(slots=True)
class PendingCall:
    tenant_id: str
    # The id of the part that made the call. It is the `pending_id` of that part and of its copies.
    id: str
    session_id: str
    owner: str
    message_id: str
    run_id: str
    turn: int
    # Staff's answer to `interrupt_id`, the tool, or `completeToolCall`. None once it has ended.
    waits_for: Literal["STAFF", "TOOL", "OUTSIDE"] | None
    interrupt_id: str | None = None
    # When its time is up. Set before the tool is called, so a job that finds it set was cut off.
    deadline: datetime | None = None
    # An `Outcome`. It is erased with the call's message.
    outcome: Json = None
    report_run_id: str | None = None


PENDING_CALLS = Table("pending_calls", PendingCall)


class TooManyPendingCalls(Exception):
    """The text is for the model."""


async def require_room(change: SessionChange) -> None:
    """Refuses one more pending call. Sessions that have no owner are each counted by themselves."""
    await _require_end_in_sight(change)
    session, limit = change.session, change.backend.config.limits.pending_calls_per_owner
    await change.tx.lock("pending calls", session.tenant_id, session.owner or session.id)
    sql = """SELECT count(*) FROM pending_calls
    WHERE tenant_id = $1 AND owner = $2 AND waits_for IS NOT NULL AND (owner <> '' OR session_id = $3)"""
    if await change.tx.fetchval(sql, session.tenant_id, session.owner, session.id) >= limit:
        raise TooManyPendingCalls(
            f"The call was not made, because this user already has {limit} pending calls. One must end first."
        )


async def _require_end_in_sight(change: SessionChange) -> None:
    """Refuses a call after too many turns without a message, or a model could keep itself going for ever."""
    session, most = change.session, change.backend.config.runs.steps
    sql = """SELECT count(*) FROM runs WHERE tenant_id = $1 AND session_id = $2 AND turn > $3 AND hop = 0
    AND parent_id IS NULL AND trigger = 'TOOL_RESULT'"""
    if session.last_turn > most and await change.tx.fetchval(sql, *change.key, session.last_turn - most) == most:
        raise TooManyPendingCalls(
            f"The call was not made, because {most} turns have passed without a message. Ask the user how to go on."
        )


def add_pending_call(
    change: SessionChange, run: Run, call: ToolCallPart, interrupt: Interrupt | None = None
) -> PendingCall:
    """Records a call that this commit stores as PENDING. It waits for that approval, or else for its tool."""
    pending = PendingCall(run.tenant_id, call.id, run.session_id, run.owner, call.message_id, run.id, run.turn, "TOOL")
    change.tx.put(PENDING_CALLS, pending)
    change.session.has_effects = True
    change.tx.put(SESSIONS, change.session)
    if interrupt:
        pending.waits_for, pending.interrupt_id = "STAFF", interrupt.id
    else:
        move_on(change, call.id)
    return pending


def move_on(change: SessionChange, id: str, at: datetime | None = None) -> None:
    """Has the call's job take its next step."""
    tenant, session_id = change.key
    enqueue_job(change.tx, tenant, CALL_JOB, {"callId": id}, key=id, session_id=session_id, due_at=at)


async def get_pending_call(change: SessionChange, id: str) -> PendingCall | None:
    found = await change.tx.select(PENDING_CALLS, "tenant_id = $1 AND session_id = $2 AND id = $3", *change.key, id)
    return next(iter(found), None)


async def approval_of(change: SessionChange, pending: PendingCall) -> Interrupt | None:
    return await change.tx.get(INTERRUPTS, pending.tenant_id, pending.interrupt_id)


async def stored_call(db: Reader, pending: PendingCall) -> ToolCallPart | None:
    condition = "tenant_id = $1 AND message_id = $2 AND id = $3"
    parts = await PARTS.read(db, condition, pending.tenant_id, pending.message_id, pending.id)
    return next(iter(pending_among(parts)), None)


async def identical_pending_id(db: Reader, session: Session, call: ToolCallPart) -> str | None:
    """Finds another pending call in the session that has the same name and arguments."""
    sql = f"""SELECT id FROM pending_calls pending WHERE {_OPEN} AND EXISTS (
        SELECT FROM parts WHERE tenant_id = $1 AND message_id = pending.message_id AND id = pending.id
        AND name = $4 AND arguments = $5
    ) LIMIT 1"""
    id: str | None = await db.fetchval(sql, session.tenant_id, session.owner, session.id, call.name, call.arguments)
    return id


def pending_among(parts: list[Part] | None) -> list[ToolCallPart]:
    return [part for part in parts or () if isinstance(part, ToolCallPart) and part.status == "PENDING"]


async def unheld_replies(change: SessionChange, id: str) -> AsyncIterator[Message]:
    """The replies, with their parts, in which that call is still pending and that no worker has or is about to get."""
    sql = """SELECT DISTINCT message_id FROM parts JOIN messages ON messages.tenant_id = $1 AND messages.id = message_id
    WHERE parts.tenant_id = $1 AND pending_id = $3 AND status = 'PENDING' AND session_id = $2"""
    for (message_id,) in await change.tx.fetch(sql, *change.key, id):
        if reply := await read_message(change.tx, change.session.tenant_id, message_id):
            run = await get_run(change, reply.run_id) if reply.state == "STREAMING" else None
            if not (run and (run.lease_expires_at or run.ready_at)):
                await parts_of(change.tx, reply)
                yield reply


async def note_progress(change: SessionChange, id: str, fraction: float | None, message: str | None) -> bool:
    """Stores a pending call's progress. False if it could not, because a worker is writing the reply."""
    is_stored = False
    async for reply in unheld_replies(change, id):
        calls = [call for call in pending_among(reply.parts) if call.pending_id == id]
        for call in calls:
            call.progress, call.progress_message = fraction, message
        change.put_message(reply, calls)
        is_stored = True
    return is_stored


async def apply_outcomes(change: SessionChange, reply: Message) -> None:
    """Gives the reply's pending calls the outcomes that have come. No worker may hold the reply after this commit."""
    parts, changed = reply.parts or [], list[Part]()
    for call in pending_among(parts):
        pending = await get_pending_call(change, call.pending_id) if call.pending_id else None
        if pending and pending.waits_for:
            continue
        outcome = Outcome(**pending.outcome) if pending and pending.outcome else _DELETED
        outcome.finish(call)
        changed.append(call)
        for file_id, name in outcome.files:
            await keep_files(change.tx, Scope.admin(reply.tenant_id), reply.id, [file_id])
            file = FilePart(reply.tenant_id, reply.id, len(parts), new_id(), parts[-1].step)
            file.file_id, file.name, file.call_id, file.pending_id = file_id, name, call.call_id, call.pending_id
            parts.append(file)
            changed.append(file)
    if changed:
        change.put_message(reply, changed)


async def end_pending_call(change: SessionChange, pending: PendingCall, outcome: Outcome) -> None:
    """Stores the outcome of a call that has not ended. The caller reports it."""
    tx = change.tx
    pending.waits_for, pending.outcome = None, asdict(outcome)
    tx.put(PENDING_CALLS, pending)
    if outcome.files:
        await keep_files(tx, Scope.admin(pending.tenant_id), pending.message_id, [id for id, _ in outcome.files])
    if outcome.made == "NO":
        await forget_effect(change, pending.id)
    elif outcome.made == "YES":
        await settle_effect(change, pending.id, outcome.status)
    async for reply in unheld_replies(change, pending.id):
        await apply_outcomes(change, reply)


def report_without_turn(change: SessionChange, ids: list[str]) -> None:
    """Adds a report of these calls' ends to the transcript. The model reads it with the next message."""
    report = new_message(change, "SYSTEM", "COMPLETE")
    report.metadata = {ENDED_CALLS: ids}
    place(change, report)
    change.put_message(report, set_text(report, REPORT_TEXT))


async def _cancel(change: SessionChange, calls: list[PendingCall]) -> None:
    for pending in calls:
        if pending.waits_for == "STAFF" and (asked := await approval_of(change, pending)) and asked.status == "PENDING":
            asked.status = "CANCELLED"
            put_interrupt(change, asked)
        if pending.deadline:
            outcome = Outcome("ABORTED", "This call was cancelled. It may still have taken effect.", made="IN_DOUBT")
        else:
            outcome = Outcome("ABORTED", "This call was cancelled before it was made.", made="NO")
        await end_pending_call(change, pending, outcome)
    if calls:
        await cancel_jobs(change.tx, change.session.tenant_id, CALL_JOB, [pending.id for pending in calls])


async def _open_calls(change: SessionChange) -> list[PendingCall]:
    session = change.session
    if not session.has_effects:
        return []
    return await change.tx.select(PENDING_CALLS, f"{_OPEN} ORDER BY id", session.tenant_id, session.owner, session.id)


async def cancel_pending_calls(change: SessionChange, run: Run) -> None:
    """Cancels the pending calls of the run's whole turn, or a subagent's own. The run may have ended long ago."""
    calls = await _open_calls(change)
    calls = [pending for pending in calls if (pending.run_id == run.id if run.parent_id else pending.turn == run.turn)]
    await _cancel(change, calls)
    if calls:
        report_without_turn(change, [pending.id for pending in calls])


async def erase_pending_calls(change: SessionChange, message: Message) -> None:
    """Cancels the calls of a message that is about to be deleted, and erases their outcomes."""
    if change.session.has_effects:
        await _cancel(change, [pending for pending in await _open_calls(change) if pending.message_id == message.id])
        sql = "UPDATE pending_calls SET outcome = NULL WHERE tenant_id = $1 AND message_id = $2"
        await change.tx.fetch(sql, message.tenant_id, message.id)
