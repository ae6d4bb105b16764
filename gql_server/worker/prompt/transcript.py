"""Reads what was said before a run's reply, oldest first, as provider-neutral messages."""

from gql_server.db.database import Reader, Record
from gql_server.providers.interface import HistoryMessage
from gql_server.providers.stored_messages import COLUMNS, SAID, message_from, user_message
from gql_server.runs.rows import Run
from gql_server.sessions.summaries import NO_BOUND

_PAGE_ROWS = 10_000
_PAGE_BYTES = 4 * 1024 * 1024

_PAGE = f"""
SELECT {COLUMNS}, is_last FROM (
    SELECT id, role, sequence, content, from_staff, agent_id, lead(id) OVER later IS NULL AS is_last,
        sum(octet_length(content)) OVER later - octet_length(content) AS bytes_before
    FROM messages WHERE {SAID} AND session_id = $3 AND selected AND sequence > $4
        AND sequence < coalesce((SELECT sequence FROM messages WHERE tenant_id = $1 AND id = $5), {NO_BOUND})
    WINDOW later AS (ORDER BY sequence ROWS UNBOUNDED PRECEDING) ORDER BY sequence LIMIT {_PAGE_ROWS}
) messages WHERE bytes_before < {_PAGE_BYTES}"""

_SYSTEM_MESSAGES = f"""SELECT {COLUMNS} FROM messages
WHERE {SAID} AND session_id = $3 AND selected AND role = 'SYSTEM' AND sequence <= $4 ORDER BY sequence"""


def end_of_history(run: Run) -> str | None:
    """The message before which the run's history ends. Without one, it ends with the transcript."""
    return run.reply_id or (None if run.earlier_message_ids else run.regenerates_id)


class TranscriptReader:
    """Reads a page at a time, so that a long transcript without a summary is never in memory whole."""

    def __init__(self, db: Reader, run: Run, after_sequence: int) -> None:
        self.is_at_end = False
        # Of each stored message that was read, by its id.
        self.sequences: dict[str, int] = {}
        self._db = db
        self._run = run
        self._after = after_sequence
        self._handoff = run.handoff_text and user_message(run.id, f"This is handed to you:\n{run.handoff_text}")

    async def system_messages_before(self) -> list[HistoryMessage]:
        """Those before the first page."""
        run = self._run
        records = await self._db.fetch(_SYSTEM_MESSAGES, run.tenant_id, run.agent_id, run.session_id, self._after)
        return list(filter(None, map(message_from, records)))

    async def next_page(self) -> list[HistoryMessage]:
        messages = []
        for record in await self._fetch_page():
            if self._handoff and record["id"] in self._run.earlier_message_ids:
                messages.append(self._handoff)
                self._handoff = None
            self._after = self.sequences[record["id"]] = record["sequence"]
            if message := message_from(record):
                messages.append(message)
        if self.is_at_end and self._handoff and not self._run.earlier_message_ids:
            messages.append(self._handoff)
        return messages

    async def _fetch_page(self) -> list[Record]:
        run = self._run
        if run.parent_id:  # a subagent has only its task
            sql = f"SELECT {COLUMNS}, true AS is_last FROM messages WHERE {SAID} AND id = $3"
            records = await self._db.fetch(sql, run.tenant_id, run.agent_id, run.prompt_id)
        else:
            place = run.session_id, self._after, end_of_history(run)
            records = await self._db.fetch(_PAGE, run.tenant_id, run.agent_id, *place)
        self.is_at_end = not records or records[-1]["is_last"]
        return records
