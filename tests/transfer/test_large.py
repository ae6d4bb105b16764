import threading

from gql_server import search_terms
from tests.support.transfer import download, jsonl, upload
from tests.support.waiting import eventually

SEARCH = "query($search: String) { messages(search: $search) { totalCount } }"


async def test_a_huge_message_is_indexed_whole_and_off_the_event_loop(server, monkeypatch):
    threads, terms = set(), search_terms._terms_by_run

    def watched(text, **options):
        threads.add(threading.current_thread())
        return terms(text, **options)

    # Each word lies across the end of a piece.
    words = [f"word{n}x" for n in range(12)]
    text = "".join(" " * 65_533 + word for word in words)
    with monkeypatch.context() as patch:
        patch.setattr(search_terms, "_terms_by_run", watched)
        assert (await upload(server, jsonl({"role": "assistant", "content": text}))).counts == (1, 0, 0)

        async def is_indexed():
            return not await server.backend.db.fetch("SELECT FROM jobs")

        await eventually(is_indexed)
    assert threads
    assert threading.current_thread() not in threads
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
