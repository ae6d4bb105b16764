"""A migrated database with keys, and bulk data written straight into the product's tables."""

import asyncio
import random
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import asyncpg
import orjson

from bench.lab import Lab
from bench.report import expect
from gql_server.base.config import Config
from gql_server.base.search_terms import indexed_terms
from gql_server.base.values import new_id
from gql_server.catalog.agents.store import ensure_tenant
from gql_server.catalog.auth.keys import API_KEYS, KEY_PREFIX, ApiKey, CallerRole, hash_of
from gql_server.conversations.runs.rows import RUNS, Run
from gql_server.conversations.sessions.parts import (
    PARTS,
    TextPart,
    ToolCallPart,
)
from gql_server.conversations.sessions.rows import MESSAGES, SESSIONS, Message, Session
from gql_server.storage.db.database import open_database
from gql_server.storage.db.migrate import migrate
from gql_server.storage.db.tables import Table
from gql_server.storage.feed.rows import EVENTS, Event

TENANT, OWNER, STAMP = "bench", "ann", 1
TENANTS, USERS = 10, 500
MESSAGE_CHARACTERS = 192
TEXTS = 1_000
COMMON_WORD, RARE_WORD, RARE_MATCHES = "hello", "zugzwang", 20
_SESSION, _MESSAGE, _RUN, _PART = 1, 2, 3, 4
_FILLED = [
    "tenants",
    "api_keys",
    "handles",
    "agents",
    "agent_versions",
    "sessions",
    "messages",
    "parts",
    "runs",
    "events",
]
_COLUMNS = "SELECT attname FROM pg_attribute WHERE attrelid = $1::text::regclass AND attnum > 0 AND NOT attisdropped"


def session_id(number: int) -> str:
    return f"{_SESSION:08x}-0000-0000-0000-{number:012x}"


def _id_sql(kind: int, number: str) -> str:
    return f"('{kind:08x}-0000-0000-0000-' || lpad(to_hex({number}), 12, '0'))::uuid"


def text(number: int) -> str:
    """Words of a large vocabulary, few of them frequent. Every fifth text holds `COMMON_WORD`."""
    rng = random.Random(number)
    words = [f"w{int(20_000 ** rng.random()):04x}" for _ in range(MESSAGE_CHARACTERS // 6 + 1)]
    return " ".join([COMMON_WORD] * (number % 5 == 0) + words)[: MESSAGE_CHARACTERS - 1] + "."


@dataclass(frozen=True)
class User:
    tenant: str
    owner: str
    key: str


@dataclass
class Store:
    url: str
    connection: "asyncpg.Connection[asyncpg.Record]"
    # The first is `OWNER` of `TENANT`, to whom `user_key`, `admin_key` and `agent_id` belong.
    users: list[User]
    admin_keys: dict[str, str]
    agent_id: str
    started: datetime
    sessions: int = 0
    messages: int = 0
    # By session id.
    owners: dict[str, User] = field(default_factory=dict)

    @property
    def user_key(self) -> str:
        return self.users[0].key

    @property
    def admin_key(self) -> str:
        return self.admin_keys[TENANT]

    async def add_sessions(self, count: int, length: int = 0, *, with_parts: bool = True, users: int = 1) -> list[str]:
        """Sessions of `length` messages, each with its event. Their messages are interleaved, as in real use.

        They are dealt out to the first `users` users, and so to their tenants.
        """
        numbers, first = range(self.sessions, self.sessions + count), self.messages
        self.sessions, self.messages = numbers.stop, first + count * length
        session = Session(TENANT, "", OWNER, self.started, self.started, self.started)
        session.message_count = session.last_sequence = session.event_number = session.anchor_number = length
        session.anchor_stamp = STAMP if length else 0
        leaf = _id_sql(_MESSAGE, f"{self.messages - count} + n") if length else "NULL"
        own = {"id": _id_sql(_SESSION, f"{numbers.start} + n"), "leaf_id": leaf, "last_message_id": leaf}
        of_user = {"tenant_id": "users.tenant", "owner": "users.owner", "agent_ids": "ARRAY[users.agent_id]"}
        await self._insert(SESSIONS, session, count, f"JOIN users ON users.number = n % {users}", **own, **of_user)
        if length:
            await self._add_messages(numbers, first, with_parts, users)
        owners = {session_id(number): self.users[n % users] for n, number in enumerate(numbers)}
        self.owners |= owners
        return list(owners)

    async def add_turns(self) -> None:
        """A completed run for each question and its reply. Every fourth reply has called a tool, which users see."""
        replies = "JOIN messages reply ON reply.role = 'ASSISTANT'"
        run = Run(TENANT, "", "", OWNER, "TURN", "default", "", 1, self.started, status="COMPLETED", attempt=1)
        run.started_at = run.finished_at = self.started
        own = {name: f"reply.{name}" for name in ("tenant_id", "session_id", "owner", "agent_id", "created_at")}
        own |= dict.fromkeys(("id", "root_id"), "md5(reply.id::text)::uuid")
        own |= {"turn": "reply.sequence / 2", "prompt_id": "reply.parent_id", "reply_id": "reply.id"}
        await self._insert(RUNS, run, 1, replies, **own)
        call = ToolCallPart(TENANT, "", 1, "", shown="ALL", name="find_order", call_id="1", status="SUCCEEDED")
        call.arguments, call.result = {"order": 1042}, {"status": "shipped", "note": text(0)}
        of_reply = {"tenant_id": "reply.tenant_id", "message_id": "reply.id", "id": "gen_random_uuid()"}
        await self._insert(PARTS, call, 1, f"{replies} AND reply.sequence % 8 = 0", **of_reply)
        for column in ("prompt_id", "reply_id"):
            await self.connection.execute(
                f"UPDATE messages SET run_id = runs.id FROM runs WHERE messages.id = {column}"
            )

    async def add_backlog(self, count: int) -> None:
        """Ready runs, each at the head of a session of its own."""
        first = self.sessions
        await self.add_sessions(count)
        run = Run(TENANT, "", "", OWNER, "TURN", "default", "", 1, self.started, agent_id=self.agent_id)
        run.provider, run.is_head = "lab", True
        own_id, session, due = _id_sql(_RUN, "n"), _id_sql(_SESSION, f"{first} + n"), self._time_sql("n")
        await self._insert(RUNS, run, count, id=own_id, root_id=own_id, session_id=session, ready_at=due)
        await self.connection.execute(
            "UPDATE sessions SET head_run_id = runs.id, status = 'RUNNING', last_turn = 1 FROM runs "
            "WHERE runs.session_id = sessions.id"
        )

    @asynccontextmanager
    async def loading(self) -> AsyncIterator[None]:
        """Builds indexes after the rows, not along with them, and leaves the tables vacuumed."""
        execute = self.connection.execute
        indexes = await self.connection.fetch(
            "SELECT indexname, indexdef FROM pg_indexes WHERE tablename IN ('messages', 'events') "
            "AND indexname NOT LIKE '%_pkey'"
        )
        await execute("SET session_replication_role = replica; SET maintenance_work_mem = '512MB'")
        await execute("; ".join(f"DROP INDEX {name}" for name, _ in indexes))
        yield
        await execute("; ".join(definition for _, definition in indexes))
        await execute("VACUUM ANALYZE")
        await execute("CHECKPOINT")

    async def copy(self, lab: Lab, command: Path) -> "Store":
        """The same rows in a new database, whose schema that gql-server makes. Columns that it lacks are left out."""
        url = await lab.create_database()
        migration = lab.spawn("migrate", [command, "migrate", "--database-url", url])
        expect(await asyncio.to_thread(migration.wait), 0, f"the exit code of {command} migrate")
        copy = replace(self, url=url, connection=await lab.connect(url))
        async with copy.loading():
            for table in _FILLED:
                columns = [name for (name,) in await copy.connection.fetch(_COLUMNS, table)]
                file = lab.directory / "table.copy"
                await self.connection.copy_from_table(table, columns=columns, output=file)
                await copy.connection.copy_to_table(table, columns=columns, source=file)
        return copy

    async def _add_messages(self, sessions: range, first: int, with_parts: bool, users: int) -> None:
        count, width = self.messages - first, len(sessions)
        texts = [*map(text, range(TEXTS)), f"{RARE_WORD} {text(1)}"[:MESSAGE_CHARACTERS]]
        await self.connection.execute("CREATE TEMP TABLE texts (number integer, body text, terms text[])")
        await self.connection.copy_records_to_table(
            "texts", records=[(n, body, list(set(indexed_terms(body)))) for n, body in enumerate(texts)]
        )
        is_rare = f"n % {max(count // RARE_MATCHES, TEXTS)} = {TEXTS - 1}"
        join = f"JOIN texts ON texts.number = CASE WHEN {is_rare} THEN {TEXTS} ELSE (n + n / {width + 1}) % {TEXTS} END"
        of_user = f"JOIN users ON users.number = n % {width} % {users}"
        join = f"{join} {of_user}"
        own_id, time = _id_sql(_MESSAGE, f"{first} + n"), self._time_sql(f"{first} + n")
        role, sequence = f"CASE n / {width} % 2 WHEN 0 THEN 'USER' ELSE 'ASSISTANT' END", f"n / {width} + 1"
        shared = {"session_id": _id_sql(_SESSION, f"{sessions.start} + n % {width}"), "role": role, "created_at": time}
        shared |= {"tenant_id": "users.tenant", "owner": "users.owner", "agent_id": "users.agent_id"}

        message = Message(TENANT, "", "", OWNER, "USER", "COMPLETE", self.started, agent_id=self.agent_id)
        message.selected = message.announced = True
        parent = f"CASE WHEN n >= {width} THEN {_id_sql(_MESSAGE, f'{first - width} + n')} END"
        placed = {"id": own_id, "parent_id": parent, "sequence": sequence, "placed_at": time}
        await self._insert(MESSAGES, message, count, join, **shared, **placed, content="body", search_terms="terms")
        if with_parts:
            part = TextPart(TENANT, "", 0, "")
            of_message = {"tenant_id": "users.tenant", "message_id": own_id, "text": "body"}
            await self._insert(PARTS, part, count, join, id=_id_sql(_PART, f"{first} + n"), **of_message)

        event = Event(TENANT, "", 0, STAMP, OWNER, "MESSAGE_CHANGED", self.started, agent_id=self.agent_id)
        event.channel, event.completes, event.published = "api", True, True
        head = "(SELECT feed_position FROM tenants WHERE id = users.tenant)"
        position = f"{head} + row_number() OVER (PARTITION BY users.tenant ORDER BY n)"
        await self._insert(
            EVENTS, event, count, of_user, **shared, number=sequence, subject_id=own_id, position=position
        )
        await self.connection.execute(
            f"""DROP TABLE texts; UPDATE tenants SET feed_position = head, feed_stamp = {STAMP}
            FROM (SELECT tenant_id, max(position) AS head FROM events GROUP BY tenant_id) heads WHERE tenant_id = id"""
        )

    async def _insert(self, table: Table[Any], like: Any, count: int, join: str = "", /, **varying: str) -> None:
        """`count` rows like the given one, but for the columns that are given as SQL of the row's number `n`."""
        fixed = {name: value for name, value in table.dump(like).items() if name not in varying}
        await self.connection.execute(
            f"""INSERT INTO {table.name} ({", ".join([*fixed, *varying])})
            SELECT {", ".join([*(f"model.{name}" for name in fixed), *varying.values()])}
            FROM generate_series(0, {count - 1}) AS n {join}
            CROSS JOIN jsonb_populate_record(NULL::{table.name}, $1) AS model""",
            orjson.dumps(fixed).decode(),
        )

    def _time_sql(self, number: str) -> str:
        return f"'{self.started.isoformat()}'::timestamptz + ({number}) * interval '1 ms'"


async def create_store(lab: Lab) -> Store:
    """With `USERS` users, who are dealt out to `TENANTS` tenants, and no session yet."""
    url = await lab.create_database()
    await migrate(url)
    started = datetime.now(UTC).replace(microsecond=0) - timedelta(hours=1)
    tenants = [TENANT, *(f"tenant-{n}" for n in range(1, TENANTS))]
    async with open_database(url, Config()) as db:
        for tenant in tenants:
            await ensure_tenant(db, tenant, "lab:scripted")
        agents = {row["tenant_id"]: row["id"] for row in await db.fetch("SELECT tenant_id, id FROM agents")}
        async with db.transaction() as tx:

            def add_key(tenant: str, role: CallerRole, subject: str) -> str:
                secret = KEY_PREFIX + secrets.token_hex(32)
                tx.put(API_KEYS, ApiKey(tenant, new_id(), None, role, subject, KEY_PREFIX, hash_of(secret), started))
                return secret

            names = [(tenants[n % TENANTS], f"user-{n}" if n else OWNER) for n in range(USERS)]
            users = [User(tenant, owner, add_key(tenant, "USER", owner)) for tenant, owner in names]
            admin_keys = {tenant: add_key(tenant, "ADMIN", "") for tenant in tenants}
    connection = await lab.connect(url)
    await connection.execute("CREATE TEMP TABLE users (number integer, tenant text, owner text, agent_id uuid)")
    await connection.copy_records_to_table(
        "users", records=[(n, user.tenant, user.owner, agents[user.tenant]) for n, user in enumerate(users)]
    )
    return Store(url, connection, users, admin_keys, agents[TENANT], started)
