import asyncio
import shutil

import pytest

from gql_server.db import migrate as migrations
from gql_server.db.migrate import MIGRATIONS, migrate
from gql_server.errors import StartupError
from tests.support.pooler import transaction_pooler
from tests.support.postgres import sql

FILES = sorted(path.name for path in MIGRATIONS.glob("*.sql"))


@pytest.fixture
async def empty_url(postgres):
    url = await postgres.create_database("template0")
    yield url
    await postgres.drop_database(url)


@pytest.fixture
def directory(tmp_path):
    return shutil.copytree(MIGRATIONS, tmp_path / "migrations")


def test_files_are_numbered_without_gaps_or_repeats():
    assert [int(name[:4]) for name in FILES] == list(range(1, len(FILES) + 1))


async def test_racing_replicas_apply_each_file_once(empty_url):
    assert sorted(await asyncio.gather(*(migrate(empty_url) for _ in range(6)))) == [[]] * 5 + [FILES]


async def test_racing_replicas_behind_a_transaction_pooler(empty_url):
    async with transaction_pooler(empty_url, pool_size=2) as url:
        assert sorted(await asyncio.gather(*(migrate(url) for _ in range(6)))) == [[]] * 5 + [FILES]


async def test_an_upgrade_applies_only_what_is_new_and_the_old_program_is_then_refused(database_url, directory):
    (directory / "9000_later.sql").write_text("CREATE TABLE later ()")
    assert await migrate(database_url, directory) == ["9000_later.sql"]
    with pytest.raises(StartupError, match="newer than this program: it has migration 9000"):
        await migrate(database_url)


async def test_a_failure_leaves_nothing_behind(empty_url, directory):
    (directory / "9000_broken.sql").write_text("SELECT 1 / 0")
    with pytest.raises(StartupError, match="division by zero"):
        await migrate(empty_url, directory)
    assert await sql(empty_url, "SELECT FROM pg_tables WHERE schemaname = 'public'") == []


async def test_another_applications_table_is_named(empty_url):
    await sql(empty_url, "CREATE TABLE sessions ()")
    with pytest.raises(StartupError, match=r'"sessions" already exists.*database of its own'):
        await migrate(empty_url)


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
