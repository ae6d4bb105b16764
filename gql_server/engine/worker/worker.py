"""Claims runs while it has room, keeps their leases alive, and gives them back when it stops."""

import asyncio
import logging
import math
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from contextvars import Context
from functools import partial

from gql_server.base.tasks import cancel_all, wait_for_event
from gql_server.base.upkeep import UpkeepService, running_upkeep
from gql_server.conversations.backend import Backend
from gql_server.conversations.deletion.retention import retention_services
from gql_server.conversations.runs.interrupts import expire_interrupts
from gql_server.conversations.runs.leases import Lease, renew
from gql_server.conversations.runs.queue import Claim, Lane, claim_runs, lanes_after, offer_providers
from gql_server.conversations.runs.state import WORK_CHANNEL
from gql_server.conversations.sessions.store import CHECK_RUNS_CHANNEL
from gql_server.engine.providers.registry import available_providers
from gql_server.engine.tools.toolbox import Toolbox
from gql_server.engine.worker.assignment import AgentVersions
from gql_server.engine.worker.attempt import Attempt, Resources
from gql_server.engine.worker.models import Models
from gql_server.engine.worker.recovery import recovering_runs
from gql_server.engine.worker.reply import Batcher
from gql_server.storage.db.database import Transaction

logger = logging.getLogger(__name__)

_LARGEST_CLAIM = 100
_HAND_BACK_SECONDS = 5
# An offer of providers lasts for this many leases, so that it outlives a restart of its worker.
_OFFER_LEASES = 3


class Worker:
    key: int

    def __init__(self, backend: Backend, models: Models, toolbox: Toolbox) -> None:
        self.outcomes: Counter[str] = Counter()
        self._backend = backend
        self._config = backend.config.runs
        self._resources = Resources(backend, models, toolbox, AgentVersions(backend.db), Batcher(backend))
        self._providers = available_providers(backend.config)
        self._offer_seconds = self._config.lease_seconds * _OFFER_LEASES
        self._started = time.monotonic()
        self._held: dict[Lease, tuple[Attempt, asyncio.Task[None]]] = {}
        self._lost: set[Lease] = set()
        # The slots that are taken, by provider: by held runs, and by claims that are not committed yet.
        self._by_provider: Counter[str] = Counter()
        self._claim_settled = asyncio.Event()
        self._last_lane = Lane("", "")
        self._last_owners: dict[Lane, str] = {}
        self._may_have_work = asyncio.Event()
        # Runs may be waiting for a slot. It holds until a look at the queue finds none.
        self._short_of_room = False
        self._next_look: asyncio.TimerHandle | None = None
        self._check_runs = asyncio.Event()
        self._claiming = asyncio.Lock()
        self._draining = False

    @property
    def active(self) -> int:
        return len(self._held)

    @asynccontextmanager
    async def running(self) -> AsyncIterator["Worker"]:
        backend = self._backend
        backend.listener.on(WORK_CHANNEL, lambda _: self._may_have_work.set())
        backend.listener.on(CHECK_RUNS_CHANNEL, self._session_changed)
        offer = partial(offer_providers, backend.db, self._providers, self._offer_seconds)
        await offer()  # before this process says that it is ready
        # The intervals only cover lost notifications; no message waits for one.
        lease = self._config.lease_seconds
        services = (
            UpkeepService("run_claims", self._claim, 1, self._may_have_work),
            UpkeepService("provider_offers", offer, lease),
            UpkeepService("run_leases", self._heartbeat, lease / 4, self._check_runs),
            UpkeepService("expire_interrupts", partial(expire_interrupts, backend), 1),
            self._resources.batcher.service(),
            backend.call_counter.service,
            *retention_services(backend),
        )
        async with recovering_runs(backend) as self.key, running_upkeep(*services):
            try:
                backend.local_worker = self
                yield self
            finally:
                await self.drain()

    async def drain(self) -> None:
        """Takes no more work, lets runs finish for the grace period, and hands the rest back."""
        self._draining = True
        async with self._claiming:
            with suppress(TimeoutError):
                async with asyncio.timeout(_HAND_BACK_SECONDS):
                    while self._by_provider.total() > len(self._held):
                        await wait_for_event(self._claim_settled, None)
            if self._held:
                await asyncio.wait([task for _, task in self._held.values()], timeout=self._config.drain_seconds)
            unfinished = list(self._held.values())
            await cancel_all(task for _, task in unfinished)
            # If the database is away, their leases run out instead.
            with suppress(TimeoutError):
                async with asyncio.timeout(_HAND_BACK_SECONDS):
                    await asyncio.gather(*(attempt.hand_back() for attempt, _ in unfinished))

    def take_new_run(self, tx: Transaction, claim: Claim) -> bool:
        """Takes a run in the transaction that queues it, unless it would pass runs that wait for a slot."""
        provider = claim.run.provider
        has_room = self._room() > 0 and self._room_for(provider) > 0 and not self._short_of_room
        if self._draining or not has_room or provider not in self._providers:
            return False
        self._by_provider[provider] += 1
        tx.after_commit += [partial(self._start, claim), self._claim_settled.set]
        tx.after_failure += [partial(self._free_slot, provider), self._claim_settled.set]
        return True

    def _room(self) -> int:
        return self._config.concurrency - self._by_provider.total()

    def _free_slot(self, provider: str) -> None:
        self._by_provider[provider] -= 1
        if self._short_of_room:
            self._may_have_work.set()

    def _room_for(self, provider: str) -> int:
        section = self._backend.config.providers.get(provider)
        limit = (section and section.concurrency) or self._config.concurrency
        return limit - self._by_provider[provider]

    def _share_out(self, lanes: list[Lane], room: int) -> dict[Lane, int]:
        """Divides the room equally among lanes, so that no tenant's backlog keeps another's message waiting."""
        share, quotas, planned = math.ceil(room / len(lanes)), {}, Counter[str]()
        for lane in lanes:
            if quota := min(share, room - planned.total(), self._room_for(lane.provider) - planned[lane.provider]):
                quotas[lane] = quota
                planned[lane.provider] += quota
        return quotas

    def _look_again_in(self, seconds: float) -> None:
        if self._next_look:
            self._next_look.cancel()
        self._next_look = asyncio.get_running_loop().call_later(seconds, self._may_have_work.set)

    async def _claim(self) -> None:
        async with self._claiming:
            while not self._draining:
                full = [provider for provider in self._by_provider if self._room_for(provider) <= 0]
                self._short_of_room |= self._room() <= 0 or bool(full)
                if self._room() <= 0:
                    return
                just_started = time.monotonic() - self._started < self._offer_seconds
                waits = await lanes_after(self._backend.db, self._last_lane, full, self._providers, just_started)
                if not (ready := [lane for lane, wait in waits.items() if wait <= 0]):
                    self._short_of_room = bool(full)
                    if waits:
                        self._look_again_in(min(waits.values()))
                    return
                # New runs may have taken the room meanwhile.
                quotas = self._share_out(ready, min(self._room(), _LARGEST_CLAIM))
                if quotas and not await self._claim_from(quotas):
                    self._look_again_in(0.01)  # they are locked: by another worker, or for a moment by a writer
                    return

    async def _claim_from(self, quotas: dict[Lane, int]) -> bool:
        self._last_lane = next(reversed(quotas))
        planned = [lane.provider for lane, quota in quotas.items() for _ in range(quota)]
        self._by_provider.update(planned)
        try:
            claims = await claim_runs(self._backend, quotas, self._last_owners, self.key)
        finally:
            self._by_provider.subtract(planned)
        for claim in claims:
            self._last_owners[Lane(claim.run.tenant_id, claim.run.provider)] = claim.run.owner
            self._by_provider[claim.run.provider] += 1
            self._start(claim)
        return bool(claims)

    def _start(self, claim: Claim) -> None:
        """Starts a run whose slot is taken. Its task inherits nothing from the request that queued it."""
        attempt, lease = Attempt(self._resources, claim), Lease.of(claim.run)
        predecessors = [
            task
            for other, task in self._held.values()
            if other.run.session_id == claim.run.session_id
            and other.run.root_id != claim.run.root_id
            and other.must_clean_up
        ]
        task = asyncio.create_task(attempt.execute(predecessors), context=Context())
        self._held[lease] = attempt, task
        task.add_done_callback(partial(self._finished, lease))

    def _finished(self, lease: Lease, task: asyncio.Task[None]) -> None:
        attempt, _ = self._held.pop(lease)
        run = attempt.run
        self._lost.discard(lease)
        self._free_slot(run.provider)
        self.outcomes[attempt.outcome] += 1
        if not task.cancelled() and (error := task.exception()):
            fields = {"run_id": run.id, "session_id": run.session_id}
            logger.error("A run could not be released; its lease will run out", exc_info=error, extra=fields)

    def _session_changed(self, session_id: str | None) -> None:
        if any(session_id in (None, attempt.run.session_id) for attempt, _ in self._held.values()):
            self._check_runs.set()

    async def _heartbeat(self) -> None:
        if not (leases := self._held.keys() - self._lost):
            return
        lost = await renew(self._backend, leases)
        for lease, (attempt, task) in self._held.items():
            if lease in lost and not attempt.is_releasing:
                self._lost.add(lease)  # cancelled once only, so that its clean-up can finish
                task.cancel()
            attempt.reply.look_for_answers()
