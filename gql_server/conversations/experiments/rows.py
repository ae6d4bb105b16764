"""Cases, experiments and their results as they are stored."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from pydantic import TypeAdapter

from gql_server.base.sandboxes import sandbox_of
from gql_server.base.values import Json
from gql_server.storage.db.tables import Table

CheckKind = Literal["contains", "lacks", "matches", "calls_tool", "avoids_tool", "judge", "function"]
ExperimentStatus = Literal["RUNNING", "COMPLETED", "FAILED", "CANCELLED"]
CallSource = Literal["RECORDING", "LIVE", "NOT_RECORDED"]


@dataclass(frozen=True, slots=True)
class Check:
    kind: CheckKind
    value: str


@dataclass(frozen=True, slots=True)
class CheckVerdict:
    check: Check
    # None if the judge or the function failed.
    passed: bool | None
    reason: str | None = None


@dataclass(frozen=True, slots=True)
class RecordedCall:
    name: str
    # None matches any arguments.
    arguments: Json
    result: Json
    # What the model was shown in place of the result.
    text: str = ""
    failed: bool = False


@dataclass(frozen=True, slots=True)
class ScriptedChat:
    """A conversation that never took place."""

    # The user and the agent speak in turn, and the user is first and last.
    turns: list[str]
    calls: list[RecordedCall] = field(default_factory=list)
    owner: str = ""
    claims: Json = None


@dataclass(frozen=True, slots=True)
class ComparedCall:
    name: str
    arguments: Json
    # None in an original, and for a call that reached no tool.
    source: CallSource | None = None


@dataclass(slots=True)
class ComparedReply:
    """All that an agent, its subagents and its teammates made of one message."""

    text: str
    calls: list[ComparedCall]
    tokens: int | None = None
    cost: float | None = None
    seconds: float | None = None
    error_code: str | None = None
    error_message: str | None = None
    verdicts: list[CheckVerdict] = field(default_factory=list)


_CHECKS = TypeAdapter(list[Check])
_SCRIPT = TypeAdapter[ScriptedChat | None](ScriptedChat | None)
_REPLY = TypeAdapter[ComparedReply | None](ComparedReply | None)


@dataclass(slots=True)
class Case:
    tenant_id: str
    id: str
    agent_id: str
    created_at: datetime
    checks: list[Check]
    name: str | None = None
    # Exactly one of these two is set.
    message_id: str | None = None
    script: ScriptedChat | None = None

    def __post_init__(self) -> None:
        self.checks, self.script = _CHECKS.validate_python(self.checks), _SCRIPT.validate_python(self.script)


@dataclass(slots=True)
class Experiment:
    tenant_id: str
    id: str
    agent_id: str
    agent_version: int
    created_at: datetime
    # They apply to every case, beside its own.
    checks: list[Check]
    max_cost: float
    max_tokens: int
    allows_read_only_tools: bool
    allows_outside_agents: bool
    status: ExperimentStatus = "RUNNING"
    error: str | None = None
    finished_at: datetime | None = None
    # What it has used, judges included, when that was last looked at.
    tokens: int = 0
    cost: float | None = None

    def __post_init__(self) -> None:
        self.checks = _CHECKS.validate_python(self.checks)

    @property
    def sandbox(self) -> str:
        return sandbox_of(self.tenant_id, self.id)


@dataclass(slots=True)
class ExperimentResult:
    """One trial of one case. It exists from the experiment's start, and is filled in when the trial ends."""

    tenant_id: str
    experiment_id: str
    position: int
    trial: int
    case_id: str | None
    # The past reply, and its session.
    message_id: str | None
    session_id: str | None
    # The copy of that session in the sandbox. A trigger deletes the copy when this is cleared, or the row deleted.
    fork_id: str | None = None
    # How the fork's calls were answered, by their ids.
    call_sources: dict[str, CallSource] = field(default_factory=dict)
    finished_at: datetime | None = None
    original: ComparedReply | None = None
    replayed: ComparedReply | None = None
    passed: bool | None = None
    original_passed: bool | None = None

    def __post_init__(self) -> None:
        self.original, self.replayed = _REPLY.validate_python(self.original), _REPLY.validate_python(self.replayed)

    @property
    def key(self) -> tuple[str, str, int]:
        return self.tenant_id, self.experiment_id, self.position


# The condition for `ExperimentResult.key`.
THIS_RESULT = "tenant_id = $1 AND experiment_id = $2 AND position = $3"

CASES = Table("cases", Case)
EXPERIMENTS = Table("experiments", Experiment)
RESULTS = Table("experiment_results", ExperimentResult, key=("tenant_id", "experiment_id", "position"))
