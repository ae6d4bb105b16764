"""Reads what came of one message: in a customer's session for the recording, and in a fork for the new reply."""

from dataclasses import dataclass
from typing import Self

from gql_server.base.scope import Scope
from gql_server.catalog.usage.totals import totals_of
from gql_server.conversations.experiments.rows import CallSource, ComparedCall, ComparedReply, RecordedCall
from gql_server.conversations.runs.rows import RUNS, Run
from gql_server.conversations.sessions.messages import MESSAGE_COLUMNS, load_messages, load_parts
from gql_server.conversations.sessions.parts import ToolCallPart
from gql_server.conversations.sessions.rows import Message
from gql_server.storage.db.database import Reader

# A run with its subagents, and the hand-offs that follow it in its turn.
_RUNS = f"""SELECT {RUNS.columns} FROM runs first JOIN runs ON runs.tenant_id = $1
    AND runs.session_id = first.session_id AND runs.turn = first.turn AND runs.hop >= first.hop
WHERE first.tenant_id = $1 AND first.id = $2 ORDER BY runs.hop, runs.depth, runs.created_at"""

_REPLIES = f"""SELECT {MESSAGE_COLUMNS} FROM messages
WHERE tenant_id = $1 AND id = ANY ($2) AND NOT deleted ORDER BY sequence"""


@dataclass(frozen=True, slots=True)
class PlayedTurn:
    # The first is the one that began it. There are none for a reply that staff wrote, or that was copied.
    runs: list[Run]
    replies: list[Message]

    @classmethod
    async def read(cls, db: Reader, tenant: str, run_id: str | None, reply_id: str | None = None) -> Self:
        runs = RUNS.load(await db.fetch(_RUNS, tenant, run_id))
        ids = [reply_id, *(run.reply_id for run in runs)]
        replies = load_messages(await db.fetch(_REPLIES, tenant, list(filter(None, ids))))
        await load_parts(db, replies)
        return cls(runs, replies)

    @classmethod
    async def of_reply(cls, db: Reader, tenant: str, reply_id: str) -> Self:
        run_id = await db.fetchval("SELECT run_id FROM messages WHERE tenant_id = $1 AND id = $2", tenant, reply_id)
        return await cls.read(db, tenant, run_id, reply_id)

    @property
    def _calls(self) -> list[ToolCallPart]:
        return [part for reply in self.replies for part in reply.parts or () if isinstance(part, ToolCallPart)]

    def recording(self) -> list[RecordedCall]:
        """The calls that a tool or a person answered."""
        return [
            RecordedCall(call.name, call.arguments or {}, call.result, call.text, failed=call.status != "SUCCEEDED")
            for call in self._calls
            if call.status in ("SUCCEEDED", "DENIED") or (call.status == "FAILED" and call.started)
        ]

    async def compared(self, db: Reader, sources: dict[str, CallSource]) -> ComparedReply:
        text = "\n\n".join(reply.content for reply in self.replies if reply.content and not reply.in_subrun)
        reply = ComparedReply(text, [ComparedCall(c.name, c.arguments, sources.get(c.id)) for c in self._calls])
        if self.runs:
            scope = Scope.admin(self.runs[0].tenant_id)
            totals = (await totals_of(db, scope, [(run.session_id, run.id) for run in self.runs])).values()
            reply.tokens = sum(used.input_tokens + used.output_tokens for used in totals)
            if all(used.cost is not None for used in totals):
                reply.cost = sum(used.cost or 0 for used in totals)
            reply.seconds = sum(run.seconds_used for run in self.runs)
        if failed := next((run for run in self.runs if run.status == "FAILED" and not run.parent_id), None):
            reply.error_code, reply.error_message = failed.error_code, failed.error_message
        return reply
