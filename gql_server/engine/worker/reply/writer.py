"""Stores a held run's drafts, in transactions that are fenced by its lease."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any

from gql_server.base.tasks import cancel_all, outlast_outage
from gql_server.conversations.backend import Backend
from gql_server.conversations.runs.leases import Lease, LeaseLost, fenced
from gql_server.conversations.runs.rows import Run
from gql_server.conversations.runs.state import get_run
from gql_server.conversations.sessions.change import SessionChange
from gql_server.engine.worker.reply.batcher import Batcher
from gql_server.engine.worker.reply.draft import Draft
from gql_server.storage.db.group_commit import GroupFailed

# Runs in the transaction that stores the drafts. It must be safe to repeat, or give up the lease.
Action = Callable[[SessionChange, Run], Awaitable[object]]


class Writer:
    def __init__(self, backend: Backend, batcher: Batcher, main: Draft, waiting_runs: int) -> None:
        self.lease = Lease.of(main.run)
        self.main = main
        # The drafts of an outside agent's subagents, by its key for them.
        self.subagents: dict[str, Draft] = {}
        # Held by a commit or by a batch, so that they store changes in order.
        self.lock = asyncio.Lock()
        # How many runs waited behind this one in its session, at the claim or the last commit.
        self.waiting_runs = waiting_runs
        # Actions that ride along with the next commit.
        self.deferred: list[Action] = []
        self._backend = backend
        self._batcher = batcher
        self._tasks: set[asyncio.Task[None]] = set()
        self._commit_is_coming = False
        # A regenerated reply switches the branch, which can take long. And after a failure, ours may be the cause.
        self._may_join_group = not main.run.regenerates_id
        self._closed = False

    @property
    def drafts(self) -> list[Draft]:
        return [self.main, *self.subagents.values()]

    async def commit(self, action: Action | None = None) -> None:
        """Waits out an outage of the database. Raises `LeaseLost`."""
        async with self.lock:
            await outlast_outage(partial(self._commit_once, action))

    async def _commit_once(self, action: Action | None) -> None:
        # Subagents' drafts, and the start of a run that waits behind this one, take statements of their own.
        in_group = self._may_join_group and not (self.subagents or self.waiting_runs) and self.main.has_only_short_text
        try:
            await self._write(action, in_group=in_group)
        except GroupFailed:
            await self._write(action, in_group=False)

    async def _write(self, action: Action | None, *, in_group: bool) -> None:
        deferred = list(self.deferred)
        try:
            async with fenced(self._backend, self.lease, in_group=in_group) as (change, run):
                self.waiting_runs = change.session.waiting_runs
                for draft in self.drafts:
                    if not draft.has_changes:
                        continue
                    stored = run if draft is self.main else await get_run(change, draft.run.id)
                    if stored and not stored.finished_at:
                        await draft.write(change, stored)
                for write in filter(None, [*deferred, action]):
                    await write(change, run)
        except BaseException:
            self._may_join_group = False
            for draft in self.drafts:
                draft.mark_all_unstored()
            raise
        del self.deferred[: len(deferred)]

    def store_soon(self, draft: Draft) -> None:
        """A new part goes as soon as the stream pauses, with all that came until then. More text goes by batch."""
        if self._closed:
            return
        if not draft.needs_commit:
            self._batcher.add(self)
        elif not self._commit_is_coming:
            self._commit_is_coming = True
            self.spawn(self._commit_if_needed())

    async def _commit_if_needed(self) -> None:
        async with self.lock:
            self._commit_is_coming = False
            if any(draft.needs_commit for draft in self.drafts):
                await outlast_outage(partial(self._commit_once, None))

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
