"""`gql-server apply` and `gql-server dump`."""

import asyncio
from collections import Counter
from pathlib import Path

import click

from gql_server.base.scope import DEFAULT_TENANT, Scope
from gql_server.catalog.agents.checks import check_model
from gql_server.catalog.agents.store import create_tenant
from gql_server.catalog.auth.keys import check_name
from gql_server.catalog.manifest.applying import apply_manifest, rehearsal
from gql_server.catalog.manifest.changes import Change
from gql_server.catalog.manifest.format import Manifest, as_toml
from gql_server.catalog.manifest.reading import LoadedManifest, load_manifest
from gql_server.catalog.manifest.stored import dump_manifest
from gql_server.conversations.deletion import pruning
from gql_server.conversations.deletion.agents import abort_runs_of
from gql_server.engine.providers.openai.listed_models import unlisted_models
from gql_server.server.commands.database import Target, database_options, option

_tenant_option = option("--tenant", default=DEFAULT_TENANT, help="The tenant that the agents belong to.")


@click.command("apply")
@click.argument("file", type=click.Path(path_type=Path))
@_tenant_option
@option("--dry-run", is_flag=True, help="Print the difference, and change nothing.")
@option("--prune", is_flag=True, help="Also delete what the file lacks.")
@option("--model", default="echo", help="The model of the default agent, if the tenant is new.")
@database_options
def apply_command(target: Target, file: Path, tenant: str, dry_run: bool, prune: bool, model: str) -> None:
    """Make a tenant's agents, teams and knowledge bases match a TOML file, all or nothing."""
    check_name(tenant, "--tenant")
    check_model(target.config, model)
    loaded = asyncio.run(load_manifest(file, target.config))
    models = [name for agent in loaded.manifest.agents.values() for name in (agent.model, *agent.fallback_models)]
    for warning in (*loaded.warnings, *asyncio.run(unlisted_models(target.config, models)).values()):
        click.echo(f"warning: {warning}", err=True)
    changes = asyncio.run(_apply(target, loaded, Scope.admin(tenant), model, dry_run=dry_run, prune=prune))
    for change in changes:
        click.echo(change)
    click.echo(_summary(changes, dry_run))


async def _apply(
    target: Target, loaded: LoadedManifest, scope: Scope, model: str, *, dry_run: bool, prune: bool
) -> list[Change]:
    async with target.backend() as backend:
        async with rehearsal(backend.db) if dry_run else backend.db.transaction() as tx:
            is_new = await create_tenant(tx, scope.tenant, model)
            changes = [Change("create", f"tenant {scope.tenant}")] if is_new else []
            changes += await apply_manifest(tx, target.config, scope.tenant, loaded)
            undeclared = await pruning.find_undeclared(tx, scope.tenant, loaded)
            if prune:
                await pruning.prune(tx, scope, undeclared)
        if prune and not dry_run:
            for agent in undeclared.agents:
                await abort_runs_of(backend, scope, agent.id)
    return changes + [Change("delete" if prune else "keep", subject) for subject in undeclared.subjects]


def _summary(changes: list[Change], dry_run: bool) -> str:
    counts = Counter(change.action for change in changes)
    summary = f"{counts['create']} created, {counts['update']} updated, {counts['delete']} deleted."
    if counts["keep"] + counts["leave"] == len(changes):
        summary = "Nothing to change."
    elif dry_run:
        summary = f"Dry run, so nothing was changed. It would be: {summary}"
    return f"{summary} {counts['keep']} kept that the file lacks; see --prune." if counts["keep"] else summary


@click.command("dump")
@_tenant_option
@database_options
def dump_command(target: Target, tenant: str) -> None:
    """Print a tenant's agents, teams and knowledge bases as a file for `apply`. Documents are left out."""

    async def run() -> Manifest:
        async with target.database() as db:
            return await dump_manifest(db, tenant)

    # As bytes, because TOML is UTF-8 whatever the terminal's encoding.
    click.echo(as_toml(asyncio.run(run())).encode(), nl=False)
