"""Follows one turn, and tells what a client has not been sent yet, in terms that every protocol can translate."""

from collections.abc import AsyncGenerator, Collection, Iterator
from contextlib import aclosing
from dataclasses import dataclass
from functools import partial

from gql_server.base.errors import Conflict, NotFound
from gql_server.base.scope import Scope
from gql_server.base.tasks import outlast_outage
from gql_server.base.values import Json
from gql_server.conversations.backend import Backend
from gql_server.conversations.runs.rows import Run
from gql_server.conversations.runs.turn_state import TurnState, read_turn
from gql_server.conversations.sessions import streams
from gql_server.conversations.sessions.parts import (
    CommandPart,
    Part,
    ReasoningPart,
    StreamedPart,
    TextPart,
    ToolCallPart,
    subrun_of,
)
from gql_server.conversations.sessions.store import read_session
from gql_server.storage.feed.entries import Entry, Log
from gql_server.storage.feed.reading import later_arguments
from gql_server.storage.feed.rows import ArgumentsPiece

Prose = TextPart | ReasoningPart
Call = ToolCallPart | CommandPart


@dataclass(frozen=True, slots=True)
class ProseStarted:
    run: Run
    part: Prose


@dataclass(frozen=True, slots=True)
class ProseAdded:
    run: Run
    part: Prose
    text: str


@dataclass(frozen=True, slots=True)
class ProseEnded:
    run: Run
    part: Prose


@dataclass(frozen=True, slots=True)
class ArgumentsAdded:
    """The model is writing a call, of which only the name is known. `CallStarted` or `StepWithdrawn` follows."""

    run: Run
    part: ToolCallPart
    text: str
    is_first: bool


@dataclass(frozen=True, slots=True)
class StateChanged:
    run: Run
    state: Json


@dataclass(frozen=True, slots=True)
class CallStarted:
    run: Run
    part: Call


@dataclass(frozen=True, slots=True)
class CallEnded:
    run: Run
    part: Call


@dataclass(frozen=True, slots=True)
class SubrunStarted:
    run: Run
    # The part of its parent's reply that started it.
    part: Part


@dataclass(frozen=True, slots=True)
class SubrunEnded:
    run: Run


@dataclass(frozen=True, slots=True)
class StepWithdrawn:
    """A retry took back the run's last step. These are the parts of it that were sent."""

    run: Run
    parts: list[Part]


Change = (
    ProseStarted
    | ProseAdded
    | ProseEnded
    | ArgumentsAdded
    | StateChanged
    | CallStarted
    | CallEnded
    | SubrunStarted
    | SubrunEnded
    | StepWithdrawn
)


def step_of(part: Part) -> tuple[str, int]:
    return part.message_id, part.step


def name_and_input(call: Call) -> tuple[str, Json]:
    """No protocol has commands, so one is shown as a call of a tool named "command"."""
    if isinstance(call, CommandPart):
        return "command", {"command": call.name}
    return call.name, {} if call.arguments is None else call.arguments


def output_of(call: Call) -> Json:
    if call.status == "PENDING":  # no protocol lets a call stay open after its turn
        return {"status": "pending"}
    if isinstance(call, CommandPart) and call.result is None:
        return {"output": call.text, "exitCode": call.exit_code}
    return call.result


@dataclass(slots=True)
class _UnwrittenCall:
    run: Run
    part: ToolCallPart
    # How many pieces were reported, and where the last one stands in the session's log.
    pieces: int = 0
    place: int = 0


def _with_piece(call: _UnwrittenCall, piece: ArgumentsPiece) -> Iterator[Change]:
    if piece.number == call.pieces:
        call.pieces += 1
        yield ArgumentsAdded(call.run, call.part, piece.text, is_first=piece.number == 0)


class TurnFollower:
    """Compares the stored turn with what it has reported, so a new stream and a resumed one work alike."""

    def __init__(self, backend: Backend, scope: Scope, turn: TurnState) -> None:
        # Once `changes` is exhausted, it has ended or has questions.
        self.turn = turn
        self._backend = backend
        self._scope = scope
        self._sent: dict[str, Part] = {}
        self._sent_length: dict[str, int] = {}
        self._open_prose: set[str] = set()
        self._started_subagents: set[str] = set()
        # Calls and subagents.
        self._ended: set[str] = set()
        self._skipped_tokens = 0, 0
        self._unwritten: dict[str, _UnwrittenCall] = {}
        self._state_version: int | None = None

    @property
    def new_tokens(self) -> tuple[int, int]:
        """Input and output, without those of what `skip_all` passed over."""
        (read, written), (read_before, written_before) = self.turn.tokens, self._skipped_tokens
        return read - read_before, written - written_before

    def skip(self, part_ids: Collection[str], result_ids: Collection[str]) -> None:
        """Skips what a client already has: these parts, all before them, and the results of these calls."""
        subruns = [[run] for run in self.turn.runs.values() if run.parent_id]
        for runs in (self.turn.chain, *subruns):
            parts = self.turn.parts_of(*runs)
            count = max((number for number, part in enumerate(parts, 1) if part.id in part_ids), default=0)
            for part in parts[:count]:
                if isinstance(part, Prose) and not part.text:  # such as hidden reasoning, which no client was sent
                    continue
                self._sent[part.id] = part
                if isinstance(part, Prose):
                    self._sent_length[part.id] = len(part.text)
                elif part.id in result_ids:
                    self._ended |= {part.id, subrun_of(part) or part.id}

    def skip_all(self) -> None:
        """Skips all up to the turn's present questions, for a client that has followed it that far."""
        parts = self.turn.parts_of(*self.turn.runs.values())
        self.skip({part.id for part in parts}, {p.id for p in parts if isinstance(p, Call) and not p.is_open})
        self._ended |= {run.id for run in self.turn.runs.values() if run.finished_at}
        self._skipped_tokens = self.turn.tokens

    async def refresh(self) -> None:
        read = partial(read_turn, self._backend.db, self._scope, self.turn.chain[0], self.turn)
        self.turn = await outlast_outage(read)

    async def changes(self, *, with_arguments: bool = False, with_state: bool = False) -> AsyncGenerator[Change, None]:
        session = self.turn.session
        entries = await streams.session_events(
            self._backend, self._scope, session.id, streams.session_cursor(session), argument_events=with_arguments
        )
        async with aclosing(entries):
            while True:
                for change in await self._last_arguments() if self._unwritten else ():
                    yield change
                for change in await self._state_changes() if with_state else ():
                    yield change
                for run in self.turn.chain:
                    for change in self._changes_of(run):
                        yield change
                if self.turn.has_ended or self.turn.questions:
                    return
                if self.turn.is_blocked:
                    raise Conflict("The message is queued behind a turn that waits for an answer. Load the chat again.")
                if not (entry := await anext(entries, None)):
                    raise NotFound("session")
                if entry.kind == "ARGUMENTS_DELTA":
                    for change in self._argument_changes(entry):
                        yield change
                elif entry.place.number > self.turn.session.event_number and not self._apply_delta(entry):
                    await self.refresh()

    async def _state_changes(self) -> list[Change]:
        session = self.turn.session
        if self.turn.has_ended or self.turn.questions:  # it was read before the runs, so it may lack their last edit
            present = await outlast_outage(partial(read_session, self._backend.db, self._scope, session.id))
            session = present or session
        is_known, self._state_version = self._state_version == session.state_version, session.state_version
        is_unused = not (session.state_version or session.shared_state)
        return [] if is_known or is_unused else [StateChanged(self.turn.chain[0], session.shared_state)]

    def _argument_changes(self, entry: Entry) -> Iterator[Change]:
        """Only of the turn's own calls, and only if the stored turn has not overtaken their first piece."""
        piece, id = ArgumentsPiece.decode(entry.text), entry.part_id or ""
        run = next((run for run in self.turn.chain if run.id == piece.run_id), None)
        if run and piece.number == 0 and not run.finished_at and run.steps <= piece.step and id not in self._sent:
            yield from self._abandoned_calls(run, entry.subject_id)
            part = ToolCallPart(run.tenant_id, entry.subject_id or "", 0, id, piece.step, name=piece.name)
            self._unwritten[id] = _UnwrittenCall(run, part)
        if call := self._unwritten.get(id):
            call.place = entry.place.number
            yield from _with_piece(call, piece)

    async def _last_arguments(self) -> list[Change]:
        """A reading of the turn can be ahead of the events, so a call that is stored may have more pieces."""
        log, changes = Log(self.turn.session.tenant_id, self.turn.session.id), list[Change]()
        for part in self.turn.parts_of(*self.turn.chain):
            if call := self._unwritten.get(part.id):
                for piece in await outlast_outage(partial(later_arguments, self._backend.db, log, part.id, call.place)):
                    changes += _with_piece(call, piece)
        return changes

    def _abandoned_calls(self, run: Run, reply_id: str | None) -> Iterator[Change]:
        """Withdraws the step of a call that the model began, once the step has ended or a retry has another reply."""
        for id, call in list(self._unwritten.items()):
            is_over = run.finished_at or run.steps > call.part.step or reply_id not in (None, call.part.message_id)
            if is_over and id in self._unwritten and call.run.id == run.id:
                kept_ids = {part.id for part in self.turn.parts_of(run)}
                if id not in kept_ids:
                    self._sent[id] = self._unwritten.pop(id).part
                    yield from self._withdrawals(run, call.part.message_id, kept_ids)

    def _apply_delta(self, entry: Entry) -> bool:
        """Applies a delta to the turn in memory. False if the turn must be read again."""
        if entry.kind != "MESSAGE_DELTA":
            return False
        reply = self.turn.replies.get(entry.subject_id or "")
        if reply is None or (entry.revision or 0) <= reply.revision:  # another turn's, or already read
            return True
        part = next((part for part in reply.parts or () if part.id == entry.part_id), None)
        if entry.revision != reply.revision + 1 or not isinstance(part, StreamedPart):
            return False
        part.text += entry.text or ""
        reply.revision += 1
        return True

    def _changes_of(self, run: Run) -> Iterator[Change]:
        yield from self._abandoned_calls(run, run.reply_id)
        for reply in self.turn.replies_of(run):
            parts = reply.parts or []
            yield from self._withdrawals(run, reply.id, {part.id for part in parts})
            for part in parts:
                if isinstance(part, Prose):
                    may_grow = part is parts[-1] and reply.state == "STREAMING" and not self.turn.questions
                    yield from self._prose_changes(run, part, may_grow=may_grow)
                else:
                    yield from self._call_changes(run, part)

    def _withdrawals(self, run: Run, reply_id: str, kept_ids: set[str]) -> Iterator[Change]:
        """Whole steps, because that is what clients can take back. What is left of one is then sent again."""
        sent = [part for part in self._sent.values() if part.message_id == reply_id]
        if not (steps := {part.step for part in sent if part.id not in kept_ids}):
            return
        withdrawn = [part for part in sent if part.step in steps]
        for part in withdrawn:
            if isinstance(part, Prose):
                yield from self._end_prose(run, part)
            del self._sent[part.id]
            self._sent_length.pop(part.id, None)
            self._ended.discard(part.id)
        unwritten = [call.part for call in self._unwritten.values() if call.part.message_id == reply_id]
        withdrawn += [self._unwritten.pop(part.id).part for part in unwritten if part.step in steps]
        yield StepWithdrawn(run, withdrawn)

    def _prose_changes(self, run: Run, part: Prose, *, may_grow: bool) -> Iterator[Change]:
        if added := part.text[self._sent_length.get(part.id, 0) :]:
            self._sent[part.id], self._sent_length[part.id] = part, len(part.text)
            if part.id not in self._open_prose:
                self._open_prose.add(part.id)
                yield ProseStarted(run, part)
            yield ProseAdded(run, part, added)
        if not may_grow:
            yield from self._end_prose(run, part)

    def _end_prose(self, run: Run, part: Prose) -> Iterator[Change]:
        if part.id in self._open_prose:
            self._open_prose.remove(part.id)
            yield ProseEnded(run, part)

    def _call_changes(self, run: Run, part: Part) -> Iterator[Change]:
        if isinstance(part, Call) and part.id not in self._sent:
            self._sent[part.id] = part
            self._unwritten.pop(part.id, None)
            yield CallStarted(run, part)
        if (subrun := self.turn.runs.get(subrun_of(part) or "")) and subrun.id not in self._ended:
            if subrun.id not in self._started_subagents:
                self._started_subagents.add(subrun.id)
                yield SubrunStarted(subrun, part)
            yield from self._changes_of(subrun)
            if subrun.finished_at:
                self._ended.add(subrun.id)
                yield SubrunEnded(subrun)
        if isinstance(part, Call) and not part.is_open and part.id not in self._ended:
            self._ended.add(part.id)
            yield CallEnded(run, part)
