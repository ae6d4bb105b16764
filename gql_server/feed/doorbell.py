"""What follows a commit: numbering the feed and NOTIFY, gathered so that writers never queue for either."""

import asyncio

from gql_server.db.database import Database
from gql_server.tasks import background, repeat

_RING = """
SELECT ARRAY(SELECT tenant FROM unnest($1::text[]) tenant WHERE NOT number_events(tenant, false)),
    (SELECT count(pg_notify(channel, payload)) FROM unnest($2::text[], $3::text[]) signal (channel, payload))
"""

_TENANTS_WITH_UNNUMBERED_EVENTS = """
SELECT id FROM tenants WHERE id IN (SELECT tenant_id FROM events WHERE published AND position IS NULL)
"""


class Doorbell:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._tenants: set[str] = set()
        self._signals: set[tuple[str, str]] = set()
        self._rung = asyncio.Event()

    def publish(self, tenant: str) -> None:
        """Has the tenant's new events numbered and announced."""
        self._tenants.add(tenant)
        self._rung.set()

    def signal(self, channel: str, payload: str = "") -> None:
        """A hint to other processes, which must cope if it is lost."""
        self._signals.add((channel, payload))
        self._rung.set()

    async def run(self) -> None:
        async with background(repeat(self._sweep, 1)):
            await repeat(self._ring, None, self._rung)

    async def _ring(self) -> None:
        tenants, self._tenants = self._tenants, set()
        signals, self._signals = self._signals, set()
        if not tenants and not signals:
            return
        (record,) = await self._db.fetch(
            _RING, tenants, [channel for channel, _ in signals], [payload for _, payload in signals]
        )
        # Whoever holds the lock may have taken its snapshot before our commit.
        for tenant in record[0]:
            asyncio.get_running_loop().call_later(0.005, self.publish, tenant)

    async def _sweep(self) -> None:
        """Covers a writer that died, or lost its connection, between its commit and its ring."""
        for (tenant,) in await self._db.fetch(_TENANTS_WITH_UNNUMBERED_EVENTS):
            self.publish(tenant)
