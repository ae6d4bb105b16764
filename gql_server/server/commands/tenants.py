"""`gql-server tenants`."""

import click

from gql_server.catalog.manifest.tenants import list_tenants
from gql_server.server.commands.database import DatabaseTarget, database_options
from gql_server.server.commands.keys import printable


@click.group()
def tenants() -> None:
    """List tenants."""


@tenants.command("list")
@database_options
def list_command(target: DatabaseTarget) -> None:
    """List the tenants, in tab-separated columns."""

    found = target.run(list_tenants)
    click.echo("tenant\tcreated")
    for tenant, created in found.items():
        click.echo(f"{printable(tenant)}\t{created.isoformat(timespec='seconds')}")
