"""`gql-server apply` and `gql-server dump`."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

import click
from click.core import ParameterSource

from gql_server.base.errors import ApiError, StartupError
from gql_server.base.scope import DEFAULT_TENANT, Scope
from gql_server.catalog.agents.checks import check_model
from gql_server.catalog.agents.store import create_tenant
from gql_server.catalog.audit.changes import AuditedChange, auditing
from gql_server.catalog.auth.keys import check_name
from gql_server.catalog.manifest.applying import apply_manifest, draft_manifest, rehearsal
from gql_server.catalog.manifest.changes import Change
from gql_server.catalog.manifest.format import as_toml
from gql_server.catalog.manifest.reading import LoadedManifest, load_manifest
from gql_server.catalog.manifest.stored import dump_manifest
from gql_server.catalog.manifest.tenants import list_tenants
from gql_server.conversations.backend import Backend
from gql_server.conversations.deletion import pruning
from gql_server.conversations.deletion.agents import abort_runs_of
from gql_server.engine.providers.openai.listed_models import unlisted_models
from gql_server.server.commands.database import DatabaseTarget, database_options, operator, option
from gql_server.server.commands.keys import printable

_tenant_option = option("--tenant", default=DEFAULT_TENANT, help="The tenant that the agents belong to.")


@click.command("apply")
@click.argument("file", type=click.Path(path_type=Path))
@_tenant_option
@option("--all-tenants", is_flag=True, help="Apply it to every tenant that exists, one after another.")
@option("--dry-run", is_flag=True, help="Print the difference, and change nothing.")
@option("--draft", is_flag=True, help="Save the agents as drafts, and change nothing that is live.")
@option("--prune", is_flag=True, help="Also delete what the file lacks.")
@option("--model", default="echo", help="The model of the default agent, if the tenant is new.")
@database_options
def apply_command(
    target: DatabaseTarget,
    file: Path,
    tenant: str,
    all_tenants: bool,
    dry_run: bool,
    draft: bool,
    prune: bool,
    model: str,
) -> None:
    """Make a tenant's agents, teams and knowledge bases match a TOML file, all or nothing."""
    if all_tenants and click.get_current_context().get_parameter_source("tenant") != ParameterSource.DEFAULT:
        raise click.UsageError("Give either --tenant (GQL_TENANT) or --all-tenants, not both.")
    if draft and prune:
        raise click.UsageError("--prune deletes what is live, so it can't go with --draft.")
    check_name(tenant, "--tenant")
    check_model(target.config, model)
    loaded = asyncio.run(load_manifest(file, target.config))
    models = [name for agent in loaded.manifest.agents.values() for name in (agent.model, *agent.fallback_models)]
    for warning in (*loaded.warnings, *asyncio.run(unlisted_models(target.config, models)).values()):
        click.echo(f"warning: {warning}", err=True)
    apply = partial(_apply, loaded=loaded, model=model, dry_run=dry_run, prune=prune)
    if draft:
        apply = partial(_apply_as_drafts, loaded=loaded, dry_run=dry_run)

    async def run() -> None:
        async with target.backend() as backend:
            if all_tenants:
                await _apply_to_each(backend, apply, dry_run)
            else:
                _print(await apply(backend, Scope.admin(tenant)), dry_run)

    asyncio.run(run())


async def _apply_to_each(
    backend: Backend, apply: Callable[[Backend, Scope], Awaitable[list[Change]]], dry_run: bool
) -> None:
    """A tenant that the file does not fit stays as it was, and holds up no other."""
    tenants, failed = await list_tenants(backend.db), []
    for tenant in tenants:
        click.echo(f"tenant {printable(tenant)}:")
        try:
            with auditing(AuditedChange(operator()._replace(tenant=tenant), "apply")):
                _print(await apply(backend, Scope.admin(tenant)), dry_run)
        except (ApiError, StartupError) as error:
            click.echo(f"error in tenant {printable(tenant)}: {error}", err=True)
            failed.append(printable(tenant))
    if failed or not tenants:
        raise click.ClickException(f"It was not applied to {', '.join(failed) or 'any tenant, because there is none'}.")


def _print(changes: list[Change], dry_run: bool) -> None:
    for change in changes:
        click.echo(change)
    click.echo(_summary(changes, dry_run))


async def _apply(
    backend: Backend, scope: Scope, *, loaded: LoadedManifest, model: str, dry_run: bool, prune: bool
) -> list[Change]:
    async with rehearsal(backend.db) if dry_run else backend.db.transaction() as tx:
        is_new = await create_tenant(tx, scope.tenant, model)
        changes = [Change("create", f"tenant {scope.tenant}")] if is_new else []
        changes += await apply_manifest(tx, backend.config, scope.tenant, loaded)
        undeclared = await pruning.find_undeclared(tx, scope.tenant, loaded)
        if prune:
            await pruning.prune(tx, scope, undeclared)
    if prune and not dry_run:
        for agent in undeclared.agents:
            await abort_runs_of(backend, scope, agent.id)
    return changes + [Change("delete" if prune else "keep", subject) for subject in undeclared.subjects]


async def _apply_as_drafts(backend: Backend, scope: Scope, *, loaded: LoadedManifest, dry_run: bool) -> list[Change]:
    async with rehearsal(backend.db) if dry_run else backend.db.transaction() as tx:
        return await draft_manifest(tx, backend.config, scope.tenant, loaded)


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
def dump_command(target: DatabaseTarget, tenant: str) -> None:
    """Print a tenant's agents, teams and knowledge bases as a file for `apply`. Documents are left out."""

    manifest = target.run(lambda db: dump_manifest(db, tenant))

    # As bytes, because TOML is UTF-8 whatever the terminal's encoding.
    click.echo(as_toml(manifest).encode(), nl=False)
