"""Child runs: ours, which a worker claims like any other, and those that an outside agent reports."""

from gql_server.catalog.agents.rows import Agent
from gql_server.conversations.runs.rows import RUNS, Run
from gql_server.conversations.runs.state import get_run, make_ready, new_subrun, put_run
from gql_server.conversations.sessions.appending import set_text
from gql_server.conversations.sessions.change import SessionChange
from gql_server.conversations.sessions.parts import SubagentPart, ToolCallPart
from gql_server.conversations.sessions.rows import Message
from gql_server.conversations.sessions.tree import new_message, place
from gql_server.conversations.sessions.visibility import shows_subagent
from gql_server.storage.db.database import Reader


def start_subagent(change: SessionChange, parent: Run, caller: Message, agent: Agent, call: ToolCallPart) -> None:
    run = new_subrun(change, parent, agent.name, call.subrun_id)
    prompt = new_message(change, "USER", "COMPLETE")
    run.agent_id, run.provider, run.prompt_id = agent.id, agent.provider, prompt.id
    prompt.in_subrun, prompt.run_id, prompt.agent_id = True, run.id, agent.id
    prompt.channel, prompt.sender = caller.channel, caller.sender
    run.task_shown = prompt.subagent_shown = shows_subagent(parent, call)
    place(change, prompt)
    change.put_message(prompt, set_text(prompt, call.arguments["task"]))
    make_ready(change, run)


async def note_outside_subagent(
    change: SessionChange, parent_id: str, key: str, name: str, part: ToolCallPart | SubagentPart
) -> Run:
    """Stores the run of a subagent that an outside agent started, under the part's `subrun_id`. Safe to repeat."""
    if run := await get_run(change, part.subrun_id):
        return run
    parent = await get_run(change, parent_id)
    assert parent
    run = new_subrun(change, parent, name, part.subrun_id)
    run.task_shown = shows_subagent(parent, part)
    run.outside_key, run.status, run.attempt, run.started_at = key, "RUNNING", 1, change.now
    put_run(change, run)
    return run


async def open_outside_subagents(db: Reader, run: Run) -> list[Run]:
    """Reads the outside subagents that a parked run left unfinished, at any depth."""
    records = await db.fetch(
        f"""WITH RECURSIVE family AS (
            SELECT * FROM runs WHERE tenant_id = $1 AND id = $2
            UNION ALL
            SELECT runs.* FROM family JOIN runs ON runs.tenant_id = $1 AND runs.parent_id = family.id
            WHERE runs.outside_key IS NOT NULL AND runs.finished_at IS NULL
        )
        SELECT {RUNS.columns} FROM family runs WHERE id <> $2""",
        run.tenant_id,
        run.id,
    )
    return RUNS.load(records)
