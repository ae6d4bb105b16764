"""`gql-server eval`."""

import asyncio
import sys
import tempfile
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import click

from gql_server.base.config import Config, Settings
from gql_server.base.config_file import read_toml
from gql_server.base.errors import BadInput
from gql_server.base.scope import DEFAULT_TENANT, Scope
from gql_server.catalog.agents.checks import tool_names
from gql_server.catalog.agents.rows import AGENTS
from gql_server.catalog.agents.store import create_tenant
from gql_server.catalog.agents.tool_listings import SEARCH_KNOWLEDGE
from gql_server.catalog.auth.keys import check_name
from gql_server.catalog.manifest.applying import apply_manifest
from gql_server.catalog.manifest.reading import LoadedManifest, at_key, load_manifest
from gql_server.conversations.backend import Backend
from gql_server.conversations.experiments.case_files import CaseEntry, CaseFile
from gql_server.conversations.experiments.cases import create_case
from gql_server.conversations.experiments.checks import require_valid
from gql_server.conversations.experiments.listing import all_results, experiments_by_id
from gql_server.conversations.experiments.rows import Case, Experiment
from gql_server.conversations.experiments.store import (
    DEFAULT_MAX_TOKENS,
    NewExperiment,
    is_outside_agent,
    start_experiment,
)
from gql_server.conversations.experiments.summary import summary_of
from gql_server.server.commands.database import DatabaseTarget, database_options, option
from gql_server.server.commands.evaluation_report import CaseOutcome, as_junit, as_table
from gql_server.storage.db.scratch import in_schema, scratch_schema

_POLL_SECONDS = 0.2


@click.command("eval")
@click.argument("file", type=click.Path(path_type=Path))
@option("--cases", type=click.Path(path_type=Path), show_default="cases.toml beside FILE", help="The file of cases.")
@option("--junit", type=click.Path(dir_okay=False, path_type=Path), help="Write the verdicts there, as JUnit XML.")
@option("--trials", type=click.IntRange(1), default=1, help="How often each case is played. It must pass each time.")
@option("--max-cost", type=click.FloatRange(0, min_open=True), help="Stop an agent's cases at so many US dollars.")
@option("--max-tokens", type=click.IntRange(1), default=DEFAULT_MAX_TOKENS, help="Stop them at so many tokens.")
@option("--allow-read-only-tools", is_flag=True, help="Run a read-only tool for a call that its case does not list.")
@option("--allow-outside-agents", is_flag=True, help="Run outside agents, although their own tools then run too.")
@option("--tenant", default=DEFAULT_TENANT, help="The tenant whose providers and tools the agents may use.")
@database_options
def eval_command(
    target: DatabaseTarget,
    file: Path,
    cases: Path | None,
    junit: Path | None,
    trials: int,
    max_cost: float | None,
    max_tokens: int,
    allow_read_only_tools: bool,
    allow_outside_agents: bool,
    tenant: str,
) -> None:
    """Try a manifest's agents on a file of cases. Exits with 1 unless every case passes.

    It uses a database that it deletes afterwards or, if you name one, a schema in it that it deletes afterwards.
    """
    check_name(tenant, "--tenant")
    loaded = asyncio.run(load_manifest(file, target.config))
    cases = cases or file.with_name("cases.toml")
    case_file = read_toml(cases, CaseFile)
    for name, entry in case_file.cases.items():
        with at_key(cases, f"cases.{name}"):
            require_valid(target.config, entry.as_checks())
            if entry.agent not in loaded.manifest.agents:
                raise BadInput(f"{file} has no agent {entry.agent!r}.")
            _require_known_tools(target.config, tenant, loaded, entry)
    if junit and not junit.parent.is_dir():
        raise click.UsageError(f"--junit: there is no directory {junit.parent}.")
    new = NewExperiment(
        agent_id="",
        trials=trials,
        max_cost=max_cost,
        max_tokens=max_tokens,
        allows_read_only_tools=allow_read_only_tools,
        allows_outside_agents=allow_outside_agents,
        uses_live_version=True,
    )

    async def run(url: str) -> list[CaseOutcome]:
        # Only now, because the worker is slow to import.
        from gql_server.server.ops.service import Service

        async with scratch_schema(url) as schema:
            listen_url = target.listen_url and in_schema(target.listen_url, schema)
            service = Service(
                Settings(database_url=in_schema(url, schema), listen_url=listen_url, config=target.config)
            )
            async with service.running():
                by_agent = await _set_up(service.backend, Scope.admin(tenant), loaded, case_file, cases)
                return await _play(service.backend, Scope.admin(tenant), by_agent, new)

    with ExitStack() as stack:
        if not (target.database_url or click.get_current_context().params["data_dir"]):
            target = replace(target, data_dir=Path(stack.enter_context(tempfile.TemporaryDirectory())) / "data")
        outcomes = asyncio.run(run(stack.enter_context(target.url())))
    click.echo(as_table(outcomes))
    if junit:
        junit.write_bytes(as_junit(outcomes))
    if any(case.verdict != "passed" for case in outcomes):
        raise click.exceptions.Exit(1)


def _require_known_tools(config: Config, tenant: str, loaded: LoadedManifest, entry: CaseEntry) -> None:
    """Refuses a misspelt tool, which every agent would avoid."""
    agents = loaded.manifest.agents
    # The tools of a tool server or of an outside agent are known only once it runs.
    if config.tool_servers or any(is_outside_agent(config, agent.model) for agent in agents.values()):
        return
    known = [*tool_names(config, tenant), SEARCH_KNOWLEDGE, *agents]
    in_checks = [check.value for check in entry.as_checks() if check.kind in ("calls_tool", "avoids_tool")]
    for name in (*in_checks, *(call.tool for call in entry.calls)):
        # A subagent gets the prefix if a tool has its name.
        if name not in known and name.removeprefix("agent_") not in agents:
            raise BadInput(f"{name!r} is no tool or subagent. Choose from: {', '.join(known)}.")


async def _set_up(
    backend: Backend, scope: Scope, loaded: LoadedManifest, case_file: CaseFile, path: Path
) -> dict[str, list[Case]]:
    """Stores the manifest and the cases, and waits for the documents' index. Gives the cases by their agent."""
    async with backend.db.transaction() as tx:
        await create_tenant(tx, scope.tenant, "echo")
        await apply_manifest(tx, backend.config, scope.tenant, loaded)
        ids = {agent.handle.lower(): agent.id for agent in await tx.select(AGENTS, "tenant_id = $1", scope.tenant)}
    by_agent = defaultdict(list)
    for name, entry in case_file.cases.items():
        with at_key(path, f"cases.{name}"):
            case = await create_case(backend, scope, ids[entry.agent.lower()], entry.script(), entry.as_checks(), name)
        by_agent[entry.agent].append(case)
    while backend.embedder and await backend.db.fetch("SELECT FROM documents WHERE status = 'INDEXING' LIMIT 1"):
        await asyncio.sleep(_POLL_SECONDS)
    return by_agent


async def _play(
    backend: Backend, scope: Scope, by_agent: dict[str, list[Case]], new: NewExperiment
) -> list[CaseOutcome]:
    started = [
        await start_experiment(backend, scope, replace(new, agent_id=one.agent_id)) for one, *_ in by_agent.values()
    ]
    outcomes = []
    for (handle, cases), experiment in zip(by_agent.items(), started, strict=True):
        error, results = (await _watch(backend, handle, experiment)).error, defaultdict(list)
        for result in await all_results(backend.db, experiment):
            results[result.case_id].append(result)
        outcomes += [CaseOutcome(handle, case.name or "", results[case.id], error) for case in cases]
    return outcomes


async def _watch(backend: Backend, handle: str, experiment: Experiment) -> Experiment:
    """Shows its progress, and gives it once it has ended."""
    db, tenant, id = backend.db, experiment.tenant_id, experiment.id
    trials = (await summary_of(db, tenant, id)).trials
    with click.progressbar(length=trials, label=handle, show_pos=True, file=sys.stderr) as bar:
        while experiment.status == "RUNNING":
            await asyncio.sleep(_POLL_SECONDS)
            experiment = (await experiments_by_id(db, Scope.admin(tenant), [id]))[id]
            bar.update((await summary_of(db, tenant, id)).finished - bar.pos)
    return experiment
