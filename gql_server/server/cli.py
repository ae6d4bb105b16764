"""The `gql-server` command."""

from typing import Any

import click

from gql_server.base.errors import ApiError, StartupError
from gql_server.server.commands.audit import audit
from gql_server.server.commands.evaluation import eval_command
from gql_server.server.commands.keys import keys
from gql_server.server.commands.maintenance import migrate_command, schema_command
from gql_server.server.commands.manifest import apply_command, dump_command
from gql_server.server.commands.secrets import secrets
from gql_server.server.commands.serve import serve, worker
from gql_server.server.commands.tenants import tenants
from gql_server.server.commands.transfer import export_command, import_command
from gql_server.server.ops.collector import collect_seldom

EXPECTED = (StartupError, ApiError)


class Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (*EXPECTED, ExceptionGroup) as raised:
            # Task groups wrap whatever passes through them.
            error: Exception = raised
            while isinstance(error, ExceptionGroup) and len(error.exceptions) == 1:
                error = error.exceptions[0]
            if isinstance(error, EXPECTED):
                raise click.ClickException(str(error)) from None
            raise error from None


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(package_name="gql-server")
def main() -> None:
    """The backend for products built on AI agents. Start with `gql-server serve`."""
    collect_seldom()


for command in (
    serve,
    worker,
    migrate_command,
    schema_command,
    keys,
    tenants,
    secrets,
    audit,
    apply_command,
    dump_command,
    eval_command,
    import_command,
    export_command,
):
    main.add_command(command)
