"""Fills an experiment's sandbox: with copies of the tenant's agents, and with a fork for each trial."""

from dataclasses import replace
from itertools import cycle

from gql_server.base.errors import NotFound
from gql_server.base.scope import Scope
from gql_server.catalog.agents.rows import AGENT_VERSIONS, AGENTS, TEAMS, Agent
from gql_server.catalog.usage.sums import move_usage
from gql_server.conversations.backend import Backend
from gql_server.conversations.experiments.rows import (
    EXPERIMENTS,
    RESULTS,
    THIS_RESULT,
    Experiment,
    ExperimentResult,
    ScriptedChat,
)
from gql_server.conversations.runs.callers import caller_of, token_groups_of
from gql_server.conversations.runs.rows import Run
from gql_server.conversations.runs.state import get_run, join_queue, new_run
from gql_server.conversations.sessions.appending import set_text
from gql_server.conversations.sessions.change import SessionChange, lock_message
from gql_server.conversations.sessions.forking import copy_for_sandbox
from gql_server.conversations.sessions.rows import Message, Role
from gql_server.conversations.sessions.store import open_session
from gql_server.conversations.sessions.tree import new_message, place
from gql_server.storage.db.database import Transaction

# Every copied agent names this tool, which no configuration can have. Only replay takes it off again, so a worker
# without replay, as one of an earlier release is, fails the run before it could call anything.
NEEDS_REPLAY = "(replay)"

_SPEAKERS: tuple[Role, Role] = "USER", "ASSISTANT"


async def fill_sandbox(tx: Transaction, experiment: Experiment, tried: Agent) -> None:
    """Later edits thus change nothing in the experiment. Scripts are left out, because they may act."""
    tenant, sandbox = experiment.tenant_id, experiment.sandbox
    others = await tx.select(AGENTS, "tenant_id = $1 AND NOT deleted AND id <> $2", tenant, tried.id)
    for agent in (tried, *others):
        tools = [*agent.tools, NEEDS_REPLAY]
        copy = replace(agent, tenant_id=sandbox, version=1, tools=tools, setup_scripts=[], cleanup_scripts=[])
        tx.put(AGENTS, copy)
        tx.put(AGENT_VERSIONS, copy)
    for team in await tx.select(TEAMS, "tenant_id = $1", tenant):
        tx.put(TEAMS, replace(team, tenant_id=sandbox))


async def empty_sandbox(tx: Transaction, experiment: Experiment) -> None:
    """Stops the trials that are under way. What was spent becomes the tenant's usage, outside its budget."""
    await tx.fetch(
        """UPDATE experiment_results SET fork_id = NULL
        WHERE tenant_id = $1 AND experiment_id = $2 AND fork_id IS NOT NULL""",
        experiment.tenant_id,
        experiment.id,
    )
    for table in (TEAMS, AGENTS, AGENT_VERSIONS):
        await tx.fetch(f"DELETE FROM {table.name} WHERE tenant_id = $1", experiment.sandbox)
    await move_usage(tx, experiment.sandbox, experiment.tenant_id)


async def start_trial(
    backend: Backend, experiment: Experiment, result: ExperimentResult, script: ScriptedChat | None
) -> str | None:
    """Makes the trial's fork and queues its run, unless that has been done. Returns the fork's id.

    That is None if the experiment has ended, or what the trial was to repeat has been deleted.
    """
    tenant = experiment.tenant_id
    async with backend.db.transaction() as tx:
        try:
            # The session's lock keeps a deletion from passing over the copy. Nothing is written there.
            original = (
                await lock_message(backend, tx, Scope.admin(tenant), result.message_id) if result.message_id else None
            )
        except NotFound:
            await tx.fetch(f"DELETE FROM experiment_results WHERE {THIS_RESULT}", *result.key)
            return None
        running = "tenant_id = $1 AND id = $2 AND status = 'RUNNING' FOR SHARE"
        if not await tx.select(EXPERIMENTS, running, tenant, experiment.id):
            return None
        locked = await tx.select(RESULTS, f"{THIS_RESULT} AND finished_at IS NULL FOR NO KEY UPDATE", *result.key)
        if not locked or locked[0].fork_id:
            return locked[0].fork_id if locked else None
        (agent,) = await tx.select(AGENTS, "tenant_id = $1 AND id = $2", experiment.sandbox, experiment.agent_id)
        owner = original[0].session.owner if original else script.owner if script else ""
        fork = await open_session(backend, tx, experiment.sandbox, owner)
        # With a title, it asks no model for one.
        fork.session.title, fork.session.test_kind, fork.session.last_turn = "Trial", "EXPERIMENT", 1
        run = new_run(fork, "TURN", agent.name, 1)
        run.agent_id, run.provider, run.trigger = agent.id, agent.provider, "MESSAGE"
        if original:
            await _repeat_the_past(*original, fork, run)
        elif script:
            _play_script(script, fork, run)
        run.prompt_id = fork.session.leaf_id
        await join_queue(fork, run)
        locked[0].fork_id = fork.session.id
        tx.put(RESULTS, locked[0])
    return fork.session.id


async def _repeat_the_past(source: SessionChange, reply: Message, fork: SessionChange, run: Run) -> None:
    """Gives the fork the conversation before the reply, and the run the caller that the reply was written for."""
    await copy_for_sandbox(source, fork, reply.parent_id)
    if past := await get_run(source, reply.run_id):
        caller = await caller_of(source.tx, source.session, past)
        run.claims, run.context = caller.claims or None, caller.untrusted_context
        run.token_groups = await token_groups_of(source.tx, past) or None
        run.client_tools, run.team_id, run.handoff_text = past.client_tools, past.team_id, past.handoff_text


def _play_script(script: ScriptedChat, fork: SessionChange, run: Run) -> None:
    fork.session.agent_ids = list(filter(None, [run.agent_id]))
    # The owner's name is made up, so the notes of a real one with that name are not theirs.
    fork.session.memory_key, run.claims = fork.session.id, script.claims
    for role, text in zip(cycle(_SPEAKERS), script.turns, strict=False):
        message = new_message(fork, role, "COMPLETE")
        message.agent_id = run.agent_id
        parts = message.parts = set_text(message, text)
        place(fork, message)
        fork.put_message(message, parts)
