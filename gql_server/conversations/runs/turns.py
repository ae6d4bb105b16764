"""Starts turns: a message and the run that answers it, or another answer to an old one."""

import re
from contextlib import suppress
from dataclasses import asdict, dataclass, replace

from gql_server.base.errors import BadInput, Conflict
from gql_server.base.scope import Scope
from gql_server.base.tracing import span
from gql_server.base.values import fingerprint
from gql_server.catalog.agents.listing import teams_by_id
from gql_server.catalog.usage.budgets import announcing_refusal, budget_refusal
from gql_server.conversations.backend import Backend
from gql_server.conversations.runs.admission import (
    require_agent_in_reach,
    require_budget,
    require_not_taken_over,
    require_queue_room,
)
from gql_server.conversations.runs.callers import caller_of, note_claims
from gql_server.conversations.runs.ending import abort_runs, end_run
from gql_server.conversations.runs.grouped_sends import Send, is_plain, lock_for_sends
from gql_server.conversations.runs.queue import claim_at_once
from gql_server.conversations.runs.rows import RUNS, Run
from gql_server.conversations.runs.state import get_run, join_queue, new_run, unfinished_runs
from gql_server.conversations.sessions.addressing import (
    Addressee,
    addressee_of,
    first_agent,
    first_in_reach,
    sender_key_of,
)
from gql_server.conversations.sessions.appending import repeated_message, set_text
from gql_server.conversations.sessions.attachments import attach_files, check_file_count, file_ids_in
from gql_server.conversations.sessions.change import SessionChange, change_from, lock_message, lock_session
from gql_server.conversations.sessions.ids import storing_message
from gql_server.conversations.sessions.inputs import Enqueue, check_content, check_label, check_size, checked_metadata
from gql_server.conversations.sessions.messages import parts_of, read_message
from gql_server.conversations.sessions.rows import Message, Session
from gql_server.conversations.sessions.staff import protect_staff_replies_after, protect_staff_reply
from gql_server.conversations.sessions.store import open_session, read_session
from gql_server.conversations.sessions.tree import new_message, require_in_tree, switch_branch
from gql_server.storage.db.database import Transaction
from gql_server.storage.db.group_commit import GroupFailed, group_transaction

_TOOL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


@dataclass(frozen=True, slots=True)
class Enqueued:
    message: Message
    run: Run
    session: Session


def _check(backend: Backend, sender: Scope, new: Enqueue) -> None:
    backend.enqueue_rates.count(sender)
    limits = backend.config.limits
    check_size(limits, new.content, "content")
    check_file_count(limits, new.file_ids)
    if not (new.file_ids or new.replaces_id):
        check_content(limits, new.content)
    check_label(new.channel, "channel")
    check_label(new.sender, "sender")
    checked_metadata(limits, new.metadata)
    checked_metadata(limits, new.context, "context")
    check_size(limits, new.client_tools, "clientTools")
    names = [tool.name for tool in new.client_tools or ()]
    if len(set(names)) < len(names) or not all(map(_TOOL_NAME.fullmatch, names)):
        raise BadInput("Each client tool needs its own name of 1 to 64 letters, digits, _ or -.", field="clientTools")
    if not all(isinstance(tool.parameters, dict | None) for tool in new.client_tools or ()):
        raise BadInput("A client tool's parameters must be a JSON Schema object.", field="clientTools")


async def _session_for_sender(
    backend: Backend, tx: Transaction, scope: Scope, new: Enqueue, addressee: Addressee
) -> SessionChange:
    """The session that the sender has on this channel with this agent, or else a new one."""
    sender_key = None
    if new.sender is not None:
        sender_key = sender_key_of(addressee.agent_id, new.channel, new.sender)
        await tx.lock("sender", scope.tenant, scope.subject, sender_key)
        if id := await tx.fetchval(
            "SELECT id FROM sessions WHERE tenant_id = $1 AND owner = $2 AND sender_key = $3 FOR NO KEY UPDATE",
            scope.tenant,
            scope.subject,
            sender_key,
        ):
            return await lock_session(backend, tx, scope, id)
    change = await open_session(backend, tx, scope.tenant, scope.subject)
    change.session.agent_ids, change.session.sender_key = [addressee.agent_id], sender_key
    return change


async def _lock_replaced(
    backend: Backend, tx: Transaction, scope: Scope, id: str, session_id: str | None
) -> tuple[SessionChange, Message]:
    change, replaced = await lock_message(backend, tx, scope, id, "replacesId")
    if session_id not in (None, replaced.session_id):
        raise BadInput("replacesId is a message of another session than sessionId.", field="replacesId")
    if replaced.role != "USER":
        raise BadInput("Only a user message can be replaced. For a reply, use regenerateMessage.", field="replacesId")
    require_in_tree(replaced, "replacesId")
    return change, replaced


def _note_person(session: Session, scope: Scope, new: Enqueue) -> None:
    if session.last_turn or session.memory_key is not None:
        return
    session.memory_key = new.memory_key
    # An API key that names nobody may be working for anybody, so such a session shares no memory.
    if scope.key_id and not (session.owner or session.person_key):
        session.memory_key = session.id


def _new_turn(change: SessionChange, addressee: Addressee) -> Run:
    change.session.last_turn += 1
    run = new_run(change, "TURN", addressee.name, change.session.last_turn)
    run.agent_id, run.provider = addressee.agent_id, addressee.provider
    return run


async def _team_of_turn(change: SessionChange, addressee: Addressee) -> str | None:
    """A session keeps the first team that is addressed through its own agent, for later messages to any member."""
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


def _input_hash(scope: Scope, new: Enqueue) -> str:
    return fingerprint(["enqueue", scope.subject, new]) if new.id else ""


async def enqueue_message(backend: Backend, scope: Scope, new: Enqueue) -> Enqueued:
    with span("enqueueMessage", {"gql.tenant": scope.tenant}, "PRODUCER"):
        _check(backend, scope, new)
        if is_plain(new):
            with suppress(GroupFailed):
                async with group_transaction(backend.db, lock_for_sends, Send(scope, new)) as seat:
                    if seat:
                        tx, (record, addressee) = seat
                        return await _add_turn(change_from(backend, tx, record), scope, new, addressee, [])
        async with announcing_refusal(backend.db, backend.config), storing_message(backend.db) as tx:
            return await _start_turn(backend, tx, scope, new, scheduled=False)


async def start_scheduled_turn(backend: Backend, tx: Transaction, scope: Scope, new: Enqueue) -> Enqueued:
    """The message is the tenant's doing, not the owner's: its agent may be private, and it counts as an admin's."""
    _check(backend, Scope.admin(scope.tenant), new)
    return await _start_turn(backend, tx, scope, new, scheduled=True)


async def _start_turn(backend: Backend, tx: Transaction, scope: Scope, new: Enqueue, *, scheduled: bool) -> Enqueued:
    """Finds and locks all that the message refers to."""
    chooser, limits = Scope.admin(scope.tenant) if scheduled else scope, backend.config.limits
    if repeated := await repeated_message(tx, scope, new.id, _input_hash(scope, new)):
        return await _first_result(tx, scope, repeated)

    change, replaced = None, None
    if new.replaces_id:
        change, replaced = await _lock_replaced(backend, tx, scope, new.replaces_id, new.session_id)
    elif new.session_id:
        change = await lock_session(backend, tx, scope, new.session_id, "sessionId")
    file_ids = new.file_ids or []
    if replaced and new.file_ids is None:
        file_ids = file_ids_in(await parts_of(tx, replaced))
    if replaced and not file_ids:
        check_content(limits, new.content)
    addressee = await addressee_of(tx, chooser, change.session if change else None, new.agent_id, new.content)
    # Asked before a new session is made, so that all is still written in one statement.
    over_budget = await budget_refusal(tx, scope.tenant, change.session.owner if change else scope.subject)
    if change is None:
        change = await _session_for_sender(backend, tx, scope, new, addressee)
        if chooser.is_admin and not change.session.last_turn:
            change.session.granted_agent_ids = change.session.agent_ids

    if scheduled:
        require_not_taken_over(change)
    if over_budget and not change.session.taken_over:
        raise over_budget
    if new.if_busy == "INTERRUPT" and change.session.head_run_id:
        await abort_runs(change, await unfinished_runs(change))
    if replaced:
        change.require_idle()
        await switch_branch(change, replaced.parent_id, asked_by=scope)
    return await _add_turn(change, scope, new, addressee, file_ids)


async def _add_turn(
    change: SessionChange, scope: Scope, new: Enqueue, addressee: Addressee, file_ids: list[str]
) -> Enqueued:
    if new.if_busy == "REJECT":
        change.require_idle()
    require_queue_room(change)
    _note_person(change.session, scope, new)
    run = _new_turn(change, addressee)
    run.team_id = await _team_of_turn(change, addressee)
    run.context = new.context
    note_claims(run, scope)
    run.steers = new.if_busy == "STEER"
    run.client_tools = [asdict(tool) for tool in new.client_tools] if new.client_tools else None
    message = new_message(change, "USER", "QUEUED", new.id)
    message.agent_id, message.run_id, run.prompt_id = addressee.agent_id, run.id, message.id
    message.channel, message.sender = new.channel, new.sender
    message.metadata = {} if new.metadata is None else new.metadata
    message.input_hash = _input_hash(scope, new) or None
    parts = message.parts = set_text(message, new.content) if new.content else []
    await attach_files(change, message, file_ids)
    change.put_message(message, parts)
    await join_queue(change, run, message)
    if change.session.taken_over:
        await end_run(change, run, "COMPLETED")
    # The sender is shown the run as it was queued, whichever worker gets it.
    enqueued = Enqueued(message, replace(run), change.session)
    claim_at_once(change, run, addressee, message)
    return enqueued


async def regenerate_message(backend: Backend, scope: Scope, id: str) -> Run:
    """The original stays selected until the new reply's first output, so a run that fails early hides nothing."""
    backend.enqueue_rates.count(scope)
    async with announcing_refusal(backend.db, backend.config), backend.db.transaction() as tx:
        change, original = await lock_message(backend, tx, scope, id)
        if original.role != "ASSISTANT":
            raise BadInput("Only a reply can be regenerated. To resend a message, use replacesId.", field="id")
        require_in_tree(original)
        protect_staff_reply(scope, original)
        require_not_taken_over(change)
        change.require_idle()
        await require_budget(change)
        if original.parent_id is None:
            raise Conflict("Nothing comes before this reply, so there is nothing to answer again.", field="id")
        if not original.selected:
            await switch_branch(change, original.id, with_continuation=True, asked_by=scope)
        await protect_staff_replies_after(change, scope, original.sequence or 0)

        earlier = await get_run(change, original.run_id)
        was_handed_off = bool(earlier and earlier.handoff_text)
        if not was_handed_off:
            await require_agent_in_reach(change, scope, original.agent_id)
        agent_ids = [original.agent_id] if original.agent_id else []
        # A teammate was chosen by the agent that handed off to it, and may be private.
        addressee = await first_in_reach(tx, Scope.admin(scope.tenant), None, agent_ids) if was_handed_off else None
        addressee = addressee or await first_agent(tx, scope, change.session, agent_ids + change.session.agent_ids)
        run = _new_turn(change, addressee)
        run.regenerates_id = original.id
        prompt = await read_message(tx, scope.tenant, original.in_reply_to_id)
        run.prompt_id = prompt.id if prompt and prompt.role == "USER" else None
        if earlier:
            run.team_id, run.handoff_text, run.client_tools = (
                earlier.team_id,
                earlier.handoff_text,
                earlier.client_tools,
            )
            caller = await caller_of(tx, change.session, earlier)
            # A context is erased with the message that a run answers, so only such a run may hold a copy.
            run.claims, run.context = caller.claims or None, caller.untrusted_context if run.prompt_id else None
        note_claims(run, scope)
        await join_queue(change, run, prompt)
    return run
