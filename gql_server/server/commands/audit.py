"""`gql-server audit`."""

from dataclasses import asdict
from datetime import UTC, datetime

import click
import orjson
from pydantic.alias_generators import to_camel

from gql_server.base.errors import StartupError
from gql_server.base.scope import DEFAULT_TENANT
from gql_server.catalog.audit.entries import all_entries
from gql_server.catalog.audit.reads import record_export
from gql_server.server.commands.database import DatabaseTarget, database_options, operator, option
from gql_server.storage.db.database import Database


@click.group()
def audit() -> None:
    """Export the audit log."""


@audit.command("export")
@click.argument("file", type=click.Path(dir_okay=False, allow_dash=True), default="-")
@option("--tenant", default=DEFAULT_TENANT, help="The tenant whose log it is.")
@option("--since", type=click.DateTime(), help="Only the entries from this time on, in UTC.")
@database_options
def export_command(target: DatabaseTarget, file: str, tenant: str, since: datetime | None) -> None:
    """Write a tenant's audit log to a JSONL file, or to stdout, oldest first."""

    async def export(db: Database) -> None:
        if not await db.fetch("SELECT FROM tenants WHERE id = $1", tenant):
            raise StartupError(f"There is no tenant {tenant!r}. `gql-server tenants list` shows them.")
        await record_export(db, operator())
        try:
            with click.open_file(file, "wb") as output:
                async for entry in all_entries(db, tenant, since and since.replace(tzinfo=UTC)):
                    line = {to_camel(name): value for name, value in asdict(entry).items()}
                    output.write(orjson.dumps(line, option=orjson.OPT_APPEND_NEWLINE))
        except OSError as error:
            raise StartupError(f"Cannot write the export: {error}") from None

    target.run(export)
