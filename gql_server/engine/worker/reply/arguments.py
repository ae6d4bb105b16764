"""The arguments of calls that a model is still writing. They stream as deltas, ahead of the calls' parts."""

from dataclasses import dataclass, field
from typing import NamedTuple

from gql_server.base.values import new_id, storable_text
from gql_server.storage.feed.rows import ArgumentsPiece, DeltaShown

_LONGEST_PIECE = 16_000


class UnstoredPiece(NamedTuple):
    part_id: str
    # An encoded `ArgumentsPiece`.
    text: str
    shown: DeltaShown


@dataclass(slots=True)
class _Call:
    name: str
    step: int
    shown: DeltaShown
    part_id: str = field(default_factory=new_id)
    pieces: int = 0
    new_texts: list[str] = field(default_factory=list)


class ArgumentStreams:
    def __init__(self, run_id: str) -> None:
        self._run_id = run_id
        # By the model's id for the call.
        self._calls: dict[str, _Call] = {}
        self._unstored: list[UnstoredPiece] = []

    @property
    def is_streaming(self) -> bool:
        return bool(self._calls)

    def add(self, call_id: str, name: str, text: str, step: int, shown: DeltaShown) -> None:
        if call_id not in self._calls:
            self._calls[call_id] = _Call(name, step, shown)
        self._calls[call_id].new_texts.append(text)

    def finish(self, call_id: str) -> str | None:
        """The id that the call's part must have. None if it was whole before any of it was streamed."""
        call = self._calls.pop(call_id, None)
        if not (call and call.pieces):
            return None
        self._cut_pieces(call)
        return call.part_id

    def forget_unfinished(self) -> None:
        self._calls.clear()

    def take(self) -> list[UnstoredPiece]:
        for call in self._calls.values():
            self._cut_pieces(call)
        return self.take_finished()

    def take_finished(self) -> list[UnstoredPiece]:
        """Takes the finished calls' pieces, which a commit must store so that none comes after its part."""
        taken, self._unstored = self._unstored, []
        return taken

    def put_back(self, taken: list[UnstoredPiece]) -> None:
        self._unstored[:0] = taken

    def _cut_pieces(self, call: _Call) -> None:
        """The first piece may be empty, since it tells which tool is called."""
        text, call.new_texts = storable_text("".join(call.new_texts)), []
        for start in range(0, len(text) or not call.pieces, _LONGEST_PIECE):
            piece = ArgumentsPiece(
                self._run_id, call.step, call.name, call.pieces, text[start : start + _LONGEST_PIECE]
            )
            self._unstored.append(UnstoredPiece(call.part_id, piece.encode(), call.shown))
            call.pieces += 1
