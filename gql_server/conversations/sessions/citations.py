"""Citations. They are not stored: a reply's markers are looked up in the results of the searches that it could see."""

import re
import uuid
from contextlib import suppress
from dataclasses import dataclass

from gql_server.base.markdown import prose_of
from gql_server.base.scope import Scope
from gql_server.base.values import Json
from gql_server.catalog.agents.tool_listings import SEARCH_KNOWLEDGE
from gql_server.catalog.knowledge.audiences import is_outside_audience
from gql_server.conversations.sessions.rows import Session
from gql_server.conversations.sessions.summaries import NO_BOUND
from gql_server.storage.db.database import Reader

_NUMBERS = r"(?:\^|(?:sources?|markers?|passages?):? )?[0-9]{1,9}(?:[-\u2013][0-9]{1,9})?"
# [3], [3, 4], [3-5], [^3] and [Source 3], also in escaped or wide brackets, where OpenAI's models add a dagger and a
# label. Not the text of a link. The console's markers.tsx has the same pattern.
_MARKERS = re.compile(
    rf"[\[\u3010\uff3b]({_NUMBERS}(?: *[,;\u3001\uff0c] *{_NUMBERS})*)(?:\u2020[^\]\u3011\n]{{0,40}})?"
    r"(?:\\?\](?!\()|[\u3011\uff3d])",
    re.IGNORECASE,
)
# For Postgres. It matches wherever the pattern above does.
MAY_HOLD_MARKER = "[[\u3010\uff3b][^]0-9]{0,10}[0-9]"
_RANGE = re.compile(r"([0-9]+)(?:[-\u2013]([0-9]+))?")
# One search gives no more passages, so a wider range is something else, such as years.
_WIDEST_RANGE = 20
_MAY_HOLD_CODE = re.compile(r"`|~~~|    |\t")
_MESSAGES_SEARCHED = 100


@dataclass(frozen=True, slots=True)
class Citation:
    marker: int
    title: str
    source: str | None
    page: int | None
    text: str
    document_id: str | None
    # Its document was not for everyone when the passage was found.
    restricted: bool


def _search_results(session: str, through_sequence: str) -> str:
    """Of the transcript's last messages up to that one, with their subagents' replies. Oldest first."""
    return f"""
    SELECT result FROM (
        SELECT id, run_id, sequence FROM messages WHERE tenant_id = $1 AND session_id = {session} AND selected
        AND sequence <= {through_sequence} ORDER BY sequence DESC LIMIT {_MESSAGES_SEARCHED}
    ) said, LATERAL (
        SELECT said.id UNION SELECT reply_id FROM runs WHERE tenant_id = $1 AND parent_id = said.run_id
    ) holder (id), LATERAL ({_results_in("holder.id")}) found ORDER BY said.sequence"""


def _results_in(message: str) -> str:
    return f"""SELECT result FROM parts WHERE tenant_id = $1 AND message_id = {message}
    AND name = '{SEARCH_KNOWLEDGE}' AND status = 'SUCCEEDED' ORDER BY position"""


_RESULTS = f"""
SELECT cited.id, ARRAY({_search_results("cited.session_id", "cited.sequence")}) || ARRAY({_results_in("cited.id")})
FROM messages cited WHERE tenant_id = $1 AND id = ANY ($2)"""


# For each message and document: whether the message's owner, with the groups $4 too, is outside its audience.
# Null if the document is unknown here, or was for everyone when it was deleted.
_IS_HIDDEN = f"""
SELECT message_id, named, coalesce(
    (SELECT {is_outside_audience("(sessions.groups || $4::text[])", "sessions.owner")}
    FROM documents WHERE tenant_id = $1 AND id = named::uuid),
    (SELECT true FROM withdrawn_documents WHERE tenant_id = $1 AND id = named::uuid)
) FROM unnest($2::uuid[], $3::text[]) AS cited (message_id, named)
JOIN messages ON messages.tenant_id = $1 AND messages.id = message_id
JOIN sessions ON sessions.tenant_id = $1 AND sessions.id = messages.session_id"""


def markers_in(text: str) -> list[int]:
    """Finds the citation markers outside code, in the order of their first use."""
    if _MARKERS.search(text) and _MAY_HOLD_CODE.search(text):
        text = prose_of(text.replace("\r", " "), keep_quotes=True)
    markers: list[int] = []
    for first, last in _RANGE.findall(" ".join(_MARKERS.findall(text))):
        if len(numbers := range(int(first), int(last or first) + 1)) <= _WIDEST_RANGE:
            markers += numbers
    return list(dict.fromkeys(markers))


def _passages(results: list[Json]) -> dict[int, Citation]:
    """Reads search results' passages by marker. A result may come from an import, so its shape is checked."""
    passages = {}
    for passage in (passage for result in results if isinstance(result, list) for passage in result):
        match passage:
            case {"marker": int(marker), "title": str(title), "text": str(text)} if 0 < marker < 2**30:
                source, page, id = (passage.get(key) for key in ("source", "page", "documentId"))
                page = page if isinstance(page, int) and 0 < page < 2**30 else None
                source, id, restricted = source and str(source), id and str(id), bool(passage.get("restricted"))
                passages[marker] = Citation(marker, title, source, page, text, id, restricted)
    return passages


async def passages_shown(db: Reader, scope: Scope, message_ids: list[str]) -> dict[str, dict[int, Citation]]:
    """Reads the passages that each message could cite, by their markers. It does not check access to messages.

    A user gets those whose documents they may find at present.
    """
    shown = {id: _passages(results) for id, results in await db.fetch(_RESULTS, scope.tenant, message_ids)}
    if scope.sees_workings:
        return shown
    pairs = {(id, _document_of(passage)) for id, passages in shown.items() for passage in passages.values()}
    records = await db.fetch(_IS_HIDDEN, scope.tenant, *zip(*pairs, strict=True), scope.groups) if pairs else []
    is_hidden = {(id, document): hidden for id, document, hidden in records}

    def may_read(message_id: str, passage: Citation) -> bool:
        hidden = is_hidden.get((message_id, _document_of(passage)))
        return not (passage.restricted if hidden is None else hidden)

    return {
        id: {marker: passage for marker, passage in passages.items() if may_read(id, passage)}
        for id, passages in shown.items()
    }


def _document_of(passage: Citation) -> str | None:
    """Gives the id of the passage's document. None if an import gave it no proper one."""
    with suppress(ValueError):
        return str(uuid.UUID(passage.document_id or ""))
    return None


async def take_markers(db: Reader, session: Session, count: int) -> range:
    """Numbers that no other passage of the session has, so that a reply may also cite an earlier turn's."""
    key = session.tenant_id, session.id
    sql = "UPDATE sessions SET last_marker = last_marker + $3 WHERE tenant_id = $1 AND id = $2 RETURNING last_marker"
    last = await db.fetchval(sql, *key, count) or count
    if last == count:  # the first search here, but a fork or an import may have brought passages along
        results = [result for (result,) in await db.fetch(_search_results("$2", str(NO_BOUND)), *key)]
        if highest := max(_passages(results), default=0):
            last = await db.fetchval(sql, *key, highest + count) or count
    return range(last - count + 1, last + 1)
