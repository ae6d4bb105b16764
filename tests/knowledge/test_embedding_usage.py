"""Requests to an embedding model count as usage."""

import pytest

from tests.support.callers import new_key
from tests.support.conversation import Conversation, create_agent
from tests.support.embeddings import REFUNDS, all_are, fill
from tests.support.model import ToolCall
from tests.support.usage import count_now, usage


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
