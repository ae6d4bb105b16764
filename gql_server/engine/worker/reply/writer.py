"""Stores a held run's buffers in order: by commits that its lease fences, and by batches of deltas between them."""

import asyncio
from collections.abc import Coroutine
from contextlib import suppress
from functools import partial
from typing import Any

from gql_server.base.tasks import cancel_all, outlast_outage
from gql_server.catalog.usage.calls import ModelCall
from gql_server.conversations.backend import Backend
from gql_server.conversations.runs.leases import Action, Lease, LeaseLost, StreamedText, write_fenced
from gql_server.conversations.runs.queue import Claim
from gql_server.conversations.runs.rows import Run
from gql_server.conversations.runs.state import get_run
from gql_server.conversations.sessions.change import SessionChange
from gql_server.engine.worker.reply.batcher import Batcher
from gql_server.engine.worker.reply.buffer import Buffers
from gql_server.engine.worker.reply.findings import Finding, store_finding
from gql_server.storage.feed.rows import NO_REVISION


class Writer:
    def __init__(self, backend: Backend, batcher: Batcher, claim: Claim, buffers: Buffers) -> None:
        self._backend = backend
        self._batcher = batcher
        self._buffers = buffers
        self._lease = Lease.of(claim.run)
        self._session_id = claim.run.session_id
        self._waiting_runs = claim.session.waiting_runs
        self._findings: list[Finding] = []
        self._committing = asyncio.Lock()
        # Those under way, and those that wait for the lock. No batch starts while there is one.
        self._commits = 0
        self._no_batch = asyncio.Event()
        self._no_batch.set()
        self._tasks: set[asyncio.Task[None]] = set()
        self._commit_is_coming = False
        # A regenerated reply switches the branch, which can take long. And after a failure, ours may be the cause.
        self._may_join_group = not claim.run.regenerates_id
        self._closed = False

    @property
    def has_waiting_runs(self) -> bool:
        """Whether runs waited behind this one in its session, at the claim or the last commit."""
        return self._waiting_runs > 0

    @property
    def unstored_calls(self) -> list[ModelCall]:
        return [finding for finding in self._findings if isinstance(finding, ModelCall)]

    def add_finding(self, finding: Finding) -> None:
        self._findings.append(finding)

    async def commit(self, action: Action | None = None, *, only_if_needed: bool = False) -> None:
        """Stores every change, and runs the action with it. Waits out an outage of the database. Raises `LeaseLost`."""
        self._commits += 1
        try:
            async with self._committing:
                await self._no_batch.wait()
                self._commit_is_coming &= not only_if_needed
                if self._buffers.need_commit or not only_if_needed:
                    await outlast_outage(partial(self._commit_once, action))
        finally:
            self._commits -= 1
        if self._buffers.main.arguments.is_streaming:  # a commit leaves those to the batcher
            self.store_soon()

    async def _commit_once(self, action: Action | None) -> None:
        buffers, findings, has_written = self._buffers, list(self._findings), False

        async def write(change: SessionChange, run: Run) -> None:
            nonlocal has_written
            if has_written:  # in a group that then stored nothing
                self._start_over()
            has_written, self._waiting_runs = True, change.session.waiting_runs
            for buffer in buffers.all:
                if buffer.has_changes:
                    stored = run if buffer is buffers.main else await get_run(change, buffer.run.id)
                    if stored and not stored.finished_at:
                        await buffer.write(change, stored)
            for finding in findings:
                await store_finding(finding, change, run)
            if action:
                await action(change, run)

        # Subagents' buffers, and the start of a run that waits behind this one, take statements of their own.
        is_quick = (
            self._may_join_group and not (buffers.subagents or self._waiting_runs) and buffers.main.has_only_short_text
        )
        try:
            await write_fenced(self._backend, self._lease, write, is_quick=is_quick)
        except BaseException:
            self._start_over()
            raise
        del self._findings[: len(findings)]

    def _start_over(self) -> None:
        self._may_join_group = False
        for buffer in self._buffers.all:
            buffer.mark_all_unstored()

    def store_soon(self) -> None:
        """Has the changes stored in the background: a new part as soon as the stream pauses, and more text by batch."""
        if self._closed:
            return
        if not self._buffers.need_commit:
            self._batcher.add(self)
        elif not self._commit_is_coming:
            self._commit_is_coming = True
            self.spawn(self.commit(only_if_needed=True))

    def take_deltas(self) -> list[StreamedText]:
        if self._commits:
            self._batcher.add(self)
            return []
        deltas = [
            StreamedText(
                self._session_id,
                self._lease,
                buffer.message_id,
                added.part.id,
                revision,
                added.text,
                buffer.disclosure.of_delta(buffer.run, added.part),
            )
            for buffer in self._buffers.all
            for revision, added in buffer.take_deltas()
        ]
        main = self._buffers.main
        deltas += [
            StreamedText(self._session_id, self._lease, main.message_id, part_id, NO_REVISION, text, shown)
            for part_id, text, shown in main.take_arguments()
        ]
        if deltas:
            self._no_batch.clear()
        return deltas

    def settle_deltas(self, stored_runs: set[str] | None) -> None:
        # They are not stored if the session was locked, or if the lease is gone and this is about to be closed.
        stored = None if stored_runs is None else self._lease.run_id in stored_runs
        for buffer in self._buffers.all:
            buffer.settle_deltas(stored=stored)
        self._no_batch.set()
        if not stored:
            self.store_soon()

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        """Starts background work that ends with this hold on the run."""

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
