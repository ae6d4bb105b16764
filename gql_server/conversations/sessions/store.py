"""Makes, edits and deletes sessions."""

from dataclasses import asdict, replace
from typing import Any

from gql_server.base.errors import BadInput, Forbidden, LimitExceeded, NotFound
from gql_server.base.sandboxes import is_sandbox
from gql_server.base.scope import Scope, is_guest
from gql_server.base.values import new_id
from gql_server.catalog.agents.listing import teams_by_id
from gql_server.catalog.agents.serving import served_agents
from gql_server.catalog.auth.guests import lock_unclaimed
from gql_server.catalog.knowledge.audiences import checked_groups
from gql_server.conversations.backend import Backend
from gql_server.conversations.sessions.addressing import default_agent
from gql_server.conversations.sessions.change import SessionChange, change_session
from gql_server.conversations.sessions.inputs import NewSession, check_label, check_size, checked_metadata
from gql_server.conversations.sessions.paths import checked_paths
from gql_server.conversations.sessions.quotations import forget_search_hits
from gql_server.conversations.sessions.repeats import SentInput
from gql_server.conversations.sessions.rows import SESSIONS, Session
from gql_server.conversations.sessions.screening import Screen, guards_in, screened
from gql_server.storage.db.database import Reader, Transaction
from gql_server.storage.db.ids import id_conflict, reserve_id
from gql_server.storage.db.where import TENANT_WIDE

# Carries a session's id: its workers check their leases and their interrupts at once.
CHECK_RUNS_CHANNEL = "gql_check_runs"


async def read_session(db: Reader, scope: Scope, id: str) -> Session | None:
    condition = "tenant_id = $1 AND id = $2 AND ($3::text IS NULL OR owner = $3)"
    return await SESSIONS.read_one(db, condition, scope.tenant, id, scope.owner)


async def open_session(
    backend: Backend, tx: Transaction, tenant: str, owner: str, id: str | None = None
) -> SessionChange:
    """Starts a new session. An id from a client must have been reserved."""
    if is_guest(owner) and not is_sandbox(tenant):
        await _require_room_for_guest(backend, tx, tenant, owner)
    now = await tx.fetchval("SELECT clock_timestamp()")
    return SessionChange.of_new(backend, tx, Session(tenant, id or new_id(), owner, now, now, now))


async def _require_room_for_guest(backend: Backend, tx: Transaction, tenant: str, owner: str) -> None:
    await lock_unclaimed(tx, tenant, owner)
    limit = backend.config.limits.sessions_per_guest
    sql = f"SELECT count(*) FROM sessions WHERE tenant_id = $1 AND owner = $2 AND {TENANT_WIDE}"
    if await tx.fetchval(sql, tenant, owner) >= limit:
        raise LimitExceeded(f"A guest can have {limit} sessions (limits.sessions_per_guest). Delete one, or sign in.")


async def repeated_session(tx: Transaction, scope: Scope, id: str | None, sent: SentInput) -> Session | None:
    """The session that the same input made before; None if the id is free."""
    if id is None or await reserve_id(tx, scope.tenant, id):
        return None
    session = await read_session(tx, scope, id)
    if session is None or not sent.has_hash(session.input_hash):
        raise id_conflict()
    return session


async def _apply(screen: Screen, change: SessionChange, scope: Scope, changes: dict[str, Any]) -> None:
    session, config = change.session, change.backend.config
    if "title" in changes:
        check_label(changes["title"], "title")
        session.title, session.title_message_id = changes["title"], None
        change.tx.put(SESSIONS, session)  # also where the title stays the same, and no event is sent
    if "goal" in changes:
        check_size(config.limits, changes["goal"], "goal")
        session.goal = changes["goal"]
    if "metadata" in changes:
        session.metadata = checked_metadata(config.limits, changes["metadata"])
    if "accessible_paths" in changes:
        session.accessible_paths = checked_paths(config, scope, changes["accessible_paths"] or [])
    if "archived" in changes:
        session.archived = changes["archived"]
    if "instructions" in changes:
        _require_admin(scope, "instructions")
        check_size(config.limits, changes["instructions"], "instructions")
        session.instructions = changes["instructions"]
    if "private_metadata" in changes:
        _require_admin(scope, "privateMetadata")
        checked_metadata(config.limits, changes["private_metadata"], "privateMetadata")
        session.private_metadata = changes["private_metadata"]
    if "groups" in changes:
        _require_admin(scope, "groups")
        session.groups = checked_groups(changes["groups"])
    if "agent_ids" in changes:
        await _set_agents(change, scope, list(dict.fromkeys(changes["agent_ids"] or [])))
    await screen_title_and_goal(screen, change, [name for name in ("title", "goal") if changes.get(name)])


async def screen_title_and_goal(screen: Screen, change: SessionChange, given: list[str]) -> None:
    """Has guards judge the title and the goal. `given` names those of the two that a caller has just set."""
    guards = await guards_in(change) if given else []
    for name in given:
        setattr(change.session, name, screen.passed(change, guards, getattr(change.session, name), name))


def _require_admin(scope: Scope, field: str) -> None:
    if not scope.is_admin:
        raise Forbidden(f"Only an admin can set a session's {field}.", field=field)


async def _set_agents(change: SessionChange, scope: Scope, ids: list[str]) -> None:
    session = change.session
    if ids:
        agents = await served_agents(change.tx, scope.tenant, session.recipient, ids)
        if sum(scope.is_admin or session.admits(agent, scope.only_agents) for agent in agents) < len(ids):
            raise NotFound("agent", field="agentIds")
    elif default := await default_agent(change.tx, scope):
        ids = [default.agent_id]
    session.agent_ids = ids
    if scope.is_admin:
        session.granted_agent_ids = ids


@screened
async def create_session(screen: Screen, backend: Backend, scope: Scope, new: NewSession) -> Session:
    check_label(new.owner, "owner")
    if new.owner not in (None, scope.subject) and not scope.is_admin:
        raise Forbidden("Only an admin can make a session for someone else.", field="owner")
    if new.uses_drafts:
        _require_admin(scope, "usesDrafts")
        if new.owner is not None:
            raise BadInput("A chat with drafts can't have an owner, because no customer may meet one.", field="owner")
    owner = "" if new.uses_drafts else new.owner or scope.subject
    sent = SentInput(
        whole=[scope.subject, new],
        judged=[new.title, new.goal],
        rest=[scope.subject, replace(new, title=None, goal=None)],
    )
    async with backend.db.transaction() as tx:
        if repeated := await repeated_session(tx, scope, new.id, sent):
            return repeated
        change = await open_session(backend, tx, scope.tenant, owner, new.id)
        if new.uses_drafts:
            change.session.test_kind, change.session.memory_key = "DRAFT", change.session.id
        changes = {name: value for name, value in asdict(new).items() if value is not None}
        changes.setdefault("agent_ids", [])
        if new.team_id:
            if not (team := (await teams_by_id(tx, scope, [new.team_id])).get(new.team_id)):
                raise NotFound("team", field="teamId")
            change.session.team_id, changes["agent_ids"] = team.id, [team.leader_id, *changes["agent_ids"]]
        await _apply(screen, change, scope, changes)
        change.session.input_hash = sent.hash_after(screen.rewriters)
    return change.session


@screened
async def update_session(screen: Screen, backend: Backend, scope: Scope, id: str, changes: dict[str, Any]) -> Session:
    """Edits a session. `changes` holds attributes of `Session`; None clears one."""
    async with change_session(backend, scope, id) as change:
        await _apply(screen, change, scope, changes)
    return change.session


async def erase_session(change: SessionChange) -> None:
    """Deletes a locked session. Its runs go with it, and so their workers lose their leases."""
    await change.tx.fetch(
        """WITH text AS (DELETE FROM deltas WHERE tenant_id = $1 AND session_id = $2)
        DELETE FROM sessions WHERE tenant_id = $1 AND id = $2""",
        *change.key,
    )
    change.emit("SESSION_DELETED")
    if change.session.head_run_id:
        change.tx.signal(CHECK_RUNS_CHANNEL, change.session.id)


async def delete_session(backend: Backend, scope: Scope, id: str) -> None:
    async with change_session(backend, scope, id) as change:
        await forget_search_hits(change)
        await erase_session(change)
