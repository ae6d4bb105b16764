"""Reads what was said before a run's reply, oldest first, as provider-neutral messages."""

from gql_server.conversations.runs.rows import Run
from gql_server.conversations.sessions.summaries import NO_BOUND, Summary, latest_summary_sql
from gql_server.engine.providers.interface import HistoryMessage
from gql_server.engine.providers.labels import label
from gql_server.engine.providers.stored_messages import COLUMNS, SAID, message_from, user_message
from gql_server.storage.db.database import Reader, Record

_PAGE_ROWS = 10_000
_PAGE_BYTES = 4 * 1024 * 1024

_END = f"coalesce((SELECT sequence FROM messages WHERE tenant_id = $1 AND id = $4), {NO_BOUND})"


def _page(after: str) -> str:
    return f"""SELECT {COLUMNS}, is_last FROM (
        SELECT id, role, sequence, content, from_staff, agent_id, model_context, state_in_prompt,
            lead(id) OVER later IS NULL AS is_last,
            sum(octet_length(content)) OVER later - octet_length(content) AS bytes_before
        FROM messages WHERE {SAID} AND session_id = $3 AND selected AND sequence > {after} AND sequence < {_END}
        WINDOW later AS (ORDER BY sequence ROWS UNBOUNDED PRECEDING) ORDER BY sequence LIMIT {_PAGE_ROWS}
    ) messages WHERE bytes_before < {_PAGE_BYTES}"""


_PAGE = _page("$5")

# The first row also has the summary. If there are no messages, it has nothing else.
_PAGE_WITH_SUMMARY = f"""
WITH summary AS ({latest_summary_sql("$3", f"dropped = $5 AND sequence < {_END}")})
SELECT said.*, CASE WHEN row_number() OVER (ORDER BY sequence) = 1 THEN (SELECT to_jsonb(summary) FROM summary) END
    AS summary
FROM (SELECT) one LEFT JOIN (
    SELECT {COLUMNS}, NULL AS is_last FROM messages WHERE {SAID} AND session_id = $3 AND selected AND role = 'SYSTEM'
        AND sequence <= (SELECT sequence FROM summary)
    UNION ALL {_page("coalesce((SELECT sequence FROM summary), 0)")}
) said ON true ORDER BY sequence"""


def _end_of_history(run: Run) -> str | None:
    """The message before which the run's history ends. Without one, it ends with the transcript."""
    return run.reply_id or (None if run.earlier_message_ids else run.regenerates_id)


class TranscriptReader:
    """Reads a page at a time, so that a long transcript without a summary is never in memory whole."""

    def __init__(self, db: Reader, run: Run) -> None:
        self.is_at_end = False
        # Of each stored message that was read, by its id.
        self.sequences: dict[str, int] = {}
        self._db = db
        self._run = run
        self._after = 0
        self._place = run.tenant_id, run.agent_id, run.session_id, _end_of_history(run)
        self._handoff = run.handoff_text and user_message(run.id, label("task_handed_to_you", run.handoff_text))

    async def start_at_summary(
        self, *, dropped: bool
    ) -> tuple[Summary | None, list[HistoryMessage], list[HistoryMessage]]:
        """The latest summary, the system messages among those that it covers, and the first page after it."""
        records = await self._db.fetch(_PAGE_WITH_SUMMARY, *self._place, dropped)
        summary = Summary(**records[0]["summary"]) if records[0]["summary"] else None
        self._after = summary.sequence if summary else 0
        standing = [message_from(record) for record in records if record["id"] and record["is_last"] is None]
        page = [record for record in records if record["is_last"] is not None]
        return summary, [message for message in standing if message and message.role == "SYSTEM"], self._take(page)

    async def next_page(self) -> list[HistoryMessage]:
        run = self._run
        if run.parent_id:  # a subagent has only its task
            sql = f"SELECT {COLUMNS}, true AS is_last FROM messages WHERE {SAID} AND id = $3"
            return self._take(await self._db.fetch(sql, run.tenant_id, run.agent_id, run.prompt_id))
        return self._take(await self._db.fetch(_PAGE, *self._place, self._after))

    def _take(self, page: list[Record]) -> list[HistoryMessage]:
        self.is_at_end = not page or page[-1]["is_last"]
        messages = []
        for record in page:
            if self._handoff and record["id"] in self._run.earlier_message_ids:
                messages.append(self._handoff)
                self._handoff = None
            self._after = self.sequences[record["id"]] = record["sequence"]
            if message := message_from(record):
                messages.append(message)
        if self.is_at_end and self._handoff and not self._run.earlier_message_ids:
            messages.append(self._handoff)
        return messages
