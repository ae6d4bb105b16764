import asyncio

import pytest

from gql_server.base.config import Config
from gql_server.base.errors import Unavailable
from gql_server.storage.db.database import open_database
from gql_server.storage.db.shares import Shares
from gql_server.testing.waiting import eventually

ONE = Config.model_validate({"database": {"size": 1, "wait_seconds": 30}})
SLEEPERS = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND datname = current_database()"


async def test_a_cancelled_statement_ends_and_its_connection_serves_the_next(database_url):
    async with open_database(database_url, ONE) as db, open_database(database_url, ONE) as watcher:
        pid = await db.fetchval("SELECT pg_backend_pid()")
        sleeping = asyncio.create_task(db.fetch("SELECT pg_sleep(600)"))
        await eventually(lambda: watcher.fetchval(SLEEPERS))
        gives_up, waits = [asyncio.create_task(db.fetchval("SELECT pg_backend_pid()")) for _ in range(2)]
        await asyncio.sleep(0)
        gives_up.cancel()
        sleeping.cancel()
        assert await waits == pid
        assert (db.pool.busy, db.pool.idle) == (0, 1)


async def test_a_lost_connection_is_replaced(database_url):
    async with open_database(database_url, ONE) as db:
        with pytest.raises(Unavailable):
            await db.fetch("SELECT pg_terminate_backend(pg_backend_pid())")
        assert await db.fetchval("SELECT 1") == 1


async def test_an_open_transaction_is_not_lent_on(database_url):
    async with open_database(database_url, ONE) as db:
        await db.fetch("BEGIN READ ONLY")
        assert await db.fetchval("SHOW transaction_read_only") == "off"


async def test_a_closed_pool_opens_nothing(database_url):
    async with open_database(database_url, ONE) as db:
        await db.fetch("SELECT")
    with pytest.raises(Unavailable):
        await db.fetch("SELECT")


async def test_a_connection_keeps_only_so_much_of_long_statements_prepared(backend):
    async with backend.db.transaction() as tx:
        for number in range(40):
            assert await tx.fetchval(f"SELECT {number} -- {'x' * 50_000}") == number
        assert await tx.fetchval("SELECT sum(length(statement)) FROM pg_prepared_statements") < 700_000


async def test_a_place_is_not_lost_to_a_waiter_who_gives_up():
    shares, now = Shares(1), asyncio.get_running_loop().time()
    assert shares.take_if_free("key")
    with pytest.raises(TimeoutError):
        await shares.wait_for_place("key", now)
    waiting = asyncio.create_task(shares.wait_for_place("key", now + 60))
    await asyncio.sleep(0)
    shares.give_back("key")
    waiting.cancel()
    await asyncio.wait([waiting])
    assert [shares.take_if_free("key") for _ in range(2)] == [True, False]
