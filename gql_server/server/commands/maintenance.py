"""The commands `migrate` and `schema`."""

import asyncio
import pkgutil
import sys
from contextlib import redirect_stdout
from pathlib import Path

import click

from gql_server.base.errors import StartupError
from gql_server.server.commands.database import DatabaseTarget, config_at, config_option, database_options, option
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
@option("--subgraph", is_flag=True, help="Print it as the subgraph that [federation] sets up.")
@config_option
def schema_command(app: str | None, subgraph: bool, config: Path | None) -> None:
    """Print the GraphQL schema: the built-in one, or that of an app of yours from `create_app`."""
    from gql_server.server.api.schema import schema
    from gql_server.server.api.subgraph import Subgraph

    found = None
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
    if not subgraph:
        click.echo(schema.as_str())
    elif federation := (found.state.service.settings.config if found else config_at(config)).federation:
        click.echo(Subgraph(schema, federation.prefix).sdl)
    else:
        where = f"the Config of {app}" if found else "the configuration file"
        raise StartupError(f'There is no subgraph. Add [federation] to {where}, with a prefix such as "Chat".')
