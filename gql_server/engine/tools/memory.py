"""The tools with which an agent keeps notes on its owner, and searches their earlier sessions."""

from dataclasses import replace
from functools import partial

from pydantic import BaseModel, Field

from gql_server.base.errors import LimitExceeded, NotFound, ToolError
from gql_server.base.tasks import outlast_outage
from gql_server.base.values import Json, storable_text
from gql_server.catalog.auth.guests import present_owner
from gql_server.conversations.memory.notes import LONGEST_NOTE, forget_note, keep_note
from gql_server.conversations.memory.recall import search_other_sessions
from gql_server.conversations.runs.rows import Run
from gql_server.conversations.sessions.rows import Session
from gql_server.engine.tools.built_in import built_in_tool
from gql_server.engine.tools.interface import Tool
from gql_server.storage.db.database import Database

_NO_SUCH_NOTE = "There is no note with that id."
_EXCERPT_CHARACTERS = 800


class _Remember(BaseModel):
    text: str = Field(min_length=1, max_length=LONGEST_NOTE, description="One fact, in a short sentence.")
    replaces: str | None = Field(default=None, description="The id of a note that this one corrects.")


class _Forget(BaseModel):
    id: str = Field(description="The id of the note.")


class _Search(BaseModel):
    query: str = Field(min_length=1, max_length=200, description="A few words. A message must hold all of them.")
    limit: int = Field(default=5, ge=1, le=20)


def memory_tools(db: Database, session: Session, run: Run) -> list[Tool]:
    async def present_session() -> Session:
        owner = await outlast_outage(partial(present_owner, db, session.tenant_id, session.owner))
        return replace(session, owner=owner)

    async def remember(note: _Remember) -> Json:
        if not (text := " ".join(storable_text(note.text).split())):
            raise ToolError("The note is blank.")
        keep = partial(keep_note, db, await present_session(), run, text, note.replaces or None)
        try:
            return {"id": (await outlast_outage(keep)).label}
        except NotFound:
            raise ToolError(_NO_SUCH_NOTE) from None
        except LimitExceeded as error:
            raise ToolError(error.message) from None

    async def forget(note: _Forget) -> Json:
        try:
            await outlast_outage(partial(forget_note, db, await present_session(), note.id))
        except NotFound:
            raise ToolError(_NO_SUCH_NOTE) from None
        return "The note is deleted."

    async def search(asked: _Search) -> Json:
        read = partial(search_other_sessions, db, await present_session(), asked.query, asked.limit)
        found = await outlast_outage(read)
        return [
            {
                "date": message.created_at.date().isoformat(),
                "role": message.role.lower(),
                "text": _excerpt(message.content, asked.query),
                # By these, the hit is deleted with its message.
                "sessionId": message.session_id,
                "messageId": message.id,
            }
            for message in found
        ]

    return [
        built_in_tool(
            "remember", "Keep a note on the user for later conversations, or correct one.", _Remember, remember
        ),
        built_in_tool("forget", "Delete one of your notes on the user.", _Forget, forget),
        built_in_tool(
            "search_sessions",
            "Search your earlier conversations with the user. Newest first.",
            _Search,
            search,
            read_only=True,
        ),
    ]


def _excerpt(text: str, query: str) -> str:
    first_word = next(iter(query.lower().split()), "")
    start = max(text.lower().find(first_word) - _EXCERPT_CHARACTERS // 4, 0) if len(text) > _EXCERPT_CHARACTERS else 0
    end = start + _EXCERPT_CHARACTERS
    return "…" * (start > 0) + text[start:end] + "…" * (end < len(text))
