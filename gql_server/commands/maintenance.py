"""The commands `migrate` and `schema`."""

import asyncio

import click

from gql_server.commands.database import Target, database_options
from gql_server.db.migrate import migrate


@click.command("migrate")
@database_options
def migrate_command(target: Target) -> None:
    """Bring the database up to date. Every other command does this too."""
    with target.url() as url:
        applied = asyncio.run(migrate(url))
    click.echo("\n".join(f"Applied {name}" for name in applied) or "The database is up to date.")


@click.command("schema")
def schema_command() -> None:
    """Print the GraphQL schema."""
    from gql_server.api.schema import schema

    click.echo(schema.as_str())
