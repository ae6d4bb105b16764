"""Switching the branch of a long session reads each run a few times, also before Postgres has statistics."""

from gql_server.conversations.sessions.tree import _UPDATE_DROPPED_RUNS
from tests.api.explaining import Explaining

TURNS = 5_000


async def test_dropping_runs_is_linear_before_the_first_analyze(api, seed):
    session, db = seed.session(), api.backend.db
    for table in ("messages", "runs"):
        await db.fetch(f"ALTER TABLE {table} SET (autovacuum_enabled = false)")
    seed.run(session, reply_id=seed.message(session, role="ASSISTANT").id)
    await seed.save()
    for table, changes in {
        "messages": "'sequence', n",
        "runs": "'turn', n, 'root_id', md5(n::text), 'reply_id', md5(n::text)",
    }.items():
        await db.fetch(
            f"""INSERT INTO {table} SELECT copy.* FROM {table}, generate_series(2, {TURNS}) n,
            jsonb_populate_record({table}, jsonb_build_object('id', md5(n::text), {changes})) copy"""
        )
    reader = Explaining(db)
    for kept in (TURNS - 1, TURNS // 2):
        await db.fetch("UPDATE messages SET selected = false WHERE selected AND sequence > $1", kept)
        await reader.fetch(_UPDATE_DROPPED_RUNS, "default", session.id)
        assert reader.rows_read <= TURNS
        assert await db.fetchval("SELECT count(*) FROM runs WHERE dropped") == TURNS - kept
