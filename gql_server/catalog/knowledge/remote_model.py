"""An embedding model behind OpenAI's `/embeddings` protocol."""

import httpx2

from gql_server.base.clock import database_time
from gql_server.base.http_faults import parse_retry_after, root_cause
from gql_server.base.token_estimates import estimated_tokens
from gql_server.catalog.knowledge.embedders import Embedded, InputRefused
from gql_server.catalog.usage.embeddings import EmbeddingUsage
from gql_server.storage.jobs.kinds import JobFailure

_TIMEOUT_SECONDS = 120
# How servers answer input that is too large. llama.cpp says so with a 500.
_REFUSING_STATUSES = (400, 413, 422)
_LLAMA_CPP_REFUSAL = "too large to process"


class RemoteModel:
    def __init__(self, base_url: str, key: str | None, model: str) -> None:
        headers = {"authorization": f"Bearer {key}"} if key else {}
        self._http = httpx2.AsyncClient(base_url=base_url, headers=headers, timeout=_TIMEOUT_SECONDS)
        self._model = model

    async def embed(self, texts: list[str], key: str | None = None) -> Embedded:
        headers = {"authorization": f"Bearer {key}"} if key else {}
        started_at = database_time()
        try:
            response = await self._http.post("embeddings", json={"model": self._model, "input": texts}, headers=headers)
        except httpx2.HTTPError as error:
            raise JobFailure(f"The embedding model is out of reach: {root_cause(error)}.") from None
        if not response.is_success:
            # The body stays out of the message, because it may quote the text or the key.
            is_refusal = response.status_code in _REFUSING_STATUSES or _LLAMA_CPP_REFUSAL in response.text
            raise (InputRefused if is_refusal else JobFailure)(
                f"The embedding model answered {response.status_code} {response.reason_phrase}.",
                retry=response.is_server_error or response.status_code in (408, 429),
                retry_after=parse_retry_after(response.headers.get("retry-after", "")),
            )
        try:
            items = sorted((answer := response.json())["data"], key=lambda item: item.get("index", 0))
            vectors = [list(map(float, item["embedding"])) for item, _ in zip(items, texts, strict=True)]
        except (ValueError, KeyError, TypeError, AttributeError):
            raise JobFailure("The embedding model did not answer with one vector for each text.") from None
        match answer.get("usage"):
            case {"prompt_tokens": int(tokens)} | {"total_tokens": int(tokens)} if 0 < tokens < 2**31:
                return Embedded(vectors, EmbeddingUsage(started_at, tokens, is_estimated=False))
        size = sum(len(text.encode()) for text in texts)
        return Embedded(vectors, EmbeddingUsage(started_at, estimated_tokens(size), is_estimated=True))

    async def close(self) -> None:
        await self._http.aclose()
