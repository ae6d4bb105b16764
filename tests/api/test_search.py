import json
from itertools import product

from gql_server.base.scope import Scope
from gql_server.base.search_terms import indexed_terms, query_terms
from gql_server.conversations.sessions.listing import list_messages
from gql_server.storage.db.paging import Window, read_pages
from tests.api.explaining import Explaining
from tests.api.seeding import ids
from tests.api.test_paging import Pager, by_age
from tests.support.world import create, mutate

TEXTS = {
    "english": "The Deployments were running late",
    "french": "Où est le CAFÉ ?",
    "russian": "Привет, Мир",
    "arabic": "مرحبا بالعالم",
    "hindi": "नमस्ते दुनिया",
    "chinese": "我们明天去北京开会",
    "japanese": "東京でラーメンを食べました",
    "korean": "서울에서 만나요",
    "thai": "ฉันชอบกินข้าว",
    "code": "it's 100% done: foo_bar(a & b) \\ {x,y} NULL 🎉",
}
FOUND_BY = {
    "english": ["deployment", "RUNS late", '"late" -the', "late & (running:*", "'late'"],
    "french": ["cafe", "café", "cafe\u0301"],
    "russian": ["мир"],
    "arabic": ["مرحبا"],
    "hindi": ["दुनिया"],
    "chinese": ["北京", "明天 开会", "们"],
    "japanese": ["ラーメン", "東京", "ﾗｰﾒﾝ"],
    "korean": ["서울"],
    "thai": ["ข้าว"],
    "code": ["100%", "it's", "foo_bar(", "{x,y}", "NULL", "🎉", "a & b \\"],
    None: [
        "",
        " ",
        "%",
        "_",
        "'",
        '"',
        "\\",
        "{}",
        "$1",
        "!|&",
        "late cafe",
        "京北",
        "'; DROP TABLE messages; --",
        "x" * 9999,
    ],
}


async def search(client, text):
    query = "query($text: String) { messages(search: $text) { totalCount nodes { content } } }"
    found = (await client.data(query, text=text))["messages"]
    assert found["totalCount"] == len(found["nodes"])
    return [node["content"] for node in found["nodes"]]


async def test_any_script_and_any_typed_text(api):
    session = await create(api, "createSession", "session")
    for text in TEXTS.values():
        await create(api, "appendMessage", "message", sessionId=session, role="USER", content=text)
    for name, searches in FOUND_BY.items():
        for text in searches:
            assert await search(api, text) == ([TEXTS[name]] if name else []), text


async def test_edits_and_deletions_reach_the_index(api):
    session = await create(api, "createSession", "session")
    id = await create(api, "appendMessage", "message", sessionId=session, role="USER", content="apples")
    await mutate(api, "updateMessage", "message { id }", id=id, content="pears")
    assert (await search(api, "apple"), await search(api, "pear")) == ([], ["pears"])
    await api.data("mutation($id: ID!) { deleteMessage(id: $id) { deletedId } }", id=id)
    assert await search(api, "pear") == []


async def test_matches_near_and_far_page_as_one_list(api, seed):
    session = seed.session()
    rows = [seed.message(session, "needle" if number % 400 < 3 else "hay") for number in range(1300)]
    await seed.save()
    needles = [row for row in rows if row.content == "needle"]
    await Pager(api, "messages", search='"needle"').check(by_age(needles, "placed_at"), size=2)
    await Pager(api, "messages", search='"needle"', sessionId=json.dumps(session.id)).check(ids(needles), size=2)


async def test_rare_and_common_words_read_few_rows(api, seed):
    session = seed.session()
    seed.message(session, "common")
    await seed.save()
    db = api.backend.db
    await db.fetch(
        """INSERT INTO messages SELECT copy.* FROM messages, generate_series(2, 20000) n,
           jsonb_populate_record(messages, jsonb_build_object(
               'id', gen_random_uuid(), 'sequence', n, 'search_terms', ARRAY['common', 'word' || n],
               'placed_at', placed_at + n * interval '1 second')) copy"""
    )
    await db.fetch("VACUUM ANALYZE messages")

    scope, reader = Scope("default", "ada", is_admin=False), Explaining(db)
    searches = [("common", 10), ("word19999", 1), ("common word19999", 1), ("absent", 0)]
    for parent, (text, count) in product(["", session.id], searches):
        listing = list_messages(scope, None, None, None, text, in_session=bool(parent))
        pages = await read_pages(reader, scope, [parent], listing, Window(10))
        assert len(pages[parent].rows) == count
        assert reader.rows_read < 1500, text


def test_ascii_text_gives_the_same_terms_alone_as_beside_other_scripts():
    text = "".join(map(chr, range(1, 128))) + " Deployments snake_case 3.14 " + "x" * 100
    assert sorted([*indexed_terms(text), "я"]) == sorted(indexed_terms(f"{text} я"))


def test_a_long_text_loses_no_term_where_it_is_cut():
    unspaced, words = "".join(map(chr, range(0x4E00, 0x9FA5))), [f"{n}" * 9 for n in range(3_000)]
    assert set(indexed_terms(unspaced)) == {*unspaced, *query_terms(unspaced)}
    assert set(indexed_terms("-".join(words))) == set(words)
