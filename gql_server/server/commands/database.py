"""How a command is told which database to use, and how it reaches it."""

import asyncio
import functools
import getpass
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import click
from click.core import ParameterSource

from gql_server.base.config import SECRET_KEY_VARIABLE, Config, Settings
from gql_server.base.config_file import load_config
from gql_server.base.scope import DEFAULT_TENANT
from gql_server.base.values import parse_id
from gql_server.catalog.audit.changes import AuditedChange, auditing
from gql_server.catalog.audit.entries import Actor
from gql_server.catalog.credentials.keyring import embedded_key
from gql_server.conversations.backend import Backend, open_backend
from gql_server.storage.db.database import Database, open_database
from gql_server.storage.db.embedded import default_data_dir, visit_database
from gql_server.storage.db.migrate import migrate

Result = TypeVar("Result")

DEFAULT_CONFIG = Path("gql-server.toml")

# A command that does what a mutation does is on record under that name, and any other under its own.
_MUTATIONS_OF_COMMANDS = {"keys create": "createApiKey", "keys revoke": "revokeApiKey"}


def option(flag: str, *names: str, **attributes: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """A click option that can also be set by its GQL_ variable."""
    variable = "GQL_" + flag.removeprefix("--").replace("-", "_").upper()
    return click.option(flag, *names, **{"envvar": variable, "show_envvar": True, "show_default": True, **attributes})


def operator() -> Actor:
    """Whoever runs the command, in the tenant that it names."""
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        user = str(os.getuid())
    return Actor(click.get_current_context().params.get("tenant", DEFAULT_TENANT), f"cli:{user}")


def _command_change() -> AuditedChange:
    context, words = click.get_current_context(), list[str]()
    target_id = parse_id(context.params["id"]) if "id" in context.params else None
    while context.parent:
        words.insert(0, context.command.name or "")
        context = context.parent
    command = " ".join(words)
    return AuditedChange(operator(), _MUTATIONS_OF_COMMANDS.get(command, command), target_id)


@dataclass(frozen=True)
class DatabaseTarget:
    """The database and configuration that the flags name."""

    database_url: str | None
    listen_url: str | None
    data_dir: Path
    config: Config

    def secret_key(self) -> str:
        """The keys of stored secrets. An embedded database, which must have been started, has one of its own."""
        given = os.environ.get(SECRET_KEY_VARIABLE, "")
        return given if self.database_url else f"{given},{embedded_key(self.data_dir)}"

    @contextmanager
    def url(self) -> Iterator[str]:
        if self.database_url:
            yield self.database_url
        else:
            with visit_database(self.data_dir) as url:
                yield url

    def run(self, action: Callable[[Database], Awaitable[Result]]) -> Result:
        """Runs the action on the migrated database, as a change of the operator's."""

        async def connected() -> Result:
            with self.url() as url:
                await migrate(url)
                async with open_database(url, self.config) as db:
                    with auditing(_command_change()):
                        return await action(db)

        return asyncio.run(connected())

    @asynccontextmanager
    async def backend(self) -> AsyncIterator[Backend]:
        with self.url() as url:
            await migrate(url)
            settings = Settings(
                database_url=url,
                listen_url=self.listen_url,
                config=self.config,
                worker=False,
                secret_key=self.secret_key(),
            )
            async with open_backend(settings) as backend:
                with auditing(_command_change()):
                    yield backend


config_option = option(
    "--config",
    type=click.Path(path_type=Path),
    show_default=f"./{DEFAULT_CONFIG}, if it exists",
    help="The configuration file.",
)


def config_at(path: Path | None) -> Config:
    """Reads the file that `--config` names, or else the default one if there is any."""
    return load_config(path or DEFAULT_CONFIG) if path or DEFAULT_CONFIG.exists() else Config()


def database_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the flags that name a database, and passes them to the command as `target`."""

    @option(
        "--data-dir",
        type=click.Path(file_okay=False, path_type=Path),
        show_default=str(default_data_dir()),
        help="Where the embedded Postgres keeps its data.",
    )
    @option(
        "--database-url",
        envvar=["GQL_DATABASE_URL", "DATABASE_URL"],
        metavar="URL",
        help="A Postgres 14+ to use instead of the embedded one.",
    )
    @option("--listen-url", metavar="URL", help="A direct connection, where --database-url is a transaction pooler.")
    @config_option
    @functools.wraps(command)
    def with_target(
        data_dir: Path | None, database_url: str | None, listen_url: str | None, config: Path | None, **others: Any
    ) -> None:
        if data_dir and database_url:
            source = click.get_current_context().get_parameter_source
            if source("data_dir") == source("database_url"):
                as_flags = source("data_dir") == ParameterSource.COMMANDLINE
                names = "--data-dir or --database-url" if as_flags else "GQL_DATA_DIR or (GQL_)DATABASE_URL"
                raise click.UsageError(f"Give either {names}, not both.")
            # A flag beats a variable.
            if source("data_dir") == ParameterSource.COMMANDLINE:
                database_url = listen_url = None
        target = DatabaseTarget(
            database_url=database_url,
            listen_url=listen_url,
            data_dir=(data_dir or default_data_dir()).expanduser().absolute(),
            config=config_at(config),
        )
        command(target=target, **others)

    return with_target
