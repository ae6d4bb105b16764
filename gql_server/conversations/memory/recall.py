"""Searches the other sessions of the person whom a session is with."""

from dataclasses import replace

from gql_server.base.scope import Scope
from gql_server.conversations.sessions.listing import list_messages
from gql_server.conversations.sessions.rows import Message, Session
from gql_server.conversations.sessions.visibility import shown_messages
from gql_server.storage.db.database import Reader
from gql_server.storage.db.paging import Window, read_pages

_SAME_PERSON = """(
    SELECT coalesce(memory_key, sender_key, '') FROM sessions WHERE tenant_id = $1 AND id = messages.session_id
) = {}"""


async def search_other_sessions(db: Reader, session: Session, words: str, limit: int) -> list[Message]:
    """The newest messages that hold all the words, and that the owner could read too."""
    owner = Scope(session.tenant_id, session.owner)
    found = list_messages(owner, None, None, None, words, in_session=False)
    where = found.where.also("messages.session_id <> {}", session.id).also(_SAME_PERSON, session.person_key)
    pages = await read_pages(db, owner, [""], replace(found, where=where), Window(limit, backward=True))
    return shown_messages(owner, reversed(pages[""].rows))
