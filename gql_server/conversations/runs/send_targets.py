"""Finds and locks what a send refers to: its session, its agent and its owner's budget. `admission` has the rules."""

from typing import NamedTuple

import orjson

from gql_server.base.scope import Scope
from gql_server.catalog.agents.serving import RECIPIENT_OF_SESSION
from gql_server.catalog.usage.budgets import Budget, BudgetExceeded, budget_refusal
from gql_server.conversations.backend import Backend
from gql_server.conversations.runs.rows import RunTrigger
from gql_server.conversations.sessions.addressing import (
    Addressee,
    addressee_of,
    first_in_reach_sql,
    leading_handle,
    sender_key_of,
)
from gql_server.conversations.sessions.attachments import file_ids_in
from gql_server.conversations.sessions.change import (
    SESSION_WIDTH,
    SessionChange,
    change_from,
    lock_message,
    lock_session,
    one_for_each_session,
    timed,
)
from gql_server.conversations.sessions.inputs import Enqueue
from gql_server.conversations.sessions.messages import parts_of
from gql_server.conversations.sessions.rows import SESSIONS, Message
from gql_server.conversations.sessions.store import open_session
from gql_server.storage.db.database import Record, Transaction
from gql_server.storage.db.group_commit import LARGEST_MEMBER
from gql_server.storage.db.ids import reserve_free_ids

_ADDRESSEE = first_in_reach_sql(
    tenant="asked.tenant",
    granted="CASE WHEN asked.owner IS NOT NULL THEN sessions.granted_agent_ids END",
    recipient=RECIPIENT_OF_SESSION,
    agent_ids="CASE WHEN asked.agent IS NULL THEN sessions.agent_ids ELSE ARRAY[asked.agent] END",
)

_LOCK = timed(f"""
SELECT {SESSIONS.columns}, addressee.*, exceeded_budget(sessions.tenant_id, sessions.owner), place
FROM unnest($1::text[], $2::text[], $3::uuid[], $4::uuid[])
    WITH ORDINALITY asked (tenant, owner, session, agent, place), LATERAL (
    SELECT * FROM sessions WHERE tenant_id = asked.tenant AND id = asked.session
    AND (asked.owner IS NULL OR owner = asked.owner) FOR NO KEY UPDATE SKIP LOCKED
) sessions, LATERAL ({_ADDRESSEE}) addressee""")


class Send(NamedTuple):
    scope: Scope
    new: Enqueue
    trigger: RunTrigger = "MESSAGE"

    @property
    def authority(self) -> Scope:
        """Whose rights and rate apply. The server's own message is the tenant's doing, so its agent may be private."""
        return self.scope if self.trigger == "MESSAGE" else Scope.admin(self.scope.tenant)


class SendTarget(NamedTuple):
    change: SessionChange
    addressee: Addressee
    over_budget: BudgetExceeded | None
    file_ids: list[str]
    replaced: Message | None = None


async def lock_target(backend: Backend, tx: Transaction, send: Send) -> SendTarget:
    """Locks the send's session, which it makes if need be, and reads the rest."""
    scope, new = send.scope, send.new
    change, replaced = None, None
    if new.replaces_id:
        change, replaced = await lock_message(backend, tx, scope, new.replaces_id, "replacesId")
    elif new.session_id:
        change = await lock_session(backend, tx, scope, new.session_id, "sessionId")
    file_ids = file_ids_in(await parts_of(tx, replaced)) if replaced and new.file_ids is None else new.file_ids or []
    addressee = await addressee_of(tx, send.authority, change.session if change else None, new.agent_id, new.content)
    # Asked before a new session is made, so that all is still written in one statement.
    over_budget = await budget_refusal(tx, scope.tenant, change.session.owner if change else scope.subject)
    if change is None:
        change = await _session_for_sender(backend, tx, scope, new, addressee)
        if send.authority.is_admin and not change.session.last_turn:
            change.session.granted_agent_ids = change.session.agent_ids
        if addressee.has_rollout and not scope.subject:  # without an owner, it is the session that decides the version
            served = await addressee_of(tx, send.authority, change.session, addressee.agent_id)
            addressee = served._replace(team_id=addressee.team_id)
    return SendTarget(change, addressee, over_budget, file_ids, replaced)


async def target_in(change: SessionChange, send: Send) -> SendTarget:
    """Makes a target of a session that is already locked, for a send without files that no budget refuses."""
    addressee = await addressee_of(change.tx, send.authority, change.session, send.new.agent_id)
    return SendTarget(change, addressee, None, [])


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


def fits_a_group(send: Send) -> bool:
    """Whether it only adds a short text to a session that exists, so that `lock_targets` reads all that it needs."""
    new = send.new
    does_more = new.replaces_id or new.file_ids or new.if_busy == "INTERRUPT" or leading_handle(new.content)
    if does_more or not new.session_id or send.scope.only_agents is not None:
        return False
    size = len(new.content) + len(orjson.dumps([new.metadata, new.context, new.model_context, new.client_tools]))
    return size <= LARGEST_MEMBER and new.client_state is None


async def lock_targets(tx: Transaction, sends: list[Send]) -> list[Record | None]:
    """Locks a group's sessions in one statement. Leaves out a send whose id is taken or whose agent is not found."""
    free_ids = await reserve_free_ids(tx, [(scope.tenant, new.id) for scope, new, _ in sends if new.id])
    asked = [(scope.tenant, scope.owner, new.session_id, new.agent_id) for scope, new, _ in sends]
    records = one_for_each_session(await tx.fetch(_LOCK, *zip(*asked, strict=True)), len(sends))
    found: list[Record | None] = []
    for (scope, new, _), record in zip(sends, records, strict=True):
        found.append(record if new.id is None or (scope.tenant, new.id) in free_ids else None)
        free_ids.discard((scope.tenant, new.id))
    return found


def target_from(backend: Backend, tx: Transaction, record: Record) -> SendTarget:
    """Makes a target of a record of `lock_targets`."""
    change, budget = change_from(backend, tx, record), record[-3]
    over_budget = BudgetExceeded(change.session.tenant_id, Budget.from_state(budget)) if budget else None
    return SendTarget(change, Addressee(*record[SESSION_WIDTH:-3]), over_budget, [])
