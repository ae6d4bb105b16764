"""Stores the new text of all of a worker's runs in one statement, up to twenty times a second."""

import asyncio
import time
from typing import Protocol

from gql_server.base.tasks import repeat
from gql_server.conversations.backend import Backend
from gql_server.conversations.runs.leases import Lease, StreamedText, write_deltas
from gql_server.engine.worker.reply.draft import Draft

_BATCH_SECONDS = 0.05
# Storing and delivering a delta costs far more than a token, so with many replies at once each gets fewer and longer.
_DELTAS_PER_SECOND = 4000


class DraftHolder(Protocol):
    """What the batcher needs of a `Writer`."""

    lease: Lease
    lock: asyncio.Lock

    @property
    def drafts(self) -> list[Draft]: ...

    def store_soon(self, draft: Draft) -> None: ...


class Batcher:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._waiting: set[DraftHolder] = set()
        self._wake = asyncio.Event()
        self._next_batch_at = 0.0

    def add(self, holder: DraftHolder) -> None:
        self._waiting.add(holder)
        self._wake.set()

    def discard(self, holder: DraftHolder) -> None:
        self._waiting.discard(holder)

    async def run(self) -> None:
        await repeat(self._write_batch, None, self._wake)

    async def _write_batch(self) -> None:
        await asyncio.sleep(self._next_batch_at - time.monotonic())
        locked: list[DraftHolder] = []
        try:
            for holder in list(self._waiting):
                if holder.lock.locked():
                    self._wake.set()
                else:
                    await holder.lock.acquire()
                    locked.append(holder)
                    self._waiting.discard(holder)
            self._next_batch_at = time.monotonic() + max(_BATCH_SECONDS, len(locked) / _DELTAS_PER_SECOND)
            await self._write(locked)
        finally:
            for holder in locked:
                holder.lock.release()

    async def _write(self, holders: list[DraftHolder]) -> None:
        taken = [
            (holder, draft, deltas) for holder in holders for draft in holder.drafts if (deltas := draft.take_deltas())
        ]
        if not taken:
            return
        rows = [
            StreamedText(draft.run.session_id, holder.lease, draft.message_id, added.part.id, revision, added.text)
            for holder, draft, deltas in taken
            for revision, added in deltas.items()
        ]
        try:
            written = await write_deltas(self._backend, rows)
        except Exception:
            for holder, draft, _ in taken:
                draft.mark_all_unstored()
                holder.store_soon(draft)
            raise
        for holder, draft, deltas in taken:
            if holder.lease.run_id not in written:  # its session was locked, or its lease is gone and it will be closed
                draft.put_back(deltas)
                holder.store_soon(draft)
