import pytest

from gql_server.base.scope import Scope
from gql_server.catalog.usage.totals import totals_of
from gql_server.testing.postgres import sql
from tests.support.servers import running_server
from tests.support.usage import count_now, usage
from tests.upgrades.release import KEEP_FOR_EVER


@pytest.mark.parametrize("release", ["0.1.0"], indirect=True)
async def test_the_tokens_of_earlier_runs_are_carried_over(release, released_url, make_settings):
    sums = "SELECT count(input_tokens), sum(input_tokens), sum(output_tokens) FROM runs WHERE tenant_id = 'default'"
    [(runs, read, written)] = await sql(released_url, sums)
    assert read > 0
    async with running_server(make_settings(KEEP_FOR_EVER, database_url=released_url)) as server:
        await count_now(server)
        admin = server.client(release.clients["keys"]["admin"])
        assert await usage(admin, fields="calls inputTokens outputTokens cost") == [
            {"calls": runs, "inputTokens": read, "outputTokens": written, "cost": None}
        ]


async def test_every_run_and_session_keeps_its_counts(release, released_url, make_settings):
    # As after an import, whose runs have no calls, and after retention, which takes runs and leaves the total.
    await sql(released_url, "UPDATE runs SET input_tokens = input_tokens + 7, output_tokens = output_tokens + 1")
    await sql(
        released_url,
        """UPDATE sessions SET (input_tokens, output_tokens) = (SELECT coalesce(sum(input_tokens), 0) + 500,
            coalesce(sum(output_tokens), 0) FROM runs WHERE session_id = sessions.id)""",
    )
    stored = """SELECT tenant_id, session_id::text, id::text, input_tokens, output_tokens FROM runs
    UNION ALL SELECT tenant_id, id::text, NULL, input_tokens, output_tokens FROM sessions"""
    before = await sql(released_url, stored)
    async with running_server(make_settings(KEEP_FOR_EVER, database_url=released_url)) as server:
        for tenant, session_id, run_id, read, written in before:
            [totals] = (await totals_of(server.backend.db, Scope.admin(tenant), [(session_id, run_id)])).values()
            assert (totals[:2] if totals.is_reported else (None, None)) == (read, written)
