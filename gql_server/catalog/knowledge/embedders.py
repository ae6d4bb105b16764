"""Turns texts into vectors, with the model that `knowledge.embedding_model` names."""

import asyncio
import logging
import math
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from operator import add
from typing import NamedTuple, Protocol

from cachetools import TTLCache

from gql_server.base.config import HOSTED_PROVIDERS, Config, OpenAIProvider
from gql_server.base.errors import RunFailure, StartupError
from gql_server.base.extras import require_extra
from gql_server.catalog.credentials.store import Credentials
from gql_server.catalog.usage.budgets import BudgetExceeded, budget_refusal
from gql_server.catalog.usage.embeddings import EmbeddingUsage, Payer, record_embeddings
from gql_server.storage.db.database import Database
from gql_server.storage.jobs.kinds import JobFailure

logger = logging.getLogger(__name__)

Vector = list[float]

_HOSTED_URLS = {
    "openai": "https://api.openai.com/v1",
    "google": "https://generativelanguage.googleapis.com/v1beta/openai",
    "mistral": "https://api.mistral.ai/v1",
    "openrouter": "https://openrouter.ai/api/v1",
}
# When the model is down or slow, searches go by words for this long, and so don't each wait for it.
_PAUSE_SECONDS = 10
_PAUSED_KEYS = 10_000
# Embedded after a query failed, to tell whether the fault was that query's.
_PROBE = "hello"
# Change it when an ONNX model's output is pooled in another way. Workers then embed every document anew.
_ONNX_RULES = " (2)"
# No model's limit is below this many characters, so a shorter text is refused for another cause.
_SHORTEST_SPLIT = 200


class InputRefused(JobFailure):
    """The model may take less of the same input."""


class Embedded(NamedTuple):
    vectors: list[Vector]
    # None for a model that runs in this process.
    usage: EmbeddingUsage | None = None


class EmbeddingModel(Protocol):
    async def embed(self, texts: list[str], key: str | None = None) -> Embedded:
        """Embeds the texts. `key` is a tenant's own, in place of the operator's. Raises `JobFailure`."""

    async def close(self) -> None: ...


class Embedder:
    """Embeds passages and queries. Its vectors have length 1, so that a dot product is the cosine."""

    def __init__(self, db: Database, config: Config, credentials: Credentials) -> None:
        self._db = db
        self._credentials = credentials
        self._record = partial(record_embeddings, db, config)
        self._settings = config.knowledge
        self._model = _model_for(config)
        # The keys that failed of late, with None for the operator's. One tenant's bad key pauses no other.
        self._paused: TTLCache[str | None, bool] = TTLCache(_PAUSED_KEYS, _PAUSE_SECONDS)
        # Stored with each vector. Vectors compare only under the same name.
        self.name = f"{self._settings.embedding_model} {self._settings.passage_prefix}".strip()
        if self.name.startswith("onnx:"):
            self.name += _ONNX_RULES

    async def refusal(self, payer: Payer) -> BudgetExceeded | None:
        """The payer's budget that is used up, if any. A model that runs in this process uses none."""
        return None if self.name.startswith("onnx:") else await budget_refusal(self._db, payer.tenant, payer.owner)

    async def embed_passages(self, texts: list[str], payer: Payer) -> list[Vector]:
        used: list[EmbeddingUsage] = []
        try:
            return await self._embed(self._settings.passage_prefix, texts, used, await self._key_of(payer))
        finally:
            await self._record(payer, used)

    async def embed_query(self, text: str, payer: Payer) -> Vector | None:
        """Embeds a query. None if the model refuses it, is down or is slow, and while a budget is used up."""
        if await self.refusal(payer):
            return None
        try:
            key = await self._key_of(payer)
        except JobFailure as error:
            logger.warning("Searching by words alone. %s", error)
            return None
        if key in self._paused:
            return None
        used: list[EmbeddingUsage] = []
        try:
            async with asyncio.timeout(self._settings.query_seconds):
                try:
                    return (await self._embed(self._settings.query_prefix, [text], used, key))[0]
                except JobFailure as error:
                    await self._embed(self._settings.query_prefix, [_PROBE], used, key)
                    logger.warning("Searching for one query by words alone. %s", error)
        except (JobFailure, TimeoutError) as error:
            self._paused[key] = True
            logger.warning("Searching by words alone. %s", str(error) or "knowledge.query_seconds has passed.")
        finally:
            await self._record(payer, used)
        return None

    async def _key_of(self, payer: Payer) -> str | None:
        provider = (self._settings.embedding_model or "").partition(":")[0]
        try:
            return await self._credentials.provider_key(payer.tenant, provider)
        except RunFailure as failure:
            raise JobFailure(failure.message, retry=False) from None

    async def _embed(self, prefix: str, texts: list[str], used: list[EmbeddingUsage], key: str | None) -> list[Vector]:
        """Halves what is refused, because limits are in tokens and only the model can count those."""
        try:
            vectors, usage = await self._model.embed([prefix + text for text in texts], key)
        except InputRefused:
            if middle := len(texts) // 2:
                head = await self._embed(prefix, texts[:middle], used, key)
                return head + await self._embed(prefix, texts[middle:], used, key)
            if len(text := texts[0]) < _SHORTEST_SPLIT:
                raise
            first, second = await self._embed(prefix, [text[: len(text) // 2], text[len(text) // 2 :]], used, key)
            return [_unit(list(map(add, first, second)))]
        if usage:
            used.append(usage)
        return [_unit(vector) for vector in vectors]

    async def close(self) -> None:
        await self._model.close()


@asynccontextmanager
async def open_embedder(db: Database, config: Config, credentials: Credentials) -> AsyncIterator[Embedder | None]:
    embedder = Embedder(db, config, credentials) if config.knowledge.embedding_model else None
    try:
        yield embedder
    finally:
        if embedder:
            await embedder.close()


def _unit(vector: Vector) -> Vector:
    length = math.hypot(*vector)
    if not 0 < length < math.inf:
        raise JobFailure("The embedding model gave a vector that is empty or not finite.", retry=False)
    return [value / length for value in vector]


def _model_for(config: Config) -> EmbeddingModel:
    provider, _, model = (config.knowledge.embedding_model or "").partition(":")
    if provider == "onnx":
        require_extra("knowledge.embedding_model", "embeddings")
        from gql_server.catalog.knowledge.onnx_model import OnnxModel

        return OnnxModel(model, config)

    from gql_server.catalog.knowledge.remote_model import RemoteModel

    if isinstance(section := config.providers.get(provider), OpenAIProvider):
        url, variable = section.base_url, section.api_key_env
    elif provider in _HOSTED_URLS and (section is None or section.kind == "hosted"):
        url = (provider == "openai" and os.environ.get("OPENAI_BASE_URL")) or _HOSTED_URLS[provider]
        variable = HOSTED_PROVIDERS[provider]
    else:
        raise StartupError(
            f'knowledge.embedding_model: "{provider}" can\'t embed. '
            f'Use onnx, {", ".join(_HOSTED_URLS)}, or a provider of kind "openai".'
        )
    key = os.environ.get(variable, "").strip() if variable else None
    if key == "":
        raise StartupError(f"knowledge.embedding_model needs the environment variable {variable}.")
    return RemoteModel(url, key, model)
