"""Shows a model the session's state: beside the newest user message, and only if the prompt does not tell it yet.

The text stays with that message, so each prompt begins with the one before it.
"""

from dataclasses import replace

from gql_server.conversations.sessions.parts import TextPart
from gql_server.conversations.sessions.rows import Session
from gql_server.conversations.sessions.shared_state import state_text
from gql_server.engine.providers.history import shortened
from gql_server.engine.providers.interface import HistoryMessage
from gql_server.engine.providers.stored_messages import STATE_PART, state_part
from gql_server.engine.worker.reply.findings import StateInPrompt


def show_state(
    session: Session, recent: list[HistoryMessage], run_id: str, room: int, *, is_first_step: bool
) -> StateInPrompt | None:
    """Changes a message in `recent`, and returns what must be stored for later prompts to have the same."""
    parts = (part for message in recent for part in message.parts)
    shown = [part.text for part in parts if isinstance(part, TextPart) and part.id.endswith(STATE_PART)]
    # Later in a run, the model knows of its own edits by their calls.
    if shown and not is_first_step:
        return None
    text = f"Version {session.state_version}:\n{shortened(state_text(session.shared_state), room)}"
    places = [
        place for place, message in enumerate(recent) if message.role == "USER" and message.id != run_id
    ]  # a task has the run's id
    if not places or (shown and shown[-1] == state_part("", text).text):
        return None
    message = recent[places[-1]]
    others = [part for part in message.parts if not part.id.endswith(STATE_PART)]
    recent[places[-1]] = replace(message, parts=[state_part(message.id, text), *others])
    return StateInPrompt(message.id, text)
