"""Interrupts: a run's questions to a person or a browser, and their answers."""

from contextlib import suppress
from datetime import timedelta

from gql_server.base.errors import BadInput, Conflict, Forbidden, NotFound
from gql_server.base.scope import Scope
from gql_server.base.values import Json, as_text, fingerprint, new_id
from gql_server.conversations.backend import Backend
from gql_server.conversations.runs.approvals import approval_obstacle, bindings_of
from gql_server.conversations.runs.forms import checked_answer
from gql_server.conversations.runs.pending_calls import move_on
from gql_server.conversations.runs.replies import load_reply
from gql_server.conversations.runs.rows import INTERRUPTS, Interrupt, InterruptKind, InterruptStatus, Run
from gql_server.conversations.runs.state import get_run, pending_interrupts, put_interrupt, put_run, settle
from gql_server.conversations.sessions.change import SessionChange, lock_session_of
from gql_server.conversations.sessions.effects import record_effects
from gql_server.conversations.sessions.inputs import check_size
from gql_server.conversations.sessions.parts import (
    CallPart,
    calls_among,
)
from gql_server.conversations.sessions.screening import Screen, screened
from gql_server.conversations.sessions.store import CHECK_RUNS_CHANNEL
from gql_server.storage.db.away import is_here_sql
from gql_server.storage.db.database import Reader

_NOT_SIGNED_IN = "The user sent another message and has not signed in, so this call was not made."
_CLIENT_GONE = "The user sent another message before their app answered this call. It may or may not have taken effect."


def open_interrupt(
    change: SessionChange,
    run: Run,
    kind: InterruptKind,
    request: Json,
    call: CallPart | None,
    id: str | None = None,
    *,
    for_staff: bool = False,
    seconds: float | None = None,
) -> Interrupt:
    """Stores a question of the run's. The caller settles the run afterwards. `seconds` can shorten the wait."""
    interrupt = Interrupt(
        run.tenant_id, id or new_id(), run.session_id, run.owner, run.id, kind, request, change.tick()
    )
    longest = change.backend.config.runs.interrupt_seconds
    interrupt.expires_at = change.now + timedelta(seconds=min(seconds or longest, longest))
    interrupt.for_staff = for_staff
    if call:
        interrupt.message_id, interrupt.part_id = call.message_id, call.id
    put_interrupt(change, interrupt)
    return interrupt


def apply_answer(interrupt: Interrupt, call: CallPart) -> None:
    """Updates a call from its closed interrupt: an approved call goes on, and any other answer is its result."""
    who = "The staff" if interrupt.for_staff else "The user"
    if interrupt.is_from_tool_server:  # which is also told if there is no answer
        call.status = "RUNNING"
    elif interrupt.status == "EXPIRED":
        call.finish("ABORTED", "Nobody answered in time, so this call was not made.")
    elif interrupt.status == "CANCELLED":
        call.finish("ABORTED", f"{who} cancelled this call.")
    elif interrupt.kind == "AUTHORIZATION":
        if "tool" in interrupt.request:  # its server refused the call unmade
            call.status = "RUNNING"
        else:
            call.finish("SUCCEEDED", "The user has signed in.")
    elif interrupt.kind != "APPROVAL":
        call.finish("SUCCEEDED", interrupt.response)
    elif interrupt.approved:
        call.status, call.approved = "RUNNING", True
        if interrupt.arguments is not None:
            call.arguments = interrupt.arguments
    elif (reason := interrupt.response) is None:
        call.finish("DENIED", f"{who} denied this call.")
    else:
        call.finish("DENIED", f"{who} denied this call: {as_text(reason)}")


async def _close(
    change: SessionChange,
    interrupt: Interrupt,
    status: InterruptStatus,
    by: Scope | None = None,
    *,
    cause: str | None = None,
) -> None:
    """Ends an interrupt and resumes its run. `cause` is what the model is told, if it is the server that cancels."""
    interrupt.status = status
    if status != "EXPIRED":
        interrupt.resolved_at = change.now
        if by:
            interrupt.resolved_by, interrupt.resolved_key_id = by.author, by.key_id
            change.session.staff_involved |= interrupt.for_staff
    put_interrupt(change, interrupt)
    if interrupt.overtaken and interrupt.part_id:
        move_on(change, interrupt.part_id)
        return
    run = await get_run(change, interrupt.run_id)
    if interrupt.outside_key:  # a worker may be writing the reply, so it applies the answer itself
        change.tx.signal(CHECK_RUNS_CHANNEL, interrupt.session_id)
    elif run and (loaded := await load_reply(change, run)):
        reply, parts = loaded
        calls = [call for call in calls_among(parts) if call.id == interrupt.part_id]
        for call in calls:
            if cause:
                call.finish("ABORTED", cause)
            else:
                apply_answer(interrupt, call)
        change.put_message(reply, calls)
        if calls and (interrupt.kind, status) == ("CLIENT_TOOL", "RESOLVED"):
            await record_effects(change, calls, settled=True)
    await settle(change, run)


async def end_client_tool_waits(change: SessionChange, *, keep_tools: bool) -> None:
    """Cancels waits for a client's tool or a sign-in, behind which a new message could be stuck for days.

    Unless it is to `keep_tools`, the run loses the client's tools, or its model could call one again and wait anew.
    """
    run = await get_run(change, change.session.head_run_id) if change.session.status == "INTERRUPTED" else None
    if not run:
        return
    for interrupt in await pending_interrupts(change, run):
        if interrupt.kind == "AUTHORIZATION":
            await _close(change, interrupt, "CANCELLED", cause=_NOT_SIGNED_IN)
        elif interrupt.kind == "CLIENT_TOOL" and run.client_tools:
            run.client_tools = run.client_tools if keep_tools else None
            put_run(change, run)
            await _close(change, interrupt, "CANCELLED", cause=_CLIENT_GONE)


def _check_caller(scope: Scope, interrupt: Interrupt) -> None:
    if interrupt.for_staff and not scope.serves_customers:
        raise Forbidden("This approval is for staff, so only they or an admin can answer or cancel it.", field="id")
    if scope.is_staff and not interrupt.for_staff:
        raise Forbidden("This is the customer's to answer, so staff can't answer or cancel it.", field="id")
    if scope.is_staff and interrupt.owner == scope.subject:
        raise Forbidden("Staff can't decide an approval in a session of their own. Ask a colleague.", field="id")


def _check_answer(interrupt: Interrupt, approved: bool | None, response: Json, arguments: Json) -> None:
    if interrupt.kind == "AUTHORIZATION":
        raise BadInput(
            "This interrupt asks to sign in. Use finishSignIn, setCredential or cancelInterrupt.", field="id"
        )
    if interrupt.kind == "APPROVAL" and approved is None:
        raise BadInput("This interrupt asks for approval. Set approved to true or false.", field="approved")
    if interrupt.kind == "QUESTION" and response is None:
        raise BadInput("This interrupt is a question. Give a response, or use cancelInterrupt.", field="response")
    if interrupt.kind != "APPROVAL" and approved is False:
        raise BadInput("Only an approval can be denied. Use cancelInterrupt.", field="approved")
    if arguments is not None and not (interrupt.kind == "APPROVAL" and approved and isinstance(arguments, dict)):
        raise BadInput("arguments must be a JSON object, and go with approved: true.", field="arguments")


def _already_closed(interrupt: Interrupt) -> Conflict:
    how = "resolved with another answer" if interrupt.status == "RESOLVED" else interrupt.status.lower()
    return Conflict(f"This interrupt is already {how}.", field="id")


@screened
async def resolve_interrupt(
    screen: Screen,
    backend: Backend,
    scope: Scope,
    id: str,
    approved: bool | None,
    response: Json,
    arguments: Json = None,
) -> Interrupt:
    check_size(backend.config.limits, response, "response")
    check_size(backend.config.limits, arguments, "arguments")
    obstacle = None
    async with backend.db.transaction() as tx:
        change, interrupt = await lock_session_of(backend, tx, scope, INTERRUPTS, id)
        _check_caller(scope, interrupt)
        answer: tuple[bool | None, Json, Json]
        if interrupt.is_from_tool_server and arguments is None:
            answer = (*checked_answer(interrupt.request, approved, response), arguments)
        else:
            _check_answer(interrupt, approved, response, arguments)
            answer = (approved if interrupt.kind == "APPROVAL" else None, response, arguments)
        answer = (answer[0], *await _screened_answer(screen, change, scope, interrupt, *answer[1:]))
        if interrupt.status == "PENDING" and interrupt.expires_at and interrupt.expires_at <= change.now:
            await _close(change, interrupt, "EXPIRED")
        elif interrupt.status == "PENDING":
            if interrupt.kind == "APPROVAL" and approved and (run := await get_run(change, interrupt.run_id)):
                obstacle = await approval_obstacle(tx, change.session, run, interrupt)
            if obstacle:
                await _close(change, interrupt, "CANCELLED", scope, cause=obstacle)
            else:
                interrupt.approved, interrupt.response, interrupt.arguments = answer
                await _close(change, interrupt, "RESOLVED", scope)
    if obstacle:
        raise Conflict(obstacle, field="id")
    stored = (interrupt.approved, interrupt.response, interrupt.arguments)
    if interrupt.status != "RESOLVED" or fingerprint(stored) != fingerprint(answer):
        raise _already_closed(interrupt)
    return interrupt


async def _screened_answer(
    screen: Screen, change: SessionChange, scope: Scope, interrupt: Interrupt, response: Json, arguments: Json
) -> tuple[Json, Json]:
    """Gives the response and the edited arguments as the guards of the asking run let them pass."""
    run = await get_run(change, interrupt.run_id) if response or arguments is not None else None
    if not (run and (guards := (await bindings_of(change.tx, run)).guards)):
        return response, arguments
    if arguments is not None and not scope.sees_workings and change.backend.guards.beyond_patterns(guards, "arguments"):
        raise Forbidden("Guards have judged these arguments, so only staff can change them.", field="arguments")
    tool = interrupt.request.get("tool")
    if interrupt.kind == "CLIENT_TOOL":
        return screen.passed(change, guards, response, "response", "result", tool), arguments
    return (
        screen.passed(change, guards, response, "response"),
        screen.passed(change, guards, arguments, "arguments", "arguments", tool),
    )


async def close_if_pending(backend: Backend, scope: Scope, id: str, status: InterruptStatus) -> Interrupt:
    async with backend.db.transaction() as tx:
        change, interrupt = await lock_session_of(backend, tx, scope, INTERRUPTS, id)
        _check_caller(scope, interrupt)
        if interrupt.status == "PENDING":
            await _close(change, interrupt, status, scope)
    return interrupt


async def cancel_interrupt(backend: Backend, scope: Scope, id: str) -> Interrupt:
    interrupt = await close_if_pending(backend, scope, id, "CANCELLED")
    if interrupt.status == "RESOLVED":
        raise _already_closed(interrupt)
    return interrupt


async def expire_interrupts(backend: Backend) -> None:
    for tenant, id in await backend.db.fetch(
        f"""SELECT tenant_id, id FROM interrupts WHERE status = 'PENDING' AND expires_at <= now()
        AND {is_here_sql("tenant_id")} ORDER BY expires_at LIMIT 500"""
    ):
        with suppress(NotFound):
            await close_if_pending(backend, Scope.admin(tenant), id, "EXPIRED")


async def undelivered_answers(backend: Backend, run: Run) -> list[Interrupt]:
    """The closed interrupts of an outside agent and its subagents that it has not been told of."""
    records = await backend.db.fetch(
        f"""WITH RECURSIVE family (id) AS (
            SELECT $2::uuid UNION ALL SELECT runs.id FROM family
            JOIN runs ON runs.tenant_id = $1 AND runs.parent_id = family.id AND runs.outside_key IS NOT NULL
        )
        SELECT {INTERRUPTS.columns} FROM family JOIN interrupts ON tenant_id = $1 AND run_id = family.id
        WHERE outside_key IS NOT NULL AND status <> 'PENDING' AND NOT delivered ORDER BY created_at""",
        run.tenant_id,
        run.id,
    )
    return INTERRUPTS.load(records)


async def last_continuation(db: Reader, run: Run, call: CallPart) -> Interrupt | None:
    """The latest question for which this call parked its run."""
    condition = """tenant_id = $1 AND run_id = $2 AND part_id = $3 AND continuation IS NOT NULL
    ORDER BY created_at DESC LIMIT 1"""
    return await INTERRUPTS.read_one(db, condition, run.tenant_id, run.id, call.id)


async def withdraw_questions(change: SessionChange, run: Run, call: CallPart) -> None:
    """Cancels those of a call whose tool has stopped waiting for an answer."""
    for interrupt in await pending_interrupts(change, run):
        if interrupt.part_id == call.id:
            await _close(change, interrupt, "CANCELLED")


async def mark_delivered(change: SessionChange, ids: list[str]) -> None:
    sql = "UPDATE interrupts SET delivered = true WHERE tenant_id = $1 AND id = ANY($2)"
    await change.tx.fetch(sql, change.session.tenant_id, ids)
