import asyncio
import re
from pathlib import Path

from gql_server.base.search_terms import indexed_terms, query_terms
from gql_server.catalog.knowledge.cutting import cut_passages
from tests.support.conversation import Conversation
from tests.support.files import pdf, upload_file
from tests.support.world import create, mutate

PUT = "mutation($input: PutDocumentInput!) { putDocument(input: $input) { document { id title version status } } }"
UPDATE = "mutation($input: UpdateDocumentInput!) { updateDocument(input: $input) { document { version } } }"
SEARCH = """query($base: ID!, $query: String!) {
    searchKnowledge(knowledgeBaseIds: [$base], query: $query) { text heading page document { title } }
}"""
SPELLINGS = {
    "مَرْحَبًا": "مرحبا",
    "שָׁלוֹם": "שלום",
    "Łódź": "lodz",
    "Tromsø": "TROMSO",
    "Đà Nẵng": "da nang",
    "IŞIK": "ışık",  # noqa: RUF001
    "ज़रूर": "जरूर",
    "v2.10.3": "2.10.3",
    "fetchUserProfile": "UserProfile",
    "HTTPServerError": "httpserver",
}


async def search(server, base, query):
    return (await server.data(SEARCH, base=base, query=query))["searchKnowledge"]


def test_spellings_match_and_other_words_do_not():
    for written, typed in SPELLINGS.items():
        assert set(query_terms(typed)) <= set(indexed_terms(written)), written
    for written, other in [("काम", "कम"), ("がき", "かき"), ("ข้าว", "ขาว")]:
        assert not set(query_terms(other)) <= set(indexed_terms(written)), written


def test_passages_know_their_headings():
    text = "\ufeff# A\r\n## B\r\none\r\n```\r\n# comment\r\n```\r\n\r\nC\r\n---\r\ntwo\r\n# D\r\nthree"
    assert [(cut.heading, cut.text.split()[-1]) for cut in cut_passages(text)] == [
        ("A > B", "```"),
        ("A > C", "two"),
        ("D", "three"),
    ]


async def test_a_source_is_replaced_and_an_edit_from_a_stale_copy_conflicts(server):
    base = await create(server, "createKnowledgeBase", "knowledgeBase", name="Help")

    async def put(**input):
        given = {"knowledgeBaseId": base, "source": "fruit.md"} | input
        return (await server.data(PUT, input=given))["putDocument"]["document"]

    first = await put(text="apples")
    assert first == {"id": first["id"], "title": "fruit.md", "version": 1, "status": "READY"}
    assert await put(text="apples") == first
    await create(server, "createDocument", "document", knowledgeBaseId=base, title="t", text="figs", source="fruit.md")
    assert await put(text="pears") == first | {"version": 2}
    assert [hit["text"] for hit in await search(server, base, "apples figs pears")] == ["pears"]
    assert len({made["id"] for made in await asyncio.gather(*(put(source="new", text="new") for _ in range(4)))}) == 1

    edits = ({"id": first["id"], "text": text, "expectedVersion": 2} for text in ("plums", "limes"))
    results = await asyncio.gather(*(server.execute(UPDATE, input=edit) for edit in edits))
    assert [result["errors"][0]["extensions"]["code"] for result in results if "errors" in result] == ["CONFLICT"]

    broken = await upload_file(server, "a.pdf", b"no PDF")
    for input in ({}, {"text": "a", "fileId": broken}, {"fileId": broken}, {"text": "a", "source": " "}):
        given = {"knowledgeBaseId": base, "source": "fruit.md"} | input
        assert await server.error_code(PUT, input=given) == "BAD_USER_INPUT"
    assert len(await search(server, base, "plums limes")) == 1


async def test_the_manual_and_passages_with_pages_and_table_headers(server):
    base = await create(server, "createKnowledgeBase", "knowledgeBase", name="Help")
    file = await upload_file(server, "Kettle.pdf", pdf("Fill it.", "", "Descale it monthly."))
    variables = {
        "knowledgeBaseId": base,
        "fileId": file,
        "messageId": await (await Conversation.start(server)).append("USER", "Hi"),
    }
    variables["agentId"] = (await server.data('{ agent(handle: "default") { id } }'))["agent"]["id"]
    for page in ("knowledge.md", "files.md"):
        for example in re.findall(
            r"```graphql\n(.*?)```", (Path(__file__).parents[2] / "docs" / page).read_text(), re.S
        ):
            await server.data(example, **variables)
    found = {"text": "Descale it monthly.", "heading": None, "page": 3, "document": {"title": "Kettle"}}
    assert await search(server, base, "descale") == [found]

    rows = [f"| part{number} | In stock. Ships soon. |" for number in range(150)]
    text = "\n".join(["# Shop", "## Spares", "| Name | State |", "|---|---|", *rows, "", "Thanks. " * 200])
    await mutate(server, "putDocument", "__typename", knowledgeBaseId=base, source="s", text=text)
    [hit] = await search(server, base, "part97")
    lines = hit["text"].splitlines()
    assert (hit["heading"], lines[:2]) == ("Shop > Spares", ["| Name | State |", "|---|---|"])
    assert rows[97] in lines
    assert set(lines[2:]) <= set(rows)
    assert any("|" not in hit["text"] for hit in await search(server, base, "thanks"))

    for version in ("v3.10.2", "v2.10.3", "v10.3.2"):
        await mutate(server, "putDocument", "__typename", knowledgeBaseId=base, source=version, text=version)
    assert (await search(server, base, "2.10.3"))[0]["text"] == "v2.10.3"
