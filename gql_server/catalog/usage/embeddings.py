"""Records what requests to an embedding model have used."""

from dataclasses import dataclass
from datetime import datetime

from gql_server.base.clock import database_time
from gql_server.base.config import Config
from gql_server.base.values import new_id
from gql_server.catalog.usage.calls import MODEL_CALLS, NO_ID, ModelCall
from gql_server.catalog.usage.prices import TokenCounts, tariff_of
from gql_server.storage.db.database import Database


@dataclass(frozen=True, slots=True)
class Payer:
    """Whose usage a request adds to. Without an owner, it is only the tenant's."""

    tenant: str
    owner: str = ""
    agent_id: str | None = None


@dataclass(frozen=True, slots=True)
class EmbeddingUsage:
    started_at: datetime
    tokens: int
    is_estimated: bool


async def record_embeddings(db: Database, config: Config, payer: Payer, requests: list[EmbeddingUsage]) -> None:
    """Stores a call for each request. These belong to no run, so they go once they are in the daily sums."""
    if not requests:
        return
    model = config.knowledge.embedding_model or ""
    tariff = await tariff_of(config, model)
    calls = [
        ModelCall(
            *(payer.tenant, new_id(), NO_ID, NO_ID, None, payer.owner, payer.agent_id, model),
            purpose="EMBEDDING",
            started_at=request.started_at,
            finished_at=database_time(),
            input_tokens=request.tokens,
            cost=tariff(TokenCounts(request.tokens)) if tariff else None,
            usage_estimated=request.is_estimated,
        )
        for request in requests
    ]
    await db.fetch(MODEL_CALLS.insert_sql(1), await MODEL_CALLS.dump_all(calls))
