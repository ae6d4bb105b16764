"""A fault of the database is named, and outlasted."""

import asyncio
import os
from signal import SIGCONT, SIGSTOP

import pytest

from gql_server.base.errors import Unavailable
from gql_server.storage.db.direct import DirectConnection
from gql_server.testing.postgres import sql
from gql_server.testing.waiting import eventually
from tests.support.conversation import Conversation

FILL_DISK = """CREATE FUNCTION no_room() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN RAISE disk_full USING MESSAGE = 'could not extend file: No space left on device'; END $$"""
OTHERS = "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"


async def test_a_full_disk_is_named_in_the_error_the_log_and_a_metric(server, database_url, caplog):
    await sql(database_url, FILL_DISK)
    await sql(database_url, "CREATE TRIGGER no_room BEFORE INSERT ON messages EXECUTE FUNCTION no_room()")
    for _ in range(2):
        [error] = (await server.execute('mutation { enqueueMessage(input: {content: "hi"}) { __typename } }'))["errors"]
        assert error["extensions"]["code"] == "UNAVAILABLE" and "disk is full" in error["message"]
    assert caplog.text.count("disk is full") == 1
    assert 'gql_database_faults_total{cause="disk_full"} 2.0' in (await server.http.get("/metrics")).text


async def test_silent_connections_are_replaced_while_all_are_in_use(start_server, database_url):
    settings = {"database": {"size": 2, "listener_ping_seconds": 0.5}, "limits": {"statement_seconds": 600}}
    server = await start_server(settings, worker=False)
    db, chat = server.backend.db, await Conversation.start(server)
    await eventually(lambda: server.backend.listener.healthy)
    stuck = [asyncio.create_task(db.fetch("SELECT pg_sleep(600)")) for _ in range(2)]

    async def both_sleep():
        return len(await sql(database_url, f"{OTHERS} AND wait_event = 'PgSleep'")) == 2

    await eventually(both_sleep)
    silent = [pid for (pid,) in await sql(database_url, f"{OTHERS} AND backend_type = 'client backend'")]
    for pid in silent:
        os.kill(pid, SIGSTOP)
    try:
        assert [error.code for error in await asyncio.gather(*stuck, return_exceptions=True)] == ["UNAVAILABLE"] * 2
        await chat.append("USER", "still here")
    finally:
        for pid in silent:
            os.kill(pid, SIGCONT)


async def test_a_connection_that_ends_just_before_its_statement_runs_is_an_outage(backend, monkeypatch):
    prepare = DirectConnection._get_statement

    async def prepare_and_end(connection, query, *args, **options):
        statement = await prepare(connection, query, *args, **options)
        if query == "SELECT 'last'":
            connection.terminate()
        return statement

    monkeypatch.setattr(DirectConnection, "_get_statement", prepare_and_end)
    with pytest.raises(Unavailable):
        await backend.db.fetch("SELECT 'last'")
