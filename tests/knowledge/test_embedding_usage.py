"""Requests to an embedding model count as usage, and budgets cap them."""

import pytest

from gql_server.catalog.knowledge import indexing
from gql_server.testing.model import ToolCall
from gql_server.testing.waiting import eventually
from tests.support.callers import new_key
from tests.support.conversation import Conversation, create_agent
from tests.support.embeddings import REFUNDS, SHIPPING, all_are, fill, found
from tests.support.usage import count_now, set_budget, usage


async def test_the_tenant_pays_for_indexing_and_an_owner_for_their_searches(start_server, embeddings, model):
    config = embeddings.config(64)
    name = config["knowledge"]["embedding_model"]
    server = await start_server(config | {"prices": {name: {"input": 1e6, "output": 0}}}, require_auth=True)
    admin, ada = [server.client((await new_key(server, *who))[1]) for who in [(), ("USER", "ada")]]
    await all_are(admin, base := await fill(admin, REFUNDS), "READY")
    agent = await create_agent(admin, "guide", knowledgeBaseIds=[base])
    model.reply(ToolCall("search_knowledge", {"query": "money back"}))
    await (await Conversation.start(ada, agentIds=[agent])).ask("Hi")
    for _ in ("before the daily sums", "after"):
        rows = await usage(admin, "groupBy: [OWNER, MODEL]", "owner model calls inputTokens cost")
        rows = [row for row in rows if row["model"] == name]
        assert [(row["owner"], row["calls"]) for row in rows] == [(None, 1), ("ada", 1)]
        assert all(row["cost"] == pytest.approx(row["inputTokens"]) and row["cost"] > 0 for row in rows)
        await count_now(server)


@pytest.fixture
def quick_retries(monkeypatch):
    monkeypatch.setattr(indexing, "_BUDGET_SECONDS", 0)
    monkeypatch.setattr(indexing, "_RETRY_SECONDS", [0.1] * 500)


async def was_put_off(server):
    await eventually(lambda: server.backend.db.fetch("SELECT FROM jobs WHERE error LIKE '%is used up%'"))


async def test_a_budget_that_is_used_up_stops_requests_until_it_is_raised(quick_retries, start_server, embeddings):
    server = await start_server(embeddings.config(64))
    await set_budget(server, wholeTenant=True, tokens=0)
    base = await fill(server, REFUNDS, SHIPPING)
    await was_put_off(server)
    assert (await found(server, base, REFUNDS))[0] == REFUNDS
    assert embeddings.inputs == []
    await set_budget(server, wholeTenant=True, tokens=1e6)
    await all_are(server, base, "READY")


async def test_a_users_own_documents_come_out_of_their_budget(quick_retries, start_server, embeddings):
    server = await start_server(embeddings.config(64), require_auth=True)
    admin, ada = [server.client((await new_key(server, *who))[1]) for who in [(), ("USER", "ada")]]
    create = 'mutation { createKnowledgeBase(input: {name: "Own", documentsPerUser: 1}) { knowledgeBase { id } } }'
    base = (await admin.data(create))["createKnowledgeBase"]["knowledgeBase"]["id"]
    await set_budget(admin, owner="ada", tokens=0)
    put = "mutation($input: PutOwnDocumentInput!) { putOwnDocument(input: $input) { document { id } } }"
    await ada.data(put, input={"knowledgeBaseId": base, "source": "mine", "text": REFUNDS})
    await was_put_off(server)
    assert embeddings.inputs == []
    await set_budget(admin, owner="ada", tokens=1e6)
    await all_are(admin, base, "READY")
    assert await usage(admin, "groupBy: [OWNER]", "owner calls") == [{"owner": "ada", "calls": 1}]
