import pytest

from tests.support.postgres import sql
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
