"""Decides what a reader is shown of a stored message, part, run or interrupt. Every route asks here.

Staff see everything. A user sees the answer, and of its workings only what the agent discloses. A run applies its
agent's `Disclosure` as it writes, and stores the outcome with each part, delta and subagent. So a read needs nothing
but the row, and a row that says nothing discloses nothing.

Beside a rule stands its form in SQL, for the JSON that Postgres writes. There `{state}` is that column of the row.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Self, assert_never

from gql_server.base.scope import Scope
from gql_server.base.values import Json
from gql_server.catalog.agents.rows import Agent
from gql_server.catalog.agents.tags import (
    before_handoff_text,
    may_hand_off,
    without_handoff_texts,
    without_handoff_texts_in,
)
from gql_server.catalog.agents.tool_listings import SEARCH_KNOWLEDGE
from gql_server.conversations.sessions.parts import (
    SCRIPT_CALL,
    CommandPart,
    FilePart,
    Part,
    ReasoningPart,
    Shown,
    StreamedPart,
    SubagentPart,
    TextPart,
    ToolCallPart,
    is_script,
    joined_text,
)
from gql_server.conversations.sessions.rows import Message
from gql_server.storage.feed.rows import DeltaShown

if TYPE_CHECKING:
    from gql_server.conversations.runs.rows import Interrupt, Run

EVERY_TOOL = "*"
# The name of a coding agent's commands in `visibleTools`, and what stands in for a hidden command line.
COMMAND = "command"

_PLAIN_ERROR = "The assistant could not answer."
_BUSY = "The assistant is not available at the moment. Try again later."
_PLAIN_ERRORS = {
    "BUDGET_EXCEEDED": "The usage limit has been reached.",
    "CONTEXT_OVERFLOW": "The message is too long for the assistant.",
    "RATE_LIMITED": _BUSY,
    "PROVIDER_STALLED": _BUSY,
    "PROVIDER_UNAVAILABLE": _BUSY,
    "TIMEOUT": "The assistant took too long to answer.",
}


@dataclass(frozen=True, slots=True)
class Disclosure:
    """What one run shows the session's owner. By default, nothing."""

    reasoning: bool = False
    # The agent's `visibleTools`.
    tools: frozenset[str] = frozenset()
    # For the calls that the server makes or passes on, by the name that the model uses.
    offered: Mapping[str, Shown] = field(default_factory=dict)
    has_teammates: bool = False

    @classmethod
    def of(cls, agent: Agent) -> Self:
        return cls(agent.show_reasoning, frozenset(agent.visible_tools))

    @property
    def hides_handoffs(self) -> bool:
        return self.has_teammates and EVERY_TOOL not in self.tools

    def of_tool(self, *names: str) -> Shown:
        """Says how much is shown of a tool, a subagent or a script that goes by any of these names."""
        return "NAME" if self.tools.isdisjoint((EVERY_TOOL, *names)) else "ALL"

    def of_part(self, part: Part) -> Shown:
        match part:
            case ReasoningPart():
                return "ALL" if self.reasoning else "NAME"
            case ToolCallPart(outside=False):
                return self.offered.get(part.name) or self.of_tool(part.name)
            case ToolCallPart(shown="NAME"):
                return self.of_tool(part.name)
            case CommandPart(shown="NAME"):
                return self.of_tool(part.name if is_script(part) else COMMAND)
            case _:
                return part.shown

    def of_delta(self, run: "Run", part: StreamedPart) -> DeltaShown:
        """Says how much of a delta is shown. What follows a hand-off's tag comes only with the whole message."""
        if _is_hidden_subagent(run):
            return "NOTHING"
        if isinstance(part, TextPart):
            return "REVISION" if self.hides_handoffs and may_hand_off(part.text) else "TEXT"
        return "TEXT" if part.shown == "ALL" else "REVISION"

    def of_arguments(self, run: "Run", name: str) -> DeltaShown:
        """Says how much is shown of an offered tool's arguments, while the model writes them."""
        return "NOTHING" if _is_hidden_subagent(run) or self.offered.get(name, "NAME") == "NAME" else "TEXT"


def shows_subagent(parent: "Run", started_by: Part) -> bool:
    """Whether the owner is shown the task and the reply of a subagent that this part starts."""
    return started_by.shown == "ALL" and not _is_hidden_subagent(parent)


def message_condition(scope: Scope, table: str = "messages") -> str:
    """In SQL, whether the reader is shown a message at all. `is_shown` says the same of a row."""
    if scope.sees_workings:
        return "true"
    return (
        f"({table}.role <> 'SYSTEM' AND ({table}.role = 'USER' OR {table}.state <> 'DRAFT')"
        f" AND (NOT {table}.in_subrun OR {table}.subagent_shown))"
    )


def is_shown(scope: Scope, message: Message) -> bool:
    return scope.sees_workings or (
        message.role != "SYSTEM"
        and (message.role == "USER" or message.state != "DRAFT")
        and (not message.in_subrun or message.subagent_shown)
    )


def shown_content(scope: Scope, message: Message) -> str:
    if scope.sees_workings or not message.hides_handoffs:
        return message.content
    if message.state == "STREAMING":
        return joined_text(shown_parts(scope, message, message.parts or []))
    return without_handoff_texts(message.content)


def text_is_stored(scope: Scope) -> str:
    """In SQL, whether the reader is shown a message's text as it is stored: with no deltas added and nothing cut."""
    return "{state} <> 'STREAMING'" + ("" if scope.sees_workings else " AND NOT {hides_handoffs}")


def shown_parts(scope: Scope, message: Message, parts: list[Part]) -> list[Part]:
    """Gives the parts as the reader sees them. Hidden reasoning streams as an empty part, to keep revisions whole."""
    if scope.sees_workings:
        return parts
    streams = message.state == "STREAMING"
    return [
        shown_part(scope, part, hides_handoffs=message.hides_handoffs, may_grow=streams and part is parts[-1])
        for part in parts
        if streams or part.shown == "ALL" or not isinstance(part, ReasoningPart)
    ]


def shown_part(scope: Scope, part: Part, *, hides_handoffs: bool, may_grow: bool) -> Part:
    if scope.sees_workings:
        return part
    part = replace(part, provider_data=None)
    match part:
        case TextPart():
            if hides_handoffs:
                part.text = (before_handoff_text if may_grow else without_handoff_texts)(part.text)
        case ReasoningPart():
            if part.shown != "ALL":
                part.text = ""
        case ToolCallPart() | CommandPart():
            if part.shown != "ALL":
                part.result, part.text = None, ""
                if isinstance(part, ToolCallPart):
                    part.progress_message = None
            elif part.name == SEARCH_KNOWLEDGE:
                part.result = _without_restricted_passages(part.result)
            if part.shown == "NAME":
                part.arguments = None
                if isinstance(part, CommandPart) and not is_script(part):
                    part.name = COMMAND
                elif part.outside and not is_script(part):  # a coding agent may give a title, such as "Read notes.txt"
                    part.name = part.name.partition(" ")[0]
        case SubagentPart() | FilePart():
            pass
        case _:
            assert_never(part)
    return part


def shown_part_columns(scope: Scope) -> dict[str, str]:
    """`shown_part` in SQL, where `text_is_stored`. A column that is not named here is never written."""
    plain = ("id", "kind", "call_id", "status", "exit_code", "subrun_id", "started_at", "finished_at", "progress")
    columns = {name: f"parts.{name}" for name in (*plain, "text", "name", "arguments", "result", "progress_message")}
    if scope.sees_workings:
        return columns
    return columns | {
        "text": "CASE WHEN parts.kind = 'TEXT' OR parts.shown = 'ALL' THEN parts.text ELSE '' END",
        "result": "CASE WHEN parts.shown = 'ALL' THEN parts.result END",
        "progress_message": "CASE WHEN parts.shown = 'ALL' THEN parts.progress_message END",
        "arguments": "CASE WHEN parts.shown <> 'NAME' THEN parts.arguments END",
        "name": f"""CASE WHEN parts.shown <> 'NAME' THEN parts.name
            WHEN parts.kind = 'COMMAND'
                THEN CASE WHEN starts_with(parts.call_id, '{SCRIPT_CALL}') THEN parts.name ELSE '{COMMAND}' END
            WHEN parts.outside THEN split_part(parts.name, ' ', 1) ELSE parts.name END""",
    }


def part_is_shown_by_columns(scope: Scope) -> str:
    """In SQL, whether `shown_part_columns` say all. They don't drop the restricted passages of a search."""
    return "true" if scope.sees_workings else f"parts.shown <> 'ALL' OR parts.name <> '{SEARCH_KNOWLEDGE}'"


def _without_restricted_passages(result: Json) -> Json:
    """Drops restricted passages. A user gets those only as citations, for which the audience is looked up."""
    if not isinstance(result, list):  # cut to a text
        return None if '"restricted":' in str(result) else result
    return [passage for passage in result if not (isinstance(passage, dict) and passage.get("restricted"))]


def shown_messages(scope: Scope, messages: Iterable[Message]) -> list[Message]:
    """Redacts messages that meet `message_condition`. Parts that are loaded later must go through `shown_parts`."""
    if scope.sees_workings:
        return list(messages)
    return [
        replace(
            message,
            content=shown_content(scope, message),
            parts=message.parts and shown_parts(scope, message, message.parts),
        )
        for message in messages
    ]


def _is_hidden_subagent(run: "Run") -> bool:
    return run.kind == "SUBAGENT" and not run.task_shown


def _plain_error(code: str) -> str:
    return _PLAIN_ERRORS.get(code, _PLAIN_ERROR)


def shown_run(scope: Scope, run: "Run") -> "Run":
    if scope.sees_workings:
        return run
    failed = run.last_error
    output = without_handoff_texts_in(run.output) if run.hides_handoffs else run.output
    return replace(
        run,
        error_message=run.error_code and _plain_error(run.error_code),
        last_error=failed and {"code": failed["code"], "message": _plain_error(failed["code"])},
        handoff_text=run.handoff_text if run.task_shown else None,
        output=None if _is_hidden_subagent(run) else output,
        provider_state=None,
    )


def output_is_stored(scope: Scope) -> str:
    """In SQL, whether `shown_run` leaves a run's `output` as it is."""
    if scope.sees_workings:
        return "true"
    return "{output} IS NULL OR (NOT {hides_handoffs} AND ({kind} <> 'SUBAGENT' OR {task_shown}))"


def shown_handoff_text(scope: Scope) -> str:
    """In SQL, the `handoff_text` of `shown_run`."""
    return "{handoff_text}" if scope.sees_workings else "CASE WHEN {task_shown} THEN {handoff_text} END"


def shown_interrupt(scope: Scope, interrupt: "Interrupt") -> "Interrupt":
    """Redacts an interrupt. Of an approval that is for staff, a user sees the tool's name and the decision."""
    if scope.sees_workings:
        return interrupt
    if not interrupt.for_staff:
        return replace(interrupt, resolved_by=None)
    tool = interrupt.request.get("tool") if isinstance(interrupt.request, dict) and not interrupt.outside_key else None
    return replace(interrupt, request={"tool": tool} if tool else {}, response=None, arguments=None, resolved_by=None)


def shown_summary(scope: Scope, text: str) -> str | None:
    return text if scope.sees_workings else None


def thought_condition(scope: Scope) -> str:
    """In SQL, whether a row of `parts` is an activity for the reader."""
    return "true" if scope.sees_workings else "(parts.kind <> 'REASONING' OR parts.shown = 'ALL')"
