import pytest

from gql_server.testing.postgres import sql
from gql_server.testing.waiting import eventually
from tests.support.conversation import Conversation

ROWS_PER_SCAN = """
SELECT indexrelname, idx_tup_read / idx_scan AS rows FROM pg_stat_user_indexes
WHERE idx_scan > 50 AND relname IN ('messages', 'runs', 'sessions', 'parts') AND idx_tup_read / idx_scan > 5
UNION ALL SELECT relname, seq_tup_read / seq_scan FROM pg_stat_user_tables
WHERE seq_scan > 50 AND seq_tup_read / seq_scan > 5
"""


@pytest.mark.slow
async def test_without_statistics_no_look_up_reads_the_whole_tenant(start_server, database_url):
    server = await start_server(model="echo")
    for _ in range(100):
        await (await Conversation.start(server)).ask("hi")

    async def reported():
        [(scans,)] = await sql(database_url, "SELECT sum(idx_scan) FROM pg_stat_user_tables WHERE relname = 'messages'")
        return scans > 400

    await eventually(reported)
    assert await sql(database_url, ROWS_PER_SCAN) == []
