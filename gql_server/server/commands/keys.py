"""gql-server keys: makes, lists and revokes API keys."""

from typing import cast

import click

from gql_server.base.scope import DEFAULT_TENANT
from gql_server.base.values import parse_id
from gql_server.catalog.auth.keys import CallerRole, check_name, create_key, list_keys, revoke_key
from gql_server.server.commands.database import DatabaseTarget, database_options, option

tenant_option = option("--tenant", default=DEFAULT_TENANT, help="The tenant that the key belongs to.")


@click.group()
def keys() -> None:
    """Make, list and revoke API keys."""


@keys.command()
@tenant_option
@option(
    "--role",
    type=click.Choice(["admin", "staff", "user"], case_sensitive=False),
    required=True,
    help="An admin has the whole tenant, staff answer in all its sessions, and a user has their own.",
)
@option("--subject", help="Whom the key's holder acts as. Required for staff and for a user.")
@option("--name", help="A note of what the key is for.")
@database_options
def create(target: DatabaseTarget, tenant: str, role: str, subject: str | None, name: str | None) -> None:
    """Make a key and print it. It cannot be shown again."""
    check_name(tenant, "tenant")
    _, secret = target.run(lambda db: create_key(db, tenant, cast(CallerRole, role.upper()), subject, name))
    click.echo(secret)


@keys.command("list")
@tenant_option
@database_options
def list_command(target: DatabaseTarget, tenant: str) -> None:
    """List a tenant's keys, in tab-separated columns."""
    check_name(tenant, "tenant")
    found = target.run(lambda db: list_keys(db, tenant))
    click.echo("id\tprefix\trole\tsubject\tname\tcreated\trevoked")
    for key in found:
        created, revoked = (time and time.isoformat(timespec="seconds") for time in (key.created_at, key.revoked_at))
        cells = (key.id, key.prefix, key.role.lower(), key.subject, key.name, created, revoked)
        click.echo("\t".join(printable(cell or "-") for cell in cells))


@keys.command()
@click.argument("id")
@tenant_option
@database_options
def revoke(target: DatabaseTarget, tenant: str, id: str) -> None:
    """Revoke the key with this ID, which `keys list` shows."""
    key_id = parse_id(id)
    check_name(tenant, "tenant")
    key = target.run(lambda db: revoke_key(db, tenant, key_id))
    click.echo(f"Revoked {key.prefix}...")


def printable(text: str) -> str:
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)
