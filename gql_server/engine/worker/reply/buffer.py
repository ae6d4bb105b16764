"""A reply in its worker's memory: its parts, and the changes to them that are not stored yet."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self, TypeVar

from gql_server.base.values import Json, new_id, storable_text
from gql_server.conversations.runs.interrupts import mark_delivered
from gql_server.conversations.runs.replies import Origin, begin_reply
from gql_server.conversations.runs.rows import RUNS, Run
from gql_server.conversations.sessions.change import SessionChange
from gql_server.conversations.sessions.messages import read_message
from gql_server.conversations.sessions.parts import (
    CommandPart,
    Part,
    ReasoningPart,
    StreamedPart,
    TextPart,
    ToolCallPart,
    calls_among,
)
from gql_server.conversations.sessions.rows import Message
from gql_server.conversations.sessions.visibility import Disclosure
from gql_server.engine.worker.reply.arguments import ArgumentStreams, UnstoredPiece
from gql_server.storage.db.group_commit import LARGEST_MEMBER

_LONGEST_DELTA = 16_000


NewPart = TypeVar("NewPart", bound=Part)


@dataclass(slots=True, eq=False)
class TextAdded:
    """Subscribers get it as a MessageDelta. The batcher can store it without a transaction."""

    part: StreamedPart
    text: str


@dataclass(frozen=True, slots=True)
class PartChanged:
    """Any other change. Only a commit can store it. Without a part, subscribers get the whole message."""

    part_id: str | None = None
    # Of the part's text at that moment. The rest follows as deltas.
    text_length: int = 0

    @classmethod
    def of(cls, part: Part) -> Self:
        return cls(part.id, len(part.text) if isinstance(part, StreamedPart) else 0)


class Checkpoint(NamedTuple):
    """What a run's row records of its reply."""

    # The number of finished steps, which is also the number of the step under way.
    step: int
    # An outside agent's state at the end of its last finished step, and the interrupts whose answers it has had.
    provider_state: Json
    delivered_ids: tuple[str, ...] = ()


class ReplyBuffer:
    def __init__(self, run: Run, stored: Message | None = None, origin: Origin | None = None) -> None:
        self.run = run
        self.message_id = run.reply_id or new_id()
        # As of our last write; None before the first, and after one whose outcome is unknown.
        self.message = stored
        self.parts = list(stored.parts or ()) if stored else []
        self._checkpoint = Checkpoint(run.steps, run.provider_state)
        # The part that more text of its kind is added to.
        self._open_part: TextPart | ReasoningPart | None = None
        self.disclosure = Disclosure()
        self.arguments = ArgumentStreams(run.id)
        self._arguments_in_batch: list[UnstoredPiece] = []
        self._origin = origin
        self._revision = stored.revision if stored else 0
        self._stored_checkpoint: Checkpoint | None = self._checkpoint
        self._unannounced: list[TextAdded | PartChanged] = []
        self._in_batch: list[TextAdded] = []
        self._unstored_parts: dict[int, Part] = {}
        self._half_pair: TextAdded | None = None

    @property
    def checkpoint(self) -> Checkpoint:
        return self._checkpoint

    @property
    def has_changes(self) -> bool:
        return bool(self._unannounced or self._unstored_parts) or self._stored_checkpoint != self._checkpoint

    @property
    def needs_commit(self) -> bool:
        """Whether more has changed than the batcher can store."""
        return PartChanged in map(type, self._unannounced)

    @property
    def has_only_short_text(self) -> bool:
        """Whether it is quick to store. A call's arguments and result are not worth measuring for that."""
        texts = sum(len(part.text) for part in self.parts if isinstance(part, StreamedPart))
        return texts <= LARGEST_MEMBER and not calls_among(list(self._unstored_parts.values()))

    def add_part(self, part_class: type[NewPart], id: str | None = None) -> NewPart:
        self.close_part()
        part = part_class(self.run.tenant_id, self.message_id, len(self.parts), id or new_id(), self._checkpoint.step)
        self.parts.append(part)
        self.mark_changed(part)
        return part

    def mark_changed(self, part: Part) -> None:
        part.shown = self.disclosure.of_part(part)
        self._unstored_parts[part.position] = part
        last = self._unannounced[-1] if self._unannounced else None
        if isinstance(last, PartChanged) and last.part_id == part.id:
            self._unannounced.pop()
        self._unannounced.append(PartChanged.of(part))

    def find_call(self, call_id: str | None) -> ToolCallPart | CommandPart | None:
        return next((call for call in reversed(calls_among(self.parts)) if call.call_id == call_id), None)

    def append(self, part: StreamedPart, text: str) -> None:
        """Adds text to a part. The first half of a surrogate pair waits for its second, in the next delta."""
        if self._half_pair and self._half_pair.part is part:
            text, self._half_pair = self._half_pair.text + text, None
        if "\ud800" <= text[-1:] <= "\udbff":
            self._drop_half_pair()
            text, self._half_pair = text[:-1], TextAdded(part, text[-1])
        text = storable_text(text)
        # CPython extends a string in place if one local variable alone holds it. Otherwise each delta copies all of it.
        whole, part.text = part.text, ""
        whole += text
        part.text = whole
        self._unstored_parts[part.position] = part
        last = self._unannounced[-1] if self._unannounced else None
        if isinstance(last, TextAdded) and last.part is part and len(last.text) + len(text) <= _LONGEST_DELTA:
            last.text += text
        else:
            self._unannounced += [
                TextAdded(part, text[at : at + _LONGEST_DELTA]) for at in range(0, len(text), _LONGEST_DELTA)
            ]

    def _drop_half_pair(self) -> None:
        if half := self._half_pair:
            self._half_pair = None
            self.append(half.part, "\ufffd")

    def stream(self, part_class: type[TextPart | ReasoningPart], text: str) -> None:
        """Adds text to the open part, or to a new one if that is of another kind."""
        if not isinstance(self._open_part, part_class):
            self._open_part = self.add_part(part_class)
        self.append(self._open_part, text)

    def finish_step(self, provider_state: Json) -> None:
        self.arguments.forget_unfinished()
        self.close_part()
        self._checkpoint = self._checkpoint._replace(step=self._checkpoint.step + 1, provider_state=provider_state)

    def mark_delivered(self, *interrupt_ids: str) -> None:
        self._checkpoint = self._checkpoint._replace(delivered_ids=self._checkpoint.delivered_ids + interrupt_ids)

    def close_part(self, provider_data: Json = None) -> None:
        if self._open_part and provider_data is not None:
            self._open_part.provider_data = provider_data
            self.mark_changed(self._open_part)
        self._drop_half_pair()
        self._open_part = None

    def take_deltas(self) -> list[tuple[int, TextAdded]]:
        """Hands the new text to a batch, each piece with the revision that it makes. Nothing, if a commit is due."""
        if self.needs_commit:
            return []
        self._in_batch = [change for change in self._unannounced if isinstance(change, TextAdded)]
        self._unannounced = []
        return list(enumerate(self._in_batch, self._revision + 1))

    def take_arguments(self) -> list[UnstoredPiece]:
        """Hands a batch the new arguments of the calls that the model is still writing."""
        self._arguments_in_batch = [] if self.needs_commit else self.arguments.take()
        return self._arguments_in_batch

    def settle_deltas(self, *, stored: bool | None) -> None:
        """Takes the outcome of the batch, which is None if it is not known."""
        taken, self._in_batch = self._in_batch, []
        if stored is False:
            self._unannounced[:0] = taken
            self.arguments.put_back(self._arguments_in_batch)
            return
        self._revision += len(taken)
        if taken and not stored:
            self.mark_all_unstored()

    def reset_to(self, stored: Message) -> None:
        """Takes over the stored reply, after a commit that stored all changes and then took parts away."""
        self.message, self.parts, self._revision = stored, list(stored.parts or ()), stored.revision

    def mark_all_unstored(self) -> None:
        """Has the next write store and announce everything, after one whose outcome is unknown."""
        self.message, self._stored_checkpoint = None, None
        self._unstored_parts = {part.position: part for part in self.parts}
        self._unannounced = [PartChanged()] if self.parts else []

    async def write(self, change: SessionChange, run: Run) -> None:
        """Adds the changes to a commit. `run` is the stored run. If the commit fails, call `mark_all_unstored`."""
        if self.parts and self.message is None:
            self.message = await read_message(change.tx, run.tenant_id, run.reply_id)
            self.message = self.message or await begin_reply(change, run, self.message_id, self._origin)
        # Neither call waits, so no text can arrive between the parts and the checkpoint that are stored.
        self._write_parts(change)
        if newly_delivered := self._write_checkpoint(change, run):
            await mark_delivered(change, newly_delivered)

    def _write_parts(self, change: SessionChange) -> None:
        message = self.message
        if not (message and (self._unannounced or self._unstored_parts)):
            return
        message.revision, message.parts = max(message.revision, self._revision), self.parts
        message.hides_handoffs |= self.disclosure.hides_handoffs
        # Copies, because the stream goes on while the transaction is written.
        changed = [replace(part) for part in self._unstored_parts.values()]
        folding = [] if self.needs_commit else [PartChanged.of(changed[-1]) if changed else PartChanged()]
        for added in self.arguments.take_finished():
            change.add_arguments(message.id, *added)
        for item in [*self._unannounced, *folding]:
            if isinstance(item, TextAdded):
                change.add_delta(message, item.part.id, item.text, self.disclosure.of_delta(self.run, item.part))
            elif item.part_id:
                change.put_part(message, changed, item.part_id, item.text_length)
            else:
                change.put_message(message, changed)
        self._revision, self._unannounced, self._unstored_parts = message.revision, [], {}

    def _write_checkpoint(self, change: SessionChange, run: Run) -> list[str]:
        """Returns the ids of the interrupts that are still to be marked as delivered."""
        checkpoint, stored = self._checkpoint, self._stored_checkpoint
        self._stored_checkpoint = checkpoint
        run.steps, run.provider_state = checkpoint.step, checkpoint.provider_state
        change.tx.put(RUNS, run)
        return list(checkpoint.delivered_ids[len(stored.delivered_ids) if stored else 0 :])


@dataclass(slots=True)
class Buffers:
    """The buffer of a held run, and those of its outside agent's subagents by that agent's keys for them."""

    main: ReplyBuffer
    subagents: dict[str, ReplyBuffer] = field(default_factory=dict)

    @property
    def all(self) -> list[ReplyBuffer]:
        return [self.main, *self.subagents.values()]

    @property
    def need_commit(self) -> bool:
        return self.main.needs_commit or any(buffer.needs_commit for buffer in self.subagents.values())

    def drop_subagent(self, key: str) -> None:
        """Forgets a subagent that has ended, and those below it."""
        ended = {self.subagents[key].run.id}
        for other_key, other in sorted(self.subagents.items(), key=lambda item: item[1].run.depth):
            if other.run.id in ended or other.run.parent_id in ended:
                ended.add(self.subagents.pop(other_key).run.id)
