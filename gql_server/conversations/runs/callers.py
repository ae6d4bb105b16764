"""For whom a run works, as its tools, its instructions and outside agents are told."""

from dataclasses import dataclass, field
from typing import Any

from gql_server.base.sandboxes import real_tenant
from gql_server.base.scope import Scope
from gql_server.base.values import Json
from gql_server.catalog.knowledge.audiences import Searcher
from gql_server.conversations.runs.rows import Run
from gql_server.conversations.sessions.rows import Session
from gql_server.storage.db.database import Reader

_ITS_TURN = "tenant_id = $1 AND session_id = $2 AND turn = $3 AND hop = 0 AND parent_id IS NULL"


@dataclass(frozen=True, slots=True, kw_only=True)
class RunCaller:
    tenant: str
    # The session's owner. It is empty in a session that an admin made for no user.
    owner: str
    session_id: str
    run_id: str
    # The claims of the owner's token that `auth.jwt.tool_claims` lists.
    claims: dict[str, Any] = field(default_factory=dict)
    # The session's `privateMetadata`, which only an admin can set.
    private_metadata: Any = None
    # The message's `context`. Its sender can put anything there.
    untrusted_context: Any = None

    def for_another_server(self, send_caller: bool | None) -> dict[str, Json]:
        """What a tool server or an AG-UI agent is told, by its `send_caller`. Unset, that is only the ids."""
        if send_caller is None:
            return self._ids()
        return self.as_json() if send_caller else {}

    def _ids(self) -> dict[str, Json]:
        tenant = real_tenant(self.tenant)
        return {"tenant": tenant, "owner": self.owner, "sessionId": self.session_id, "runId": self.run_id}

    def as_json(self) -> dict[str, Json]:
        return {
            **self._ids(),
            "claims": self.claims,
            "privateMetadata": self.private_metadata,
            "untrustedContext": self.untrusted_context,
        }


def note_claims(run: Run, scope: Scope) -> None:
    """Copies the owner's claims and groups to the run. An admin in a user's session does not lend their own."""
    if scope.subject == run.owner:
        run.claims, run.token_groups = scope.claims or None, list(scope.groups) or None


async def token_groups_of(db: Reader, run: Run) -> list[str]:
    """Reads the groups in the owner's token. Subagents and hand-offs have those of their turn."""
    if run.kind == "TURN":
        return run.token_groups or []
    sql = f"SELECT token_groups FROM runs WHERE {_ITS_TURN}"
    return await db.fetchval(sql, run.tenant_id, run.session_id, run.turn) or []


async def searcher_of(db: Reader, run: Run) -> Searcher:
    """Gives the run's groups and owner. The session is read anew, so a group that is taken away counts at once."""
    sql = "SELECT groups FROM sessions WHERE tenant_id = $1 AND id = $2"
    of_session = await db.fetchval(sql, run.tenant_id, run.session_id) or []
    return Searcher([*of_session, *await token_groups_of(db, run)], run.owner)


async def caller_of(db: Reader, session: Session, run: Run) -> RunCaller:
    """Gives whom the run works for. Subagents and hand-offs work for whoever began their turn."""
    claims, context = run.claims, run.context
    if run.kind != "TURN":
        sql = f"SELECT claims, context FROM runs WHERE {_ITS_TURN}"
        claims, context = next(iter(await db.fetch(sql, run.tenant_id, run.session_id, run.turn)), (None, None))
    return RunCaller(
        tenant=run.tenant_id,
        owner=run.owner,
        session_id=run.session_id,
        run_id=run.id,
        claims=claims or {},
        private_metadata=session.private_metadata,
        untrusted_context=context,
    )
