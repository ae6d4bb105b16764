"""Writes rows directly, for shapes and clocks that the API can't be asked for."""

import random
import uuid
from collections import defaultdict
from datetime import UTC, datetime, timedelta

from gql_server.catalog.agents.rows import AGENTS, Agent
from gql_server.catalog.usage.totals import CARRIED_TOKENS, CarriedTokens
from gql_server.conversations.runs.rows import INTERRUPTS, RUNS, Interrupt, Run
from gql_server.conversations.sessions.parts import (
    PARTS,
    part_from_columns,
)
from gql_server.conversations.sessions.rows import MESSAGES, SESSIONS, Message, Session

START = datetime(2026, 1, 1, 0, 0, 0, 999_999, tzinfo=UTC)


class Seeder:
    def __init__(self, db):
        self.db = db
        self.random = random.Random(1)
        self.rows = defaultdict(list)

    def id(self):
        return str(uuid.UUID(int=self.random.getrandbits(128), version=4))

    def time(self):
        """One of few, a microsecond apart, so that many rows tie."""
        return START + timedelta(microseconds=self.random.randrange(3))

    def _add(self, table, row):
        self.rows[table].append(row)
        return row

    def agent(self, **values):
        id, time = self.id(), self.time()
        return self._add(AGENTS, Agent("default", id, id, "Seeded", "echo", time, time, **values))

    def session(self, owner="ada", tenant="default", **values):
        return self._add(SESSIONS, Session(tenant, self.id(), owner, self.time(), START, self.time(), **values))

    def message(self, session, content="text", role="USER", **values):
        """At the end of the transcript, unless `values` say otherwise."""
        session.last_sequence += 1
        placed = {"sequence": session.last_sequence, "placed_at": self.time(), "selected": True, "state": "COMPLETE"}
        values = placed | {"parent_id": session.leaf_id, "content": content, "role": role} | values
        message = Message(session.tenant_id, self.id(), session.id, session.owner, created_at=START, **values)
        if message.selected:
            session.leaf_id = session.last_message_id = message.id
        return self._add(MESSAGES, message)

    def part(self, message, position, kind, **values):
        return self._add(
            PARTS,
            part_from_columns(
                kind, tenant_id=message.tenant_id, message_id=message.id, position=position, id=self.id(), **values
            ),
        )

    def run(self, session, kind="TURN", status="COMPLETED", name="Seeded", **values):
        id = self.id()
        if kind == "TURN":
            session.last_turn += 1
        values = {
            "finished_at": START if status in ("COMPLETED", "FAILED", "ABORTED") else None,
            "error_code": "AGENT_ERROR" if status == "FAILED" else None,
            "status": status,
        } | values
        run = Run(
            session.tenant_id, id, session.id, session.owner, kind, name, id, session.last_turn, self.time(), **values
        )
        return self._add(RUNS, run)

    def tokens(self, session, run_id, read, written):
        self._add(CARRIED_TOKENS, CarriedTokens.of(session.tenant_id, (session.id, run_id), read, written, START))

    def interrupt(self, run, **values):
        row = Interrupt(run.tenant_id, self.id(), run.session_id, run.owner, run.id, "APPROVAL", {}, START, **values)
        return self._add(INTERRUPTS, row)

    async def save(self):
        async with self.db.transaction() as tx:
            for table, rows in self.rows.items():
                for row in rows:
                    tx.put(table, row)
        self.rows.clear()


def ids(items):
    """Of rows, of objects in a response, or of a connection's nodes."""
    items = items["nodes"] if isinstance(items, dict) else items
    return [item["id"] if isinstance(item, dict) else item.id for item in items]
