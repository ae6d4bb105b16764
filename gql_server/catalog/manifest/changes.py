"""What applying a manifest did, in words for the person who ran it."""

from dataclasses import dataclass
from difflib import unified_diff
from typing import Literal

from gql_server.base.config import Section
from gql_server.catalog.manifest.format import as_toml


@dataclass(frozen=True)
class Change:
    # "keep" is for what the manifest lacks, when nothing is pruned. "leave" is for keys that it does not set.
    action: Literal["create", "update", "delete", "keep", "leave"]
    # Such as "agent support".
    subject: str
    before: Section | None = None
    after: Section | None = None

    def __str__(self) -> str:
        before, after = (as_toml(entry).splitlines() if entry else [] for entry in (self.before, self.after))
        lines = list(unified_diff(before, after, n=1, lineterm=""))[2:]  # the first two would name files
        difference = (f"    {line}".rstrip() for line in lines if not line.startswith("@@"))
        return "\n".join([f"{self.action} {self.subject}", *difference])
