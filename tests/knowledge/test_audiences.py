"""Who finds a document, and who is shown its passages afterwards."""

import json
from datetime import UTC, datetime

import pytest

from gql_server.catalog.knowledge import indexing, search, vector_index
from gql_server.testing.model import ToolCall
from gql_server.testing.postgres import sql
from gql_server.testing.waiting import eventually
from tests.support.callers import JWT_CONFIG, SECRET, token
from tests.support.conversation import Conversation, attempt, create_agent, mutate
from tests.support.embeddings import MONEY_BACK, all_are
from tests.support.transfer import download, jsonl, upload
from tests.support.world import create

SEARCH = """query($base: ID!, $query: String!, $groups: [String!], $owner: String) {
    searchKnowledge(knowledgeBaseIds: [$base], query: $query, groups: $groups, owner: $owner, limit: 20) {
        document { title }
    }
}"""
CITATIONS = "query($id: ID!) { message(id: $id) { citations { title } } }"
AUDIENCES = {
    "open": {},
    "gold": {"groups": ["gold"]},
    "trade": {"groups": ["dealers", "fitters"]},
    "ada": {"owner": "ada"},
    "bob": {"owner": "bob"},
    "golden-ada": {"owner": "ada", "groups": ["gold"]},
}
LOOK = ToolCall("search_knowledge", {"query": "prices", "limit": 20})
CITE_ALL = "See [1-20]."


class Shop:
    """One agent and one base, with a document for each audience."""

    async def open(self, server, model):
        self.server, self.model, self.admin = server, model, server.client(token(sub="boss", role="admin"))
        self.base = await create(self.admin, "createKnowledgeBase", "knowledgeBase", name="Help")
        self.documents = {title: await self.add(title, **audience) for title, audience in AUDIENCES.items()}
        self.agent = await create_agent(self.admin, "help", knowledgeBaseIds=[self.base])
        return self

    def add(self, title, **audience):
        document = {"knowledgeBaseId": self.base, "title": title, "text": f"prices-for-{title}", "source": title}
        return create(self.admin, "createDocument", "document", **document, **audience)

    def user(self, sub="ada", groups=None):
        return self.server.client(token(sub=sub, app={"groups": groups}))

    def found(self):
        """The titles that the latest search gave the model."""
        results = (m["content"] for r in self.model.requests for m in r.messages[-1:] if m["role"] == "tool")
        return {hit["title"] for hit in json.loads([text for text in results if text.startswith("[")][-1])}

    async def ask(self, chat):
        """Returns the id of a reply that cites all that its search found."""
        self.model.reply(LOOK)
        self.model.reply(CITE_ALL)
        return (await chat.ask("prices?", agentId=self.agent))["messages"]["nodes"][-1]["id"]


@pytest.fixture
async def shop(start_server, model, monkeypatch):
    monkeypatch.setenv("TEST_JWT_SECRET", SECRET)
    return await Shop().open(await start_server({"auth": {"jwt": JWT_CONFIG | {"groups_claim": "app.groups"}}}), model)


async def cited(client, reply):
    return {citation["title"] for citation in (await client.data(CITATIONS, id=reply))["message"]["citations"]}


async def titles(client, base, query, **searcher):
    found = (await client.data(SEARCH, base=base, query=query, **searcher))["searchKnowledge"]
    return [hit["document"]["title"] for hit in found]


async def test_a_turn_finds_what_its_token_its_session_and_its_owner_allow(shop):
    for sub, in_token, in_session, expected in [
        ("cy", None, [], {"open"}),
        ("ada", [], [], {"open", "ada"}),
        ("ada", "gold", [], {"open", "ada", "gold", "golden-ada"}),
        ("bob", ["fitters", 7], ["gold"], {"open", "bob", "gold", "trade"}),
    ]:
        session = await mutate(shop.admin, "createSession", owner=sub, groups=in_session)
        chat = Conversation(shop.user(sub, in_token), session["id"])
        reply = await shop.ask(chat)
        assert shop.found() == await cited(chat.client, reply) == expected
    # An admin who writes in a user's session lends it neither their own groups nor their rights.
    session = await mutate(shop.admin, "createSession", owner="cy")
    await shop.ask(Conversation(shop.server.client(token(role="admin", app={"groups": ["gold"]})), session["id"]))
    assert shop.found() == {"open"}
    assert await titles(shop.admin, shop.base, "prices") == ["open"]
    assert set(await titles(shop.admin, shop.base, "prices", groups=["dealers"], owner="bob")) == {
        "open",
        "trade",
        "bob",
    }


async def test_a_user_can_neither_set_nor_read_a_sessions_groups(shop):
    ada, groups = shop.user(), "query($id: ID!) { session(id: $id) { groups } }"
    id = (await mutate(shop.admin, "createSession", owner="ada", groups=["dealers", "dealers"]))["id"]
    assert await attempt(ada, "createSession", groups=["gold"]) == "FORBIDDEN"
    assert await attempt(ada, "updateSession", id=id, groups=["gold"]) == "FORBIDDEN"
    assert await attempt(shop.admin, "updateSession", id=id, groups=["gold "]) == "BAD_USER_INPUT"
    assert [(await client.data(groups, id=id))["session"]["groups"] for client in (ada, shop.admin)] == [
        [],
        ["dealers"],
    ]
    assert "app.groups" in (await shop.user(groups={"gold": True}).error("{ viewer { __typename } }"))["message"]


async def test_subagents_handoffs_and_regenerations_search_for_the_same_user(shop, model):
    lead = await create_agent(shop.admin, "lead", subagentIds=[shop.agent])
    chat = await Conversation.start(shop.user("cy", ["gold"]), agentIds=[lead, shop.agent])
    for step in (ToolCall("help", {"task": "look"}), LOOK, "found", CITE_ALL):
        model.reply(step)
    reply = (await chat.ask("prices?"))["messages"]["nodes"][-1]["id"]
    assert shop.found() == await cited(chat.client, reply) == {"open", "gold"}
    assert await cited(shop.user("cy"), reply) == {"open"}

    chat = await Conversation.start(shop.user("cy", ["dealers"]), agentIds=[lead, shop.agent])
    for step in ("[@help: look it up]", LOOK, CITE_ALL):
        model.reply(step)
    await chat.send("prices?")
    reply = (await chat.when("COMPLETED"))["lastMessage"]["id"]
    assert shop.found() == await cited(chat.client, reply) == {"open", "trade"}

    for client, expected in [(shop.admin, {"open", "trade"}), (shop.user("cy"), {"open"})]:
        model.requests.clear()
        model.reply(LOOK)
        model.reply(CITE_ALL)
        await mutate(client, "regenerateMessage", reply)
        reply = (await chat.when("COMPLETED"))["lastMessage"]["id"]
        assert shop.found() == expected


async def test_a_schedule_has_the_sessions_groups_and_no_tokens(shop, model):
    session = await mutate(shop.admin, "createSession", owner="ada", groups=["dealers"])
    chat = Conversation(shop.user(groups=["gold"]), session["id"])
    await shop.ask(chat)
    model.reply(LOOK)
    model.reply("Done.")
    schedule = {"agentId": shop.agent, "sessionId": chat.id, "content": "again", "runAt": "2999-01-01T00:00:00Z"}
    await create(shop.admin, "createSchedule", "schedule", **schedule)
    await sql(shop.server.settings.database_url, "UPDATE jobs SET due_at = $1", datetime.now(UTC))
    await chat.shows("prices?", CITE_ALL, "again", "Done.")
    assert shop.found() == {"open", "ada", "trade"}


async def test_a_citation_follows_its_documents_audience(shop):
    await mutate(shop.admin, "updateAgent", id=shop.agent, visibleTools=["*"])
    documents = shop.documents | {title: await shop.add(title) for title in ("closed", "withdrawn", "deleted")}
    session = await mutate(shop.admin, "createSession", owner="cy", groups=["gold", "dealers"])
    chat = Conversation(cy := shop.user("cy"), session["id"])
    reply = await shop.ask(chat)
    everything = {"open", "gold", "trade", "closed", "withdrawn", "deleted"}
    assert await cited(cy, reply) == everything
    fork = Conversation(cy, (await mutate(cy, "forkSession", messageId=reply))["id"])

    await mutate(shop.admin, "updateSession", id=chat.id, groups=["dealers"])
    for title, audience in [("closed", {"owner": "bob"}), ("withdrawn", {"groups": ["staff"]})]:
        await create(shop.admin, "updateDocument", "document", id=documents[title], **audience)
    for title in ("withdrawn", "deleted"):
        await shop.admin.data("mutation($id: ID!) { deleteDocument(id: $id) { deletedId } }", id=documents[title])
    assert await cited(cy, reply) == {"open", "trade", "deleted"}
    assert await cited(cy, (await fork.messages())[-1]["id"]) == {"open", "gold", "trade", "deleted"}
    assert await cited(shop.admin, reply) == everything
    for seen in (json.dumps(await chat.state()), str(await download(cy))):
        assert "prices-for-open" in seen
        assert "prices-for-gold" not in seen

    await shop.admin.data("mutation($id: ID!) { deleteKnowledgeBase(id: $id) { deletedId } }", id=shop.base)
    assert await cited(cy, reply) == {"open", "deleted"}


async def test_an_import_keeps_the_groups_and_cites_no_restricted_document_that_it_lacks(shop):
    session = await mutate(shop.admin, "createSession", owner="cy", groups=["gold"])
    reply = await shop.ask(Conversation(shop.user("cy"), session["id"]))
    assert "'groups'" not in str(await download(shop.user("cy")))
    other_admin = shop.server.client(token(role="admin", tenant="globex"))
    await upload(other_admin, jsonl(*await download(shop.admin)))
    assert await cited(shop.server.client(token(sub="cy", tenant="globex")), reply) == {"open"}
    assert await other_admin.data("{ sessions { nodes { groups } } }") == {
        "sessions": {"nodes": [{"groups": ["gold"]}]}
    }


async def test_sending_a_document_again_never_opens_it(shop):
    mutation = "mutation($input: PutDocumentInput!) { putDocument(input: $input) { document { id groups owner } } }"

    def put(source, call=shop.admin.data, **audience):
        return call(mutation, input={"knowledgeBaseId": shop.base, "source": source, "text": "new"} | audience)

    gold = {"id": shop.documents["gold"], "groups": ["gold"], "owner": None}
    assert (await put("gold"))["putDocument"]["document"] == gold
    assert (await put("gold", groups=None))["putDocument"]["document"] == gold | {"groups": []}
    assert (await put("ada", owner="ada"))["putDocument"]["document"]["id"] == shop.documents["ada"]
    assert (await put("ada", owner="bob"))["putDocument"]["document"]["id"] not in shop.documents.values()
    assert await put("ada", shop.admin.error_code) == "CONFLICT"
    assert await put("open", shop.admin.error_code, owner="ada") == "CONFLICT"
    for audience in ({"owner": ""}, {"groups": [""]}):
        assert await put("new", shop.admin.error_code, **audience) == "BAD_USER_INPUT"


async def crowded_base(server):
    """The small group's passage is far behind the others', both by words and by meaning."""
    base = await create(server, "createKnowledgeBase", "knowledgeBase", name="Help")
    crowd = "".join(f"# Refunds {number}\nRefunds of money\n" for number in range(400))
    for group, text in [("many", f"{crowd}# Rare\nzebra"), ("few", "Slow refunds. " + "And so on. " * 30)]:
        await create(server, "createDocument", "document", knowledgeBaseId=base, title=group, text=text, groups=[group])
    await all_are(server, base, "READY")
    return base


async def test_a_small_group_gets_its_best_passages_by_words(server, monkeypatch):
    monkeypatch.setattr(search, "_FIRST_CANDIDATES", 10)
    base = await crowded_base(server)
    for query in ("refunds", "zebra refunds"):
        assert await titles(server, base, query, groups=["few"]) == ["few"]
        assert await titles(server, base, query) == []


async def test_a_small_group_gets_its_best_passages_by_meaning(start_server, embeddings):
    server = await start_server(embeddings.config(64))
    assert await titles(server, await crowded_base(server), MONEY_BACK, groups=["few"]) == ["few"]


@pytest.mark.slow
async def test_a_small_group_gets_its_best_passages_with_pgvector(pgvector_url, start_server, embeddings, monkeypatch):
    monkeypatch.setattr(vector_index, "SCANNED_PASSAGES", 100)
    monkeypatch.setattr(indexing, "_POLL_SECONDS", 0.1)
    await sql(pgvector_url, "ALTER DATABASE postgres SET hnsw.max_scan_tuples = 10")
    server = await start_server(embeddings.config(64), database_url=pgvector_url)
    base = await crowded_base(server)

    async def is_found_although_the_index_is_used():
        scans = "SELECT idx_scan FROM pg_stat_user_indexes WHERE indexrelname = 'passage_vectors_nearest_64'"
        return await titles(server, base, MONEY_BACK, groups=["few"]) == ["few"] and await sql(
            pgvector_url, f"{scans} AND idx_scan > 0"
        )

    await eventually(is_found_although_the_index_is_used)
    assert await titles(server, base, MONEY_BACK, groups=["few"]) == ["few"]
    assert set(await titles(server, base, MONEY_BACK, groups=["many"])) == {"many"}
