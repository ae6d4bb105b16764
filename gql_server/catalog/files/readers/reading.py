"""What a reader gives, and how it refuses a file."""

from dataclasses import dataclass, field

COMMENTS = "Its comments were left out."
ENCRYPTED = "The file is encrypted. Save a copy without a password."


class Refused(Exception):
    """The message says why, and holds nothing of the file."""


@dataclass(slots=True)
class Reading:
    text: str
    # What the document calls itself. It may be empty.
    title: str = ""
    # A sentence for each thing that the text lacks, or may have wrong.
    warnings: list[str] = field(default_factory=list)
