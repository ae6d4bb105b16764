"""Open WebSockets and HTTP streams: counted per caller, and ended when their credential or the server ends."""

import asyncio
import time
from collections import Counter
from collections.abc import Hashable
from contextlib import suppress
from typing import NamedTuple

from gql_server.base.errors import LimitExceeded
from gql_server.base.upkeep import UpkeepService
from gql_server.catalog.auth.caller import Caller
from gql_server.catalog.auth.keys import REVOKED_CHANNEL, valid_among
from gql_server.catalog.auth.tokens import EXPIRED
from gql_server.conversations.backend import Backend
from gql_server.storage.db.away import AWAY_POLL_SECONDS, away_tenants

KEEP_ALIVE_SECONDS = 10
# How long the last words wait for a peer that does not read.
CLOSE_SECONDS = 2


class CloseReason(NamedTuple):
    """A WebSocket's close code and reason."""

    code: int
    reason: str


PEER_GONE = CloseReason(1006, "")
TOKEN_EXPIRED = CloseReason(4403, EXPIRED)
KEY_REVOKED = CloseReason(4403, "The API key was revoked.")
RESTARTING = CloseReason(1012, "The server is restarting. Connect again.")
TENANT_MOVES = CloseReason(1013, "The tenant is moving to another database. Connect again.")


class ClientConnection:
    """An open socket or stream. Its task works inside `async with lifetime`, which `end` interrupts."""

    __slots__ = ("_keys_checked", "caller", "ending", "lifetime", "subscriptions")

    def __init__(self, seconds: float | None = None) -> None:
        self.lifetime = asyncio.timeout(seconds)
        self.caller: Caller | None = None
        self.ending: CloseReason | None = None
        self.subscriptions = 0
        self._keys_checked: asyncio.Event | None = None

    def admit(self, caller: Caller, keys_checked: asyncio.Event) -> None:
        self.caller = caller
        self._keys_checked = keys_checked if caller.key_id else None
        self.expire_at(caller.expires_at)

    def expire_at(self, epoch_seconds: float | None) -> None:
        if self.ending is None and not self.lifetime.expired():
            now = asyncio.get_running_loop().time()
            self.lifetime.reschedule(epoch_seconds and now + epoch_seconds - time.time())

    def end(self, ending: CloseReason) -> None:
        if self.ending is None:
            self.ending = ending
            if not self.lifetime.expired():
                self.lifetime.reschedule(0)

    async def may_deliver(self) -> bool:
        """Whether the credential still holds. Ask just before each result: on a busy loop, a timer fires late."""
        if self._keys_checked and not self._keys_checked.is_set():
            await self._keys_checked.wait()
        return self._is_open()

    def may_deliver_at_once(self) -> bool:
        return (self._keys_checked is None or self._keys_checked.is_set()) and self._is_open()

    def _is_open(self) -> bool:
        if self.caller and self.caller.expires_at and self.caller.expires_at <= time.time():
            self.end(TOKEN_EXPIRED)
        return self.ending is None


class Connections:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._open: set[ClientConnection] = set()
        self._counts: Counter[Hashable] = Counter()
        self._draining = False
        self._none_open = asyncio.Event()
        self._none_open.set()
        # Clear while a revocation may have gone unheard. Key holders get no data until it is set.
        self._keys_checked = asyncio.Event()
        self._keys_checked.set()
        self._gap = asyncio.Event()
        backend.listener.on(REVOKED_CHANNEL, self._on_revoked)

    @property
    def subscriptions(self) -> int:
        return sum(connection.subscriptions for connection in self._open)

    def add(self, connection: ClientConnection) -> None:
        self._open.add(connection)
        self._none_open.clear()
        if self._draining:
            connection.end(RESTARTING)

    def admit(self, connection: ClientConnection, caller: Caller) -> None:
        """Await nothing between authenticating the caller and this, or a revocation could slip between."""
        limits = self._backend.config.limits
        role, limit = (
            ("admin", limits.sockets_per_admin) if caller.scope.is_admin else ("user", limits.sockets_per_user)
        )
        if self._counts[caller.identity] >= limit:
            raise LimitExceeded(f"You have {limit} sockets open (limits.sockets_per_{role}). Close one first.")
        self._counts[caller.identity] += 1
        connection.admit(caller, self._keys_checked)

    def remove(self, connection: ClientConnection) -> None:
        self._open.discard(connection)
        if connection.caller:
            identity = connection.caller.identity
            self._counts[identity] -= 1
            if not self._counts[identity]:
                del self._counts[identity]
        if not self._open:
            self._none_open.set()

    async def drain(self) -> None:
        self._draining = True
        for connection in self._open:
            connection.end(RESTARTING)
        with suppress(TimeoutError):
            await asyncio.wait_for(self._none_open.wait(), 2 * CLOSE_SECONDS)

    def key_checks(self) -> UpkeepService:
        """Looks for revoked keys after each gap in listening: one query, however many sockets there are."""
        return UpkeepService("key_checks", self._recheck_keys, wake=self._gap)

    def move_checks(self) -> UpkeepService:
        """Stops serving the tenants that are being moved, and ends their sockets."""
        return UpkeepService("move_checks", self._turn_away_moving_tenants, AWAY_POLL_SECONDS)

    async def _turn_away_moving_tenants(self) -> None:
        db = self._backend.db
        db.pool.away_tenants = away = await away_tenants(db)
        for connection in self._open if away else ():
            if connection.caller and connection.caller.scope.tenant in away:
                connection.end(TENANT_MOVES)

    async def _recheck_keys(self) -> None:
        callers = (connection.caller for connection in self._open)
        tenants = {caller.key_id: caller.scope.tenant for caller in callers if caller and caller.key_id}
        if tenants:
            self._end_holders(tenants.keys() - await valid_among(self._backend.db, tenants))
        if not self._gap.is_set():
            self._keys_checked.set()

    def _on_revoked(self, key_id: str | None) -> None:
        if key_id is None:
            self._keys_checked.clear()
            self._gap.set()
        else:
            self._end_holders({key_id})

    def _end_holders(self, key_ids: set[str]) -> None:
        for connection in self._open:
            if connection.caller and connection.caller.key_id in key_ids:
                connection.end(KEY_REVOKED)
