import asyncio
import json
import math
import random
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gql_server.base.scope import Scope
from gql_server.catalog.knowledge import search, store
from gql_server.catalog.knowledge.cutting import PASSAGE_CHARACTERS, cut_passages
from gql_server.testing.model import ToolCall
from tests.support.conversation import reply_to
from tests.support.world import create, mutate

SEARCH = """query($ids: [ID!]!, $query: String!) {
    searchKnowledge(knowledgeBaseIds: $ids, query: $query) { text document { title } }
}"""
ARTICLES = {
    "Refunds": "The money for a returned order is refunded to the card within five days.",
    "Shipping": "An order is shipped from Oslo, and the parcel arrives in a week.",
    "Café": "Die Öffnungszeiten: täglich ab acht.",
    "返品": "商品の返品は三十日以内に受け付けます。",
    "Доставка": "Посылка приходит через неделю.",
}
PIECES = ["word ", "。", ". ", "\n", "\r\n\r\n", "字", " ", "\n# h", "\n```", "\n|a|\n|-|", "\f"]


@pytest.fixture
async def base(server):
    return await create(server, "createKnowledgeBase", "knowledgeBase", name="Help")


async def add(server, base, title, text):
    return await create(server, "createDocument", "document", knowledgeBaseId=base, title=title, text=text)


async def titles(server, base, query):
    found = (await server.data(SEARCH, ids=[base], query=query))["searchKnowledge"]
    return [passage["document"]["title"] for passage in found]


async def test_questions_find_their_documents_in_any_script(server, base):
    for title, text in ARTICLES.items():
        await add(server, base, title, text)
    assert await titles(server, base, "How do I get a refund for my order?") == ["Refunds", "Shipping"]
    for query, title in [
        ("CAFE", "Café"),
        ("offnungszeiten", "Café"),
        ("返品できますか", "返品"),
        ("посылка", "Доставка"),
    ]:
        assert await titles(server, base, query) == [title]
    for query in ("", "'%_ & | ! :*", "zebra " * 50_000):
        assert await titles(server, base, query) == []


async def test_the_passage_with_the_answer_is_given(server, base):
    filler = "😀 Nothing of note happens in this paragraph. " * 20
    answer = "The gate code is 4711. " + filler.strip()
    await add(server, base, "Manual", "\r\n\r\n".join([filler] * 60 + [answer] + [filler] * 5))
    found = (await server.data(SEARCH, ids=[base], query="what is the gate code"))["searchKnowledge"]
    assert found[0]["text"] == answer


async def test_edits_and_deletions_reach_the_index(server, base):
    id = await add(server, base, "Fruit", "apples")
    await asyncio.gather(*(mutate(server, "updateDocument", "__typename", id=id, text=f"pears {n}") for n in range(5)))
    assert (await titles(server, base, "apple"), await titles(server, base, "pear")) == ([], ["Fruit"])
    edited = await mutate(server, "updateDocument", "document { title source }", id=id, title="Orchard", source="s")
    assert edited["document"] == {"title": "Orchard", "source": "s"}
    assert (await titles(server, base, "fruit"), await titles(server, base, "orchard")) == ([], ["Orchard"])
    await server.data("mutation($id: ID!) { deleteDocument(id: $id) { deletedId } }", id=id)
    assert await titles(server, base, "pear") == []
    left = """SELECT document_count, passage_count, term_count, (SELECT count(*) FROM knowledge_terms)
              FROM knowledge_bases"""
    assert tuple((await server.backend.db.fetch(left))[0]) == (0, 0, 0, 0)


async def test_bases_and_documents_are_nodes_and_page(server, base):
    ids = [await add(server, base, title, text) for title, text in ARTICLES.items()]
    await mutate(server, "updateKnowledgeBase", "__typename", id=base, description="Answers")
    query = """query($id: ID!, $after: String) { node(id: $id) { ... on KnowledgeBase { name description documentCount
        documents(first: 3, after: $after) { nodes { id } pageInfo { endCursor } } } } }"""
    first = (await server.data(query, id=base))["node"]
    second = (await server.data(query, id=base, after=first["documents"]["pageInfo"]["endCursor"]))["node"]
    assert (first["name"], first["description"], first["documentCount"]) == ("Help", "Answers", 5)
    assert [node["id"] for page in (first, second) for node in page["documents"]["nodes"]] == ids
    document = await server.data(
        "query($id: ID!) { node(id: $id) { ... on Document { knowledgeBase { id } } } }", id=ids[0]
    )
    assert document["node"]["knowledgeBase"]["id"] == base


async def test_bad_input_names_its_field(start_server):
    server = await start_server({"limits": {"document_bytes": 10}})
    base = await create(server, "createKnowledgeBase", "knowledgeBase", name="Help")
    mutation = "mutation($input: CreateDocumentInput!) { createDocument(input: $input) { __typename } }"
    for field, value, code in [
        ("title", " ", "BAD_USER_INPUT"),
        ("title", "x" * 501, "LIMIT_EXCEEDED"),
        ("text", "", "BAD_USER_INPUT"),
        ("text", "é" * 6, "LIMIT_EXCEEDED"),
        ("knowledgeBaseId", "00000000-0000-4000-8000-000000000000", "NOT_FOUND"),
    ]:
        error = await server.error(mutation, input={"knowledgeBaseId": base, "title": "t", "text": "t", field: value})
        assert error["extensions"] == {"code": code, "field": field}


async def test_an_agent_searches_only_its_bases_until_they_are_deleted(server, model, base):
    other = await create(server, "createKnowledgeBase", "knowledgeBase", name="Other")
    await add(server, base, "Ours", "The code is 4711.")
    await add(server, other, "Theirs", "The code is 9999.")
    agent = await create(
        server, "createAgent", "agent", handle="help", name="Help", model="lab:scripted", knowledgeBaseIds=[base]
    )
    model.reply(ToolCall("search_knowledge", {"query": "code"}))
    await reply_to(server, "What is the code?", agentId=agent)
    assert [hit["title"] for hit in json.loads(model.requests[1].messages[-1]["content"])] == ["Ours"]

    await server.data("mutation($id: ID!) { deleteKnowledgeBase(id: $id) { deletedId } }", id=base)
    await reply_to(server, "And now?", agentId=agent)
    assert model.requests[2].tool_names == []
    assert await server.error_code(SEARCH, ids=[base], query="code") == "NOT_FOUND"
    assert await server.backend.db.fetchval("SELECT count(*) FROM passages") == 1


async def test_pruned_search_gives_the_scores_of_plain_bm25(backend, monkeypatch):
    monkeypatch.setattr(search, "_FIRST_CANDIDATES", 3)
    rng, scope, words = random.Random(1), Scope.admin("acme"), [f"w{n}" for n in range(60)]
    bases = [(await store.create_knowledge_base(backend.db, scope, name)).id for name in "ab"]
    texts = [rng.choices(words, range(1, 61), k=rng.randint(2, 20)) for _ in range(120)]
    for text in texts:
        await store.create_document(backend.db, scope, backend.config.limits, rng.choice(bases), "-", " ".join(text))
    holding, average = Counter(word for text in texts for word in set(text)), sum(map(len, texts)) / len(texts)
    assert max(holding.values()) <= len(texts) / 2

    def bm25(text, word):
        weight = math.log(1 + (len(texts) - holding[word] + 0.5) / (holding[word] + 0.5))
        return weight * text.count(word) * 2.2 / (text.count(word) + 1.2 * (0.25 + 0.75 * len(text) / average))

    for _ in range(40):
        query = rng.sample(words, rng.randint(1, 6))
        scores = sorted(filter(None, (sum(bm25(text, word) for word in query) for text in texts)), reverse=True)
        found = await search.search_passages(backend.db, "acme", bases, " ".join(query), 5)
        assert [passage.score for passage in found] == pytest.approx(scores[:5])
    assert await search.search_passages(backend.db, "other", bases, "w50", 5) == []


@settings(derandomize=True, max_examples=50, deadline=None, database=None)
@given(st.lists(st.tuples(st.sampled_from(PIECES), st.integers(1, 900))))
def test_passages_hold_all_of_the_text(runs):
    text = "".join(piece * count for piece, count in runs)
    passages = [(cut.start, cut.text) for cut in cut_passages(text)]
    assert all(
        text.startswith(passage, start) and 0 < len(passage) <= PASSAGE_CHARACTERS for start, passage in passages
    )
    assert "".join("".join(passage for _, passage in passages).split()) == "".join(text.split())
