"""What came of a message."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

from gql_server.client.generated import Interrupt, Message, ReadTurnRun, Run, RunError, ToolCallPart

TurnStatus = Literal["QUEUED", "RUNNING", "INTERRUPTED", "BLOCKED", "COMPLETED", "FAILED", "ABORTED", "TAKEN_OVER"]

_WITHOUT_ANSWER: dict[TurnStatus, str] = {
    "QUEUED": "The turn is queued",
    "RUNNING": "The turn is still running",
    "INTERRUPTED": "The turn waits for an answer to its interrupts",
    "BLOCKED": "The turn is queued behind one that waits for an answer to its interrupts",
    "FAILED": "The turn failed",
    "ABORTED": "The turn was cancelled",
    "TAKEN_OVER": "Staff have taken the session over, so no agent answers",
}


@dataclass(frozen=True)
class Turn:
    """A message, and the work that answers it, as they stood when they were read."""

    session_id: str
    message_id: str
    # If the message steered a run, this is that run.
    run_id: str
    status: TurnStatus = "QUEUED"
    # What an INTERRUPTED or BLOCKED turn waits for.
    interrupts: list[Interrupt] = field(default_factory=list)
    # Why it failed, or why a queued run is tried again.
    error: RunError | None = None
    # One for each agent that has spoken, in order, and whether finished or not.
    replies: list[Message] = field(default_factory=list, repr=False)
    # The run that answers the message, then its hand-offs.
    runs: list[Run] = field(default_factory=list, repr=False)

    @property
    def has_ended(self) -> bool:
        return self.status in ("COMPLETED", "FAILED", "ABORTED", "TAKEN_OVER")

    @property
    def text(self) -> str:
        """The answer: each reply's text, with an empty line between them. Raises NoAnswer unless it is COMPLETED."""
        self._require_answer()
        return "\n\n".join(reply.content for reply in self.replies if reply.content)

    @property
    def output(self) -> Any:
        """The answer of an agent that has an `outputSchema`, parsed. Raises NoAnswer unless it is COMPLETED."""
        self._require_answer()
        return self.runs[0].output

    @property
    def tool_calls(self) -> list[ToolCallPart]:
        return [part for reply in self.replies for part in reply.parts if isinstance(part, ToolCallPart)]

    def _require_answer(self) -> None:
        if self.status != "COMPLETED":
            raise NoAnswer(self)

    def updated(self, run: ReadTurnRun) -> Self:
        runs = [run, *run.handoffs]
        messages = [message for link in runs for message in link.messages.nodes]
        # A run that this message steered has an earlier reply, to another message.
        start = next((place for place, message in enumerate(messages) if message.id == self.message_id), 0)
        # An approval whose call is PENDING holds up no turn.
        waiting = [
            one for one in run.session.pending_interrupts if not (one.tool_call and one.tool_call.status == "PENDING")
        ]
        status = _status_of(run, runs, is_asking=bool(waiting) and run.session.status == "INTERRUPTED")
        return replace(
            self,
            run_id=run.id,
            status=status,
            interrupts=waiting if status in ("INTERRUPTED", "BLOCKED") else [],
            error=next(filter(None, (link.error or link.last_error for link in runs)), None),
            replies=[message for message in messages[start:] if message.role == "ASSISTANT"],
            runs=runs,
        )


def _status_of(run: ReadTurnRun, runs: list[Run], *, is_asking: bool) -> TurnStatus:
    statuses = {link.status for link in runs}
    if run.chain_finished and all(link.finished_at for link in runs):
        if "ABORTED" in statuses:
            return "TAKEN_OVER" if run.session.taken_over else "ABORTED"
        if "FAILED" in statuses:
            return "FAILED"
        return "COMPLETED" if run.started_at else "TAKEN_OVER"
    if is_asking and "INTERRUPTED" in statuses:
        return "INTERRUPTED"
    if is_asking and not run.started_at:
        return "BLOCKED"
    return "QUEUED" if run.status == "QUEUED" else "RUNNING"


class NoAnswer(Exception):
    """The turn has no answer. `turn.status` says why."""

    def __init__(self, turn: Turn) -> None:
        super().__init__(turn)
        self.turn = turn

    def __str__(self) -> str:
        turn = self.turn
        causes = [f"{turn.error.code}: {turn.error.message}"] if turn.error else []
        causes += [f"{one.kind}{' by staff' if one.for_staff else ''}" for one in turn.interrupts]
        return _WITHOUT_ANSWER[turn.status] + (f" ({', '.join(causes)})." if causes else ".")


class TurnTimeout(NoAnswer, TimeoutError):
    """The wait has ended, and the turn goes on. Wait for `turn` again, or cancel it."""

    def __str__(self) -> str:
        return f"The wait timed out. {super().__str__()}"
