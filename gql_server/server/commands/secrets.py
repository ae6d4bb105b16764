"""`gql-server secrets`."""

import click

from gql_server.base.config import SECRET_KEY_VARIABLE
from gql_server.catalog.credentials.keyring import Keyring
from gql_server.catalog.credentials.store import reencrypt_all
from gql_server.server.commands.database import DatabaseTarget, database_options


@click.group()
def secrets() -> None:
    """Look after stored secrets."""


@secrets.command()
@database_options
def rotate(target: DatabaseTarget) -> None:
    """Encrypt every stored secret with the first key in GQL_SECRET_KEY, so that the others can be dropped."""

    changed, unreadable = target.run(lambda db: reencrypt_all(db, Keyring(target.secret_key())))
    click.echo(f"{changed} encrypted anew.")
    if unreadable:
        raise click.ClickException(
            f"{unreadable} can't be decrypted. Add their key at the end of {SECRET_KEY_VARIABLE}, and try again."
        )
