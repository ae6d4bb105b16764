"""Who is making a request."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, field

from gql_server.auth.rates import RateLimit
from gql_server.errors import LimitExceeded
from gql_server.scope import Scope


@dataclass(frozen=True, slots=True)
class Caller:
    scope: Scope
    key_id: str | None = None
    # When the caller's token ends, in seconds since the epoch.
    expires_at: float | None = None
    enqueue_rate: RateLimit | None = field(default=None, compare=False, repr=False)
    key_name: str | None = None

    @property
    def name(self) -> str | None:
        """Who it is, for the record. None where the server asks for no credential."""
        return self.scope.subject or self.key_name

    @property
    def identity(self) -> Hashable:
        """What the per-caller limits count by: a subject's tokens and keys share one allowance."""
        return self.scope, None if self.scope.subject else self.key_id

    def count_enqueue(self) -> None:
        """Call before each mutation that queues a run."""
        if self.enqueue_rate and (wait := self.enqueue_rate.take(self.identity)):
            role = "admin" if self.scope.is_admin else "user"
            raise LimitExceeded(
                f"You have queued more than {self.enqueue_rate.per_minute} runs in a minute "
                f"(limits.{role}_enqueues_per_minute). Try again in {math.ceil(wait)} s."
            )
