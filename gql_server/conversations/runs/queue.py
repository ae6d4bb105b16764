"""The queue: finding ready runs, and claiming them. A lane is one tenant's ready runs on one provider.

Lanes take turns, and so do the owners within a lane. One owner's runs are claimed oldest first.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import NamedTuple, get_args

from gql_server.base.scope import Scope
from gql_server.catalog.agents.serving import RECIPIENT_OF_SESSION, served_version_sql
from gql_server.conversations.backend import Backend
from gql_server.conversations.runs.ending import end_run
from gql_server.conversations.runs.replies import Origin
from gql_server.conversations.runs.rows import RUNS, Run, RunStatus
from gql_server.conversations.runs.state import put_run
from gql_server.conversations.sessions.addressing import Addressee
from gql_server.conversations.sessions.change import SESSION_WIDTH, SessionChange, change_from, timed
from gql_server.conversations.sessions.rows import SESSIONS, Message, Session
from gql_server.storage.db.away import is_here_sql
from gql_server.storage.db.database import Reader
from gql_server.storage.db.where import TENANT_WIDE, in_scope


class Lane(NamedTuple):
    tenant: str
    provider: str


@dataclass(frozen=True, slots=True)
class Claim:
    run: Run
    session: Session
    # It waited for a child or an interrupt, and goes on where it was.
    was_parked: bool
    in_a_team: bool
    # Of the message that it answers.
    origin: Origin | None


def _lanes_after(name: str, start: str) -> str:
    """Gives SQL that lists the lanes after `start`, with one index probe for each, however long its backlog."""
    following = """SELECT tenant_id, provider, ready_at FROM runs WHERE ready_at IS NOT NULL
        AND (tenant_id, provider) > ({}) ORDER BY tenant_id, provider, ready_at LIMIT 1"""
    step = following.format(f"{name}.tenant_id, {name}.provider")
    return f"{name} AS (({following.format(start)}) UNION ALL SELECT next.* FROM {name}, LATERAL ({step}) next)"


_LANES = f"""
WITH RECURSIVE {_lanes_after("later", "$1, $2")}, {_lanes_after("earlier", "'', ''")}
SELECT tenant_id, provider, date_part('epoch', ready_at - clock_timestamp())
FROM (SELECT * FROM later UNION ALL SELECT * FROM earlier) lanes
WHERE provider <> ALL($3) AND ready_at < statement_timestamp() + interval '1 second'
AND {is_here_sql("tenant_id")} AND (
    provider = ANY($4)
    OR (SELECT expires_at < now() AND NOT $5 FROM provider_offers WHERE provider = lanes.provider) IS NOT FALSE
) LIMIT 200
"""

_OFFER = """
INSERT INTO provider_offers (provider, expires_at)
SELECT provider, now() + make_interval(secs => $2) FROM unnest($1::text[]) AS provider ORDER BY provider
ON CONFLICT (provider) DO UPDATE SET expires_at = greatest(provider_offers.expires_at, EXCLUDED.expires_at)
"""

# As in the index runs_ready_by_owner.
_READY_AT = "coalesce(runs.ready_at, 'infinity')"
_IS_READY = f"{_READY_AT} < 'infinity' AND {_READY_AT} <= statement_timestamp()"
# So many more owners are looked at than there is room for, in case their sessions are locked.
_SPARE_OWNERS = 10


def _owners(name: str, first: str, every: str) -> str:
    """The lane's owners that have a ready run, by name. One index probe for each, however long their backlog."""
    following = f"""SELECT owner FROM runs WHERE tenant_id = lane.tenant AND provider = lane.provider AND {_IS_READY}
        AND {every} AND {{}} ORDER BY owner, {_READY_AT} LIMIT 1"""
    step = following.format(f"owner > {name}.owner")
    return f"{name} AS (({following.format(first)}) UNION ALL SELECT next.* FROM {name}, LATERAL ({step}) next)"


# Neither lock is waited for, so their order can't deadlock.
_LOCK_READY = timed(f"""
SELECT claimed.*, EXISTS (
    SELECT FROM teams WHERE tenant_id = lane.tenant AND claimed.claimed_agent = ANY (member_ids)
), (
    SELECT {served_version_sql("claimed.recipient", "claimed.test_kind")} FROM agents
    WHERE tenant_id = lane.tenant AND id = claimed.claimed_agent AND NOT deleted
), (
    SELECT ARRAY[channel, sender] FROM messages WHERE tenant_id = lane.tenant AND id = claimed.prompt_id
) FROM unnest($1::text[], $2::text[], $3::integer[], $4::text[]) lane (tenant, provider, quota, last_owner), LATERAL (
    WITH RECURSIVE {_owners("later", "owner > lane.last_owner", "true")},
    {_owners("earlier", "true", "owner <= lane.last_owner")},
    in_turn AS MATERIALIZED (
        SELECT owner FROM (SELECT * FROM later UNION ALL SELECT * FROM earlier) owners
        LIMIT lane.quota + {_SPARE_OWNERS}
    )
    SELECT own.* FROM in_turn, LATERAL (
        SELECT {SESSIONS.columns}, {RUNS.columns}, runs.agent_id AS claimed_agent,
            {RECIPIENT_OF_SESSION[0]} AS recipient
        FROM runs, LATERAL (
            SELECT * FROM sessions WHERE tenant_id = runs.tenant_id AND id = runs.session_id
            FOR NO KEY UPDATE SKIP LOCKED
        ) sessions
        WHERE runs.tenant_id = lane.tenant AND runs.provider = lane.provider AND runs.owner = in_turn.owner
            AND {_IS_READY}
        ORDER BY {_READY_AT} LIMIT greatest(lane.quota / (SELECT count(*) FROM in_turn), 1)
        FOR NO KEY UPDATE OF runs SKIP LOCKED
    ) own LIMIT lane.quota
) claimed""")


async def offer_providers(db: Reader, providers: Sequence[str], seconds: float) -> None:
    """Announces this worker's providers. For that long, workers that lack them leave their runs alone."""
    await db.fetch(_OFFER, providers, seconds)


async def lanes_after(
    db: Reader, last: Lane, full_providers: list[str], own_providers: Sequence[str] = (), just_started: bool = False
) -> dict[Lane, float]:
    """Lanes that are ready, or will be before the next poll, in turn after `last`; each with the seconds to wait.

    A lane of another provider is included only if no worker offers it, so that its runs fail and say why. A worker
    that has `just_started` respects expired offers too, because the others may be starting as well.
    """
    records = await db.fetch(_LANES, *last, full_providers, own_providers, just_started)
    return {Lane(tenant, provider): wait for tenant, provider, wait in records}


async def claim_runs(
    backend: Backend,
    quotas: dict[Lane, int],
    last_owners: Mapping[Lane, str] | None = None,
    worker_key: int | None = None,
) -> list[Claim]:
    """Shares each lane's quota among its owners, beginning after the one that was served last. Some may be left."""
    claims = []
    changes: dict[tuple[str, str], SessionChange] = {}
    async with backend.db.transaction() as tx:
        records = await tx.fetch(
            _LOCK_READY,
            [lane.tenant for lane in quotas],
            [lane.provider for lane in quotas],
            list(quotas.values()),
            [(last_owners or {}).get(lane, "") for lane in quotas],
        )
        for record in records:
            *run_columns, _, _, in_a_team, agent_version, origin, _ = record[SESSION_WIDTH:]
            run = tx.track(RUNS, Run(*run_columns))
            key = run.tenant_id, run.session_id
            change = changes[key] = changes.get(key) or change_from(backend, tx, record)
            if agent_version is None:
                await end_run(change, run, "ABORTED")
                continue
            claims.append(Claim(run, change.session, run.status == "RUNNING", in_a_team, origin and Origin(*origin)))
            _lease(change, run, agent_version, worker_key)
    return claims


def claim_at_once(change: SessionChange, run: Run, addressee: Addressee, prompt: Message) -> None:
    """Gives a new run that is ready to this process's worker, if that has room, so that it never waits in the queue."""
    claim = Claim(run, change.session, False, addressee.in_a_team, Origin(prompt.channel, prompt.sender))
    if run.ready_at and (worker := change.backend.local_worker) and worker.take_new_run(change.tx, claim):
        _lease(change, run, addressee.version, worker.key)


def _lease(change: SessionChange, run: Run, agent_version: int, worker_key: int | None) -> None:
    run.status, run.started_at = "RUNNING", run.started_at or change.now
    run.agent_version = run.agent_version or agent_version
    run.attempt += not run.resumes
    run.lease_number += 1
    run.resumes, run.ready_at, run.worker_key = False, None, worker_key
    run.lease_expires_at = change.now + timedelta(seconds=change.backend.config.runs.lease_seconds)
    put_run(change, run)


async def queue_counts(db: Reader, scope: Scope) -> dict[RunStatus, int]:
    where = in_scope("runs", scope).also(TENANT_WIDE)
    records = await db.fetch(f"SELECT status, count(*) FROM runs WHERE {where.sql} GROUP BY status", *where.args)
    return dict.fromkeys(get_args(RunStatus), 0) | {record[0]: record[1] for record in records}


async def queue_health(db: Reader) -> tuple[int, float]:
    """How many runs wait for a worker, and for how many seconds the oldest has."""
    (record,) = await db.fetch(
        "SELECT count(*), coalesce(date_part('epoch', now() - min(ready_at)), 0) FROM runs WHERE ready_at <= now()"
    )
    return record[0], record[1]
