"""Group commit: small transactions that begin at about the same time share one lock statement, write and commit.

A member whose rows are locked is left out, and opens a transaction of its own. A group that meets any other lock gives
up after a moment, and then all of its members do so.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

import asyncpg

from gql_server.base.errors import Unavailable
from gql_server.storage.db.database import CONNECTION_FAULTS, Database, Record, Transaction

logger = logging.getLogger(__name__)

Key = TypeVar("Key")
Locked = TypeVar("Locked")
Result = TypeVar("Result")
# Locks the rows of each key without waiting, and reads them. None leaves that key out. No two may get the same row.
Lock = Callable[[Transaction, list[Key]], Awaitable[Sequence[Locked | None]]]

# A transaction with more bytes or characters than this would keep the others waiting, and so joins no group.
LARGEST_MEMBER = 32_768
_LOCK_SECONDS = 0.25


class _GroupFailed(Unavailable):
    """Nothing was stored, perhaps for another member's fault."""

    def __init__(self) -> None:
        super().__init__("The change was not stored. Try again.")


async def commit_in_group(
    db: Database,
    lock: Lock[Key, Locked],
    key: Key | None,
    work: Callable[[Transaction, Locked | None], Awaitable[Result]],
) -> Result:
    """Runs `work` in a transaction, which it shares with others if it can, and commits it.

    In a group, `work` is given what `lock` found for the key, and must be quick. Without a key, if `lock` leaves it
    out, or if the group stores nothing, `work` is given a transaction of its own and None. So it may run twice.
    """
    if key is not None:
        with suppress(_GroupFailed):
            async with _join_group(db, lock, key) as share:
                if share:
                    return await work(*share)
    async with db.transaction() as tx:
        return await work(tx, None)


class _MemberTransaction(Transaction):
    """Keeps a member's rows and callbacks apart, so that they can be dropped if it fails."""

    def __init__(self, group: Transaction, connection_lock: asyncio.Lock) -> None:
        super().__init__(group.connection)
        self.has_run_statements = False
        self._connection_lock = connection_lock

    async def fetch(self, sql: str, *args: Any) -> list[Record]:
        async with self._connection_lock:
            self.has_run_statements = True
            try:
                return await super().fetch(sql, *args)
            except (*CONNECTION_FAULTS, asyncpg.PostgresError) as error:
                raise _GroupFailed from error

    async def fetchval(self, sql: str, *args: Any) -> Any:
        records = await self.fetch(sql, *args)
        return records[0][0] if records else None


@dataclass(slots=True)
class _Member:
    key: Any
    share: tuple[_MemberTransaction, Any] | None = None
    succeeded: bool = False
    error: Exception | None = None
    # In this order. The member sets the second, and the group the others.
    may_begin: asyncio.Event = field(default_factory=asyncio.Event)
    has_left: asyncio.Event = field(default_factory=asyncio.Event)
    is_settled: asyncio.Event = field(default_factory=asyncio.Event)


@asynccontextmanager
async def _join_group(
    db: Database, lock: Lock[Key, Locked], key: Key
) -> AsyncIterator[tuple[Transaction, Locked] | None]:
    """Gives a transaction and what `lock` found for the key, or None if it was left out."""
    member = _Member(key)
    db.batches.add(lock, partial(_commit_group, db, lock), member)
    try:
        await member.may_begin.wait()
        if member.error:
            raise member.error
        yield member.share
        if member.share is None:
            return
        await member.share[0].prepare_commit()
        member.succeeded = True
    finally:
        member.has_left.set()
    await member.is_settled.wait()
    if member.error:
        raise member.error


async def _commit_group(db: Database, lock: Lock[Any, Any], members: list[_Member]) -> None:
    failure: Exception | None = _GroupFailed()
    try:
        async with db.transaction(lock_seconds=_LOCK_SECONDS) as tx:
            connection_lock = asyncio.Lock()
            for member, locked in zip(members, await lock(tx, [member.key for member in members]), strict=True):
                member.share = None if locked is None else (_MemberTransaction(tx, connection_lock), locked)
                member.may_begin.set()
            await _gather_writes(tx, members)
            await tx.flush()
            # From here on, a member that tried again alone might store its change twice.
            failure = Unavailable("The database did not say whether the change was stored.")
        failure = None
    except Unavailable as error:
        failure = error
    except Exception as error:
        logger.warning("A group commit of %d failed with %s", len(members), type(error).__name__)
    finally:
        for member in members:
            if member.share or not member.may_begin.is_set():
                member.error = failure
            member.may_begin.set()
            member.is_settled.set()


async def _gather_writes(tx: Transaction, members: list[_Member]) -> None:
    must_roll_back = False
    for member in members:
        if member.share:
            await member.has_left.wait()
            own, _ = member.share
            del own.connection
            if member.succeeded:
                tx.take_over(own)
            else:
                own.settle_failure()
                must_roll_back |= own.has_run_statements
    if must_roll_back:
        raise _GroupFailed
