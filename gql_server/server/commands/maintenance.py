"""The commands `migrate` and `schema`."""

import asyncio
import pkgutil
import sys
from contextlib import redirect_stdout
from pathlib import Path

import click

from gql_server.base.errors import StartupError
from gql_server.server.commands.database import DatabaseTarget, database_options
from gql_server.storage.db.migrate import migrate


@click.command("migrate")
@database_options
def migrate_command(target: DatabaseTarget) -> None:
    """Bring the database up to date. Every other command does this too."""
    with target.url() as url:
        applied = asyncio.run(migrate(url))
    click.echo("\n".join(f"Applied {name}" for name in applied) or "The database is up to date.")


@click.command("schema")
@click.argument("app", required=False, metavar="[MODULE:APP]")
def schema_command(app: str | None) -> None:
    """Print the GraphQL schema: the built-in one, or that of an app of yours from `create_app`."""
    from gql_server.server.api.schema import schema

    if app is not None:
        sys.path.insert(0, str(Path.cwd()))
        try:
            # What the module prints must not end up in the schema's file.
            with redirect_stdout(sys.stderr):
                found = pkgutil.resolve_name(app)
        except (ImportError, AttributeError, ValueError) as error:
            raise StartupError(f"{app} cannot be loaded: {error}. Name it as MODULE:APP, such as shop:app.") from None
        if not hasattr(getattr(found, "state", None), "schema"):
            raise StartupError(f"{app} is not what create_app returned. Name that as MODULE:APP, such as shop:app.")
        schema = found.state.schema
    click.echo(schema.as_str())
