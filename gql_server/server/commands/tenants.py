"""`gql-server tenants`."""

import asyncio
import signal
from dataclasses import replace
from datetime import datetime

import click

from gql_server.catalog.manifest.tenants import list_tenants
from gql_server.conversations.transfer.moving import move_tenant
from gql_server.server.commands.database import DatabaseTarget, database_options, option
from gql_server.server.commands.keys import printable
from gql_server.storage.db.away import away_tenants
from gql_server.storage.db.database import Database


@click.group()
def tenants() -> None:
    """List tenants, or move one to another database."""


@tenants.command("list")
@database_options
def list_command(target: DatabaseTarget) -> None:
    """List the tenants, in tab-separated columns."""

    async def read(db: Database) -> tuple[dict[str, datetime], frozenset[str]]:
        return await list_tenants(db), await away_tenants(db)

    found, away = target.run(read)
    click.echo("tenant\tcreated\tstate")
    for tenant, created in found.items():
        state = "moving" if tenant in away else "served"
        click.echo(f"{printable(tenant)}\t{created.isoformat(timespec='seconds')}\t{state}")


@tenants.command("move")
@database_options
@click.argument("tenant")
@option("--to", "to_url", metavar="URL", required=True, help="The database that is to hold the tenant.")
def move_command(target: DatabaseTarget, tenant: str, to_url: str) -> None:
    """Move all of a tenant's rows to another database. If it is cut off, run it again."""

    async def move(db: Database) -> None:
        _cancel_on_signals()
        await move_tenant(db, url, to_url, tenant, click.echo)

    with target.url() as url:
        try:
            replace(target, database_url=url).run(move)
        except (asyncio.CancelledError, KeyboardInterrupt):
            raise click.ClickException("The move was interrupted. To finish it, run the same command again.") from None
    click.echo("The tenant has moved. Send its requests to the servers of the new database.")


def _cancel_on_signals() -> None:
    """Treats a supervisor's stop and a lost terminal like Ctrl-C, so that they don't leave the tenant unserved."""
    task = asyncio.current_task()
    for number in (signal.SIGTERM, signal.SIGHUP):
        if task and signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
