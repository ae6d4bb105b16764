"""Reads of runs and interrupts, as a caller may see them."""

from functools import partial
from typing import get_args

from gql_server.base.scope import Scope
from gql_server.conversations.runs.rows import INTERRUPTS, RUNS, Interrupt, InterruptStatus, Run, RunKind, RunStatus
from gql_server.conversations.sessions.listing import messages_by_id, visible_messages
from gql_server.conversations.sessions.messages import MESSAGE_COLUMNS, load_messages
from gql_server.conversations.sessions.rows import Message
from gql_server.conversations.sessions.visibility import shown_content
from gql_server.storage.db.cursors import by_number
from gql_server.storage.db.database import Reader
from gql_server.storage.db.lookups import Lookup
from gql_server.storage.db.paging import Listing, Order, by_age, group_by
from gql_server.storage.db.where import TENANT_WIDE, Where, in_scope, in_scope_by_key

# The session, turn and id of the run that began a chain. Its hand-offs share the first two, which are indexed.
Chain = tuple[str, int, str]

runs_by_id = Lookup(RUNS, partial(in_scope, "runs"), "session_id")

_RUNS_BY_AGE = by_age("runs", RUNS, lookup=runs_by_id)
_RUNS_BY_TURN = Order(
    "turns",
    "runs",
    RUNS.columns,
    RUNS.load,
    (by_number("turn"), by_number("hop")),
    parent="session_id",
    lookup=runs_by_id,
)
_INTERRUPTS_BY_AGE = by_age("interrupts", INTERRUPTS)
_OWN_MESSAGES = """ARRAY[CASE WHEN runs.kind <> 'HANDOFF' THEN runs.prompt_id END]
    || runs.earlier_message_ids || runs.reply_id"""
_RUN_TRANSCRIPT = Order(
    "run transcript",
    # The LIMIT keeps it a look-up by key, where a join without statistics would read the tenant's messages.
    f"""runs, unnest({_OWN_MESSAGES}) WITH ORDINALITY AS own (id, place),
    LATERAL (SELECT * FROM messages WHERE tenant_id = runs.tenant_id AND id = own.id LIMIT 1) messages""",
    MESSAGE_COLUMNS,
    load_messages,
    (by_number("(own.place::integer - 1)"),),
    parent="runs.id",
    lookup=messages_by_id,
)
# Spelled out, because a partial index serves only a condition that the planner can see.
_IN_STATUS = {
    status: f"status = '{status}'"
    + (" AND finished_at IS NULL" if status in ("QUEUED", "RUNNING", "INTERRUPTED") else "")
    for status in get_args(RunStatus)
}


def list_runs(
    scope: Scope, session_id: str | None, agent_id: str | None, status: RunStatus | None, kind: RunKind | None
) -> Listing[Run]:
    where = (
        in_scope("runs", scope)
        .given("session_id = {}", session_id)
        .given("agent_id = {}", agent_id)
        .given("kind = {}", kind)
    )
    if session_id is None:
        where = where.also(TENANT_WIDE)
    return Listing(_RUNS_BY_AGE, where.also(_IN_STATUS[status]) if status else where)


def list_interrupts(
    scope: Scope, status: InterruptStatus | None, for_staff: bool | None, assignee: str | None = None
) -> Listing[Interrupt]:
    """Lists the caller's interrupts, oldest first. The filters are spelled out for the partial indexes."""
    where = in_scope("interrupts", scope).also(TENANT_WIDE)
    where = where.also("status = 'PENDING'") if status == "PENDING" else where.given("status = {}", status)
    if for_staff is not None:
        where = where.also("for_staff" if for_staff else "NOT for_staff")
    assigned = "(SELECT coalesce(assignee, '') FROM sessions WHERE tenant_id = $1 AND id = interrupts.session_id) = {}"
    return Listing(_INTERRUPTS_BY_AGE, where.given(assigned, assignee))


def list_turns(scope: Scope, *, include_dropped: bool) -> Listing[Run]:
    """The top-level runs of one session, which the caller names when it asks for a page."""
    where = in_scope_by_key("runs", scope).also("parent_id IS NULL")
    return Listing(_RUNS_BY_TURN, where if include_dropped else where.also("NOT dropped"))


def list_run_messages(scope: Scope) -> Listing[Message]:
    """The messages of one run, which the caller names when it asks for a page."""
    return Listing(_RUN_TRANSCRIPT, visible_messages(scope))


async def child_runs(db: Reader, scope: Scope, parent_ids: list[str]) -> dict[str, list[Run]]:
    where = in_scope("runs", scope).among("parent_id", parent_ids)
    runs = await RUNS.read(db, f"{where.sql} ORDER BY created_at, id", *where.args)
    return group_by(parent_ids, runs, lambda run: run.parent_id)


def chain_of(run: Run) -> Chain:
    return run.session_id, run.turn, run.origin_id or run.id


async def chain_runs(db: Reader, scope: Scope, chains: list[Chain]) -> dict[Chain, list[Run]]:
    """The run that began each chain, then its hand-offs."""
    where = in_scope("runs", scope).also(
        "session_id = chain.session AND turn = chain.turn AND coalesce(origin_id, id) = chain.origin"
    )
    count = len(where.args)
    records = await db.fetch(
        f"""SELECT found.* FROM unnest(${count + 1}::uuid[], ${count + 2}::integer[], ${count + 3}::uuid[])
            AS chain (session, turn, origin),
            LATERAL (SELECT {RUNS.columns} FROM runs WHERE {where.sql} ORDER BY hop) AS found""",
        *where.args,
        *zip(*chains, strict=True),
    )
    return group_by(chains, RUNS.load(records), chain_of)


async def handoff_runs(db: Reader, scope: Scope, chains: list[Chain]) -> dict[Chain, list[Run]]:
    return {
        chain: [run for run in runs if run.origin_id] for chain, runs in (await chain_runs(db, scope, chains)).items()
    }


async def chain_texts(db: Reader, scope: Scope, chains: list[Chain]) -> dict[Chain, str]:
    """Each chain's replies as paragraphs that begin with their agent's name."""
    runs_of = await chain_runs(db, scope, chains)
    replies = await messages_by_id(
        db, scope, [run.reply_id for runs in runs_of.values() for run in runs if run.reply_id]
    )
    said = {
        id: text for id, reply in replies.items() if reply.state != "INVALID" and (text := shown_content(scope, reply))
    }
    return {
        chain: "\n\n".join(f"{run.name}: {said[run.reply_id]}" for run in runs if run.reply_id in said)
        for chain, runs in runs_of.items()
    }


async def interrupts_by_id(db: Reader, scope: Scope, ids: list[str]) -> dict[str, Interrupt]:
    interrupts = await _interrupts(db, in_scope("interrupts", scope).among("id", ids))
    return {interrupt.id: interrupt for interrupt in interrupts}


async def run_interrupts(db: Reader, scope: Scope, run_ids: list[str]) -> dict[str, list[Interrupt]]:
    interrupts = await _interrupts(db, in_scope("interrupts", scope).among("run_id", run_ids))
    return group_by(run_ids, interrupts, lambda interrupt: interrupt.run_id)


async def pending_interrupts(db: Reader, scope: Scope, session_ids: list[str]) -> dict[str, list[Interrupt]]:
    where = in_scope("interrupts", scope).among("session_id", session_ids).also("status = 'PENDING'")
    return group_by(session_ids, await _interrupts(db, where), lambda interrupt: interrupt.session_id)


async def _interrupts(db: Reader, where: Where) -> list[Interrupt]:
    return await INTERRUPTS.read(db, f"{where.sql} ORDER BY created_at, id", *where.args)
