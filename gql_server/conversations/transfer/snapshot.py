"""One session as it stood at one moment, read a page at a time."""

from collections.abc import AsyncIterator
from typing import Any

from gql_server.base.pacing import paced
from gql_server.base.scope import Scope
from gql_server.catalog.files.rows import FILES, File
from gql_server.catalog.files.store import FileStore
from gql_server.catalog.usage.totals import Subject, Totals, totals_of
from gql_server.conversations.runs.rows import INTERRUPTS, RUNS, Interrupt, Run
from gql_server.conversations.sessions.messages import MESSAGE_COLUMNS, load_messages, load_parts
from gql_server.conversations.sessions.parts import SubagentPart, ToolCallPart
from gql_server.conversations.sessions.rows import Message, Session
from gql_server.conversations.sessions.visibility import message_condition, shown_interrupt, shown_messages, shown_run
from gql_server.storage.db.database import Transaction

_PAGE = 200


def _in_session(table: str, column: str, shown: str = "true") -> str:
    """The reference, or NULL where retention or a fork has left it pointing to nothing in this session."""
    return (
        f"(SELECT CASE WHEN target.session_id = $2 AND {shown} THEN target.id END FROM {table} target "
        f"WHERE target.tenant_id = $1 AND target.id = {column})"
    )


class Snapshot:
    """Reads one session as the caller is shown it. `tx` must be REPEATABLE READ.

    The children of a message that is hidden from them hang on the nearest one that is not.
    """

    def __init__(self, tx: Transaction, store: FileStore, scope: Scope, session: Session) -> None:
        self.tx = tx
        self.store = store
        self.scope = scope
        self.session = session
        self._totals: dict[Subject, Totals] = {}

    async def transcript(self) -> AsyncIterator[Message]:
        sql = f"""SELECT {MESSAGE_COLUMNS} FROM messages WHERE tenant_id = $1 AND session_id = $2
                  AND selected AND NOT deleted AND {self._shown("messages")} ORDER BY sequence"""
        async for records in self._pages("transcript", sql):
            messages = load_messages(records)
            await load_parts(self.tx, messages)
            async for message in paced(shown_messages(self.scope, messages)):
                yield message

    async def files(self) -> list[File]:
        condition = f"""tenant_id = $1 AND id IN (
            SELECT file_id FROM messages JOIN file_references ON file_references.tenant_id = $1 AND message_id = id
            WHERE messages.tenant_id = $1 AND session_id = $2 AND {self._shown("messages")}
        ) ORDER BY id"""
        return await FILES.read(self.tx, condition, self.scope.tenant, self.session.id)

    async def messages(self) -> AsyncIterator[Message]:
        """Every branch and every subagent's transcript, by sequence number; then those that have none."""
        parent = f"""(
            WITH RECURSIVE ancestors (id, parent_id, shown) AS (
                SELECT id, parent_id, {self._shown("above")} FROM messages above
                WHERE above.tenant_id = $1 AND above.id = messages.parent_id
                UNION ALL
                SELECT above.* FROM ancestors, LATERAL (
                    SELECT id, parent_id, {self._shown("above")} FROM messages above
                    WHERE above.tenant_id = $1 AND above.id = ancestors.parent_id LIMIT 1
                ) above WHERE NOT ancestors.shown
            ) SELECT id FROM ancestors WHERE shown)"""
        sql = f"""SELECT {parent}, {self._message("messages.in_reply_to_id")}, {_in_session("runs", "messages.run_id")},
                  {MESSAGE_COLUMNS} FROM messages
                  WHERE tenant_id = $1 AND session_id = $2 AND {self._shown("messages")}
                  ORDER BY messages.sequence, messages.created_at, messages.id"""
        async for records in self._pages("all_messages", sql):
            messages = load_messages([record[3:] for record in records])
            await load_parts(self.tx, messages)
            await self._check_subruns(messages)
            async for message, record in paced(zip(shown_messages(self.scope, messages), records, strict=True)):
                message.parent_id, message.in_reply_to_id, message.run_id = record[:3]
                yield message

    async def runs(self) -> AsyncIterator[Run]:
        """A parent comes before its children."""
        messages = ", ".join(self._message(f"runs.{column}") for column in ("prompt_id", "reply_id", "regenerates_id"))
        runs = ", ".join(_in_session("runs", f"runs.{column}") for column in ("origin_id", "joined_run_id"))
        earlier = f"array_remove(ARRAY(SELECT {self._message('one')} FROM unnest(earlier_message_ids) one), NULL)"
        sql = f"""SELECT {messages}, {runs}, {earlier}, {RUNS.columns} FROM runs
                  WHERE tenant_id = $1 AND session_id = $2 ORDER BY turn, hop, depth, created_at, runs.id"""
        async for records in self._pages("all_runs", sql):
            runs_of_page = RUNS.load(record[6:] for record in records)
            self._totals = await totals_of(self.tx, self.scope, [(self.session.id, run.id) for run in runs_of_page])
            for run, record in zip(runs_of_page, records, strict=True):
                run.prompt_id, run.reply_id, run.regenerates_id, run.origin_id = record[:4]
                run.joined_run_id, run.earlier_message_ids = record[4:6]
                yield shown_run(self.scope, run)

    async def totals(self, run_id: str | None) -> Totals:
        """What a run has used, or for None the session. Those of a page of `runs` are read together."""
        subject = self.session.id, run_id
        return self._totals.get(subject) or (await totals_of(self.tx, self.scope, [subject]))[subject]

    async def interrupts(self) -> AsyncIterator[Interrupt]:
        # A retry or a deletion may have taken the call away.
        sql = f"""SELECT {self._message("interrupts.message_id")}, (
                      SELECT id FROM parts
                      WHERE tenant_id = $1 AND message_id = interrupts.message_id AND id = interrupts.part_id
                  ), {INTERRUPTS.columns}
                  FROM runs JOIN interrupts ON interrupts.tenant_id = $1 AND interrupts.run_id = runs.id
                  WHERE runs.tenant_id = $1 AND runs.session_id = $2
                  ORDER BY interrupts.created_at, interrupts.id"""
        async for records in self._pages("all_interrupts", sql):
            for interrupt, record in zip(INTERRUPTS.load(record[2:] for record in records), records, strict=True):
                interrupt.message_id, interrupt.part_id = record[0], record[0] and record[1]
                yield shown_interrupt(self.scope, interrupt)

    def _shown(self, table: str) -> str:
        return message_condition(self.scope, table)

    def _message(self, column: str) -> str:
        return _in_session("messages", column, self._shown("target"))

    async def _check_subruns(self, messages: list[Message]) -> None:
        every_part = (part for message in messages for part in message.parts or [])
        if parts := [part for part in every_part if isinstance(part, ToolCallPart | SubagentPart) and part.subrun_id]:
            records = await self.tx.fetch(
                f"SELECT {_in_session('runs', 'subrun')} FROM unnest($3::uuid[]) AS subrun",
                self.scope.tenant,
                self.session.id,
                [part.subrun_id for part in parts],
            )
            present = {record[0] for record in records}
            for part in parts:
                if part.subrun_id not in present:
                    part.subrun_id = None

    async def _pages(self, name: str, sql: str) -> AsyncIterator[list[Any]]:
        await self.tx.fetch(f"DECLARE {name} NO SCROLL CURSOR FOR {sql}", self.scope.tenant, self.session.id)
        while records := await self.tx.fetch(f"FETCH {_PAGE} FROM {name}"):
            yield records
            if len(records) < _PAGE:
                return
