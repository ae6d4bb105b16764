"""Rate limits for each caller, counted in this process."""

import math
import time
from collections.abc import Callable, Hashable

from gql_server.base.config import Limits
from gql_server.base.errors import LimitExceeded
from gql_server.base.scope import Scope

WINDOW_SECONDS = 60


class RateLimit:
    """A token bucket that holds a minute's allowance."""

    def __init__(self, per_minute: float, clock: Callable[[], float] = time.monotonic) -> None:
        self.per_minute = per_minute
        self._per_second = per_minute / WINDOW_SECONDS
        self._clock = clock
        # Tokens left, and when. A bucket untouched for a whole window counts as full, so the older generation can go.
        self._buckets: dict[Hashable, tuple[float, float]] = {}
        self._older_buckets: dict[Hashable, tuple[float, float]] = {}
        self._generation_ends = clock() + WINDOW_SECONDS

    def take(self, identity: Hashable) -> float:
        """Takes a token and returns 0, or returns the seconds until there is one."""
        tokens, now = self._level(identity)
        if tokens < 1:
            return (1 - tokens) / self._per_second
        self._buckets[identity] = (tokens - 1, now)
        return 0

    def spend(self, identity: Hashable, amount: float, longest_debt: float) -> None:
        """Charges for work after it is done. A debt is paid off in `longest_debt` seconds at most."""
        tokens, now = self._level(identity)
        self._buckets[identity] = (max(tokens - amount, -longest_debt * self._per_second), now)

    def seconds_in_debt(self, identity: Hashable) -> float:
        return max(0, -self._level(identity)[0] / self._per_second)

    def _level(self, identity: Hashable) -> tuple[float, float]:
        now = self._clock()
        if now >= self._generation_ends:
            self._older_buckets, self._buckets = self._buckets, {}
            self._generation_ends = now + WINDOW_SECONDS
        tokens, then = self._buckets.get(identity) or self._older_buckets.get(identity) or (self.per_minute, now)
        return min(self.per_minute, tokens + (now - then) * self._per_second), now


class EnqueueRates:
    """How fast each caller may queue runs."""

    def __init__(self, limits: Limits) -> None:
        self._user_rate = RateLimit(limits.user_enqueues_per_minute)
        self._admin_rate = RateLimit(limits.admin_enqueues_per_minute)

    def count(self, scope: Scope) -> None:
        """Counts one run, or refuses it."""
        role, rate = ("admin", self._admin_rate) if scope.is_admin else ("user", self._user_rate)
        if wait := rate.take(scope.identity):
            raise LimitExceeded(
                f"You have queued more than {rate.per_minute} runs in a minute "
                f"(limits.{role}_enqueues_per_minute). Try again in {math.ceil(wait)} s."
            )
