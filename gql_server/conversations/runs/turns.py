"""Starts turns: stores a message, and queues the run that answers it."""

from dataclasses import asdict, dataclass, replace
from functools import partial

from gql_server.base.errors import Conflict
from gql_server.base.scope import Scope
from gql_server.base.tracing import span
from gql_server.catalog.agents.listing import teams_by_id
from gql_server.catalog.usage.budgets import announcing_refusal
from gql_server.conversations.backend import Backend
from gql_server.conversations.runs.admission import admit_send, check_input, screen_send
from gql_server.conversations.runs.callers import note_claims
from gql_server.conversations.runs.ending import end_run
from gql_server.conversations.runs.queue import claim_at_once
from gql_server.conversations.runs.rows import RUNS, Run, RunTrigger
from gql_server.conversations.runs.send_targets import (
    Send,
    SendTarget,
    fits_a_group,
    lock_target,
    lock_targets,
    target_from,
)
from gql_server.conversations.runs.state import join_queue, new_run
from gql_server.conversations.sessions.addressing import Addressee
from gql_server.conversations.sessions.appending import repeated_message, set_text
from gql_server.conversations.sessions.attachments import attach_files
from gql_server.conversations.sessions.change import SessionChange
from gql_server.conversations.sessions.inputs import Enqueue
from gql_server.conversations.sessions.repeats import SentInput
from gql_server.conversations.sessions.rows import Message, Session
from gql_server.conversations.sessions.screening import Screen
from gql_server.conversations.sessions.shared_state import take_client_state
from gql_server.conversations.sessions.store import read_session
from gql_server.conversations.sessions.tree import new_message, switch_branch
from gql_server.storage.db.database import Record, Transaction
from gql_server.storage.db.group_commit import commit_in_group
from gql_server.storage.db.ids import reporting_id_conflict


@dataclass(frozen=True, slots=True)
class Enqueued:
    message: Message
    run: Run
    session: Session


def _set_memory_key(session: Session, scope: Scope, new: Enqueue) -> None:
    if session.last_turn or session.memory_key is not None:
        return
    session.memory_key = new.memory_key
    # An API key that names nobody may be working for anybody, so such a session shares no memory.
    if scope.key_id and not (session.owner or session.person_key):
        session.memory_key = session.id


def new_turn(change: SessionChange, addressee: Addressee, trigger: RunTrigger) -> Run:
    change.session.last_turn += 1
    run = new_run(change, "TURN", addressee.name, change.session.last_turn)
    run.agent_id, run.provider, run.trigger = addressee.agent_id, addressee.provider, trigger
    if change.session.test_kind:  # a test is of the state that it was sent to, whichever worker takes it, and when
        run.agent_version = addressee.version
    return run


async def _team_of_turn(change: SessionChange, addressee: Addressee) -> str | None:
    """Finds the turn's team. A session keeps the first that is addressed through its own agent, for later turns."""
    session = change.session
    if addressee.team_id:
        if session.team_id is None and session.agent_ids[:1] == [addressee.agent_id]:
            session.team_id = addressee.team_id
        return addressee.team_id
    if session.team_id is None:
        return None
    team = (await teams_by_id(change.tx, Scope.admin(session.tenant_id), [session.team_id])).get(session.team_id)
    return team.id if team and addressee.agent_id in team.member_ids else None


async def _first_result(tx: Transaction, scope: Scope, message: Message) -> Enqueued:
    runs = await tx.select(RUNS, "tenant_id = $1 AND id = $2", scope.tenant, message.run_id)
    session = await read_session(tx, scope, message.session_id)
    if not runs or not session or message.deleted:
        raise Conflict("The message with this id was stored, and has since been deleted.", field="id")
    return Enqueued(message, runs[0], session)


def _sent_input(scope: Scope, new: Enqueue) -> SentInput:
    return SentInput(
        whole=["enqueue", scope.subject, new],
        judged=[new.content, new.model_context, new.client_state],
        rest=["enqueue", scope.subject, replace(new, content="", model_context=None, client_state=None)],
    )


async def enqueue_message(backend: Backend, scope: Scope, new: Enqueue) -> Enqueued:
    """Stores a caller's message with its run. A repeat with the same id and input gives the first result."""
    send = Send(scope, new)
    with span("enqueueMessage", {"gql.tenant": scope.tenant}, "PRODUCER"):
        check_input(backend, send)
        async with announcing_refusal(backend.db, backend.config), reporting_id_conflict():
            key = send if fits_a_group(send) else None
            screen = Screen(backend)
            start = partial(_enqueue_unless_repeated, backend, screen, send)
            return await screen.run(partial(commit_in_group, backend.db, lock_targets, key, start))


async def _enqueue_unless_repeated(
    backend: Backend, screen: Screen, send: Send, tx: Transaction, locked: Record | None = None
) -> Enqueued:
    scope, new = send.scope, send.new
    sent = _sent_input(scope, new) if new.id else None
    if sent and not locked and (repeated := await repeated_message(tx, scope, new.id, sent)):
        return await _first_result(tx, scope, repeated)
    target = target_from(backend, tx, locked) if locked else await lock_target(backend, tx, send)
    return await start_turn(send, target, screen, sent)


async def start_turn(
    send: Send, target: SendTarget, screen: Screen | None = None, sent: SentInput | None = None
) -> Enqueued:
    """Admits a send to its locked session, and stores its message and its run.

    A message of the server's own making meets no `screen` of guards, and has no `sent` input to recognise a repeat by.
    """
    await admit_send(send, target)
    if screen:
        send = screen_send(screen, send, target)
    scope, new, change, addressee = send.scope, send.new, target.change, target.addressee
    if target.replaced:
        await switch_branch(change, target.replaced.parent_id, asked_by=scope)
    _set_memory_key(change.session, scope, new)
    if new.client_state is not None:
        await take_client_state(change, new.client_state)
    run = new_turn(change, addressee, send.trigger)
    run.team_id = await _team_of_turn(change, addressee)
    run.context = new.context
    note_claims(run, scope)
    run.steers = new.if_busy == "STEER"
    run.client_tools = [asdict(tool) for tool in new.client_tools] if new.client_tools else None
    is_report = send.trigger == "TOOL_RESULT"
    message = new_message(change, "SYSTEM" if is_report else "USER", "QUEUED", new.id)
    message.agent_id, message.run_id, run.prompt_id = addressee.agent_id, run.id, message.id
    message.channel, message.sender, message.author = new.channel, new.sender, scope.author
    message.metadata = {} if new.metadata is None else new.metadata
    message.model_context = new.model_context
    if target.replaced and new.model_context is None:
        message.model_context = target.replaced.model_context
    message.input_hash = sent.hash_after(screen.rewriters) if screen and sent else None
    parts = message.parts = set_text(message, new.content) if new.content else []
    await attach_files(change, message, target.file_ids)
    change.put_message(message, parts)
    await join_queue(change, run, message)
    if change.session.taken_over:
        await end_run(change, run, "COMPLETED")
    # The sender is shown the run as it was queued, whichever worker gets it.
    enqueued = Enqueued(message, replace(run), change.session)
    if not is_report:  # further results may join it
        claim_at_once(change, run, addressee, message)
    return enqueued
