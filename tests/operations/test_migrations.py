import asyncio
import shutil
from contextlib import nullcontext

import pytest

from gql_server.base.errors import StartupError
from gql_server.storage.db import migrate as migrations
from gql_server.storage.db.migrate import migrate
from gql_server.storage.db.migration_files import MIGRATIONS, read_migrations
from gql_server.testing.postgres import sql
from tests.support.pooler import transaction_pooler

FILES = sorted(path.name for path in MIGRATIONS.glob("*.sql"))
INDEXES = "SELECT indexrelid::regclass::text, indisvalid FROM pg_index WHERE indrelid = $1::text::regclass"


@pytest.fixture
async def empty_url(postgres):
    url = await postgres.create_database("template0")
    yield url
    await postgres.drop_database(url)


@pytest.fixture
def directory(tmp_path):
    return shutil.copytree(MIGRATIONS, tmp_path / "migrations")


def test_no_two_files_share_a_number():
    assert len({int(name[:4]) for name in FILES}) == len(FILES)


def test_a_file_is_split_only_at_semicolons_that_end_statements(tmp_path):
    statements = ["SELECT ';', 'it''s;' AS \";\" -- don't;\n, 1", "DO $a$ BEGIN PERFORM $$;$$; END $a$", "SELECT $1"]
    text = "-- One; two's\n{};\n/* ; */ {};\n\n-- migrate: in batches\n{};\n-- The end;".format(*statements)
    (tmp_path / "0001_one.sql").write_text(text)
    [migration] = read_migrations(tmp_path)
    assert [statement.sql for statement in migration.statements] == statements
    assert [statement.in_batches for statement in migration.statements] == [False, False, True]


async def test_racing_replicas_apply_each_file_once(empty_url):
    assert sorted(await asyncio.gather(*(migrate(empty_url) for _ in range(6)))) == [[]] * 5 + [FILES]


async def test_racing_replicas_behind_a_transaction_pooler(empty_url):
    async with transaction_pooler(empty_url, pool_size=2) as url:
        assert sorted(await asyncio.gather(*(migrate(url) for _ in range(6)))) == [[]] * 5 + [FILES]


async def test_an_upgrade_applies_only_what_is_new_and_refuses_the_old_program_if_it_says_so(database_url, directory):
    (directory / "9000_later.sql").write_text("CREATE TABLE later ()")
    assert await migrate(database_url, directory) == ["9000_later.sql"]
    assert await migrate(database_url) == []

    (directory / "8000_in_a_gap.sql").write_text("-- migrate: incompatible\nCREATE TABLE gap ()")
    assert await migrate(database_url, directory) == ["8000_in_a_gap.sql"]
    with pytest.raises(StartupError, match="newer than this program: it has migration 8000"):
        await migrate(database_url)


@pytest.mark.parametrize("pooled", [False, True])
async def test_racing_replicas_build_an_index_concurrently(database_url, directory, pooled):
    (directory / "9000_later.sql").write_text(
        """CREATE TABLE numbers AS SELECT generate_series(1, 25) AS n, 0 AS visits;
        SELECT pg_sleep(0.2);
        -- migrate: in batches
        UPDATE numbers SET visits = visits + 1 WHERE n = coalesce($1, 0) + 1 RETURNING n;
        CREATE INDEX CONCURRENTLY kept ON numbers (n);
        CREATE UNIQUE INDEX CONCURRENTLY dropped ON numbers (n);
        DROP INDEX CONCURRENTLY dropped;"""
    )
    async with transaction_pooler(database_url, pool_size=2) if pooled else nullcontext(database_url) as url:
        results = await asyncio.gather(*(migrate(url, directory) for _ in range(4)))
    assert sorted(results) == [[]] * 3 + [["9000_later.sql"]]
    assert await sql(database_url, "SELECT visits, count(*) FROM numbers GROUP BY 1") == [(1, 25)]
    assert await sql(database_url, INDEXES, "numbers") == [("kept", True)]


async def test_a_failure_leaves_nothing_behind(empty_url, directory):
    (directory / "9000_broken.sql").write_text("SELECT 1 / 0")
    with pytest.raises(StartupError, match="division by zero"):
        await migrate(empty_url, directory)
    assert await sql(empty_url, "SELECT FROM pg_tables WHERE schemaname = 'public'") == []


async def test_a_failed_upgrade_names_its_statement_and_goes_on_from_there(database_url, directory):
    (directory / "9000_later.sql").write_text("CREATE TABLE first (); TABLE missing; CREATE TABLE last ()")
    with pytest.raises(StartupError, match=r'"missing" does not exist \(statement 2 of 9000_later.sql\)'):
        await migrate(database_url, directory)
    await sql(database_url, "CREATE TABLE missing ()")
    assert await migrate(database_url, directory) == ["9000_later.sql"]
    assert await sql(database_url, "TABLE last") == []


async def test_another_applications_table_is_named_where_no_schema_can_be_made(empty_url):
    await sql(empty_url, "CREATE TABLE sessions ()")
    await sql(empty_url, "CREATE ROLE lodger LOGIN")
    await sql(empty_url, "GRANT CREATE ON SCHEMA public TO lodger")
    with pytest.raises(StartupError, match=r'"sessions" already exists.*database of its own, or a schema'):
        await migrate(empty_url.replace("postgres@", "lodger@"))


async def test_a_role_that_may_not_create_tables_can_use_a_migrated_database(database_url):
    await sql(database_url, "CREATE ROLE application LOGIN")
    await sql(database_url, "REVOKE CREATE ON SCHEMA public FROM PUBLIC")
    await sql(database_url, "GRANT SELECT ON gql_server_migrations TO application")
    assert await migrate(database_url.replace("postgres@", "application@")) == []


async def test_other_encodings_are_refused(postgres):
    url = await postgres.create_database("template0", "ENCODING 'LATIN1' LOCALE 'C'")
    with pytest.raises(StartupError, match="encoding is LATIN1"):
        await migrate(url)


async def test_an_old_postgres_is_refused(empty_url, monkeypatch):
    monkeypatch.setattr(migrations, "OLDEST_POSTGRES", 99)
    with pytest.raises(StartupError, match=r"runs Postgres \d+; gql-server needs 99 or newer"):
        await migrate(empty_url)
