"""The stored hash by which a request with a client's id is recognised when it comes again."""

from collections.abc import Set
from typing import NamedTuple

from gql_server.base.values import Json, fingerprint
from gql_server.catalog.guards.judging import is_short
from gql_server.catalog.guards.patterns import PATTERNS, redacted_by


class SentInput(NamedTuple):
    """Its hash covers nothing that a guard has removed, or a card's number could be found by trying them all."""

    whole: Json
    # The same input in two halves: what guards judge, and the rest.
    judged: Json
    rest: Json

    def hash_after(self, rewriters: Set[str]) -> str:
        """The hash to store, once the guards of these names have rewritten the input."""
        if not rewriters:
            return fingerprint(self.whole)
        return self._redacted_hash() if rewriters <= PATTERNS.keys() else self._hash_of_rest()

    def has_hash(self, stored: str | None) -> bool:
        """It needs no guard, so a repeat is recognised even if the agent's guards have changed."""
        return stored in (fingerprint(self.whole), self._hash_of_rest()) or stored == self._redacted_hash()

    def _redacted_hash(self) -> str:
        """A long text is left out, because a lock is held."""
        if not is_short(self.judged):
            return self._hash_of_rest()
        return fingerprint(["redacted", self.rest, redacted_by(PATTERNS, self.judged)])

    def _hash_of_rest(self) -> str:
        return fingerprint(["rewritten", self.rest])
