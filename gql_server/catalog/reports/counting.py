"""Adds outcomes to the daily sums, in the background, and passes them on to rollouts and to labelling."""

import asyncio
from functools import partial

from gql_server.base.config import Config
from gql_server.base.upkeep import UpkeepService
from gql_server.catalog.reports.labels import sample_sessions
from gql_server.catalog.reports.rows import COUNTS, OUTCOMES, TROUBLE_CHANNEL
from gql_server.catalog.reports.watching import watch_rollouts
from gql_server.storage.db.away import is_here_sql
from gql_server.storage.db.database import Database
from gql_server.storage.db.listener import Listener

_BATCH = 1_000

_COUNT = f"""
WITH taken AS (
    DELETE FROM agent_outcomes WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM agent_outcomes WHERE {is_here_sql("tenant_id")} LIMIT {_BATCH}
    )) RETURNING *
), added AS (
    INSERT INTO agent_days (tenant_id, agent_id, day, version, {", ".join(COUNTS)})
    SELECT tenant_id, agent_id, (happened_at AT TIME ZONE 'UTC')::date, version,
        {", ".join(f"sum({count})" for count in COUNTS)}
    FROM taken GROUP BY 1, 2, 3, 4
    ON CONFLICT (tenant_id, agent_id, day, version) DO UPDATE SET
        {", ".join(f"{count} = agent_days.{count} + EXCLUDED.{count}" for count in COUNTS)}
)
SELECT {OUTCOMES.columns} FROM taken agent_outcomes ORDER BY happened_at"""


def outcome_counting(db: Database, listener: Listener, config: Config) -> UpkeepService:
    trouble, every = asyncio.Event(), config.retention.interval_seconds
    listener.on(TROUBLE_CHANNEL, lambda _: trouble.set())
    return UpkeepService("count_outcomes", partial(count_outcomes, db, config), every, trouble, longest_pause=60)


async def count_outcomes(db: Database, config: Config) -> None:
    while await db.fetch("SELECT FROM agent_outcomes LIMIT 1"):
        async with db.transaction() as tx:
            await tx.lock("outcomes")  # one process at a time, so that rollouts see troubles in their order
            outcomes = OUTCOMES.load(await tx.fetch(_COUNT))
            await sample_sessions(tx, outcomes)
            await watch_rollouts(tx, config, outcomes)
        if len(outcomes) < _BATCH:
            return
