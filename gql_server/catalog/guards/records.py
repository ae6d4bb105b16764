"""The record of guards' verdicts. It holds nothing of what they judged, and goes with its session."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from gql_server.base.scope import Scope
from gql_server.catalog.guards.interface import GuardStage
from gql_server.storage.db.database import Reader
from gql_server.storage.db.paging import Listing, by_age
from gql_server.storage.db.tables import Table
from gql_server.storage.db.where import in_tenant

GuardAction = Literal["REWRITE", "BLOCK", "RETRY", "ASK_OWNER", "ASK_STAFF", "FAIL"]

_BATCH = 500


@dataclass(slots=True)
class GuardVerdict:
    tenant_id: str
    id: str
    session_id: str | None
    run_id: str | None
    guard: str
    stage: GuardStage
    action: GuardAction
    tool: str | None
    created_at: datetime


GUARD_VERDICTS = Table("guard_verdicts", GuardVerdict, append_only=True)

_NEWEST_FIRST = by_age("guard verdicts", GUARD_VERDICTS, descending=True)

_STORE = f"""{GUARD_VERDICTS.insert_sql(1)} verdict WHERE session_id IS NULL OR EXISTS (
    SELECT FROM sessions WHERE sessions.tenant_id = verdict.tenant_id AND sessions.id = verdict.session_id FOR KEY SHARE
) ON CONFLICT DO NOTHING"""


async def store_verdicts(db: Reader, verdicts: list[GuardVerdict]) -> None:
    """Stores them outside any change of their session, unless that has been deleted. Safe to repeat."""
    if verdicts:
        await db.fetch(_STORE, await GUARD_VERDICTS.dump_all(verdicts))


def list_verdicts(scope: Scope, session_id: str | None) -> Listing[GuardVerdict]:
    where = in_tenant("guard_verdicts", scope.tenant).also("true" if scope.sees_workings else "false")
    return Listing(_NEWEST_FIRST, where.given("session_id = {}", session_id))


async def purge_verdicts_without_session(db: Reader, before: datetime) -> None:
    sql = f"""DELETE FROM guard_verdicts WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM guard_verdicts WHERE session_id IS NULL AND created_at < $1
        LIMIT {_BATCH} FOR UPDATE SKIP LOCKED
    )) RETURNING id"""
    while len(await db.fetch(sql, before)) == _BATCH:
        pass
