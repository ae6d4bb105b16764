import asyncio
import json
import os
import random

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as HttpServer

from gql_server.base import programs
from gql_server.base.errors import StartupError
from gql_server.catalog.knowledge import embedders, indexing, vectors
from tests.support.chat import ask
from tests.support.model import ToolCall
from tests.support.postgres import Postgres
from tests.support.servers import running_server
from tests.support.waiting import eventually
from tests.support.world import create

SEARCH = "query($base: ID!, $query: String!) { searchKnowledge(knowledgeBaseIds: [$base], query: $query) { text } }"
REFUNDS, SHIPPING = "Refunds reach your card within five days.", "Parcels ship from Oslo."
MONEY_BACK = "can I get my money back"


class Embeddings:
    """OpenAI's /embeddings, for a model that knows one thing: that money means refunds."""

    def __init__(self):
        self.status = 200
        self.inputs = []

    async def handle(self, request):
        body = await request.json()
        assert body.keys() == {"model", "input"}
        assert all(isinstance(text, str) and text for text in body["input"])
        if request.headers.get("authorization") != "Bearer key" or self.status != 200:
            return web.json_response({"error": {"message": "no"}}, status=max(self.status, 401))
        self.inputs += body["input"]
        data = [{"index": n, "embedding": self._vector(body["model"], text)} for n, text in enumerate(body["input"])]
        return web.json_response({"object": "list", "data": data[::-1]})

    def _vector(self, model, text):
        rng = random.Random("refunds" if "money" in text or "Refunds" in text else text)
        return [rng.gauss(0, 1) for _ in range(int(model))]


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


async def fill(server, *texts):
    base = await create(server, "createKnowledgeBase", "knowledgeBase", name="Help")
    for text in texts:
        await create(server, "putDocument", "document", knowledgeBaseId=base, source=text[:50], title="-", text=text)
    return base


async def found(server, base, query):
    return [hit["text"] for hit in (await server.data(SEARCH, base=base, query=query))["searchKnowledge"]]


async def all_are(server, base, status, error=None):
    async def check():
        query = "query($id: ID!) { knowledgeBase(id: $id) { documents { nodes { status error } } } }"
        documents = (await server.data(query, id=base))["knowledgeBase"]["documents"]["nodes"]
        assert {(document["status"], document["error"]) for document in documents} == {(status, error)}
        return True

    await eventually(check, timeout=100)


async def test_words_work_while_the_model_is_down_and_meaning_follows(start_server, embeddings, model):
    server = await start_server(embeddings.config(64))
    embeddings.status = 503
    base = await fill(server, SHIPPING, REFUNDS, "Error E-4711 means a jam.")
    assert (await found(server, base, "parcel"), await found(server, base, MONEY_BACK)) == ([SHIPPING], [])
    await all_are(server, base, "INDEXING")
    embeddings.status = 200
    await all_are(server, base, "READY")
    other = await fill(server, "Refunds elsewhere.")
    await all_are(server, other, "READY")
    assert (await found(server, base, MONEY_BACK))[0] == REFUNDS
    assert "Refunds elsewhere." not in await found(server, base, MONEY_BACK)
    assert (await found(server, base, "money card days E-4711"))[0] == "Error E-4711 means a jam."
    assert await found(server, base, " ") == []

    agent = await create(server, "createAgent", "agent", handle="a", name="A", model="lab:x", knowledgeBaseIds=[base])
    model.reply(ToolCall("search_knowledge", {"query": MONEY_BACK}))
    await ask(server, "Hello.", agentId=agent)
    assert json.loads(model.requests[1].messages[-1]["content"])[0]["text"] == REFUNDS


async def test_a_refusal_is_reported_and_a_restart_tries_again(start_server, embeddings):
    api = await start_server(embeddings.config(64), worker=False)
    embeddings.status = 401
    base = await fill(api, SHIPPING, REFUNDS)
    await start_server(embeddings.config(64))
    await all_are(api, base, "FAILED", "The embedding model answered 401 Unauthorized.")
    embeddings.status = 200
    await start_server(embeddings.config(64))
    await all_are(api, base, "READY")


async def test_a_change_of_model_embeds_anew(start_server, embeddings, make_settings):
    async with running_server(make_settings(embeddings.config(64))) as first:
        base = await fill(first, SHIPPING, REFUNDS)
        await all_are(first, base, "READY")
    api = await start_server(embeddings.config(96), worker=False)
    await all_are(api, base, "INDEXING")
    assert (await found(api, base, "parcel"), await found(api, base, MONEY_BACK)) == ([SHIPPING], [])
    await start_server(embeddings.config(96))
    await all_are(api, base, "READY")
    assert (await found(api, base, MONEY_BACK))[0] == REFUNDS


async def test_a_model_that_cannot_work_stops_the_start(start_backend, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    for model, cause in [("anthropic:claude", "can't embed"), ("openai:small", "OPENAI_API_KEY")]:
        with pytest.raises(StartupError, match=cause):
            await start_backend({"knowledge": {"embedding_model": model}})


@pytest.mark.slow
async def test_a_real_model_finds_meaning_and_loses_no_code(start_server):
    knowledge = {"embedding_model": "onnx:Xenova/all-MiniLM-L6-v2", "query_seconds": 100}
    server = await start_server({"knowledge": knowledge})
    orders = [f"Order A-{number} is late." for number in range(4700, 4720)]
    short = ["ok thanks", "thanks a lot", "see you on Friday", "Friday is fine", "call Ann", "call Anna back"]
    base = await fill(server, SHIPPING, REFUNDS, *orders, *short)
    await all_are(server, base, "READY")
    assert REFUNDS in (await found(server, base, MONEY_BACK))[:2]
    assert (await found(server, base, "how do I get reimbursed"))[0] == REFUNDS
    for text in orders:
        assert (await found(server, base, f"where is {text.split()[1]}?"))[0] == text
    for text in short:
        assert (await found(server, base, text))[0] == text


@pytest.fixture
def pgvector_url(tmp_path_factory, monkeypatch):
    # In a cache of its own, or every other test would take this Postgres for the machine's newest.
    monkeypatch.setenv("GQL_CACHE_DIR", str(programs.cache_dir() / "with-pgvector"))
    monkeypatch.setenv("PATH", str(programs.install("postgresql=18", "pgvector")), prepend=os.pathsep)
    with Postgres(tmp_path_factory.mktemp("pgvector")) as postgres:
        yield postgres.url


@pytest.mark.slow
async def test_pgvector_indexes_a_large_base(pgvector_url, start_server, embeddings, monkeypatch):
    monkeypatch.setattr(vectors, "SCANNED_PASSAGES", 100)
    monkeypatch.setattr(indexing, "_POLL_SECONDS", 0.1)
    server = await start_server(embeddings.config(64), database_url=pgvector_url)
    # The other base's passages are all nearer than most of this one's, and must not crowd them out.
    other = await fill(server, "".join(f"# Refunds {number}\ntext\n" for number in range(400)))
    base = await fill(server, REFUNDS, "".join(f"# Part {number}\ntext\n" for number in range(400)))
    await asyncio.gather(all_are(server, base, "READY"), all_are(server, other, "READY"))

    async def is_found_by_the_index():
        assert (await found(server, base, MONEY_BACK))[0] == REFUNDS
        scans = "SELECT idx_scan FROM pg_stat_user_indexes WHERE indexrelname = 'passage_vectors_nearest_64'"
        return await server.backend.db.fetchval(scans)

    await eventually(is_found_by_the_index)
