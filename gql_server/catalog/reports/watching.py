"""Rolls a rollout back when its new version proves worse."""

from collections import defaultdict
from datetime import timedelta

from gql_server.base.config import Config
from gql_server.catalog.agents.handles import lock_roster
from gql_server.catalog.agents.rollouts import end_rollout, running_rollout
from gql_server.catalog.agents.rows import Rollout
from gql_server.catalog.audit.entries import AUDIT_ENTRIES, Actor
from gql_server.catalog.reports.evidence import TROUBLES, RunCounts, Troubled, TroubleKind, reason_to_roll_back
from gql_server.catalog.reports.rows import Increment, recipient_digest
from gql_server.storage.db.database import Reader, Transaction
from gql_server.storage.webhooks.events import notify_webhooks

# How far before a rollout the old version's runs still tell whether it works.
_LOOK_BACK = timedelta(days=1)

_NOTE_TROUBLES = """INSERT INTO rollout_troubles (tenant_id, agent_id, percent, kind, recipient, with_new_version)
SELECT $1, $2, $3, * FROM unnest($4::text[], $5::text[], $6::boolean[]) ON CONFLICT DO NOTHING"""

_TROUBLED = """SELECT kind, percent,
    count(*) FILTER (WHERE with_new_version), count(*) FILTER (WHERE NOT with_new_version)
FROM rollout_troubles WHERE tenant_id = $1 AND agent_id = $2 GROUP BY kind, percent ORDER BY kind"""

_RUNS = """SELECT coalesce(sum(completed_runs), 0)::bigint, coalesce(sum(failed_runs), 0)::bigint FROM agent_days
WHERE tenant_id = $1 AND agent_id = $2 AND version = $3 AND day >= $4"""


async def watch_rollouts(tx: Transaction, config: Config, outcomes: list[Increment]) -> None:
    """Takes in outcomes that have just been added to the sums, oldest first."""
    troubles = defaultdict[tuple[str, str], list[tuple[TroubleKind, Increment]]](list)
    for outcome in outcomes:
        for kind in TROUBLES:
            if getattr(outcome, kind) > 0:
                troubles[outcome.tenant_id, outcome.agent_id].append((kind, outcome))
    for (tenant, agent_id), found in sorted(troubles.items()):
        if not await running_rollout(tx, tenant, agent_id):
            continue
        await lock_roster(tx, tenant)
        if rollout := await running_rollout(tx, tenant, agent_id):
            await _note_troubles(tx, rollout, found)
            if reason := await _reason(tx, rollout):
                await _roll_back(tx, config, rollout, reason)


async def _note_troubles(tx: Transaction, rollout: Rollout, found: list[tuple[TroubleKind, Increment]]) -> None:
    if rows := [
        (kind, outcome.recipient, outcome.version == rollout.version)
        for kind, outcome in found
        if outcome.version in (rollout.version, rollout.base_version) and outcome.happened_at >= rollout.started_at
    ]:
        await tx.fetch(_NOTE_TROUBLES, rollout.tenant_id, rollout.agent_id, rollout.percent, *zip(*rows, strict=True))


async def _reason(tx: Transaction, rollout: Rollout) -> str | None:
    agent, since = (rollout.tenant_id, rollout.agent_id), (rollout.started_at - _LOOK_BACK).date()
    troubled = defaultdict[TroubleKind, list[Troubled]](list)
    for kind, *counts in await tx.fetch(_TROUBLED, *agent):
        troubled[kind].append(Troubled(*counts))
    (new,) = await tx.fetch(_RUNS, *agent, rollout.version, since)
    (old,) = await tx.fetch(_RUNS, *agent, rollout.base_version, since)
    return reason_to_roll_back(troubled, RunCounts(*new), RunCounts(*old))


async def _roll_back(tx: Transaction, config: Config, rollout: Rollout, reason: str) -> None:
    await end_rollout(tx, rollout, "ROLLED_BACK", reason)
    details: dict[str, str | int] = {"agentId": rollout.agent_id, "version": rollout.version, "reason": reason}
    notify_webhooks(tx, config, "rollout.rolled_back", rollout.tenant_id, "", details=details)
    tx.put(AUDIT_ENTRIES, Actor(rollout.tenant_id, "server").entry("rollBackAgent", rollout.agent_id, None, None))


async def forget_troubles_of(db: Reader, tenant: str, owner: str) -> None:
    """Leaves the owner's outcomes and troubles as counts that belong to nobody."""
    alias = await db.fetchval("SELECT gen_random_uuid()")
    for table in ("agent_outcomes", "rollout_troubles"):
        sql = f"UPDATE {table} SET recipient = $3 WHERE tenant_id = $1 AND recipient = $2"
        await db.fetch(sql, tenant, recipient_digest(owner), alias)
