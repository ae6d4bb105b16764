"""Stores the new text of all of a worker's runs in one statement, up to twenty times a second."""

import asyncio
import time
from typing import Protocol

from gql_server.base.upkeep import UpkeepService
from gql_server.conversations.backend import Backend
from gql_server.conversations.runs.leases import StreamedText, write_deltas

_BATCH_SECONDS = 0.05
# Storing and delivering a delta costs far more than a token, so with many replies at once each gets fewer and longer.
_DELTAS_PER_SECOND = 4000


class DeltaSource(Protocol):
    def take_deltas(self) -> list[StreamedText]:
        """Hands over the text that can be stored now, without waiting. `settle_deltas` follows, if there is any."""

    def settle_deltas(self, stored_runs: set[str] | None) -> None:
        """Takes the ids of the runs whose deltas were stored, or None if that is not known."""


class Batcher:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._waiting: set[DeltaSource] = set()
        self._wake = asyncio.Event()
        self._next_batch_at = 0.0

    def add(self, source: DeltaSource) -> None:
        self._waiting.add(source)
        self._wake.set()

    def discard(self, source: DeltaSource) -> None:
        self._waiting.discard(source)

    def service(self) -> UpkeepService:
        return UpkeepService("write_deltas", self._write_batch, wake=self._wake)

    async def _write_batch(self) -> None:
        await asyncio.sleep(self._next_batch_at - time.monotonic())
        waiting, self._waiting = self._waiting, set()
        taken = {source: deltas for source in waiting if (deltas := source.take_deltas())}
        self._next_batch_at = time.monotonic() + max(_BATCH_SECONDS, len(taken) / _DELTAS_PER_SECOND)
        stored_runs = None
        try:
            if taken:
                stored_runs = await write_deltas(self._backend, [delta for own in taken.values() for delta in own])
        finally:
            for source in taken:
                source.settle_deltas(stored_runs)
