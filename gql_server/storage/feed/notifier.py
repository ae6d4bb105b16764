"""What follows a commit: numbering the feed and NOTIFY, gathered so that writers never queue for either."""

import asyncio
import time
from datetime import UTC, datetime

from gql_server.base.sandboxes import is_sandbox
from gql_server.base.upkeep import UpkeepService
from gql_server.storage.db.database import Database

_NUMBER_AND_NOTIFY = """
SELECT ARRAY(
    SELECT tenant FROM unnest($1::text[], $2::timestamptz[]) asked (tenant, since)
    WHERE NOT number_events_since(tenant, since, false)
), (SELECT count(pg_notify(channel, payload)) FROM unnest($3::text[], $4::text[]) signal (channel, payload))
"""

_TENANTS_WITH_UNNUMBERED_EVENTS = """
SELECT tenant_id, min(created_at) FROM events WHERE published AND position IS NULL GROUP BY tenant_id
HAVING (SELECT true FROM tenants WHERE id = tenant_id)
"""
# While a snapshot is held, a sweep reads all that was numbered since. It then rests this many times as long as it took.
_SWEEP_REST = 10
_LONGEST_SWEEP_REST_SECONDS = 4
_BEGINNING = datetime(1970, 1, 1, tzinfo=UTC)


class Notifier:
    def __init__(self, db: Database) -> None:
        self._db = db
        # Each with the time of its oldest event that waits.
        self._tenants: dict[str, datetime] = {}
        self._signals: set[tuple[str, str]] = set()
        self._wake = asyncio.Event()

    def publish(self, tenant: str, since: datetime = _BEGINNING) -> None:
        """Has the tenant's new events numbered and announced. None of the caller's was made before `since`."""
        if is_sandbox(tenant):  # it has no feed
            return
        self._tenants[tenant] = min(since, self._tenants.get(tenant, since))
        self._wake.set()

    def signal(self, channel: str, payload: str = "") -> None:
        """Queues a NOTIFY to other processes, which must cope if it is lost."""
        self._signals.add((channel, payload))
        self._wake.set()

    def services(self) -> list[UpkeepService]:
        return [UpkeepService("feed_notify", self._flush, wake=self._wake), UpkeepService("feed_sweep", self._sweep, 1)]

    async def _flush(self) -> None:
        tenants, self._tenants = self._tenants, {}
        signals, self._signals = self._signals, set()
        if not tenants and not signals:
            return
        channels, payloads = [channel for channel, _ in signals], [payload for _, payload in signals]
        (record,) = await self._db.fetch(_NUMBER_AND_NOTIFY, list(tenants), list(tenants.values()), channels, payloads)
        # Whoever holds the lock may have taken its snapshot before our commit.
        for tenant in record[0]:
            asyncio.get_running_loop().call_later(0.005, self.publish, tenant, tenants[tenant])

    async def _sweep(self) -> None:
        """Numbers the events of a writer that died, or lost its connection, right after its commit."""
        started = time.monotonic()
        for tenant, since in await self._db.fetch(_TENANTS_WITH_UNNUMBERED_EVENTS):
            self.publish(tenant, since)
        await asyncio.sleep(min(_SWEEP_REST * (time.monotonic() - started), _LONGEST_SWEEP_REST_SECONDS))
