"""The database's clock, for all times that are stored or compared with stored ones. A machine's own may be wrong."""

import time
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime

# The seconds by which the database's clock is ahead of this machine's.
_ahead = 0.0


def database_time() -> datetime:
    """The present time by the database's clock, without asking it."""
    return datetime.fromtimestamp(time.time() + _ahead, UTC)


async def set_clock(read_time: Callable[[], Awaitable[datetime]]) -> None:
    """Corrects `database_time` by as little as one reading demands, so that a slow answer does not move it."""
    global _ahead
    asked = time.time()
    told = (await read_time()).timestamp()
    _ahead = min(max(_ahead, told - time.time()), told - asked)
