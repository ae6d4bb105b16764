"""Breaks the processes of a cluster, and mends them."""

import asyncio
import os
from collections import Counter
from contextlib import suppress
from signal import SIGCONT, SIGKILL, SIGSTOP

import asyncpg

from gql_server.testing.postgres import sql


class Faults:
    def __init__(self, rng, postgres, servers, workers, lease_seconds):
        self.done = Counter()
        self._rng, self._postgres, self._lease_seconds = rng, postgres, lease_seconds
        self._targets = {"postgres": [postgres], "server": servers, "worker": workers}
        self._broken = set()

    async def inject(self, until):
        """Deals faults from a shuffled deck, so that a run of any length meets every kind."""
        deck = [
            ("postgres", self._restart),
            ("postgres", self._crash),
            ("server", self._kill),
            ("server", self._freeze),
        ]
        deck += [("worker", self._kill), ("worker", self._freeze)] * 2
        async with asyncio.TaskGroup() as faults:
            while not (until() and self.done):
                # Alone first: only with the rest of the cluster healthy does a worker wake to find its runs under way.
                for worker in self._targets["worker"]:
                    await asyncio.sleep(1)
                    while self._broken:
                        await asyncio.sleep(0.1)
                    await self._freeze(worker)
                    self.done["worker_freeze"] += 1
                for kind, fault in self._rng.sample(deck, len(deck)):
                    target = self._rng.choice(self._targets[kind])
                    await asyncio.sleep(self._rng.uniform(0.5, 3))
                    while target in self._broken:
                        await asyncio.sleep(0.1)
                    self._broken.add(target)
                    self.done[f"{kind}{fault.__name__}"] += 1
                    task = faults.create_task(fault(target))
                    task.add_done_callback(lambda _, target=target: self._broken.remove(target))

    async def _restart(self, postgres):
        await postgres.restart()

    async def _crash(self, postgres):
        """When one of its processes is killed, Postgres drops all connections and replays its log."""
        [(pid,)] = await sql(postgres.url, "SELECT pid FROM pg_stat_activity WHERE backend_type = 'background writer'")
        os.kill(pid, SIGKILL)
        while True:
            await asyncio.sleep(0.2)
            with suppress(OSError, asyncpg.PostgresError, asyncpg.InterfaceError):
                query = "SELECT FROM pg_stat_activity WHERE backend_type = 'background writer' AND pid <> $1"
                if await sql(postgres.url, query, pid):
                    return

    async def _kill(self, process):
        await process.kill()
        # A start fails while Postgres is down, and a supervisor would try again.
        for _ in range(20):
            with suppress(RuntimeError):
                return await process.start()
        return await process.start()

    async def _freeze(self, process):
        process.signal(SIGSTOP)
        try:
            await asyncio.sleep(self._rng.uniform(1.3, 1.8) * self._lease_seconds)
        finally:
            process.signal(SIGCONT)
