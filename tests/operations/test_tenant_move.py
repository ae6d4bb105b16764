"""`gql-server tenants move`, as docs/clusters.md describes it."""

import asyncio
import re
import shlex
import signal
import subprocess
from contextlib import asynccontextmanager
from pathlib import Path

import asyncpg
import pytest

from gql_server.base.errors import StartupError
from gql_server.conversations.transfer import moving
from gql_server.storage.db.tenant_rows import long_connection, tenant_tables
from gql_server.testing.model import Gate
from gql_server.testing.postgres import sql
from gql_server.testing.waiting import eventually
from tests.support import world
from tests.support.callers import new_key
from tests.support.conversation import AGENT_MESSAGES, Conversation, mutate, reply_to, run_when
from tests.support.processes import COMMAND, environment

MANUAL = (Path(__file__).parents[2] / "docs/clusters.md").read_text()
TABLES = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"
# What a database knows of itself and of its processes.
OF_NO_TENANT = {
    "gql_server_migrations",
    "embedding_models",
    "provider_offers",
    "tool_listings",
    "workers",
    "tenant_moves",
}
STATE = "SELECT state FROM tenant_moves WHERE state = $1"


@pytest.fixture
async def new_url(postgres):
    url = await postgres.create_database()
    yield url
    postgres.discard_database(url)


@pytest.fixture
def move(server, new_url, monkeypatch):
    """Moves in this process, and without the pauses that let other processes hear of it."""
    monkeypatch.setattr(moving, "AWAY_POLL_SECONDS", 0.01)
    url = server.settings.database_url
    return lambda tenant="acme", to=new_url, say=print: moving.move_tenant(server.backend.db, url, to, tenant, say)


def arguments(old_url, new_url):
    line = re.search(r"^gql-server (tenants move .*)", MANUAL, re.MULTILINE)[1]
    return [{"$OLD_DATABASE": old_url, "$NEW_DATABASE": new_url}.get(word, word) for word in shlex.split(line)]


async def rows_of(url, tenant):
    """By table, and found without the mover's help."""
    tables = {name for (name,) in await sql(url, TABLES)} - OF_NO_TENANT
    each = (
        f"SELECT '{name}', to_jsonb(row)::text FROM {name} row WHERE {'id' if name == 'tenants' else 'tenant_id'} ~ $1"
        for name in tables
    )
    found = {}
    for name, row in await sql(url, " UNION ALL ".join(each), f"^{tenant}(\x1f|$)"):
        found.setdefault(name, set()).add(row)
    return found


@asynccontextmanager
async def locked(url, table, mode):
    connection = await asyncpg.connect(url)
    try:
        await connection.execute(f"BEGIN; LOCK {table} IN {mode} MODE")
        yield lambda: sql(url, "SELECT FROM pg_locks WHERE relation = $1::text::regclass AND NOT granted", table)
    finally:
        await connection.close()


async def test_every_table_is_moved_or_belongs_to_no_tenant(database_url):
    async with long_connection(database_url) as database, database.transaction() as connection:
        moved = {table.name for table in await tenant_tables(connection)}
    assert moved == {name for (name,) in await sql(database_url, TABLES)} - OF_NO_TENANT


async def test_every_row_arrives_and_no_other_tenants_row_is_touched(start_server, model, database_url, cli, postgres):
    model.script = world.script
    server = await start_server({"retention": {"interval_seconds": 86_400}}, require_auth=True)
    for name in ("acme", "acmeplus"):
        user = await world.User().join(await world.Tenant().build(server, name), "ada")
        await user.converse()
    assert "experiment" in (await cli(*arguments(database_url, await postgres.create_database()))).stderr
    await sql(database_url, "UPDATE experiments SET status = 'CANCELLED', finished_at = now()")
    await eventually(lambda: sql(database_url, "SELECT WHERE NOT EXISTS (SELECT FROM jobs WHERE due_at <= now())"))
    new_url = await postgres.create_database("template0") + "&schema=chat"
    await sql(database_url, "INSERT INTO withdrawn_documents VALUES (E'acme\\x1fsandbox', gen_random_uuid())")
    await server.backend.local_worker.drain()
    before, others = await rows_of(database_url, "acme"), await rows_of(database_url, "acmeplus")
    assert len(before) > 25

    done = await cli(*arguments(database_url, new_url))
    assert done.returncode == 0, done.stderr
    after = await rows_of(new_url.replace("schema=", "search_path="), "acme")
    [entry] = after["audit_entries"] - before["audit_entries"]
    assert "tenants move" in entry
    after["audit_entries"].remove(entry)
    assert after == before
    assert await rows_of(database_url, "acme") == {}
    assert await rows_of(database_url, "acmeplus") == others
    assert (await cli(*arguments(database_url, new_url))).returncode == 0


async def test_clients_go_on_at_the_new_database_and_the_others_are_served(start_server, model, new_url, cli):
    old, new = await start_server(), await start_server(database_url=new_url)
    key = (await new_key(old, tenant="acme"))[1]
    chat = await Conversation.start(old.client(key))
    feed = (await chat.client.data("{ agentMessageCursor }"))["agentMessageCursor"]
    cursor, events = (await chat.state())["eventCursor"], await chat.events()
    model.reply("Under ", gate := Gate(), "way.")
    await chat.send("one")
    await chat.send("two")
    await gate.reached()

    command = asyncio.create_task(cli(*arguments(old.settings.database_url, new_url)))
    assert await events.socket.close_code() == 1013
    assert await chat.client.error_code("mutation { createSession(input: {}) { __typename } }") == "UNAVAILABLE"
    assert await reply_to(old, "Still there?") == "Reply to: Still there?"
    gate.release()
    assert (await command).returncode == 0, command.result().stderr

    chat.client = new.client(key)
    await eventually(lambda: not new.backend.db.pool.away_tenants)
    await chat.shows("one", "Under way.", "two", "Reply to: two")
    assert [request.last_user_text for request in model.requests] == ["one", "Still there?", "two"]
    replies = await chat.client.subscribe(AGENT_MESSAGES, after=feed)
    assert [(await replies.next())["message"]["content"] for _ in range(2)] == ["Under way.", "Reply to: two"]
    await (await chat.events(cursor)).until(lambda event: event.get("message", {}).get("content") == "Reply to: two")
    assert (await chat.client.data("{ usage { calls } }"))["usage"][0]["calls"] == 2
    # Also a server that never knew the key says where the fault lies, and does not make the tenant anew.
    for server in (old, await start_server()):
        assert "moved" in (await server.client(key).error("{ agents { nodes { id } } }"))["message"]
    assert await rows_of(old.settings.database_url, "acme") == {}


async def test_it_goes_on_after_a_kill_at_each_step(server, database_url, new_url, cli, postgres, tmp_path):
    await reply_to(server.client((await new_key(server, tenant="acme"))[1]), "Hello")
    before = (await rows_of(database_url, "acme"))["messages"]

    for url, state in ((new_url, "ARRIVING"), (database_url, "ARRIVED")):
        async with locked(url, "parts", "SHARE") as is_waiting:
            command = subprocess.Popen([COMMAND, *arguments(database_url, new_url)], cwd=tmp_path, env=environment())
            await eventually(is_waiting, 90)
            command.kill()
            command.wait()
        assert await sql(database_url, STATE, "LEAVING")
        assert await sql(new_url, STATE, state)
        assert (await rows_of(database_url, "acme"))["messages"] == before

    elsewhere = await cli(*arguments(database_url, await postgres.create_database()))
    assert "is moving to another database" in elsewhere.stderr
    assert (await cli(*arguments(database_url, new_url))).returncode == 0
    assert (await rows_of(new_url, "acme"))["messages"] == before
    assert await rows_of(database_url, "acme") == {}


@pytest.mark.slow
async def test_a_write_during_the_copy_is_not_lost(server, database_url, new_url, move):
    await Conversation.start(server.client((await new_key(server, tenant="acme"))[1]))
    said = []
    async with locked(new_url, "sessions", "SHARE") as is_waiting:
        moved = asyncio.create_task(move(say=said.append))
        await eventually(is_waiting)
        await sql(database_url, "UPDATE sessions SET title = 'Late'")
    await moved
    assert "Rows changed during the copy, in: sessions. Copying again." in said
    assert await sql(new_url, "SELECT FROM sessions WHERE title = 'Late'")


@pytest.mark.slow
async def test_a_faulty_copy_is_not_kept_and_the_tenant_is_served_again(server, database_url, new_url, move):
    client = server.client((await new_key(server, tenant="acme"))[1])
    await reply_to(client, "Hello")
    await sql(
        new_url, "CREATE FUNCTION spoil() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.text = 1; RETURN NEW; END'"
    )
    await sql(new_url, "CREATE TRIGGER spoil BEFORE INSERT ON parts FOR EACH ROW EXECUTE FUNCTION spoil()")
    with pytest.raises(StartupError, match="in: parts"):
        await move()
    assert await rows_of(new_url, "acme") == {}
    await eventually(lambda: not server.backend.db.pool.away_tenants)
    assert await reply_to(client, "Again") == "Reply to: Again"


@pytest.mark.slow
async def test_a_tenant_can_move_back_but_not_onto_one_of_its_name(server, start_server, database_url, new_url, move):
    client, new = server.client((await new_key(server, tenant="acme"))[1]), await start_server(database_url=new_url)
    sent = await mutate(client, "enqueueMessage", content="Hello")
    await run_when(client, sent["run"]["id"], "COMPLETED")
    for tenant, to, refusal in (
        ("acne", new_url, "no such"),
        ("default", new_url, "already"),
        ("acme", database_url, "already"),
    ):
        with pytest.raises(StartupError, match=refusal):
            await move(tenant, to)
    await move()
    await moving.move_tenant(new.backend.db, new_url, database_url, "acme", print)
    await eventually(lambda: not server.backend.db.pool.away_tenants)
    assert await reply_to(client, "Back", sessionId=sent["session"]["id"]) == "Reply to: Back"


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
async def test_a_stop_or_a_lost_terminal_calls_it_off(number, server, database_url, new_url, cli, tmp_path):
    await reply_to(server.client((await new_key(server, tenant="acme"))[1]), "Hello")
    async with locked(new_url, "parts", "SHARE") as is_waiting:
        command = subprocess.Popen(
            ["env", "--default-signal", COMMAND, *arguments(database_url, new_url)], cwd=tmp_path, env=environment()
        )
        await eventually(is_waiting, 90)
        listed = await cli("tenants", "list", "--database-url", database_url)
        command.send_signal(number)
        assert await asyncio.to_thread(command.wait, 60) == 1
    assert re.findall(r"(\w+)\t.*\t(\w+)", listed.stdout)[1:] == [("acme", "moving"), ("default", "served")]
    assert await sql(database_url, "SELECT FROM tenant_moves") == []


@pytest.mark.slow
async def test_a_move_back_that_is_called_off_leaves_the_old_database_refusing(
    server, start_server, database_url, new_url, move
):
    key = (await new_key(server, tenant="acme"))[1]
    await reply_to(server.client(key), "Hello")
    await move()
    new = await start_server(database_url=new_url)
    await sql(database_url, "ALTER TABLE api_keys ADD CHECK (tenant_id <> 'acme')")
    with pytest.raises(StartupError, match="The move failed"):
        await moving.move_tenant(new.backend.db, new_url, database_url, "acme", print)
    assert await (await start_server()).client(key).error_code("{ agents { nodes { id } } }") == "UNAVAILABLE"


@pytest.mark.slow
async def test_the_guests_tenant_can_move_to_a_deployment_that_is_ready_for_them(start_server, new_url, move):
    origin = "https://shop.example.com"
    guests = {"tenant": "acme", "agents": ["default"], "origins": [origin], "budget": {"tokens": 10**6}}
    old = await start_server({"auth": {"guests": guests}})
    new = await start_server({"auth": {"guests": guests | {"budget": {"tokens": 10**7}}}}, database_url=new_url)
    token = (await old.http.post("/guests", headers={"Origin": origin})).json()["token"]
    assert await reply_to(old.client(token), "Hello") == "Reply to: Hello"

    await move()
    await eventually(lambda: old.backend.db.pool.away_tenants and not new.backend.db.pool.away_tenants)
    assert (await old.http.get("/guests")).status_code == 503
    assert await reply_to(new.client(token), "Again") == "Reply to: Again"
    assert await sql(new_url, "SELECT FROM budgets WHERE scope = 'GUESTS' AND tokens = 1e7")


async def test_a_destination_out_of_reach_is_named_as_the_cause(move, tmp_path):
    with pytest.raises(StartupError, match=r"--to can't be used\. Cannot connect"):
        await move(to=f"postgresql:///x?host={tmp_path}")
