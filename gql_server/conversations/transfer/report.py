"""What an import has done so far, and what it has to say about lines."""

from dataclasses import dataclass
from typing import Literal

_CAUSES_PER_CONVERSATION = 100


@dataclass(slots=True)
class Progress:
    bytes: int = 0
    total_bytes: int = 0
    # Conversations: stored, there already, and left out for a bad line.
    imported: int = 0
    skipped: int = 0
    failed: int = 0
    messages: int = 0


@dataclass(frozen=True, slots=True)
class Notice:
    """An error left its whole conversation out. A warning names something that was changed or not kept."""

    type: Literal["warning", "error"]
    line: int
    message: str


class Warnings:
    """Those of one conversation. Each cause is told once, with its first line and its count."""

    def __init__(self) -> None:
        self._causes: dict[str, tuple[int, int]] = {}

    def add(self, line: int, cause: str) -> None:
        if cause not in self._causes and len(self._causes) >= _CAUSES_PER_CONVERSATION:
            cause = "Still more was changed or not kept"
        first_line, count = self._causes.get(cause, (line, 0))
        self._causes[cause] = first_line, count + 1

    def notices(self) -> list[Notice]:
        return [
            Notice("warning", line, f"{cause}." if count == 1 else f"{cause} ({count} times in this conversation).")
            for cause, (line, count) in self._causes.items()
        ]
