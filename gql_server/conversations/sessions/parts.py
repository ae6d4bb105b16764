"""The parts that make up a message, one class for each kind, and the table that stores them all."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, fields
from datetime import datetime
from operator import itemgetter
from typing import Any, ClassVar, Literal, get_args

from gql_server.base.clock import database_time
from gql_server.base.values import Json
from gql_server.catalog.guards.interface import Approver
from gql_server.storage.db.tables import Table

PartKind = Literal["TEXT", "REASONING", "TOOL_CALL", "COMMAND", "SUBAGENT", "FILE"]
CallStatus = Literal["RUNNING", "AWAITING_INPUT", "PENDING", "SUCCEEDED", "FAILED", "DENIED", "ABORTED"]
# How much of a part its session's owner is shown. See `visibility`.
Shown = Literal["NAME", "ARGUMENTS", "ALL"]

# Starts the call id of a set-up or clean-up script.
SCRIPT_CALL = "script:"


@dataclass(slots=True)
class BasePart:
    kind: ClassVar[PartKind]

    tenant_id: str
    message_id: str
    position: int
    id: str
    # Parts of one step come from one answer of the model.
    step: int = 0
    # What the provider needs to have back with this part, such as a reasoning signature.
    provider_data: Json = None
    shown: Shown = "NAME"


@dataclass(slots=True)
class TextPart(BasePart):
    kind = "TEXT"

    text: str = ""


@dataclass(slots=True)
class ReasoningPart(BasePart):
    kind = "REASONING"

    text: str = ""


@dataclass(slots=True)
class CallPart(BasePart):
    """What tool calls and commands have in common."""

    # The tool's name, or the command line.
    name: str = ""
    call_id: str = ""
    arguments: Json = None
    status: CallStatus = "RUNNING"
    result: Json = None
    approved: bool = False
    # Stored before a call is made: after a crash, a call that is started and has no result is not made again.
    started: bool = False
    # An outside agent makes this call, not the server.
    outside: bool = False
    # Only a call that a run has made has these.
    started_at: datetime | None = None
    finished_at: datetime | None = None

    def __post_init__(self) -> None:
        # Parts that are read along with their message come as JSON, in which times are text.
        if isinstance(self.started_at, str):
            self.started_at = datetime.fromisoformat(self.started_at)
        if isinstance(self.finished_at, str):
            self.finished_at = datetime.fromisoformat(self.finished_at)

    @property
    def is_open(self) -> bool:
        """Whether its turn still waits for it. A pending call has given its turn an answer."""
        return self.status in ("RUNNING", "AWAITING_INPUT")

    def start(self) -> None:
        self.started, self.started_at = True, database_time()

    def finish(self, status: CallStatus, result: Json) -> None:
        self.status, self.result = status, result
        if self.started_at and not self.finished_at:
            self.finished_at = max(self.started_at, database_time())


@dataclass(slots=True)
class ToolCallPart(CallPart):
    kind = "TOOL_CALL"

    # Set if the call started a subagent.
    subrun_id: str | None = None
    # What a model is shown in place of the result, if the tool gave both.
    text: str = ""
    # Whose approval this one call needs, whatever its tool needs.
    approver: Approver | None = None
    # Set if it outlived its turn, and the same in all copies of the part. See `runs/pending_calls.py`.
    pending_id: str | None = None
    # What the tool last said of its work, until it ends.
    progress: float | None = None
    progress_message: str | None = None

    def finish(self, status: CallStatus, result: Json) -> None:
        CallPart.finish(self, status, result)
        self.progress = self.progress_message = None


@dataclass(slots=True)
class CommandPart(CallPart):
    kind = "COMMAND"

    # What the command has printed.
    text: str = ""
    exit_code: int | None = None


@dataclass(slots=True)
class SubagentPart(BasePart):
    """A subagent that an outside agent started without a tool call."""

    kind = "SUBAGENT"

    subrun_id: str | None = None


@dataclass(slots=True)
class FilePart(BasePart):
    """A file that a user attached, or one that a tool of the same step gave."""

    kind = "FILE"

    file_id: str = ""
    name: str = ""
    # Of the call that gave it. 0.2.0 left it empty, and began the name with that of the tool.
    call_id: str = ""
    # That of the call that gave it, if the call outlived its turn.
    pending_id: str | None = None


Part = TextPart | ReasoningPart | ToolCallPart | CommandPart | SubagentPart | FilePart
# The parts whose text grows by deltas.
StreamedPart = TextPart | ReasoningPart | CommandPart


def joined_text(parts: Iterable[Part]) -> str:
    return "".join([part.text for part in parts if isinstance(part, TextPart)])


def calls_among(parts: Iterable[Part]) -> list[ToolCallPart | CommandPart]:
    return [part for part in parts if isinstance(part, ToolCallPart | CommandPart)]


def subrun_of(part: Part) -> str | None:
    """The id of the subagent's run that this part started."""
    return part.subrun_id if isinstance(part, ToolCallPart | SubagentPart) else None


def is_script(part: Part) -> bool:
    """Whether it is a set-up or clean-up script. Those finish no step, and no model is shown them."""
    return isinstance(part, CommandPart) and part.call_id.startswith(SCRIPT_CALL)


@dataclass(slots=True)
class PartRow:
    """The columns of `parts`. A kind leaves those that it has no use for at these defaults."""

    tenant_id: str = ""
    message_id: str = ""
    position: int = 0
    id: str = ""
    kind: PartKind = "TEXT"
    step: int = 0
    text: str = ""
    name: str = ""
    call_id: str = ""
    arguments: Json = None
    status: CallStatus | None = None
    result: Json = None
    exit_code: int | None = None
    subrun_id: str | None = None
    approved: bool = False
    started: bool = False
    provider_data: Json = None
    outside: bool = False
    file_id: str | None = None
    shown: Shown = "NAME"
    started_at: datetime | None = None
    finished_at: datetime | None = None
    pending_id: str | None = None
    progress: float | None = None
    progress_message: str | None = None
    approver: Approver | None = None


_EMPTY_ROW = asdict(PartRow())
_CLASSES: dict[PartKind, type[Part]] = {part_class.kind: part_class for part_class in get_args(Part)}
_COLUMNS = {kind: [field.name for field in fields(part_class)] for kind, part_class in _CLASSES.items()}
_VALUES = {kind: itemgetter(*columns) for kind, columns in _COLUMNS.items()}


def part_from_columns(kind: PartKind, **columns: Any) -> Part:
    """Builds a part from input that has one shape for all kinds. Columns that it has no use for are ignored."""
    return _CLASSES[kind](*_VALUES[kind](_EMPTY_ROW | columns))


class _PartsTable(Table[Any]):
    def load(self, records: Iterable[Any]) -> list[Part]:
        """Loads records or JSON objects by column name. A kind that only a later release knows is left out."""
        return [_CLASSES[kind](*_VALUES[kind](row)) for row in records if (kind := row["kind"]) in _CLASSES]

    def dump(self, row: Part) -> dict[str, Any]:
        return _EMPTY_ROW | {column: getattr(row, column) for column in ("kind", *_COLUMNS[row.kind])}


PARTS = _PartsTable("parts", PartRow, key=("tenant_id", "message_id", "position"))
