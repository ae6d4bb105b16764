"""Says why the database failed: to the caller, in the log, and in a metric."""

import logging
import math
import time
from collections import Counter
from typing import Literal

import asyncpg

from gql_server.base.errors import ApiError, DatabaseOutOfMemory, StatementTimeout, Unavailable

logger = logging.getLogger(__name__)

Cause = Literal["disk_full", "out_of_memory", "read_only", "timeout", "deadlock", "no_connection", "connection_lost"]

_MESSAGES: dict[Cause, str] = {
    "disk_full": "The database's disk is full, so nothing can be stored. Try again once it has room.",
    "out_of_memory": "The database is out of memory. Try again shortly.",
    "read_only": "The database is read-only, as a standby is. Try again shortly.",
    "deadlock": "The change collided with another one, and the database undid it. Try again.",
    "no_connection": "The database is busy or out of reach. Try again shortly.",
    "connection_lost": "The connection to the database was lost. Try again shortly.",
}
_CAUSES: dict[type[BaseException], Cause] = {
    asyncpg.DeadlockDetectedError: "deadlock",
    asyncpg.DiskFullError: "disk_full",
    asyncpg.OutOfMemoryError: "out_of_memory",
    asyncpg.ReadOnlySQLTransactionError: "read_only",
}
_QUIET_SECONDS = 30


class Faults:
    """Background work retries these, so each cause is logged, though not more than twice a minute."""

    def __init__(self) -> None:
        self.counts: Counter[Cause] = Counter()
        # When a connection last broke or could not be opened.
        self.last_outage = -math.inf
        self._next_log: dict[Cause, float] = {}

    def report(self, error: BaseException, usual_cause: Cause) -> ApiError:
        cause = _CAUSES.get(type(error), usual_cause)
        shown: ApiError
        if cause == "timeout":
            shown = StatementTimeout()
        elif cause == "out_of_memory" and usual_cause != "no_connection":
            shown = DatabaseOutOfMemory(_MESSAGES[cause])
        else:
            shown = Unavailable(_MESSAGES[cause])
        self.counts[cause] += 1
        now = time.monotonic()
        if cause in ("connection_lost", "read_only"):
            self.last_outage = now
        if now >= self._next_log.get(cause, 0):
            self._next_log[cause] = now + _QUIET_SECONDS
            logger.warning("A statement failed (%s): %s", type(error).__name__, shown.message)
        return shown
