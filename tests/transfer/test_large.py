import asyncio

from gql_server.base import pacing, search_terms
from gql_server.testing.waiting import eventually
from tests.support.transfer import download, jsonl, upload

SEARCH = "query($search: String) { messages(search: $search) { totalCount } }"


async def test_a_huge_message_is_indexed_whole_with_pauses_for_other_callers(server, monkeypatch):
    read_since_pause, longest, terms = 0, 0, search_terms._terms_by_run
    monkeypatch.setattr(pacing, "_SLICE_SECONDS", 0)

    def paused():
        nonlocal read_since_pause
        read_since_pause = 0

    def watched(text, **options):
        nonlocal read_since_pause, longest
        read_since_pause += len(text)
        longest = max(longest, read_since_pause)
        asyncio.get_running_loop().call_soon(paused)
        return terms(text, **options)

    # Each word lies across the end of a piece.
    words = [f"word{n}x" for n in range(12)]
    text = "".join("-a" * 2_046 + "-" + word for word in words)
    with monkeypatch.context() as patch:
        patch.setattr(search_terms, "_terms_by_run", watched)
        assert (await upload(server, jsonl({"role": "assistant", "content": text}))).counts == (1, 0, 0)

        async def is_indexed():
            return not await server.backend.db.fetch("SELECT FROM jobs")

        await eventually(is_indexed)
    assert 0 < longest < len(text) / 4
    assert await server.data(SEARCH, search=" ".join(words)) == {"messages": {"totalCount": 1}}


async def test_a_message_of_very_many_parts_goes_through_both_formats(server):
    message = {"role": "assistant", "content": [{"type": "text", "text": str(n)} for n in range(2_500)]}
    await upload(server, jsonl(message))
    lines = await download(server)
    await server.data("mutation($id: ID!) { deleteSession(id: $id) { deletedId } }", id=lines[0]["id"])
    assert (await upload(server, jsonl(*lines))).counts == (1, 0, 0)
    assert await download(server, format="openai") == [{"messages": [message]}]


async def test_deep_nesting_in_any_key_fails_only_its_own_conversation(server):
    keys = [b"conversation_id", b"session_id", b"content", b"name", b"tool_calls", b"type", b"messages", b"other"]
    for key in keys:
        line = b'{"role": "user", "content": "Hi", "%b": %b}' % (key, b"[" * 1_020 + b"]" * 1_020)
        report = await upload(server, jsonl(line, {"messages": [{"role": "user", "content": key.decode()}]}))
        assert report.counts == (1, 0, 1), key
