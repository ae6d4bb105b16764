"""A migrated database with keys, and bulk data written straight into the product's tables."""

import random
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

import asyncpg
import orjson

from bench.lab import Lab
from gql_server.agents.store import ensure_tenant
from gql_server.auth.keys import create_key
from gql_server.config import Config
from gql_server.db.database import open_database
from gql_server.db.migrate import migrate
from gql_server.db.tables import Table
from gql_server.feed.rows import EVENTS, Event
from gql_server.runs.rows import RUNS, Run
from gql_server.search_terms import indexed_terms
from gql_server.sessions.parts import (
    PARTS,
    TextPart,
)
from gql_server.sessions.rows import MESSAGES, SESSIONS, Message, Session

TENANT, OWNER, STAMP = "bench", "ann", 1
MESSAGE_CHARACTERS = 192
TEXTS = 1_000
COMMON_WORD, RARE_WORD, RARE_MATCHES = "hello", "zugzwang", 20
_SESSION, _MESSAGE, _RUN, _PART = 1, 2, 3, 4


def session_id(number: int) -> str:
    return f"{_SESSION:08x}-0000-0000-0000-{number:012x}"


def _id_sql(kind: int, number: str) -> str:
    return f"('{kind:08x}-0000-0000-0000-' || lpad(to_hex({number}), 12, '0'))::uuid"


def text(number: int) -> str:
    """Words of a large vocabulary, few of them frequent. Every fifth text holds `COMMON_WORD`."""
    rng = random.Random(number)
    words = [f"w{int(20_000 ** rng.random()):04x}" for _ in range(MESSAGE_CHARACTERS // 6 + 1)]
    return " ".join([COMMON_WORD] * (number % 5 == 0) + words)[: MESSAGE_CHARACTERS - 1] + "."


@dataclass
class Store:
    url: str
    connection: "asyncpg.Connection[asyncpg.Record]"
    user_key: str
    admin_key: str
    agent_id: str
    started: datetime
    sessions: int = 0
    messages: int = 0

    async def add_sessions(self, count: int, length: int = 0, *, with_parts: bool = True) -> list[str]:
        """Sessions of `length` messages, each with its event. Their messages are interleaved, as in real use."""
        numbers, first = range(self.sessions, self.sessions + count), self.messages
        self.sessions, self.messages = numbers.stop, first + count * length
        session = Session(TENANT, "", OWNER, self.started, self.started, self.started, agent_ids=[self.agent_id])
        session.message_count = session.last_sequence = session.event_number = session.anchor_number = length
        session.anchor_stamp = STAMP if length else 0
        leaf = _id_sql(_MESSAGE, f"{self.messages - count} + n") if length else "NULL"
        own_id = _id_sql(_SESSION, f"{numbers.start} + n")
        await self._insert(SESSIONS, session, count, id=own_id, leaf_id=leaf, last_message_id=leaf)
        if length:
            await self._add_messages(numbers, first, with_parts)
        return list(map(session_id, numbers))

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

    async def _add_messages(self, sessions: range, first: int, with_parts: bool) -> None:
        count, width = self.messages - first, len(sessions)
        texts = [*map(text, range(TEXTS)), f"{RARE_WORD} {text(1)}"[:MESSAGE_CHARACTERS]]
        await self.connection.execute("CREATE TEMP TABLE texts (number integer, body text, terms text[])")
        await self.connection.copy_records_to_table(
            "texts", records=[(n, body, list(set(indexed_terms(body)))) for n, body in enumerate(texts)]
        )
        is_rare = f"n % {max(count // RARE_MATCHES, TEXTS)} = {TEXTS - 1}"
        join = f"JOIN texts ON texts.number = CASE WHEN {is_rare} THEN {TEXTS} ELSE (n + n / {width + 1}) % {TEXTS} END"
        own_id, time = _id_sql(_MESSAGE, f"{first} + n"), self._time_sql(f"{first} + n")
        role, sequence = f"CASE n / {width} % 2 WHEN 0 THEN 'USER' ELSE 'ASSISTANT' END", f"n / {width} + 1"
        shared = {"session_id": _id_sql(_SESSION, f"{sessions.start} + n % {width}"), "role": role, "created_at": time}

        message = Message(TENANT, "", "", OWNER, "USER", "COMPLETE", self.started, agent_id=self.agent_id)
        message.selected = message.announced = True
        parent = f"CASE WHEN n >= {width} THEN {_id_sql(_MESSAGE, f'{first - width} + n')} END"
        placed = {"id": own_id, "parent_id": parent, "sequence": sequence, "placed_at": time}
        await self._insert(MESSAGES, message, count, join, **shared, **placed, content="body", search_terms="terms")
        if with_parts:
            part = TextPart(TENANT, "", 0, "")
            await self._insert(
                PARTS, part, count, join, id=_id_sql(_PART, f"{first} + n"), message_id=own_id, text="body"
            )

        event = Event(TENANT, "", 0, STAMP, OWNER, "MESSAGE_CHANGED", self.started, agent_id=self.agent_id)
        event.channel, event.completes, event.published = "api", True, True
        await self._insert(
            EVENTS, event, count, **shared, number=sequence, subject_id=own_id, position=f"{first + 1} + n"
        )
        await self.connection.execute(
            f"DROP TABLE texts; UPDATE tenants SET feed_position = {self.messages}, feed_stamp = {STAMP}"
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
    url = await lab.create_database()
    await migrate(url)
    async with open_database(url, Config()) as db:
        await ensure_tenant(db, TENANT, "lab:scripted")
        _, user_key = await create_key(db, TENANT, "USER", OWNER)
        _, admin_key = await create_key(db, TENANT, "ADMIN")
        agent_id = await db.fetchval("SELECT id FROM agents")
    started = datetime.now(UTC).replace(microsecond=0) - timedelta(hours=1)
    return Store(url, await lab.connect(url), user_key, admin_key, agent_id, started)
