"""`gql-server tenants`."""

from dataclasses import replace

import click

from gql_server.catalog.manifest.tenants import list_tenants
from gql_server.conversations.transfer.moving import move_tenant
from gql_server.server.commands.database import DatabaseTarget, database_options, option
from gql_server.server.commands.keys import printable


@click.group()
def tenants() -> None:
    """List tenants, or move one to another database."""


@tenants.command("list")
@database_options
def list_command(target: DatabaseTarget) -> None:
    """List the tenants, in tab-separated columns."""

    found = target.run(list_tenants)
    click.echo("tenant\tcreated")
    for tenant, created in found.items():
        click.echo(f"{printable(tenant)}\t{created.isoformat(timespec='seconds')}")


@tenants.command("move")
@database_options
@click.argument("tenant")
@option("--to", "to_url", metavar="URL", required=True, help="The database that is to hold the tenant.")
def move_command(target: DatabaseTarget, tenant: str, to_url: str) -> None:
    """Move all of a tenant's rows to another database. If it is cut off, run it again."""

    with target.url() as url:
        replace(target, database_url=url).run(lambda db: move_tenant(db, url, to_url, tenant, click.echo))
    click.echo("The tenant has moved. Send its requests to the servers of the new database.")
