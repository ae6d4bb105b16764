"""Which spellings find a word, in documents and in messages, and how stored terms follow a change of the rules."""

import re
from pathlib import Path

import pytest

from gql_server.base.search_terms import indexed_terms, query_spellings, word_terms
from gql_server.catalog.knowledge import passages
from gql_server.conversations.sessions import reindexing
from gql_server.testing.waiting import eventually
from tests.support.world import create

FIND = """query($base: ID!, $query: String!) {
    searchKnowledge(knowledgeBaseIds: [$base], query: $query) { text }
    messages(search: $query) { nodes { content } }
}"""


async def store(server, *texts):
    """Stores each as a document and as a message. Returns a search that gives what it finds of either."""
    base = await create(server, "createKnowledgeBase", "knowledgeBase", name="Help")
    session = await create(server, "createSession", "session")
    for text in texts:
        await create(server, "createDocument", "document", knowledgeBaseId=base, title="-", text=text)
        await create(server, "appendMessage", "message", sessionId=session, role="USER", content=text)

    async def find(query):
        found = await server.data(FIND, base=base, query=query)
        return [hit["text"] for hit in found["searchKnowledge"]], [m["content"] for m in found["messages"]["nodes"]]

    return find


async def test_a_word_is_found_with_and_without_its_hyphen(server):
    queries = {
        "A Wi-Fi-enabled kettle": ["wifi", "WiFi", "wi-fi", "wi fi"],
        "Send an email": ["e-mail", "e\u2011mails"],
        "Fehler E\u20104711 im Gerät": ["E4711", "e-4711"],
        "ニュース:COVID-19の影響": ["covid19"],
    }
    find = await store(server, *queries, "Pages 10-20")
    for text, spellings in queries.items():
        for query in spellings:
            documents, messages = await find(query)
            assert (documents[0], messages) == (text, [text]), query
    assert await find("1020") == ([], [])


async def test_names_keep_their_symbols(server):
    c, cpp, sharp = "C, C and more C", "We also teach a little C++17, on Fridays in the café", "Courses in C#."
    net, dotnet = "net net net", "It runs on .NET and elsewhere"
    pad, plus = "notepad notepad", "Open it in Notepad++ first"
    find = await store(server, c, cpp, sharp, net, dotnet, pad, plus)
    for query, text in [("C++", cpp), ("c#", sharp), ("C", c)]:
        assert await find(query) == ([text], [text])
    assert (await find(".NET"))[0] == [dotnet, net]
    assert (await find("notepad++"))[0] == [plus, pad]
    assert (await find("notepad"))[0] == [pad, plus]


@pytest.mark.parametrize("text", ["a+b c++17 g++ f#m A+ abc++ x#", "C++" + "z" * 70])
def test_text_has_the_same_terms_beside_a_letter_that_is_not_ascii(text):
    assert [*word_terms(text), "e"] == list(word_terms(f"{text} é"))


def test_a_long_message_is_not_cut_inside_a_word():
    for padding in range(4090, 4098):
        assert {"wifi", "c++"} <= set(indexed_terms(" " * padding + "Wi-Fi C++"))
    assert query_spellings("1-" * 5000 + "1") == [["1"]]


async def test_stored_terms_are_made_anew_even_of_a_message_that_was_locked(start_server, monkeypatch):
    server = await start_server(worker=False)
    db, text, old_terms = server.backend.db, "Łódź fetchUserProfile Wi-Fi", ["łodz", "fetchuserprofil", "wi", "fi"]
    with monkeypatch.context() as patch:
        patch.setattr(passages, "word_terms", lambda _: old_terms)
        patch.setattr(passages, "inner_terms", lambda _: [])
        find = await store(server, text, text)
    await db.fetch("UPDATE messages SET search_terms = $1", old_terms)
    await db.fetch("UPDATE documents SET terms_version = 1")
    [migration] = (Path(__file__).parents[2] / "migrations").glob("0011_*.sql")
    await db.fetch(re.search(r"INSERT INTO jobs.*?;", migration.read_text(), re.S)[0])
    unchanged = "SELECT version, d.updated_at, b.updated_at, passage_count FROM documents d, knowledge_bases b"
    before = set(await db.fetch(unchanged))

    async def hits():
        return [sum(map(len, await find(query))) for query in ("wi-fi", "Łódź", "lodz", "UserProfile", "wifi")]

    async def hits_are(expected):
        return await hits() == expected

    assert await hits() == [4, 0, 0, 0, 0]
    monkeypatch.setattr(reindexing, "_LOCKED_PAUSE_SECONDS", 0.01)
    async with db.transaction() as tx:
        await tx.connection.execute("SET LOCAL idle_in_transaction_session_timeout = 0")
        await tx.fetch("SELECT FROM messages LIMIT 1 FOR UPDATE")
        await start_server()
        await eventually(lambda: hits_are([4, 3, 3, 3, 3]))
    await eventually(lambda: hits_are([4] * 5))
    assert set(await db.fetch(unchanged)) == before
