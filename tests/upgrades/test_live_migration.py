"""A server goes on working while a newer process changes the tables under it."""

import asyncio
import re
import shutil
from pathlib import Path

import asyncpg
import pytest

from gql_server.base.errors import StartupError
from gql_server.storage.db.migrate import migrate
from gql_server.storage.db.migration_files import MIGRATIONS
from gql_server.testing.model import Gate
from gql_server.testing.postgres import sql
from gql_server.testing.waiting import eventually
from tests.support.callers import new_key
from tests.support.conversation import Conversation
from tests.support.transfer import download, jsonl, upload
from tests.support.world import Tenant, User, script
from tests.upgrades.release import TABLES

CONTRIBUTING = Path(__file__).parents[2] / "CONTRIBUTING.md"
EXAMPLE = re.search(r"## Add a migration.*?```sql\n(.*?)```", CONTRIBUTING.read_text(), re.DOTALL)[1]
COPY_MESSAGES = """INSERT INTO messages SELECT copy.* FROM messages, generate_series(1, $1) AS n,
    jsonb_populate_record(messages, jsonb_build_object('id', md5(n::text), 'selected', false)) AS copy"""
WAITING = """SELECT pid FROM pg_stat_activity
    WHERE datname = current_database() AND wait_event_type = 'Lock' AND query LIKE $1"""
IS_VALID = "SELECT indisvalid FROM pg_index WHERE indexrelid = 'messages_by_length'::regclass"


@pytest.fixture
def migrate_with(database_url, tmp_path):
    """Migrates as a newer program would, which has this one file more."""
    directory = shutil.copytree(MIGRATIONS, tmp_path / "migrations")

    async def migrate_with(text):
        (directory / "9000_later.sql").write_text(text)
        return await migrate(database_url, directory)

    return migrate_with


@pytest.fixture
async def bystander(database_url):
    connection = await asyncpg.connect(database_url)
    yield connection
    await connection.close()


async def use_everything(server, model, name):
    """Returns what an export holds after a trip through an import."""
    user = await User().join(await Tenant().build(server, name), "ann")
    await user.converse()

    model.reply("So far", gate := Gate(), " so good")
    chat = Conversation(user.client, user.things["senderSession"])
    await chat.send("Go on.")
    await gate.reached()

    async def shows_the_stream():
        return (await chat.contents())[-1] == "So far"

    await eventually(shows_the_stream)
    gate.release()
    await chat.when("COMPLETED")

    other = server.client((await new_key(server, tenant=f"{name}_copy"))[1])
    report = await upload(other, jsonl(*await download(user.tenant.admin)))
    assert report.counts[1:] == (0, 0), report.lines
    return sorted(line["type"] for line in await download(other))


@pytest.mark.slow
async def test_a_new_column_on_every_table_has_no_effect(start_server, model, database_url, migrate_with, caplog):
    model.script = script
    # Few connections, so that the statements which run afterwards are those that were prepared before.
    server = await start_server({"database": {"size": 2}})
    before = await use_everything(server, model, "before")

    additions = "ADD COLUMN later_note text, ADD COLUMN later_count integer NOT NULL DEFAULT 1"
    await migrate_with("".join(f"ALTER TABLE {table} {additions};" for (table,) in await sql(database_url, TABLES)))
    await sql(database_url, "UPDATE sessions SET later_note = 'kept'")

    assert await use_everything(server, model, "after") == before
    restarted = await start_server()
    admin = restarted.client((await new_key(restarted, tenant="before"))[1])
    [oldest] = await sql(
        database_url, "SELECT id::text FROM sessions WHERE tenant_id = 'before' AND status = 'COMPLETED' LIMIT 1"
    )
    await Conversation(admin, oldest["id"]).ask("Again.")
    assert await sql(database_url, "SELECT DISTINCT later_note FROM sessions WHERE tenant_id = 'before'") == [("kept",)]
    assert [record.message for record in caplog.records if record.levelname == "ERROR"] == []


@pytest.mark.parametrize("rows", [2_500, pytest.param(50_000, marks=pytest.mark.slow)])
async def test_a_large_table_is_migrated_while_writes_go_on(chat, database_url, migrate_with, bystander, rows):
    await chat.append("USER", "Hello")
    await sql(database_url, COPY_MESSAGES, rows)

    # A long reader, such as a backup, keeps the migration from its lock. Writes must not queue up behind it for good.
    await bystander.execute("BEGIN; SELECT FROM messages LIMIT 1")
    migration = asyncio.create_task(migrate_with(EXAMPLE))
    await eventually(lambda: sql(database_url, WAITING, "ALTER TABLE messages%"))
    await chat.ask("While it waits")
    assert not migration.done()
    await bystander.execute("COMMIT")

    while not migration.done():
        await chat.append("USER", "Meanwhile")
    assert await migration == ["9000_later.sql"]
    [(filled, transactions)] = await sql(
        database_url, "SELECT count(*), count(DISTINCT xmin::text) FROM messages WHERE length = 5"
    )
    assert filled == rows + 1
    assert transactions >= rows / 1000
    assert await sql(database_url, IS_VALID) == [(True,)]
    await chat.ask("Afterwards")


async def test_an_upgrade_that_was_killed_in_an_index_build_is_finished(chat, database_url, migrate_with, bystander):
    # An old snapshot holds up the build at its last stage, where the index exists but is not valid.
    await bystander.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT")
    killed = asyncio.create_task(migrate_with(EXAMPLE))
    [(pid,)] = await eventually(lambda: sql(database_url, WAITING, "CREATE INDEX CONCURRENTLY%"))
    await eventually(lambda: sql(database_url, "SELECT FROM pg_class WHERE relname = 'messages_by_length'"))
    await chat.ask("While it builds")
    assert await migrate(database_url) == []  # an older program can start meanwhile

    await sql(database_url, "SELECT pg_terminate_backend($1)", pid)
    with pytest.raises(StartupError, match="Cannot migrate"):
        await killed
    await bystander.execute("COMMIT")
    assert await sql(database_url, IS_VALID) == [(False,)]

    assert await migrate_with(EXAMPLE) == ["9000_later.sql"]
    assert await sql(database_url, IS_VALID) == [(True,)]
    assert await migrate_with(EXAMPLE) == []
