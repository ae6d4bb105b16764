"""Gives the runs of a worker that died or froze to the others, and never because Postgres was away."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from functools import partial

from gql_server.base.upkeep import UpkeepService, running_upkeep
from gql_server.conversations.backend import Backend
from gql_server.conversations.runs.leases import expire_leases, recover_abandoned_runs
from gql_server.storage.db.presence import Presence

# How long a living worker has to take its lock again, after it lost only that connection.
_RETURN_SECONDS = 1.4
_LOOKS_PER_RETURN = 3


@asynccontextmanager
async def recovering_runs(backend: Backend) -> AsyncIterator[int]:
    """Watches the other workers for the length of the block. Gives the key by which they know this one."""
    settings, db, lease = backend.settings, backend.db, backend.config.runs.lease_seconds
    patience, leases_expired = min(_RETURN_SECONDS, lease / 2), asyncio.Event()
    presence = Presence(db, settings.listen_url or settings.database_url)

    async def watch_workers() -> None:
        if (dead := await presence.absent_for(patience)) and not db.had_outage_within(lease):
            await expire_leases(db, dead)
            await presence.forget(dead)
            leases_expired.set()

    recover_runs = partial(recover_abandoned_runs, backend)
    with closing(presence):
        await presence.announce()
        async with running_upkeep(
            UpkeepService("watch_workers", watch_workers, patience / _LOOKS_PER_RETURN),
            # This process may have started just as an outage ended, while the others are still connecting.
            UpkeepService("recover_runs", recover_runs, min(1, lease / 4), leases_expired, start_delay=patience),
        ):
            yield presence.key
