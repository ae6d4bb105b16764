"""Citations. They are not stored: a reply's markers are looked up in the results of the searches that it could see."""

import re
from dataclasses import dataclass

from gql_server.base.scope import Scope
from gql_server.base.values import Json
from gql_server.catalog.agents.tool_listings import SEARCH_KNOWLEDGE
from gql_server.conversations.sessions.rows import Session
from gql_server.conversations.sessions.summaries import NO_BOUND
from gql_server.storage.db.database import Reader

# [3], and the lists that models write, such as [3, 4]. Not an index in code, such as a[3], or the text of a link.
_MARKERS = re.compile(r"(?<![A-Za-z0-9_])\[(\d{1,9}(?: *, *\d{1,9})*)\](?!\()")
_MESSAGES_SEARCHED = 100


@dataclass(frozen=True, slots=True)
class Citation:
    marker: int
    title: str
    source: str | None
    page: int | None
    text: str
    document_id: str | None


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


def markers_in(text: str) -> list[int]:
    """In the order of their first use."""
    return list(dict.fromkeys(int(number) for found in _MARKERS.findall(text) for number in found.split(",")))


def _passages(results: list[Json]) -> dict[int, Citation]:
    """A result may come from an import, so its shape is checked."""
    passages = {}
    for passage in (passage for result in results if isinstance(result, list) for passage in result):
        match passage:
            case {"marker": int(marker), "title": str(title), "text": str(text)} if 0 < marker < 2**30:
                source, page, id = (passage.get(key) for key in ("source", "page", "documentId"))
                page = page if isinstance(page, int) and 0 < page < 2**30 else None
                passages[marker] = Citation(marker, title, source and str(source), page, text, id and str(id))
    return passages


async def passages_shown(db: Reader, scope: Scope, message_ids: list[str]) -> dict[str, dict[int, Citation]]:
    """For messages that the caller has been given: the passages that each could cite, by their markers."""
    return {id: _passages(results) for id, results in await db.fetch(_RESULTS, scope.tenant, message_ids)}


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
