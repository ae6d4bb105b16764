"""What happens when an attempt ends and its run does not."""

import random

from gql_server.base.config import Runs
from gql_server.conversations.runs.ending import cancel_interrupts, close_run, fail_run, stored_error
from gql_server.conversations.runs.replies import UNKNOWN_OUTCOME, load_reply
from gql_server.conversations.runs.rows import Run
from gql_server.conversations.runs.state import get_run, make_ready, open_children, put_run, settle
from gql_server.conversations.sessions.change import SessionChange
from gql_server.conversations.sessions.parts import CommandPart, Part, ToolCallPart, calls_among, is_script, subrun_of

_LONGEST_BACKOFF = 60
_LONGEST_RETRY_AFTER = 3600


def may_have_acted_outside(part: Part) -> bool:
    """Whether it is a call that an outside agent has begun by itself."""
    is_call = isinstance(part, ToolCallPart | CommandPart) and part.outside and part.status != "AWAITING_INPUT"
    return is_call and not is_script(part)


async def withdraw_unfinished_step(change: SessionChange, run: Run) -> None:
    """Cuts the reply back to its last finished step, so that the next attempt's text is never joined to this one's.

    The step is kept up to the last call that an outside agent began in it, or the agent would make that call again.
    """
    await cancel_interrupts(change, run)
    if not (loaded := await load_reply(change, run)):
        return
    reply, parts = loaded
    kept = finished = [part for part in parts if part.step < run.steps]
    if begun := [call for call in parts[len(finished) :] if may_have_acted_outside(call)]:
        kept, run.steps = parts[: begun[-1].position + 1], run.steps + 1
        put_run(change, run)
    reply.parts = kept
    going_on = set()
    for child in await open_children(change, run) if any(map(subrun_of, parts)) else ():
        if child.id not in map(subrun_of, finished):
            await close_run(change, child, "ABORTED")
            continue
        going_on.add(child.id)
        if child.outside_key:
            await withdraw_unfinished_step(change, child)
            child.status = "RUNNING"
            put_run(change, child)
    for call in calls_among(kept):
        if isinstance(call, ToolCallPart) and call.status == "ABORTED":
            call.pending_id = None  # the notice of its cancel follows this reply, where the run does not read
        if not call.is_open or subrun_of(call) in going_on:
            continue
        if call.started:
            call.finish("FAILED", UNKNOWN_OUTCOME)
        elif isinstance(call, ToolCallPart):  # it may have been stored as waiting by a run that never got to park
            call.status, call.subrun_id = "RUNNING", None
    await change.cut_parts(reply, len(kept))
    reply.state = "STREAMING"
    change.put_message(reply, kept)


async def requeue(change: SessionChange, run: Run, *, delay: float = 0, same_attempt: bool = False) -> None:
    await withdraw_unfinished_step(change, run)
    run.status, run.resumes = "QUEUED", same_attempt
    if same_attempt:
        run.last_error = None
    make_ready(change, run, delay)
    await settle(change, await get_run(change, run.parent_id))


def attempts_left(config: Runs, run: Run) -> int:
    return max((run.last_attempt or config.attempts) - run.attempt, 0)


async def retry_or_fail(change: SessionChange, run: Run, code: str, message: str, wait: float | None = None) -> None:
    """Requeues a run after a transient failure, or fails it. Without `wait`, the pause doubles each attempt."""
    config = change.backend.config.runs
    if (left := attempts_left(config, run)) <= 0:
        await fail_run(change, run, code, message)
        return
    if wait is None:
        doublings = min(max(config.attempts - left - 1, 0), 20)
        wait = min(config.backoff_seconds * 2**doublings, _LONGEST_BACKOFF) * random.uniform(0.75, 1.25)
    run.last_error = {"code": code, "message": stored_error(message)}
    await requeue(change, run, delay=min(wait, _LONGEST_RETRY_AFTER))
