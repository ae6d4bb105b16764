"""Reads what was said before a run's reply, oldest first, as provider-neutral messages."""

from dataclasses import replace

from gql_server.db.database import Reader, Record
from gql_server.providers.interface import HistoryMessage
from gql_server.runs.replies import UNKNOWN_OUTCOME
from gql_server.runs.rows import Run
from gql_server.sessions.parts import PARTS, CommandPart, Part, TextPart, ToolCallPart, is_script, joined_text
from gql_server.sessions.summaries import NO_BOUND

_PAGE_ROWS = 10_000
_PAGE_BYTES = 4 * 1024 * 1024

# In the assistant's role, because a user could type any label that stood in theirs.
STAFF_LABEL = "[A human member of staff wrote this reply, not you.]"

# Failed and unfinished replies are left out.
_SAID = "tenant_id = $1 AND NOT deleted AND state IN ('COMPLETE', 'ABORTED')"

# Parts are read only where the content does not say it all.
_COLUMNS = """id, role, sequence, content, from_staff,
    CASE WHEN role = 'ASSISTANT' AND agent_id <> $2 THEN
        (SELECT handle FROM agents WHERE tenant_id = $1 AND id = agent_id) END AS other_agent,
    CASE WHEN role = 'ASSISTANT' AND (agent_id IS NULL OR agent_id = $2)
        OR role = 'USER'
        AND (SELECT true FROM file_references WHERE tenant_id = $1 AND message_id = messages.id LIMIT 1)
    THEN
        (SELECT jsonb_agg(parts ORDER BY position) FROM parts WHERE tenant_id = $1 AND message_id = messages.id
         HAVING bool_or(kind <> 'TEXT')) END AS parts"""

_PAGE = f"""
SELECT {_COLUMNS}, is_last FROM (
    SELECT id, role, sequence, content, from_staff, agent_id, lead(id) OVER later IS NULL AS is_last,
        sum(octet_length(content)) OVER later - octet_length(content) AS bytes_before
    FROM messages WHERE {_SAID} AND session_id = $3 AND selected AND sequence > $4
        AND sequence < coalesce((SELECT sequence FROM messages WHERE tenant_id = $1 AND id = $5), {NO_BOUND})
    WINDOW later AS (ORDER BY sequence ROWS UNBOUNDED PRECEDING) ORDER BY sequence LIMIT {_PAGE_ROWS}
) messages WHERE bytes_before < {_PAGE_BYTES}"""

_SYSTEM_MESSAGES = f"""SELECT {_COLUMNS} FROM messages
WHERE {_SAID} AND session_id = $3 AND selected AND role = 'SYSTEM' AND sequence <= $4 ORDER BY sequence"""


def user_message(id: str, text: str) -> HistoryMessage:
    """For what the server adds to a prompt in words that a user or a model may have written."""
    return HistoryMessage(id, "USER", [TextPart("", id, 0, id, text=text)])


def shown_parts(parts: list[Part]) -> list[Part]:
    return [_as_shown(part) for part in parts if not is_script(part)]


def _as_shown(part: Part) -> Part:
    """A tool may give the model a text of its own, beside the result that clients read."""
    return replace(part, result=part.text, text="") if isinstance(part, ToolCallPart) and part.text else part


def end_of_history(run: Run) -> str | None:
    """The message before which the run's history ends. Without one, it ends with the transcript."""
    return run.reply_id or (None if run.earlier_message_ids else run.regenerates_id)


def _with_result(part: Part) -> Part:
    """An app may have stored a call without its result, and providers refuse half a pair."""
    if isinstance(part, ToolCallPart | CommandPart) and part.is_open:
        return replace(part, status="ABORTED", result=UNKNOWN_OUTCOME)
    return part


def _message_from(record: Record) -> HistoryMessage | None:
    id, content = record["id"], record["content"]
    if record["from_staff"]:
        labelled = TextPart("", id, 0, id, text=f"{STAFF_LABEL}\n{content}")
        return HistoryMessage(id, "ASSISTANT", [labelled]) if content else None
    if record["other_agent"]:
        return user_message(id, f"@{record['other_agent']} said:\n{content}") if content else None
    if not record["parts"]:
        return HistoryMessage(id, record["role"], [TextPart("", id, 0, id, text=content)]) if content else None
    parts = [_with_result(part) for part in shown_parts(PARTS.load(record["parts"]))]
    has_output = joined_text(parts) or any(not isinstance(part, TextPart) for part in parts)
    return HistoryMessage(id, record["role"], parts) if has_output else None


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
        return list(filter(None, map(_message_from, records)))

    async def next_page(self) -> list[HistoryMessage]:
        messages = []
        for record in await self._fetch_page():
            if self._handoff and record["id"] in self._run.earlier_message_ids:
                messages.append(self._handoff)
                self._handoff = None
            self._after = self.sequences[record["id"]] = record["sequence"]
            if message := _message_from(record):
                messages.append(message)
        if self.is_at_end and self._handoff and not self._run.earlier_message_ids:
            messages.append(self._handoff)
        return messages

    async def _fetch_page(self) -> list[Record]:
        run = self._run
        if run.parent_id:  # a subagent has only its task
            sql = f"SELECT {_COLUMNS}, true AS is_last FROM messages WHERE {_SAID} AND id = $3"
            records = await self._db.fetch(sql, run.tenant_id, run.agent_id, run.prompt_id)
        else:
            place = run.session_id, self._after, end_of_history(run)
            records = await self._db.fetch(_PAGE, run.tenant_id, run.agent_id, *place)
        self.is_at_end = not records or records[-1]["is_last"]
        return records
