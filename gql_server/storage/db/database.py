"""Statements on pooled connections, and transactions that gather their writes into one statement."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from contextvars import ContextVar
from functools import cache, partial
from typing import Any, Protocol, TypeVar

import asyncpg
import orjson

from gql_server.base.clock import set_clock
from gql_server.base.config import Config
from gql_server.base.errors import StartupError
from gql_server.storage.db.batches import Batches
from gql_server.storage.db.direct import DirectConnection
from gql_server.storage.db.pool import Connection, ConnectionPool
from gql_server.storage.db.pooled import PooledConnection
from gql_server.storage.db.schemas import find_schema
from gql_server.storage.db.tables import Table
from gql_server.storage.db.urls import connect, parse_url

Row = TypeVar("Row")
Record = asyncpg.Record

CONNECTION_FAULTS = (
    OSError,
    asyncpg.InterfaceError,
    asyncpg.InternalClientError,
    asyncpg.PostgresConnectionError,
    asyncpg.OperatorInterventionError,
    asyncpg.InsufficientResourcesError,
    asyncpg.IdleInTransactionSessionTimeoutError,
    asyncpg.ReadOnlySQLTransactionError,
    asyncpg.TransactionRollbackError,
)


class CommitHook(Protocol):
    """Adds rows to the transactions of one request, whichever code opens them."""

    @property
    def covers_statements(self) -> bool:
        """Whether a statement outside any transaction must get one, for the hook to see it."""

    async def before_commit(self, tx: "Transaction") -> None: ...


commit_hook = ContextVar[CommitHook | None]("commit_hook", default=None)


class Reader(Protocol):
    """The pool, or a transaction."""

    async def fetch(self, sql: str, *args: Any) -> list[Record]: ...

    async def fetchval(self, sql: str, *args: Any) -> Any: ...


async def _connect(url: str, **options: Any) -> Connection:
    connection = await connect(url, **options)
    try:
        await connection.set_builtin_type_codec("uuid", schema="pg_catalog", codec_name="text", format="text")
        await connection.set_type_codec(
            "jsonb",
            schema="pg_catalog",
            # A version byte and then UTF-8, which spares a large value two conversions.
            format="binary",
            encoder=lambda value: b"\x01" + orjson.dumps(value),
            decoder=lambda data: orjson.loads(data[1:]),
        )
    except BaseException:
        connection.terminate()
        raise
    return connection


async def connect_once(url: str) -> Connection:
    """A connection for a command's start, where a failure is the operator's to fix."""
    try:
        return await connect(url, timeout=10, statement_cache_size=0)
    except (*CONNECTION_FAULTS, ValueError, asyncpg.PostgresError) as error:
        raise StartupError(f"Cannot connect to Postgres: {str(error) or 'no answer in time'}") from None


async def is_behind_pooler(connection: Connection, url: str) -> bool:
    """A pooler greets its clients with a process id of its own."""
    pid = await connection.fetchval("SELECT pg_backend_pid()")
    return parse_url(url).behind_pooler or pid != connection.get_server_pid()


@cache
def _write_sql(tables: tuple[Table[Any], ...]) -> str:
    writes = ", ".join(f"write_{n} AS ({table.write_sql(n)})" for n, table in enumerate(tables, 1))
    return f"WITH {writes} SELECT"


class Transaction:
    """Rows given to `put` are written together, before the next statement or the commit."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.before_commit: list[Callable[[], None]] = []
        self.after_commit: list[Callable[[], None]] = []
        # Also after a commit whose outcome is unknown.
        self.after_failure: list[Callable[[], None]] = []
        self.signals: set[tuple[str, str]] = set()
        self._unwritten: dict[Table[Any], dict[object, Any]] = {}
        self._put: dict[tuple[Table[Any], object], Any] = {}
        self._known: dict[tuple[Table[Any], object], Any] = {}

    def put(self, table: Table[Row], row: Row) -> None:
        """Inserts or overwrites the row, as it stands when it is written. Hold the lock that guards it."""
        key = table.key_of(row)
        self._unwritten.setdefault(table, {})[key] = self._known[table, key] = self._put[table, key] = row

    def signal(self, channel: str, payload: str = "") -> None:
        """Tells the channel's listeners, in every process, after the commit. They must cope if it is lost."""
        self.signals.add((channel, payload))

    def track(self, table: Table[Row], row: Row) -> Row:
        """The one object that stands for this row here, so that no stale copy is written over a change."""
        known: Row = self._known.setdefault((table, table.key_of(row)), row)
        return known

    async def select(self, table: Table[Row], condition: str, *args: Any) -> list[Row]:
        return [self.track(table, row) for row in await table.read(self, condition, *args)]

    async def get(self, table: Table[Row], tenant: str, id: str | None) -> Row | None:
        """Reads and tracks the row with this id."""
        return next(iter(await self.select(table, "tenant_id = $1 AND id = $2", tenant, id)), None) if id else None

    def rows(self) -> list[tuple[str, Any]]:
        """Gives the rows that were put, written yet or not, each after its table's name."""
        return [(table.name, row) for (table, _), row in self._put.items()]

    async def prepare_commit(self) -> None:
        for callback in self.before_commit:
            callback()
        # They refer back to this, and such a cycle would keep all its rows until the garbage collector ran.
        self.before_commit.clear()
        if hook := commit_hook.get():
            await hook.before_commit(self)

    def settle_failure(self) -> None:
        for callback in self.after_failure:
            callback()

    def take_over(self, other: "Transaction") -> None:
        """Adds the unwritten rows and the callbacks of one that is prepared to commit, and shares no row with this."""
        for table, rows in other._unwritten.items():
            self._unwritten.setdefault(table, {}).update(rows)
        self.after_commit += other.after_commit
        self.after_failure += other.after_failure
        self.signals |= other.signals

    async def flush(self) -> None:
        if self._unwritten:
            unwritten, self._unwritten = self._unwritten, {}
            tables = tuple(sorted(unwritten, key=lambda table: table.name))
            rows = [await table.dump_all(unwritten[table].values()) for table in tables]
            await self.connection.execute(_write_sql(tables), *rows)

    async def fetch(self, sql: str, *args: Any) -> list[Record]:
        await self.flush()
        return await self.connection.fetch(sql, *args)

    async def fetchval(self, sql: str, *args: Any) -> Any:
        await self.flush()
        return await self.connection.fetchval(sql, *args)

    async def lock(self, *key: str) -> None:
        """Waits for others who lock the same key; for a row that does not exist yet."""
        await self.fetch("SELECT pg_advisory_xact_lock(hashtextextended($1, 0))", "\n".join(key))


class _Loan:
    """A connection for the length of a block. A class, because a generator would cost each statement more."""

    __slots__ = ("_connection", "_pool")

    def __init__(self, pool: ConnectionPool) -> None:
        self._pool = pool

    async def __aenter__(self) -> Connection:
        try:
            self._connection = await self._pool.acquire()
        except (*CONNECTION_FAULTS, asyncpg.PostgresError) as error:
            raise self._pool.faults.report(error, "no_connection") from error
        return self._connection

    async def __aexit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        if error is None:
            self._pool.release(self._connection)
            return
        if isinstance(error, asyncpg.ReadOnlySQLTransactionError):
            self._connection.terminate()  # the server has become a standby, and a new connection finds the primary
        # On a live connection these are a wrong call or a file's fault, which no waiting mends.
        is_ours = isinstance(error, asyncpg.InterfaceError | OSError) and not self._connection.is_closed()
        if isinstance(error, asyncio.CancelledError | TimeoutError):
            self._pool.release_interrupted(self._connection)
        else:
            self._pool.release(self._connection)
        if isinstance(error, asyncpg.QueryCanceledError | TimeoutError):
            raise self._pool.faults.report(error, "timeout") from error
        # What asyncpg raises if its connection is terminated between preparing a statement and running it.
        if isinstance(error, AttributeError) and self._connection.is_closed():
            raise self._pool.faults.report(error, "connection_lost") from error
        # A ValueError is asyncpg's DataError: our own bad argument.
        if isinstance(error, CONNECTION_FAULTS) and not (is_ours or isinstance(error, ValueError)):
            raise self._pool.faults.report(error, "connection_lost") from error


class Database:
    """Every passing fault of Postgres or the pool leaves here as `Unavailable`."""

    def __init__(self, pool: ConnectionPool, config: Config, local_schema: str | None = None) -> None:
        """`local_schema` must be entered anew by each transaction, so then no statement runs outside one."""
        self.pool = pool
        self.batches = Batches()
        self._local_schema = local_schema
        # Each is called with the channel and payload of each signal of a committed transaction.
        self.on_signal: list[Callable[[str, str], None]] = []
        self._wait_seconds = config.database.wait_seconds
        # SET LOCAL, because a transaction-mode pooler keeps no session settings. The idle timeout frees the locks
        # of a frozen process before its leases run out.
        self._begin = (
            "BEGIN ISOLATION LEVEL READ COMMITTED; "
            f"SET LOCAL statement_timeout = {int(config.limits.statement_seconds * 1000)}; "
            f"SET LOCAL idle_in_transaction_session_timeout = {int(max(config.runs.lease_seconds / 2, 2) * 1000)}"
        )
        if local_schema:
            self._begin += f"; SET LOCAL search_path = {local_schema}"

    async def fetch(self, sql: str, *args: Any) -> list[Record]:
        async with self.transaction() if self._needs_transaction() else _Loan(self.pool) as reader:
            return await reader.fetch(sql, *args)

    async def fetchval(self, sql: str, *args: Any) -> Any:
        async with self.transaction() if self._needs_transaction() else _Loan(self.pool) as reader:
            return await reader.fetchval(sql, *args)

    def had_outage_within(self, seconds: float) -> bool:
        """Whether Postgres was out of reach that lately. Nobody could renew a lease then, so none is taken away."""
        return time.monotonic() - self.pool.faults.last_outage < seconds

    def _needs_transaction(self) -> bool:
        return bool(self._local_schema or ((hook := commit_hook.get()) and hook.covers_statements))

    @asynccontextmanager
    async def transaction(self, *, lock_seconds: float | None = None) -> AsyncIterator[Transaction]:
        """Runs the block in a transaction, and commits it. `lock_seconds` bounds each wait for a lock."""
        begin = f"{self._begin}; SET LOCAL lock_timeout = {int(lock_seconds * 1000)}" if lock_seconds else self._begin
        async with _Loan(self.pool) as connection:
            transaction = Transaction(connection)
            try:
                await connection.execute(begin)
                yield transaction
                await transaction.prepare_commit()
                await transaction.flush()
                await connection.execute("COMMIT")
            except BaseException:
                transaction.settle_failure()
                await self._roll_back(connection)
                raise
            finally:
                del transaction.connection  # a late use must fail, not join the next borrower's work
        for callback in transaction.after_commit:
            callback()
        for channel, payload in transaction.signals:
            for send in self.on_signal:
                send(channel, payload)

    async def _roll_back(self, connection: Connection) -> None:
        try:
            async with asyncio.timeout(self._wait_seconds):
                await connection.execute("ROLLBACK")
        except CONNECTION_FAULTS:
            connection.terminate()

    async def probe(self, sql: str, *args: Any) -> Any:
        """Runs a trivial statement. If that hangs, the server went away in silence, and all who wait on it are told."""
        async with _Loan(self.pool) as connection:
            try:
                return await connection.fetchval(sql, *args, timeout=self._wait_seconds)
            except TimeoutError:
                self.pool.disconnect()
                raise


@asynccontextmanager
async def open_database(url: str, config: Config) -> AsyncIterator[Database]:
    probe = await connect_once(url)
    try:
        await set_clock(partial(probe.fetchval, "SELECT clock_timestamp()"))
        behind_pooler = await is_behind_pooler(probe, url)
        schema = await find_schema(probe, parse_url(url).schema)
    finally:
        await probe.close()
    # Our statements are written for one plan each, and most take less time to run than to plan.
    settings = {"plan_cache_mode": "force_generic_plan", "enable_seqscan": "off", "jit": "off"}
    if schema:
        settings["search_path"] = schema
    open_connection = partial(
        _connect,
        url,
        command_timeout=config.limits.statement_seconds,
        # A pooler would mix up named prepared statements.
        statement_cache_size=0 if behind_pooler else 500,
        max_cacheable_statement_size=0,
        connection_class=PooledConnection if behind_pooler else DirectConnection,
        server_settings={} if behind_pooler else settings,
    )
    pool = ConnectionPool(open_connection, config.database.size, config.database.wait_seconds)
    database = Database(pool, config, schema if behind_pooler else None)
    try:
        yield database
    finally:
        await pool.close()
        await database.batches.finish()
