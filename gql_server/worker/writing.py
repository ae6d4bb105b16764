"""Stores drafts: in a fenced transaction for any change, or in a batch with other runs' when it is only more text."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any

from gql_server.backend import Backend
from gql_server.runs.leases import Lease, LeaseLost, StreamedText, fenced, write_deltas
from gql_server.runs.rows import Run
from gql_server.runs.state import get_run
from gql_server.sessions.change import SessionChange
from gql_server.tasks import cancel_all, outlast_outage, repeat
from gql_server.worker.draft import Appended, Draft

_BATCH_SECONDS = 0.05
# Storing and delivering a delta costs far more than a token, so with many replies at once each gets fewer and longer.
_DELTAS_PER_SECOND = 2000

# Runs in the transaction that stores the drafts. It must be safe to repeat, or give up the lease.
Action = Callable[[SessionChange, Run], Awaitable[object]]


class Writer:
    """All the writes of one held run."""

    def __init__(self, backend: Backend, batcher: "Batcher", main: Draft) -> None:
        self.lease = Lease.of(main.run)
        self.main = main
        # Those of an outside agent's subagents, by its key for them.
        self.subagents: dict[str, Draft] = {}
        self.writing = asyncio.Lock()
        self._backend = backend
        self._batcher = batcher
        self._tasks: set[asyncio.Task[None]] = set()
        self._commit_is_coming = False
        self._closed = False
        # What else every commit stores with the drafts.
        self.along: Action | None = None

    @property
    def drafts(self) -> list[Draft]:
        return [self.main, *self.subagents.values()]

    async def commit(self, action: Action | None = None) -> None:
        """Waits out an outage of the database. Raises `LeaseLost`."""
        async with self.writing:
            await outlast_outage(partial(self._commit_once, action))

    async def _commit_once(self, action: Action | None) -> None:
        try:
            async with fenced(self._backend, self.lease) as (change, run):
                for draft in self.drafts:
                    if not draft.has_changes:
                        continue
                    stored = run if draft is self.main else await get_run(change, draft.run.id)
                    if stored and not stored.finished_at:
                        await draft.write(change, stored)
                for write in filter(None, (self.along, action)):
                    await write(change, run)
        except BaseException:
            for draft in self.drafts:
                draft.lose_track()
            raise

    def store_soon(self, draft: Draft) -> None:
        """A new part goes as soon as the stream pauses, with all that came until then. More text goes by batch."""
        if self._closed:
            return
        if None not in draft.pending:
            self._batcher.add(self)
        elif not self._commit_is_coming:
            self._commit_is_coming = True
            self.spawn(self._commit_pending())

    async def _commit_pending(self) -> None:
        async with self.writing:
            self._commit_is_coming = False
            if any(None in draft.pending for draft in self.drafts):
                await outlast_outage(partial(self._commit_once, None))

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        """Work that ends with this hold on the run."""

        async def while_held() -> None:
            with suppress(LeaseLost):
                await work

        task = asyncio.create_task(while_held())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda _: work.close())

    async def close(self) -> None:
        self._closed = True
        self._batcher.discard(self)
        if self._tasks:
            await cancel_all(self._tasks)


class Batcher:
    """Writes the new text of all of a worker's runs in one statement, up to twenty times a second."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._waiting: set[Writer] = set()
        self._wake = asyncio.Event()
        self._last_size = 0

    def add(self, writer: Writer) -> None:
        self._waiting.add(writer)
        self._wake.set()

    def discard(self, writer: Writer) -> None:
        self._waiting.discard(writer)

    async def run(self) -> None:
        await repeat(self._write_batch, None, self._wake)

    async def _write_batch(self) -> None:
        await asyncio.sleep(max(_BATCH_SECONDS, self._last_size / _DELTAS_PER_SECOND))
        held: list[Writer] = []
        try:
            for writer in list(self._waiting):
                if writer.writing.locked():
                    self._wake.set()
                else:
                    await writer.writing.acquire()
                    held.append(writer)
                    self._waiting.discard(writer)
            self._last_size = len(held)
            await self._write([(writer, draft) for writer in held for draft in writer.drafts])
        finally:
            for writer in held:
                writer.writing.release()

    async def _write(self, drafts: list[tuple[Writer, Draft]]) -> None:
        taken: list[tuple[Writer, Draft, list[Appended | None]]] = []
        deltas = []
        for writer, draft in drafts:
            if draft.pending and None not in draft.pending:  # otherwise a commit is on its way
                taken.append((writer, draft, draft.pending))
                for item in filter(None, draft.pending):
                    draft.revision += 1
                    deltas.append(
                        StreamedText(
                            draft.run.session_id,
                            writer.lease,
                            draft.message_id,
                            item.part.id,
                            draft.revision,
                            item.text,
                        )
                    )
                draft.pending = []
        if not deltas:
            return
        try:
            written = await write_deltas(self._backend, deltas)
        except Exception:
            for writer, draft, _ in taken:
                draft.lose_track()
                writer.store_soon(draft)
            raise
        for writer, draft, items in taken:
            if writer.lease.run_id not in written:  # its session was locked, or its lease is gone and it will be closed
                draft.revision -= len(items)
                draft.pending[:0] = items
                writer.store_soon(draft)
