"""Moves a tenant to another database, while the other tenants of both are served.

Each database has a row in `tenant_moves`, and a move takes these steps. After a kill, the rows tell where to go on.

1. The destination notes ARRIVING, and the source LEAVING. From here on, neither serves the tenant.
2. One transaction copies the rows, compares them with the source's, and notes ARRIVED. Its commit is the move.
3. The source deletes its rows, and notes LEFT.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import asyncpg

from gql_server.base.errors import StartupError
from gql_server.base.sandboxes import real_tenant_sql
from gql_server.base.values import new_id
from gql_server.storage.db.away import AWAY_POLL_SECONDS, MOVE_LOCK
from gql_server.storage.db.database import CONNECTION_FAULTS, Database
from gql_server.storage.db.migrate import migrate
from gql_server.storage.db.pool import Connection
from gql_server.storage.db.tenant_rows import (
    LongConnection,
    TenantTable,
    checksum,
    copy_rows,
    delete_rows,
    long_connection,
    tables_with_rows,
    tenant_tables,
)

_COPIES = 3
_FAULTS = (*CONNECTION_FAULTS, asyncpg.PostgresError)

_NOTE = """INSERT INTO tenant_moves (tenant, id, state) VALUES ($1, $2, $3)
ON CONFLICT (tenant) DO UPDATE SET id = $2, state = $3"""
_WORK_UNDER_WAY = f"""SELECT
    (SELECT count(*) FROM runs WHERE lease_expires_at > now() AND {real_tenant_sql("tenant_id")} = $1)
    + (SELECT count(*) FROM jobs WHERE lease IS NOT NULL AND due_at > now() AND {real_tenant_sql("tenant_id")} = $1)"""
# Its keys' holders are told that it has moved, and not that their key is wrong.
_KEEP_KEY_HASHES = """UPDATE tenant_moves
SET key_hashes = ARRAY(
    SELECT hash FROM api_keys WHERE tenant_id = $1 AND revoked_at IS NULL
    UNION ALL SELECT hash FROM guests WHERE tenant_id = $1 AND claimed_by IS NULL
) WHERE tenant = $1"""


class _Note(NamedTuple):
    id: str | None
    state: str | None


class _CopyDiffers(Exception):
    pass


async def _read_note(database: LongConnection, tenant: str) -> _Note:
    """The lock waits for a killed move's last commit, if that is still under way."""
    async with database.transaction() as connection:
        sql = "SELECT id::text, state FROM tenant_moves WHERE tenant = $1 FOR UPDATE"
        return _Note(*await connection.fetchrow(sql, tenant) or (None, None))


async def move_tenant(db: Database, url: str, to_url: str, tenant: str, say: Callable[[str], None]) -> None:
    """Makes the move, or finishes one that was cut off. `db` is the source, at `url`, and `say` is told of progress."""
    try:
        await migrate(to_url)
    except StartupError as error:
        raise StartupError(f"The database of --to can't be used. {error}") from None
    try:
        async with (
            long_connection(url) as locker,
            locker.transaction() as locked,
            long_connection(url) as source,
            long_connection(to_url) as destination,
        ):
            try:
                await locked.execute(f"SET LOCAL lock_timeout = '5s'; SELECT pg_advisory_xact_lock({MOVE_LOCK})")
            except asyncpg.LockNotAvailableError:
                raise StartupError("Another move out of this database is under way. Wait for its end.") from None
            tables = await tenant_tables(locked)
            await _Move(db, source, destination, tenant, tables, say).make()
    except* _FAULTS as faults:
        cause = str(faults.exceptions[0]).partition("\n")[0].rstrip(".")
        raise StartupError(f"The move failed: {cause}. Nothing is lost. Run the command again.") from None


@dataclass
class _Move:
    db: Database
    source: LongConnection
    destination: LongConnection
    tenant: str
    tables: list[TenantTable]
    say: Callable[[str], None]
    may_have_arrived: bool = False

    async def make(self) -> None:
        here, there = [await _read_note(database, self.tenant) for database in (self.source, self.destination)]
        if here.state not in ("LEAVING", "LEFT"):
            there = await self._begin()
        elif here.id != there.id:
            went = "is moving" if here.state == "LEAVING" else "has moved"
            raise StartupError(f"The tenant {went} to another database than the one that --to names.")
        if there.state != "ARRIVED":
            try:
                await self._copy_when_still(there)
            except BaseException:
                if not self.may_have_arrived:
                    await self._call_off()
                raise
        if here.state != "LEFT":
            self.say("The destination serves the tenant. Deleting its rows here.")
            async with self.source.transaction() as connection:
                await connection.execute(_KEEP_KEY_HASHES, self.tenant)
                await delete_rows(connection, self.tables, self.tenant)
                await connection.execute(_NOTE, self.tenant, there.id, "LEFT")

    async def _begin(self) -> _Note:
        if not await self.db.fetch("SELECT FROM tenants WHERE id = $1", self.tenant):
            raise StartupError("There is no such tenant. `gql-server tenants list` shows them.")
        if await self.db.fetch("SELECT FROM experiments WHERE tenant_id = $1 AND status = 'RUNNING'", self.tenant):
            raise StartupError("An experiment of the tenant is running. Wait for its end, or cancel it.")
        note = _Note(new_id(), "ARRIVING")
        async with self.destination.transaction() as connection:
            if await tenant_tables(connection) != self.tables:
                raise StartupError("The two databases have different tables or columns.")
            if taken := await tables_with_rows(connection, self.tables, self.tenant):
                names = ", ".join(table.name for table in taken)
                raise StartupError(
                    f"The destination has a tenant of that name already, with rows in: {names}. A server makes "
                    "`default` as it starts, and any other tenant at its first request. Use a database without it."
                )
            await connection.execute(_NOTE, self.tenant, *note)
        await self.db.fetch(_NOTE, self.tenant, note.id, "LEAVING")
        return note

    async def _copy_when_still(self, note: _Note) -> None:
        self.say("The tenant's requests are refused from now on.")
        for copies_left in reversed(range(_COPIES)):
            await asyncio.sleep(3 * AWAY_POLL_SECONDS)  # until every process knows
            if under_way := await self.db.fetchval(_WORK_UNDER_WAY, self.tenant):
                self.say(f"Waiting for {under_way} of its runs and jobs to end.")
                while await self.db.fetchval(_WORK_UNDER_WAY, self.tenant):
                    await asyncio.sleep(AWAY_POLL_SECONDS)
                await asyncio.sleep(AWAY_POLL_SECONDS)  # for their events to be numbered
            try:
                return await self._copy(note)
            except _CopyDiffers as tables:
                if not copies_left:
                    raise StartupError(
                        f"The tenant's rows keep changing, in: {tables}. Stop what writes them, such as a process of "
                        "an older release, and run the command again."
                    ) from None
                self.say(f"Rows changed during the copy, in: {tables}. Copying again.")
        return None

    async def _copy(self, note: _Note) -> None:
        async with self.destination.transaction() as destination:
            sql = "UPDATE tenant_moves SET state = 'ARRIVED' WHERE tenant = $1 AND id = $2 RETURNING true"
            if not await destination.fetchval(sql, self.tenant, note.id):
                raise StartupError("Another move of a tenant of that name to the destination has begun.")
            async with self.source.transaction("repeatable_read") as source:
                for table in self.tables:
                    if count := await copy_rows(source, destination, table, self.tenant):
                        self.say(f"Copied {table.name}: {count:,}.")
            await self._compare(destination)
            self.may_have_arrived = True

    async def _compare(self, destination: Connection) -> None:
        """Takes a new snapshot of the source, so that it finds a write since the copy as well as a faulty copy."""
        copied = [await checksum(destination, table, self.tenant) for table in self.tables]
        async with self.source.transaction("repeatable_read") as source:
            present = [await checksum(source, table, self.tenant) for table in self.tables]
        if names := [
            table.name for table, *sums in zip(self.tables, copied, present, strict=True) if len(set(sums)) > 1
        ]:
            raise _CopyDiffers(", ".join(names))
        self.say("The copy equals the source.")

    async def _call_off(self) -> None:
        await self.db.fetch("DELETE FROM tenant_moves WHERE tenant = $1", self.tenant)
        self.say("The move is called off, and the tenant is served here again.")
        with suppress(*_FAULTS):  # a later move replaces the row
            async with asyncio.timeout(5), self.destination.transaction() as connection:
                arriving = "tenant = $1 AND state = 'ARRIVING'"
                await connection.execute(
                    f"DELETE FROM tenant_moves WHERE {arriving} AND key_hashes IS NULL", self.tenant
                )
                # A database that the tenant once left must go on refusing it.
                await connection.execute(f"UPDATE tenant_moves SET state = 'LEFT' WHERE {arriving}", self.tenant)
