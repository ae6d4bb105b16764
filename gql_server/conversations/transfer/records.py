"""The lines of the product's own file format. It is public: a change to the tables must not change it."""

from datetime import UTC, datetime
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import AfterValidator, AwareDatetime, BaseModel, ConfigDict, Field, StringConstraints
from pydantic.alias_generators import to_camel

from gql_server.base.values import Json
from gql_server.catalog.auth.keys import NAME_CHARACTERS
from gql_server.conversations.runs.rows import InterruptKind, InterruptStatus, RunKind, RunStatus, RunTrigger
from gql_server.conversations.sessions.parts import (
    CallStatus,
    PartKind,
    Shown,
)
from gql_server.conversations.sessions.ratings import COMMENT_CHARACTERS
from gql_server.conversations.sessions.rows import FinishReason, MessageState, Rating, Role, SessionStatus

Row = TypeVar("Row")

VERSION = 1


def _in_utc(time: datetime) -> datetime:
    # Compared as instants, so that what an import accepts is accepted again, in UTC, by an export.
    if not datetime(1970, 1, 1, tzinfo=UTC) <= time < datetime(9999, 1, 1, tzinfo=UTC):
        raise ValueError("the year, in UTC, must lie between 1970 and 9998")
    return time.astimezone(UTC)


Id = Annotated[str, StringConstraints(pattern=r"^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$", to_lower=True)]
Time = Annotated[AwareDatetime, AfterValidator(_in_utc)]
# Half of what a column holds, so that the conversation has room to go on.
Count = Annotated[int, Field(ge=0, lt=2**30)]
Tokens = Annotated[int, Field(ge=0, lt=2**48)]


class Record(BaseModel):
    # Unknown keys are held, to be reported.
    model_config = ConfigDict(alias_generator=to_camel, validate_by_name=True, serialize_by_alias=True, extra="allow")

    @classmethod
    def of(cls, row: Any, **changed: Any) -> Self:
        """Makes a row's record. Other fields are copied by name, so one that not all may read must be `changed`."""
        return cls(**{name: getattr(row, name) for name in _shared_fields(cls, row.__class__)} | changed)

    def as_row(self, row_type: type[Row], **changed: Any) -> Row:
        """The reverse of `of`. A field that is null leaves the row's default."""
        values = {name: getattr(self, name) for name in _shared_fields(type(self), row_type)}
        return row_type(**{name: value for name, value in values.items() if value is not None} | changed)


def _shared_fields(record_type: type[Record], row_type: Any) -> set[str]:
    return record_type.model_fields.keys() & set[str](row_type.__dataclass_fields__)


class AgentRecord(Record):
    id: Id
    handle: str
    name: str
    deleted: bool = False


class TeamRecord(Record):
    id: Id
    handle: str


class UsageRecord(Record):
    input_tokens: Tokens = 0
    output_tokens: Tokens = 0


class ErrorRecord(Record):
    code: str
    message: str = ""


class ClientToolRecord(Record):
    name: str
    description: str = ""
    parameters: Json = None


class SessionRecord(Record):
    type: Literal["session"] = "session"
    version: int
    id: Id
    owner: str = ""
    title: str | None = None
    goal: str | None = None
    status: SessionStatus = "IDLE"
    agents: list[AgentRecord] = []
    accessible_paths: list[str] = []
    metadata: Json = {}
    team: TeamRecord | None = None
    taken_over: bool | None = None
    needs_staff_since: Time | None = None
    assignee: Annotated[str, StringConstraints(min_length=1, max_length=NAME_CHARACTERS)] | None = None
    staff_involved: bool | None = None
    archived: bool | None = None
    state: dict[str, Json] | None = None
    # These four are only in an admin's export. The ids are those of `agents` that an admin put in the session.
    instructions: str | None = None
    private_metadata: Json = None
    granted_agent_ids: list[Id] | None = None
    groups: list[Annotated[str, Field(min_length=1, max_length=200)]] | None = None
    # Whether a message without a session id, from the sender of its messages, goes to this session.
    continued_by_sender: bool = False
    memory_key: Annotated[str, Field(max_length=200)] | None = None
    forked_from_id: Id | None = None
    usage: UsageRecord = UsageRecord()
    created_at: Time
    updated_at: Time
    active_at: Time


class RunRecord(Record):
    type: Literal["run"] = "run"
    id: Id
    kind: RunKind
    status: RunStatus
    name: str
    agent: AgentRecord | None = None
    agent_version: Count | None = None
    team: TeamRecord | None = None
    turn: Count
    hop: Count = 0
    parent_id: Id | None = None
    origin_id: Id | None = None
    prompt_id: Id | None = None
    reply_id: Id | None = None
    regenerates_id: Id | None = None
    outside_key: str | None = None
    handoff_text: str | None = None
    task_shown: bool | None = None
    hides_handoffs: bool | None = None
    handoff_limit: Count | None = None
    dropped: bool = False
    attempt: Count = 1
    steps: Count = 0
    client_tools: list[ClientToolRecord] | None = None
    error: ErrorRecord | None = None
    output: Json = None
    fallback_model: str | None = None
    joined_run_id: Id | None = None
    earlier_message_ids: list[Id] | None = None
    usage: UsageRecord | None = None
    created_at: Time
    started_at: Time | None = None
    finished_at: Time | None = None
    idle_seconds: Annotated[float, Field(ge=0, lt=2**40)] | None = None
    trigger: RunTrigger | None = None


class PartRecord(Record):
    id: Id
    kind: PartKind
    step: Count = 0
    text: str | None = None
    name: str | None = None
    call_id: str | None = None
    arguments: Json = None
    status: CallStatus | None = None
    result: Json = None
    exit_code: Annotated[int, Field(ge=-(2**31), lt=2**31)] | None = None
    subrun_id: Id | None = None
    approved: bool | None = None
    outside: bool | None = None
    provider_data: Json = None
    shown: Shown | None = None
    file_id: Id | None = None
    # Ties a call that outlived its turn, and its files, to the message that reports it.
    pending_id: Annotated[str, Field(max_length=36)] | None = None
    started_at: Time | None = None
    finished_at: Time | None = None


class FileRecord(Record):
    """A file with its bytes. It comes before the first message that has the file."""

    type: Literal["file"] = "file"
    id: Id
    name: str
    media_type: str
    # In base64.
    data: str = ""


class FeedbackRecord(Record):
    rating: Rating
    comment: Annotated[str, Field(max_length=COMMENT_CHARACTERS)] | None = None
    created_at: Time


class MessageRecord(Record):
    type: Literal["message"] = "message"
    id: Id
    role: Role
    state: MessageState
    parent_id: Id | None = None
    sequence: Count | None = None
    # On the selected branch. Among alternatives, the highest rank was selected last; a rewind makes it negative.
    selected: bool = False
    selection_rank: Annotated[int, Field(gt=-(2**53), lt=2**53)] = 0
    deleted: bool = False
    revision: Count = 0
    agent: AgentRecord | None = None
    channel: str = "api"
    sender: str | None = None
    in_reply_to_id: Id | None = None
    is_team_message: bool = False
    run_id: Id | None = None
    metadata: Json = {}
    model_context: Json = None
    parts: list[PartRecord]
    finish_reason: FinishReason | None = None
    feedback: FeedbackRecord | None = None
    # Only in an admin's export.
    staff_feedback: FeedbackRecord | None = None
    subagent_shown: bool | None = None
    hides_handoffs: bool | None = None
    from_staff: bool | None = None
    author: str | None = None
    created_at: Time
    placed_at: Time | None = None


class InterruptRecord(Record):
    type: Literal["interrupt"] = "interrupt"
    id: Id
    run_id: Id
    kind: InterruptKind
    status: InterruptStatus
    message_id: Id | None = None
    part_id: Id | None = None
    request: dict[str, Json]
    approved: bool | None = None
    response: Json = None
    arguments: Json = None
    created_at: Time
    expires_at: Time | None = None
    for_staff: bool | None = None
    resolved_by: str | None = None
    resolved_at: Time | None = None


class EndRecord(Record):
    type: Literal["end"] = "end"
    # The lines between the session's line and this one. It shows that none is missing.
    records: Count
