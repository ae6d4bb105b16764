"""ChatGPT's, Claude's, ShareGPT's and Nexus's files, and the JSON and zip files that hold them."""

import codecs
import io
import json
import zipfile
from unittest.mock import patch

from hypothesis import given, settings
from hypothesis import strategies as st

from gql_server.conversations.transfer import json_items
from tests.support.conversation import Conversation, reply_to
from tests.support.transfer import download, jsonl, upload

TIME = 1_700_000_000


def zipped(files):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return content.getvalue()


def as_json(value, indent=None):
    return json.dumps(value, indent=indent).encode()


def openai(text):
    return {"messages": [{"role": "user", "content": text}]}


async def stored(server):
    """The session and its messages, of the only session there is."""
    session, *messages, _ = await download(server)
    assert {message["type"] for message in messages} == {"message"}
    return session, messages


def outline(message):
    keys = ("step", "kind", "text", "name", "arguments", "status", "result")
    return [tuple(part[key] for key in keys if part.get(key) not in (None, "")) for part in message["parts"]]


def node(parent, role, content, second=None, name=None, recipient="all", **metadata):
    content = {"content_type": "text", "parts": [content]} if isinstance(content, str) else content
    message = {"author": {"role": role, "name": name}, "content": content, "recipient": recipient, "metadata": metadata}
    return {"parent": parent, "message": message | {"create_time": second and TIME + second}}


CITATION = "\ue200cite\ue202turn0search0\ue201"
LINK = {"matched_text": CITATION, "alt": " ([Yr](https://yr.example))"}
CHATGPT = {
    "title": "Weather",
    "conversation_id": "c1",
    "create_time": TIME + 0.5,
    "current_node": "answer",
    # Not in order, as in real exports.
    "mapping": {
        "edited": node("context", "user", "And in Bergen?", 20),
        "root": {"parent": None, "message": None},
        "hidden": node("root", "system", "", is_visually_hidden_from_conversation=True),
        "context": node("hidden", "user", {"content_type": "user_editable_context", "user_profile": "A sailor"}),
        "question": node(
            "context",
            "user",
            {"content_type": "multimodal_text", "parts": [{"content_type": "image_asset_pointer"}, "In Oslo?"]},
            1,
        ),
        "blank": node("question", "assistant", "", 2),
        "thought": node("blank", "assistant", {"content_type": "thoughts", "thoughts": [{"content": "Look."}]}, 3),
        "recap": node("thought", "assistant", {"content_type": "reasoning_recap", "content": "Thought for 1s"}, 4),
        "call": node("recap", "assistant", {"content_type": "code", "text": "search()"}, 5, recipient="web.run"),
        "page1": node("call", "tool", {"content_type": "tether_quote", "text": "wet\0"}, 6, name="web.run"),
        "page2": node("page1", "tool", "cold", 7, name="web.run"),
        "answer": node("page2", "assistant", f"\ue203Rain.\ue204{CITATION}", 8, content_references=[LINK]),
        "again": node("question", "assistant", "Sun.", 10),
        "reply": node("edited", "assistant", "More rain.", 21),
    },
}


async def test_chatgpt_keeps_branches_tools_and_times_and_the_chat_goes_on(server, model):
    archive = zipped(
        {"user.json": "{}", "x/conversations.json": as_json([CHATGPT]), "__MACOSX/._conversations.json": ""}
    )
    report = await upload(server, archive)
    assert report.counts == (1, 0, 0)
    assert [message.removeprefix("In 'x/conversations.json', item 1: ") for _, message in report.of("warning")] == [
        "A value holds the character U+0000, which cannot be stored, and U+FFFD stands in its place.",
        "Custom instructions and memories were not kept.",
        "Content of type 'image_asset_pointer' was not kept.",
    ]
    session, (question, answer, again, edited, reply) = await stored(server)
    assert (session["title"], session["metadata"]) == ("Weather", {"import": {"format": "chatgpt", "id": "c1"}})
    assert (question["createdAt"][:19], session["activeAt"][:19]) == ("2023-11-14T22:13:21", "2023-11-14T22:13:41")
    assert outline(answer) == [
        (0, "REASONING", "Look."),
        (0, "TOOL_CALL", "web_run", {"input": "search()"}, "SUCCEEDED", "wet\ufffd\n\ncold"),
        (1, "TEXT", "Rain. ([Yr](https://yr.example))"),
    ]
    assert answer["parentId"] == again["parentId"] == again["inReplyToId"] == question["id"]
    assert (edited.get("parentId"), reply["parentId"]) == (None, edited["id"])
    assert await Conversation(server, session["id"]).contents() == ["In Oslo?", "Rain. ([Yr](https://yr.example))"]

    # However it is packed, and whatever else a later export says of it.
    for same in (as_json([CHATGPT], 2), as_json(CHATGPT, 2), jsonl(CHATGPT | {"is_starred": True})):
        assert (await upload(server, same)).counts == (0, 1, 0)

    await reply_to(server, "Thanks", sessionId=session["id"])
    assert [message["role"] for message in model.requests[0].messages][-5:] == [
        *("user", "assistant", "tool", "assistant", "user")
    ]
    await server.data("mutation($id: ID!) { selectMessage(id: $id) { session { id } } }", id=edited["id"])
    assert await Conversation(server, session["id"]).contents() == ["And in Bergen?", "More rain."]


async def test_claude_keeps_branches_tools_and_the_text_of_attachments(server):
    def said(id, parent, sender, *content, **more):
        time = f"2025-01-01T10:00:0{id}Z"
        return {
            "uuid": id,
            "parent_message_uuid": parent,
            "sender": sender,
            "created_at": time,
            "content": content,
        } | more

    def text(text):
        return {"type": "text", "text": text}

    attached = {
        "attachments": [{"file_name": "a.txt", "extracted_content": "Ten"}],
        "files": [{"file_name": "a.txt"}, {"file_name": "b.png"}],
    }
    messages = [
        said("1", "00000000-0000-4000-8000-000000000000", "human", text("Sum it"), **attached),
        said("2", "1", "assistant", text="Nine."),
        said(
            *("3", "1", "assistant"),
            {"type": "thinking", "thinking": "Add."},
            {"type": "tool_use", "name": "repl", "input": {"code": "10"}},
            {"type": "tool_result", "name": "repl", "content": [text("no")], "is_error": True},
            text("Ten."),
            text="This block is not supported on your current device yet.",
        ),
    ]
    report = await upload(server, as_json([{"uuid": "c", "name": "", "chat_messages": messages}]))
    assert report.of("warning") == [(1, "In item 1: An attached file was not kept.")]
    session, (question, first, second) = await stored(server)
    assert await Conversation(server, session["id"]).contents() == ["Sum it\n\n[Attached: a.txt]\nTen", "Ten."]
    assert (first["parentId"], outline(first)) == (question["id"], [(0, "TEXT", "Nine.")])
    assert outline(second)[:2] == [(0, "REASONING", "Add."), (0, "TOOL_CALL", "repl", {"code": "10"}, "FAILED", "no")]

    older = [{"uuid": str(n), "sender": ("human", "assistant")[n % 2], "text": str(n)} for n in range(3)]
    older[2] |= {"text": "", "content": [{"type": "voice_note", "transcript": "2"}], "files": ["note.m4a"]}
    await upload(server, as_json([{"chat_messages": older}, {"chat_messages": []}]), owner="bob")
    [chat] = await download(server, format="openai", owner="bob")
    assert [message["content"] for message in chat["messages"]] == ["0", "1", "2"]


async def test_sharegpt_with_its_tool_turns(server):
    turns = [
        ("Human", "Time?"),
        ("function_call", '{"name": "clock", "arguments": {"zone": "UTC"}}'),
        ("observation", "12:00"),
        ("gpt", "Noon."),
        ("gpt", "Anything else?"),
    ]
    chat = {
        "id": 7,
        "system": "Be brief.",
        "tools": "[{}]",
        "conversations": [{"from": a, "value": b} for a, b in turns],
    }
    report = await upload(server, as_json([chat, {"conversations": [{"from": "narrator", "value": "x"}]}], 1))
    assert report.of("warning") == [(2, "In item 1: The conversation's 'tools' was not kept.")]
    [(line, error)] = report.of("error")
    assert (line, error[:38]) == (29, "In item 2: Turn 1 is from 'narrator', ")
    session, messages = await stored(server)
    assert (session["title"], [message["role"] for message in messages[:2]]) == ("Time?", ["SYSTEM", "USER"])
    assert [outline(message) for message in messages[2:]] == [
        [(0, "TOOL_CALL", "clock", {"zone": "UTC"}, "SUCCEEDED", "12:00"), (1, "TEXT", "Noon.")],
        [(0, "TEXT", "Anything else?")],
    ]


async def test_a_nexus_log_is_replayed_across_its_shards(start_server):
    server = await start_server({"limits": {"import_line_bytes": 2000}})

    def event(type, conversation="c", message=None, **data):
        ids = {"conversationId": conversation, "messageId": message}
        return {"id": "e", "type": type, "deviceId": "d", "timestamp": TIME * 1000, "data": data} | ids

    call = {"id": "t", "function": {"name": "read", "arguments": '{"a": 1}'}, "result": {"n": 2}, "success": True}
    first = [
        {"type": "metadata", "data": {"id": "c", "title": "New chat", "created": TIME * 1000, "vault": "v"}},
        event("message", id="a", role="assistant", content="", state="draft", sequenceNumber=1),
        event("message", "gone", id="x", role="user", content="secret"),
        event("message", id="q", role="user", content="Read it", sequenceNumber=0),
        *(event("message_updated", message="a", content="T" * n) for n in range(200)),
    ]
    second = [
        event("message_updated", message="a", content="Two.", state="complete", tool_calls=[call]),
        event("message_updated", message="a", alternatives=[{"id": "b", "content": "One", "state": "aborted"}]),
        event("message", id="typo", role="user", content="oops", sequenceNumber=2),
        event("message_deleted", message="typo"),
        event("conversation_updated", title="Notes"),
        event("conversation_deleted", "gone"),
    ]
    files = {f"data/conversations/c/shard-00000{n}.jsonl": jsonl(*lines) for n, lines in ((2, second), (1, first))}
    report = await upload(server, zipped(files | {"data/tasks/t/shard-000001.jsonl": b'{"type": "task_created"}'}))
    assert report.counts == (1, 0, 0)
    [(line, warning)] = report.of("warning")
    assert (line, "shard-000001.jsonl': The conversation was deleted" in warning) == (3, True)
    session, messages = await stored(server)
    assert (session["title"], session["createdAt"][:10]) == ("Notes", "2023-11-14")
    assert await Conversation(server, session["id"]).contents() == ["Read it", "Two."]
    assert {message["state"]: outline(message) for message in messages[1:]} == {
        "COMPLETE": [(0, "TOOL_CALL", "read", {"a": 1}, "SUCCEEDED", {"n": 2}), (1, "TEXT", "Two.")],
        "ABORTED": [(0, "TEXT", "One")],
    }
    assert (await upload(server, jsonl(*first, *second))).counts == (0, 1, 0)
    assert (await upload(server, jsonl(*first[:2], b"{", *second))).counts == (0, 0, 1)
    many = [event("message", id=str(n), role="user", content="x" * 100) for n in range(20)]
    assert "import_line_bytes" in (await upload(server, jsonl(*many))).of("error")[0][1]


async def test_a_json_array_reads_as_its_lines_would(start_server):
    server = await start_server({"limits": {"import_line_bytes": 300}})
    chats = [openai('a "]}, \\'), openai("b"), openai("x" * 300), openai("c")]
    assert (await upload(server, jsonl(*chats))).counts == (3, 0, 1)
    pretty = as_json(chats, 2)
    for content in (
        as_json(chats),
        pretty,
        codecs.BOM_UTF8 + pretty.replace(b"\n", b"\r\n"),
        zipped({"a.JSON": pretty}),
    ):
        assert (await upload(server, content)).counts == (0, 3, 1)
    assert (await upload(server, pretty.replace(b'"b"', b"b"))).of("error")[0][0] == 10
    for cut in (pretty[:-2], pretty[:-20]):
        assert (await upload(server, cut)).counts[2] == 2
    assert (await upload(server, b"[ ]")).counts == (0, 0, 1)

    # Bare messages are one conversation for each file.
    files = {name: as_json([{"role": "user", "content": name}] * 2, 2) for name in ("1.json", "2.json")}
    assert (await upload(server, zipped(files))).counts == (2, 0, 0)


async def test_a_file_that_cannot_be_read_gets_one_error(start_server, cli, database_url, tmp_path):
    server = await start_server({"limits": {"import_bytes": 100_000}})
    circle = {"mapping": {"a": node("b", "user", "1"), "b": node("a", "user", "2")}}
    kinds = "An import reads OpenAI chats, ShareGPT, the exports of ChatGPT, Claude"
    for content, cause in [
        (b"role,content\n" + b"user,Hi\n" * 500, kinds),
        (as_json([{"instruction": "Hi", "output": "Hello"}] * 500, 2), kinds),
        (as_json({"data": [openai("Hi")] * 50}, 2), kinds),
        (jsonl(*[openai("Hi")] * 5).decode().encode("utf-16"), "not UTF-8"),
        (zipped({"chat.html": "<p>"}), kinds),
        (zipped({"conversations.json": as_json([CHATGPT])})[:-30], "damaged, cut short"),
        (zipped({"conversations.json": b" " * 100_001}), "limits.import_bytes"),
        (as_json([circle]), "in a circle"),
        (as_json([{"chat_messages": [{"uuid": "1", "sender": "robot"}]}]), "chat_messages.0.sender"),
    ]:
        report = await upload(server, content)
        [(_, error)] = report.of("error")
        assert (report.counts, cause in error) == ((0, 0, 1), True), error

    archive = zipped({"conversations-000.json": as_json([CHATGPT]), "conversations-001.json": as_json([circle])})
    (tmp_path / "export.zip").write_bytes(archive)
    result = await cli("import", "export.zip", "--database-url", database_url)
    assert "error: line 1: In 'conversations-001.json', item 1: The parents" in result.stderr
    assert result.stdout == "Conversations: 1 imported, 0 already there, 1 left out. Messages: 5 imported.\n"
    response = await server.http.post("/import", content=archive, headers={"Content-Type": "application/zip"})
    assert json.loads(response.content.splitlines()[-1])["skipped"] == 1


TRICKY = st.text('"\\[]{},\né', max_size=6)
VALUES = st.recursive(
    TRICKY | st.integers(), lambda inner: st.lists(inner) | st.dictionaries(TRICKY, inner), max_leaves=6
)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.dictionaries(TRICKY, VALUES, max_size=2), max_size=3), st.integers(1, 9), st.sampled_from([None, 1]))
def test_items_are_found_wherever_a_chunk_ends(values, chunk_bytes, indent):
    content = json.dumps(values, indent=indent, ensure_ascii=False).encode()
    with patch.object(json_items, "_CHUNK_BYTES", chunk_bytes):
        items = list(json_items.find_items(io.BytesIO(content), 0, len(content)))
    assert [json.loads(content[item.offset : item.offset + item.size]) for item in items] == values
    assert [item.line for item in items] == [content.count(b"\n", 0, item.offset) + 1 for item in items]
