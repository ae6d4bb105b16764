"""Refuses changes that would break a release's clients, or its processes during an upgrade."""

import hashlib

import asyncpg
import graphql
import pytest

from gql_server.server.api.schema import schema
from gql_server.storage.db.migration_files import MIGRATIONS, read_migrations
from gql_server.testing.postgres import sql
from tests.upgrades.release import VERSIONS

COLUMNS = """SELECT table_name, column_name, udt_name, is_nullable = 'NO' AND column_default IS NULL AS required
    FROM information_schema.columns WHERE table_schema = 'public'"""
FUNCTIONS = """SELECT oid::regprocedure::text, pg_get_function_result(oid) FROM pg_proc
    WHERE pronamespace = 'public'::regnamespace"""
# Those that the last release has and does not rely on.
UNUSED_FUNCTIONS = {"notify_sessions", "number_events", "write_deltas", "document_edited_unversioned"}
SCANS = "SELECT relname, seq_scan FROM pg_stat_xact_user_tables"
BLOCKING_WRITES = """SELECT relation::regclass::text FROM pg_locks WHERE pid = pg_backend_pid()
    AND mode IN ('ShareLock', 'ShareRowExclusiveLock', 'ExclusiveLock', 'AccessExclusiveLock')"""


def test_the_graphql_schema_still_serves_released_clients(release):
    old = graphql.build_schema((release.directory / "schema.graphql").read_text())
    new = graphql.build_schema(schema.as_str())
    changed_defaults = [change for change in graphql.find_dangerous_changes(old, new) if "DEFAULT" in change.type.name]
    assert [change.description for change in graphql.find_breaking_changes(old, new) + changed_defaults] == []


def test_released_migrations_are_unchanged(release):
    digests = {name: hashlib.sha256((MIGRATIONS / name).read_bytes()).hexdigest() for name in release.migrations}
    assert digests == release.migrations


async def faults_of(url, migrations):
    """Applies the migrations, and says what they did that a process of the release would suffer from."""
    columns, functions = set(await sql(url, COLUMNS)), set(await sql(url, FUNCTIONS))
    tables, faults = {column["table_name"] for column in columns}, []
    connection = await asyncpg.connect(url)
    try:
        for migration in migrations:
            for statement in migration.statements:
                if statement.concurrent_index:
                    await connection.execute(statement.sql)
                    continue
                async with connection.transaction():
                    scans = dict(await connection.fetch(SCANS))
                    await connection.execute(statement.sql, *[None] * statement.in_batches)
                    scanned = {name for name, count in await connection.fetch(SCANS) if count != scans.get(name, 0)}
                    blocked = {name for (name,) in await connection.fetch(BLOCKING_WRITES)}
                faults += [f"blocks {name} while it scans it: {statement.sql}" for name in tables & scanned & blocked]
    finally:
        await connection.close()
    if not any(migration.incompatible for migration in migrations):
        now = set(await sql(url, COLUMNS))
        kept = {column[:3] for column in now}
        faults += [f"drops or changes {column[0]}.{column[1]}" for column in columns if column[:3] not in kept]
        faults += [
            f"requires {table}.{name}" for table, name, _, required in now - columns if required and table in tables
        ]
        dropped = [name for name, _ in functions - set(await sql(url, FUNCTIONS))]
        faults += [f"drops or changes {name}" for name in dropped if name.partition("(")[0] not in UNUSED_FUNCTIONS]
    return faults


@pytest.mark.parametrize("release", VERSIONS[-1:], indirect=True)
async def test_later_migrations_let_the_last_release_go_on_working(release, released_url):
    later = [migration for migration in read_migrations() if migration.name not in release.migrations]
    assert await faults_of(released_url, later) == []


async def test_harmful_migrations_are_recognised(database_url, tmp_path):
    harmful = {
        "CREATE INDEX by_name ON runs (name)": "blocks runs",
        "ALTER TABLE parts ADD COLUMN noise float DEFAULT random()": "blocks parts",
        "ALTER TABLE sessions ADD CHECK (message_count >= 0)": "blocks sessions",
        "ALTER DOMAIN interrupt_kind ADD CHECK (VALUE <> '')": "blocks interrupts",
        "ALTER TABLE teams RENAME name TO title": "drops or changes teams.name",
        "ALTER TABLE tenants ALTER created_at DROP DEFAULT": "requires tenants.created_at",
        "DROP FUNCTION notify_logs": "drops or changes notify_logs",
    }
    (tmp_path / "9000_harmful.sql").write_text(";\n".join(harmful))
    faults = await faults_of(database_url, read_migrations(tmp_path))
    assert [expected for expected in harmful.values() if not any(expected in fault for fault in faults)] == []
