"""A reply as its worker holds it: its parts, and what of them is not stored yet."""

from dataclasses import dataclass, replace

from gql_server.runs.replies import begin_reply
from gql_server.runs.rows import RUNS, Run
from gql_server.runs.state import put_run
from gql_server.sessions.change import SessionChange
from gql_server.sessions.messages import read_message
from gql_server.sessions.rows import Message, Part, PartKind
from gql_server.values import new_id, storable_text

_LONGEST_DELTA = 16_000


@dataclass(slots=True, eq=False)
class Appended:
    part: Part
    text: str


class Draft:
    def __init__(self, run: Run, stored: Message | None = None) -> None:
        self.run = run
        self.message_id = run.reply_id or new_id()
        # As of our last write; None before the first, and after one whose outcome is unknown.
        self.message = stored
        self.parts = list(stored.parts or ()) if stored else []
        self.revision = stored.revision if stored else 0
        self.step = run.steps
        self.usage = (run.input_tokens, run.output_tokens)
        self.open_part: Part | None = None
        # In order: text to announce as a delta, or None for a change that needs a MessageChanged.
        self.pending: list[Appended | None] = []
        self._changed: dict[int, Part] = {}
        self._half_pair: Appended | None = None
        self._stored_totals: object = (self.step, self.usage)

    @property
    def has_changes(self) -> bool:
        return bool(self.pending or self._changed) or self._stored_totals != (self.step, self.usage)

    def add_part(self, kind: PartKind) -> Part:
        self.close_part()
        part = Part(self.run.tenant_id, self.message_id, len(self.parts), new_id(), kind, self.step)
        self.parts.append(part)
        self.touch(part)
        return part

    def touch(self, part: Part) -> None:
        self._changed[part.position] = part
        self.pending.append(None)

    def call(self, call_id: str | None) -> Part | None:
        return next((part for part in reversed(self.parts) if part.status and part.call_id == call_id), None)

    def append(self, part: Part, text: str) -> None:
        """The first half of a surrogate pair waits for its second, which the next delta may bring."""
        if self._half_pair and self._half_pair.part is part:
            text, self._half_pair = self._half_pair.text + text, None
        if "\ud800" <= text[-1:] <= "\udbff":
            self._drop_half_pair()
            text, self._half_pair = text[:-1], Appended(part, text[-1])
        text = storable_text(text)
        part.text += text
        self._changed[part.position] = part
        last = self.pending[-1] if self.pending else None
        if last and last.part is part and len(last.text) + len(text) <= _LONGEST_DELTA:
            last.text += text
        else:
            self.pending += [
                Appended(part, text[at : at + _LONGEST_DELTA]) for at in range(0, len(text), _LONGEST_DELTA)
            ]

    def _drop_half_pair(self) -> None:
        if half := self._half_pair:
            self._half_pair = None
            self.append(half.part, "\ufffd")

    def close_part(self) -> None:
        self._drop_half_pair()
        self.open_part = None

    def lose_track(self) -> None:
        """After a write that may or may not have been stored: the next one stores and announces everything."""
        self.message, self._stored_totals = None, None
        self._changed = {part.position: part for part in self.parts}
        self.pending = [None] if self.parts else []

    async def write(self, change: SessionChange, run: Run) -> None:
        """`run` is the stored state of this draft's run. If the commit fails, call `lose_track`."""
        if self.parts and self.message is None:
            self.message = await read_message(change.tx, run.tenant_id, run.reply_id)
            self.message = self.message or await begin_reply(change, run, self.message_id)
        # Nothing below waits, so no text can arrive between the parts and the revision that are stored.
        change.tx.put(RUNS, run)
        run.steps, self._stored_totals = self.step, (self.step, self.usage)
        if (message := self.message) and (self.pending or self._changed):
            message.revision, message.parts = max(message.revision, self.revision), self.parts
            changed = [replace(part) for part in self._changed.values()]
            for item in self.pending if None in self.pending else [*self.pending, None]:
                if item:
                    change.add_delta(message, item.part.id, item.text)
                else:
                    change.put_message(message, changed)
            self.revision, self.pending, self._changed = message.revision, [], {}
        if self.usage != (run.input_tokens, run.output_tokens):
            change.session.input_tokens += (self.usage[0] or 0) - (run.input_tokens or 0)
            change.session.output_tokens += (self.usage[1] or 0) - (run.output_tokens or 0)
            run.input_tokens, run.output_tokens = self.usage
            put_run(change, run)
