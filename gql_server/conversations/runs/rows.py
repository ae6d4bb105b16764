"""Runs and interrupts as they are stored."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from gql_server.base.values import Json
from gql_server.storage.db.tables import Table

RunKind = Literal["TURN", "HANDOFF", "SUBAGENT"]
RunTrigger = Literal["MESSAGE", "SCHEDULE", "REGENERATION", "TOOL_RESULT"]
RunStatus = Literal["QUEUED", "RUNNING", "INTERRUPTED", "COMPLETED", "FAILED", "ABORTED"]
InterruptKind = Literal["APPROVAL", "QUESTION", "CLIENT_TOOL", "AUTHORIZATION"]
InterruptStatus = Literal["PENDING", "RESOLVED", "CANCELLED", "EXPIRED"]


@dataclass(slots=True)
class Run:
    """An unfinished run is ready (`ready_at`), held by a worker (`lease_expires_at`), or waits for something else."""

    tenant_id: str
    id: str
    session_id: str
    owner: str
    kind: RunKind
    name: str
    # The top-level run above it, or its own id.
    root_id: str
    # Its place in the session. A turn is hop 0, and its hand-offs follow; a subagent shares its root's place.
    turn: int
    created_at: datetime
    hop: int = 0
    status: RunStatus = "QUEUED"
    agent_id: str | None = None
    agent_version: int | None = None
    provider: str = ""
    # The message that it answers, the one that it writes, and the one beside which it writes.
    prompt_id: str | None = None
    reply_id: str | None = None
    regenerates_id: str | None = None
    parent_id: str | None = None
    depth: int = 0
    # An outside agent's name for its subagent. No worker claims such a run: the holder of its parent writes it.
    outside_key: str | None = None
    origin_id: str | None = None
    team_id: str | None = None
    handoff_text: str | None = None
    # The owner is shown `handoff_text` or, for a subagent, its task and its reply.
    task_shown: bool = False
    # The owner is shown `output` without the texts of its hand-offs.
    hides_handoffs: bool = False
    handoff_limit: int | None = None
    chain_finished: bool = False
    dropped: bool = False
    is_head: bool = False
    ready_at: datetime | None = None
    # Grows with each claim, and fences off every earlier holder.
    lease_number: int = 0
    lease_expires_at: datetime | None = None
    attempt: int = 0
    # Set by `retryRun`, which grants a fresh set of attempts.
    last_attempt: int | None = None
    # The next claim goes on with the same attempt.
    resumes: bool = False
    # Finished steps. A retry withdraws the parts of any later one.
    steps: int = 0
    seconds_used: float = 0
    client_tools: Json = None
    provider_state: Json = None
    error_code: str | None = None
    error_message: str | None = None
    started_at: datetime | None = None
    finished_at: datetime | None = None
    # The code and message of the last attempt's failure. It counts while the run is queued.
    last_error: Json = None
    # The reply's value, if the agent has an output schema.
    output: Json = None
    fallback_model: str | None = None
    # Counts of what its latest prompt summarised, dropped and shortened.
    omissions: Json = None
    # Its message was sent with `ifBusy: STEER`, and the active run that took the message in.
    steers: bool = False
    joined_run_id: str | None = None
    # If it took such messages in: those and its earlier replies, which lie between `prompt_id` and `reply_id`.
    earlier_message_ids: list[str] = field(default_factory=list)
    # For a TURN: the listed claims of its owner's token, and the `context` of its message.
    claims: Json = None
    context: Json = None
    # For a TURN: the groups in its owner's token.
    token_groups: list[str] | None = None
    # The span that queued it, while traces are on.
    traceparent: str | None = None
    # The time between `started_at` and now in which it lay ended, before `retryRun`.
    idle_seconds: float | None = None
    # What started a TURN. None for one that was imported, or stored before this was recorded.
    trigger: RunTrigger | None = None
    # The worker that claimed it last.
    worker_key: int | None = None


@dataclass(slots=True)
class Interrupt:
    tenant_id: str
    id: str
    session_id: str
    owner: str
    run_id: str
    kind: InterruptKind
    request: Json
    created_at: datetime
    expires_at: datetime | None = None
    status: InterruptStatus = "PENDING"
    # The tool call that waits for it.
    message_id: str | None = None
    part_id: str | None = None
    # An outside agent's name for it, and whether that agent has had the answer.
    outside_key: str | None = None
    delivered: bool = False
    approved: bool | None = None
    response: Json = None
    # The approver's edit of the call's arguments.
    arguments: Json = None
    # Only an admin may answer or cancel it.
    for_staff: bool = False
    resolved_by: str | None = None
    resolved_key_id: str | None = None
    resolved_at: datetime | None = None
    # What a tool server needs in order to go on with the call. Nobody is shown it.
    continuation: Json = None

    @property
    def is_from_tool_server(self) -> bool:
        """Whether it is a question that a call asks on its way, and whose answer is thus not the call's result."""
        return self.kind == "QUESTION" and isinstance(self.request, dict) and "toolServer" in self.request

    # Its run has gone on without the answer, and its call is pending.
    overtaken: bool = False


RUNS = Table("runs", Run)
INTERRUPTS = Table("interrupts", Interrupt)
