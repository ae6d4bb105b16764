"""The moves of a run between queued, ready, held and waiting. The caller holds the session."""

from datetime import timedelta

from gql_server.base.tracing import trace_headers
from gql_server.base.values import new_id
from gql_server.conversations.runs.rows import INTERRUPTS, RUNS, Interrupt, Run, RunKind, RunStatus
from gql_server.conversations.sessions.change import SessionChange
from gql_server.conversations.sessions.messages import read_message
from gql_server.conversations.sessions.rows import Message, SessionStatus
from gql_server.conversations.sessions.tree import place

WORK_CHANNEL = "gql_work"

_SESSION_STATUS: dict[RunStatus, SessionStatus] = {
    "QUEUED": "RUNNING",
    "RUNNING": "RUNNING",
    "INTERRUPTED": "INTERRUPTED",
    "COMPLETED": "COMPLETED",
    "FAILED": "FAILED",
    "ABORTED": "STOPPED",
}


def new_run(change: SessionChange, kind: RunKind, name: str, turn: int, id: str | None = None) -> Run:
    session, id = change.session, id or new_id()
    run = Run(session.tenant_id, id, session.id, session.owner, kind, name, id, turn, change.tick())
    run.traceparent = trace_headers().get("traceparent")
    return run


def new_subrun(change: SessionChange, parent: Run, name: str, id: str | None = None) -> Run:
    run = new_run(change, "SUBAGENT", name, parent.turn, id)
    run.parent_id, run.root_id, run.hop, run.depth = parent.id, parent.root_id, parent.hop, parent.depth + 1
    return run


def put_run(change: SessionChange, run: Run) -> None:
    change.tx.put(RUNS, run)
    change.emit("RUN_CHANGED", run.id)
    if run.id == change.session.head_run_id:
        change.session.status = _SESSION_STATUS[run.status]


def put_interrupt(change: SessionChange, interrupt: Interrupt) -> None:
    """Stores an interrupt, and announces it. It is called once when the interrupt opens, and once when it closes."""
    change.tx.put(INTERRUPTS, interrupt)
    change.emit("INTERRUPT_CHANGED", interrupt.id)
    change.notify_webhooks(
        "interrupt.created" if interrupt.status == "PENDING" else "interrupt.resolved",
        run_id=interrupt.run_id,
        message_id=interrupt.message_id,
        interrupt_id=interrupt.id,
    )


async def get_run(change: SessionChange, id: str | None) -> Run | None:
    return await change.tx.get(RUNS, change.session.tenant_id, id)


async def open_children(change: SessionChange, run: Run) -> list[Run]:
    return await change.tx.select(
        RUNS, "tenant_id = $1 AND parent_id = $2 AND finished_at IS NULL ORDER BY created_at", run.tenant_id, run.id
    )


async def pending_interrupts(change: SessionChange, run: Run) -> list[Interrupt]:
    """Reads the interrupts that the run waits for."""
    return await change.tx.select(
        INTERRUPTS, "tenant_id = $1 AND run_id = $2 AND status = 'PENDING' AND NOT overtaken", run.tenant_id, run.id
    )


async def unfinished_runs(change: SessionChange, limit: int | None = None) -> list[Run]:
    """The session's top-level runs that have not ended, in the order in which they work."""
    condition = "tenant_id = $1 AND session_id = $2 AND finished_at IS NULL AND parent_id IS NULL"
    return await change.tx.select(RUNS, f"{condition} ORDER BY turn, hop LIMIT $3", *change.key, limit)


def make_ready(change: SessionChange, run: Run, delay: float = 0) -> None:
    run.lease_expires_at, run.ready_at = None, change.now + timedelta(seconds=delay)
    put_run(change, run)

    def wake_workers() -> None:
        if run.ready_at:  # or else this same transaction has claimed it
            change.tx.signal(WORK_CHANNEL)

    change.tx.before_commit.append(wake_workers)


async def place_prompt(change: SessionChange, run: Run, prompt: Message | None = None) -> bool:
    """Puts a turn's message in the transcript. False if it has none that waits."""
    if run.kind != "TURN":
        return False
    prompt = prompt or await read_message(change.tx, run.tenant_id, run.prompt_id)
    if not prompt or prompt.state != "QUEUED":
        return False
    prompt.state = "COMPLETE"
    place(change, prompt)
    change.put_message(prompt)
    return True


async def make_head(change: SessionChange, run: Run, prompt: Message | None = None) -> None:
    """Makes the run the session's active one: its message joins the transcript, and a worker may claim it."""
    change.session.head_run_id, run.is_head = run.id, True
    await place_prompt(change, run, prompt)
    make_ready(change, run)


async def join_queue(change: SessionChange, run: Run, prompt: Message | None = None) -> None:
    if change.session.head_run_id is None:
        await make_head(change, run, prompt)
    else:
        change.session.waiting_runs += 1
        put_run(change, run)


async def settle(change: SessionChange, run: Run | None) -> None:
    """Works out, for a started run and those above it, whether it waits for a person, for a child, or for nothing."""
    while run and not run.finished_at and run.status != "QUEUED":
        children = await open_children(change, run)
        asking = any(child.status == "INTERRUPTED" for child in children) or await pending_interrupts(change, run)
        status: RunStatus = "INTERRUPTED" if asking else "RUNNING"
        if status != run.status:
            run.status = status
            put_run(change, run)
        parked = not (run.lease_expires_at or run.ready_at or run.outside_key)
        if parked and not asking and all(child.outside_key for child in children):
            run.resumes = True
            make_ready(change, run)
        run = await get_run(change, run.parent_id)


async def park(change: SessionChange, run: Run) -> None:
    """Gives up the run's lease. It is ready again as soon as it has no interrupt and no subagent to wait for."""
    run.lease_expires_at = None
    change.tx.put(RUNS, run)
    await settle(change, run)
