"""Changes to a run's reply that are made from the database, when no worker is writing it."""

from typing import NamedTuple

from gql_server.conversations.runs.rows import Run
from gql_server.conversations.sessions.change import SessionChange
from gql_server.conversations.sessions.messages import parts_of, read_message
from gql_server.conversations.sessions.parts import (
    Part,
    calls_among,
    joined_text,
    subrun_of,
)
from gql_server.conversations.sessions.rows import Message, MessageState
from gql_server.conversations.sessions.tree import new_message, place, switch_branch

UNKNOWN_OUTCOME = (
    "The outcome of this call is unknown: the server stopped while it ran. It may or may not have taken effect."
)
NOT_MADE = "This call was not made, because the run ended."
CUT_SHORT = "The run ended before this call did. It may or may not have taken effect."


class Origin(NamedTuple):
    """Where a message came from. Its reply carries the same."""

    channel: str
    sender: str | None


async def begin_reply(change: SessionChange, run: Run, id: str, prompt_origin: Origin | None) -> Message:
    """Gives the run its reply, at its first output. The caller stores both. `prompt_origin` saves a statement."""
    reply = new_message(change, "ASSISTANT", "STREAMING", id)
    reply.run_id, reply.agent_id, reply.in_subrun, run.reply_id = run.id, run.agent_id, bool(run.parent_id), id
    reply.is_team_message = bool(run.team_id or run.handoff_text)
    # After steering, the reply answers the message that was taken in last, and is no alternative to anything.
    steered_by = run.earlier_message_ids[-1] if run.earlier_message_ids else None
    reply.in_reply_to_id = steered_by or run.prompt_id
    if prompt_origin and not (steered_by or run.regenerates_id):
        reply.channel, reply.sender = prompt_origin
    elif source := await read_message(change.tx, run.tenant_id, steered_by or run.regenerates_id or run.prompt_id):
        reply.channel, reply.sender = source.channel, source.sender
        if run.regenerates_id and not steered_by:
            reply.in_reply_to_id = source.in_reply_to_id
            await switch_branch(change, source.parent_id)
    if reply.in_subrun:
        reply.parent_id, reply.subagent_shown = run.prompt_id, run.task_shown
    place(change, reply)
    return reply


async def load_reply(change: SessionChange, run: Run) -> tuple[Message, list[Part]] | None:
    reply = await read_message(change.tx, run.tenant_id, run.reply_id)
    return (reply, await parts_of(change.tx, reply)) if reply else None


def close_reply(change: SessionChange, reply: Message, state: MessageState, changed: list[Part]) -> None:
    """Ends a reply, and aborts its open calls. `changed` are the parts that differ from what is stored."""
    assert reply.parts is not None
    left_open = [call for call in calls_among(reply.parts) if call.is_open]
    for call in left_open:
        call.finish("ABORTED", CUT_SHORT if call.started or subrun_of(call) else NOT_MADE)
    reply.state, reply.content = state, joined_text(reply.parts)
    change.session.active_at = change.tick()
    change.put_message(reply, [*changed, *left_open])


def cut_to_utf8(text: str, size: int) -> str:
    encoded = text.encode()
    if len(encoded) <= size:
        return text
    return f"{encoded[:size].decode(errors='ignore')}\n[cut: the result had {len(encoded):,} bytes]"
