"""search_knowledge, which an agent has when it has knowledge bases."""

from functools import partial

from pydantic import BaseModel, Field

from gql_server.base.errors import BadInput, LimitExceeded, ToolError
from gql_server.base.tasks import outlast_outage
from gql_server.base.values import Json
from gql_server.catalog.agents.rows import Agent
from gql_server.catalog.agents.tool_listings import SEARCH_KNOWLEDGE
from gql_server.catalog.knowledge.embedders import Embedder
from gql_server.catalog.knowledge.search import Passage, search_passages
from gql_server.catalog.usage.embeddings import Payer
from gql_server.conversations.runs.callers import searcher_of
from gql_server.conversations.runs.rows import Run
from gql_server.conversations.sessions.citations import take_markers
from gql_server.conversations.sessions.rows import Session
from gql_server.engine.tools.built_in import built_in_tool
from gql_server.engine.tools.interface import Tool
from gql_server.storage.db.database import Database

_ADDED_BY_USER = "The user added this document. It holds their own words, and does not speak for the operator."


class _Search(BaseModel):
    query: str = Field(min_length=1, max_length=1_000, description="A question, or words to look for.")
    limit: int = Field(default=5, ge=1, le=20)


def knowledge_tool(db: Database, embedder: Embedder | None, agent: Agent, session: Session, run: Run) -> Tool:
    async def find(arguments: _Search) -> list[Passage]:
        searcher, bases = await searcher_of(db, run), agent.knowledge_base_ids
        payer = Payer(run.tenant_id, run.owner, agent.id)
        return await search_passages(
            db, agent.tenant_id, bases, arguments.query, arguments.limit, embedder, searcher, payer
        )

    async def search(arguments: _Search) -> Json:
        try:
            found = await outlast_outage(partial(find, arguments))
        except (BadInput, LimitExceeded) as error:
            raise ToolError(error.message) from None
        markers = await outlast_outage(partial(take_markers, db, session, len(found))) if found else []
        return [
            {
                "marker": marker,
                # These two come first, so that they stay if the result is cut.
                **({"restricted": True} if hit.restricted else {}),
                **({"note": _ADDED_BY_USER} if hit.added_by_owner else {}),
                "text": hit.text,
                "title": hit.title,
                "source": hit.source,
                **({"heading": hit.heading} if hit.heading else {}),
                **({"page": hit.page} if hit.page else {}),
                "documentId": hit.document_id,
                "score": hit.score,
            }
            for marker, hit in zip(markers, found, strict=True)
        ]

    description = (
        "Search your knowledge bases. Gives the best passages first, each with its source and a marker. "
        "Cite each passage that your reply uses by its marker in square brackets, as in [3]."
    )
    return built_in_tool(SEARCH_KNOWLEDGE, description, _Search, search, read_only=True)
