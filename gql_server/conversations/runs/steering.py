"""Lets a run take in messages that were sent with `ifBusy: STEER` while it worked.

Each such message has a queued run of its own, which answers it if the active run takes no further step.
"""

from gql_server.conversations.runs.ending import end_run
from gql_server.conversations.runs.handoffs import Teammates, queue_handoffs
from gql_server.conversations.runs.pending_calls import apply_outcomes
from gql_server.conversations.runs.replies import close_reply, load_reply
from gql_server.conversations.runs.rows import RUNS, Run
from gql_server.conversations.runs.state import put_run
from gql_server.conversations.sessions.change import SessionChange
from gql_server.conversations.sessions.messages import read_message
from gql_server.conversations.sessions.tree import place
from gql_server.storage.db.database import Reader

# A message to another agent, or one with other client tools or another context, needs a turn of its own.
_STEERING = """tenant_id = $1 AND session_id = $2 AND finished_at IS NULL AND steers AND NOT is_head AND agent_id = $3
AND (client_tools IS NULL OR client_tools = $4) AND (context IS NULL OR context = $5)"""


def _arguments(run: Run) -> tuple[object, ...]:
    return run.tenant_id, run.session_id, run.agent_id, run.client_tools, run.context


async def is_steered(db: Reader, run: Run) -> bool:
    return bool(await db.fetch(f"SELECT FROM runs WHERE {_STEERING} LIMIT 1", *_arguments(run)))


async def take_in_steering(
    change: SessionChange, run: Run, handoffs: list[tuple[str, str]], teammates: Teammates
) -> None:
    """Ends the run's reply so far and puts the messages after it. The run's next output begins a new reply."""
    if not (waiting := await change.tx.select(RUNS, f"{_STEERING} ORDER BY turn", *_arguments(run))):
        return
    if loaded := await load_reply(change, run):
        reply, _ = loaded
        await queue_handoffs(change, run, handoffs, teammates)
        reply.finish_reason = "STOP"
        close_reply(change, reply, "COMPLETE", [])
        await apply_outcomes(change, reply)
        run.earlier_message_ids, run.reply_id = [*run.earlier_message_ids, reply.id], None
    for other in waiting:
        message = await read_message(change.tx, run.tenant_id, other.prompt_id)
        assert message
        message.state = "COMPLETE"
        place(change, message)
        change.put_message(message)
        run.earlier_message_ids = [*run.earlier_message_ids, message.id]
        other.joined_run_id = run.id
        await end_run(change, other, "COMPLETED")
    put_run(change, run)
