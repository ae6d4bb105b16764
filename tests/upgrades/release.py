"""What a release left behind, as record_release.py wrote it into releases/."""

import json
from dataclasses import dataclass
from pathlib import Path

import asyncpg

from gql_server.storage.db.migration_files import read_migrations

RELEASES = Path(__file__).with_name("releases")
VERSIONS = sorted(directory.name for directory in RELEASES.iterdir())
# A recording ages, and nothing in it may expire.
KEEP_FOR_EVER = {
    "runs": {"interrupt_seconds": 50 * 365 * 86_400},
    "retention": dict.fromkeys(["event_days", "request_days", "webhook_days"], 50 * 365),
}
TABLES = "SELECT tablename FROM pg_tables WHERE schemaname = 'public' ORDER BY 1"

_FIRST_LEDGER = """CREATE TABLE gql_server_migrations (
    version integer PRIMARY KEY, name text NOT NULL, applied_at timestamptz NOT NULL DEFAULT now()
)"""
_LATER_LEDGER = """ALTER TABLE gql_server_migrations
    ADD statements_done integer, ADD incompatible boolean NOT NULL DEFAULT false"""


@dataclass
class Release:
    directory: Path

    @property
    def migrations(self):
        """The SHA-256 of each file, by its name."""
        return json.loads((self.directory / "migrations.json").read_text())

    @property
    def clients(self):
        """The keys, ids, cursors and answers that its clients were given."""
        return json.loads((self.directory / "clients.json").read_text())

    async def restore(self, url):
        """Makes an empty database the one that the release wrote, without today's migration runner."""
        connection = await asyncpg.connect(url)
        try:
            await connection.execute(_FIRST_LEDGER)
            if self.directory.name != "0.1.0":
                await connection.execute(_LATER_LEDGER)
            for migration in read_migrations():
                for statement in migration.statements if migration.name in self.migrations else ():
                    await connection.execute(statement.transactional_sql, *[None] * statement.in_batches)
            await connection.execute("SET session_replication_role = replica")  # rows may come in any order
            for line in (self.directory / "rows.jsonl").read_text().splitlines():
                table, _ = json.loads(line)
                await connection.execute(
                    f"INSERT INTO {table} SELECT * FROM jsonb_populate_record(NULL::{table}, $1::jsonb -> 1)", line
                )
        finally:
            await connection.close()
