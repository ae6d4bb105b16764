"""How a model is shown a call that outlived its turn: as pending where it was made, and its result in a later message.

The earlier place never changes, so each prompt still begins with the one before.
"""

from dataclasses import replace

from gql_server.base.values import as_text
from gql_server.conversations.sessions.parts import FilePart, Part, TextPart, ToolCallPart
from gql_server.engine.providers.history import result_text, shortened
from gql_server.engine.providers.interface import HistoryMessage
from gql_server.engine.providers.labels import label

_PENDING = (
    "This call is pending: it is being worked on, or waits for staff to approve it. A later message will bring its "
    "result. Do not make it again, and do not say that it is done."
)
_ENDED = "These calls were pending and have ended. The user did not write this, and has not been told."
_ARGUMENT_BYTES = 600


def as_pending(parts: list[Part]) -> list[Part]:
    """A reply's parts without what came after its turn."""
    return [
        replace(part, status="SUCCEEDED", result=_PENDING, text="")
        if isinstance(part, ToolCallPart) and part.pending_id
        else part
        for part in parts
        if not (isinstance(part, FilePart) and part.pending_id)
    ]


def report_message(id: str, ended: list[Part]) -> HistoryMessage:
    """The calls stay calls until they are sent, so that a long result is shortened to fit like any other."""
    return HistoryMessage(id, "USER", [TextPart("", id, 0, id, text=label("notice", _ENDED)), *ended])


def with_reports_as_text(messages: list[HistoryMessage]) -> list[HistoryMessage]:
    """Model APIs take a tool's result only right after its call."""
    return [
        replace(message, parts=list(map(_as_text, message.parts)))
        if message.role == "USER" and len(message.parts) > 1
        else message
        for message in messages
    ]


def _as_text(part: Part) -> Part:
    if not isinstance(part, ToolCallPart):
        return part
    about = {"tool": part.name, "status": part.status.lower()}
    if part.arguments is None:  # another agent's call
        text = label("tool_result", **about)
    else:
        arguments = shortened(as_text(part.arguments), _ARGUMENT_BYTES)
        text = label("tool_result", result_text(part), **about, arguments=arguments)
    return TextPart(part.tenant_id, part.message_id, part.position, part.id, text=text)
