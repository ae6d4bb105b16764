import os

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as HttpServer

from gql_server.base import programs
from gql_server.catalog.knowledge import embedders, indexing
from gql_server.testing.postgres import Postgres
from tests.support.embeddings import Embeddings


@pytest.fixture
async def embeddings(stack, monkeypatch):
    monkeypatch.setenv("TEST_EMBEDDING_KEY", "key")
    monkeypatch.setattr(embedders, "_PAUSE_SECONDS", 0)
    monkeypatch.setattr(indexing, "_RETRY_SECONDS", [0.05] * 1000)
    embeddings, app = Embeddings(), web.Application()
    app.router.add_post("/v1/embeddings", embeddings.handle)
    url = str((await stack.enter_async_context(HttpServer(app))).make_url("/v1"))
    embeddings.config = lambda size: {
        "providers": {"vectors": {"kind": "openai", "base_url": url, "api_key_env": "TEST_EMBEDDING_KEY"}},
        "knowledge": {"embedding_model": f"vectors:{size}", "query_seconds": 60},
    }
    return embeddings


@pytest.fixture
def pgvector_url(tmp_path_factory, monkeypatch):
    # In a cache of its own, or every other test would take this Postgres for the machine's newest.
    monkeypatch.setenv("GQL_CACHE_DIR", str(programs.cache_dir() / "with-pgvector"))
    monkeypatch.setenv("PATH", str(programs.install("postgresql=18", "pgvector")), prepend=os.pathsep)
    with Postgres(tmp_path_factory.mktemp("pgvector")) as postgres:
        yield postgres.url
