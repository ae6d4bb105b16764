import codecs
import json

import pytest
from openai.types.chat import ChatCompletionMessageParam
from pydantic import TypeAdapter

from gql_server.base.large_json import LARGE
from gql_server.testing.model import Reasoning
from tests.support.conversation import Conversation, mutate, reply_to
from tests.support.files import upload_file
from tests.support.transfer import download, jsonl, upload
from tests.support.world import create

SDK_MESSAGE = TypeAdapter(ChatCompletionMessageParam)


def said(role, content, **more):
    return {"role": role, "content": content, **more}


def call(id, arguments='{"city":"Oslo"}'):
    return {"id": id, "type": "function", "function": {"name": "weather", "arguments": arguments}}


def chat(*texts):
    return {"messages": [said(("user", "assistant")[n % 2], text) for n, text in enumerate(texts)]}


WITH_TOOLS = [
    said("developer", "Be brief."),
    said("user", [{"type": "text", "text": "Weather "}, {"type": "text", "text": "in 東京?"}], name="ada"),
    said("assistant", None, tool_calls=[call("a"), call("b", "{broken")]),
    said("tool", "rain", tool_call_id="a"),
    said("tool", '{"error": 1}', tool_call_id="b"),
    said("assistant", "Rain. 🌧\u2028"),
    said("user", "And tomorrow?"),
    said("assistant", "Looking.", tool_calls=[call("a")]),
]


def assert_valid_for_sdk(messages):
    for message in messages:
        # Lists in the SDK's types are checked only as they are read, and unknown keys are dropped.
        checked = SDK_MESSAGE.validate_python(message, strict=False)
        read = {key: value if isinstance(value, str | None) else list(value) for key, value in checked.items()}
        assert read == message


async def session_ids(client):
    return [node["id"] for node in (await client.data("{ sessions { nodes { id } } }"))["sessions"]["nodes"]][::-1]


@pytest.mark.parametrize("content", [jsonl({"messages": WITH_TOOLS}), jsonl(*WITH_TOOLS), jsonl(WITH_TOOLS)])
async def test_both_layouts_round_trip_and_import_once(server, content):
    report = await upload(server, content)
    assert report.counts == (1, 0, 0)
    assert report.of("warning") == []
    assert (await upload(server, content)).counts == (0, 1, 0)

    [id] = await session_ids(server)
    assert await download(server, format="openai") == [{"messages": WITH_TOOLS}]
    assert await download(server, format="openai-messages", session=id) == WITH_TOOLS
    assert_valid_for_sdk(WITH_TOOLS)
    selection = """title messageCount lastMessage { content }
        messages { nodes { role parts { ... on ToolCallPart { arguments status result } } } }"""
    session = (await server.data(f"query($id: ID!) {{ session(id: $id) {{ {selection} }} }}", id=id))["session"]
    assert (session["title"], session["messageCount"]) == ("Weather in 東京?", 4)
    assert session["lastMessage"] == {"content": "Looking."}
    assert session["messages"]["nodes"][2]["parts"] == [
        {"arguments": {"city": "Oslo"}, "status": "SUCCEEDED", "result": "rain"},
        {"arguments": "{broken", "status": "SUCCEEDED", "result": '{"error": 1}'},
        {},
    ]


async def test_lists_hear_of_an_import_and_the_conversation_goes_on(server, model):
    replies = await server.subscribe("subscription { agentMessage(roles: [USER, ASSISTANT]) { message { content } } }")
    listed = await server.subscribe("subscription { sessionListEvents { session { id messageCount } } }")
    await upload(server, jsonl(chat("I am Ada", "Hello Ada")))
    session = (await listed.next())["session"]
    assert session["messageCount"] == 2

    model.reply(Reasoning("easy"), "Ada")
    assert await reply_to(server, "Who am I?", sessionId=session["id"]) == "Ada"
    assert [message["content"] for message in model.requests[0].messages][-3:] == ["I am Ada", "Hello Ada", "Who am I?"]
    assert (await replies.next())["message"]["content"] == "Who am I?"
    everything = (await server.data("{ messages { nodes { content } } }"))["messages"]["nodes"]
    assert [message["content"] for message in everything] == ["I am Ada", "Hello Ada", "Who am I?", "Ada"]
    assert (await server.data('{ messages(search: "hello") { totalCount } }'))["messages"]["totalCount"] == 1


async def test_a_file_reads_the_same_however_it_was_saved(server):
    lines = [chat("één", "two"), chat("same"), chat("same")]
    assert (await upload(server, jsonl(*lines))).counts == (3, 0, 0)
    resaved = "\r\n \r\n".join(json.dumps(line, ensure_ascii=False, separators=(" ,", " :")) for line in lines)
    assert (await upload(server, codecs.BOM_UTF8 + resaved.encode())).counts == (0, 3, 0)
    assert (await upload(server, jsonl(*lines, chat("more")))).counts == (1, 3, 0)
    assert (await upload(server, jsonl(*lines), owner="bob")).counts == (3, 0, 0)


async def test_a_line_that_is_read_in_pieces_is_the_same_conversation(server):
    line = chat("één", "two") | {"metadata": {"b": [1.5, None], "a": "x"}}
    assert (await upload(server, jsonl(line))).counts == (1, 0, 0)
    padded = json.dumps(line, sort_keys=True).replace("{", "{" + " " * LARGE, 1)
    assert (await upload(server, padded.encode())).counts == (0, 1, 0)


async def test_each_bad_line_is_named_and_leaves_nothing(start_server):
    server = await start_server({"limits": {"import_line_bytes": 3000, "message_bytes": 100}})
    fine = said("user", "fine")
    faults = [
        (b'{"messages": [', "not JSON"),
        (b"42", 'object with "messages"'),
        (b'{"messages": [{"role": "user", "content": "caf\xe9"}]}', "not UTF-8"),
        (b'{"messages": [{"role": "user", "content": "\\ud800"}]}', "surrogate"),
        (b'{"messages": [{"role": "user", "content": NaN}]}', "not JSON"),
        (b'{"messages": [' + b"[" * 500 + b"]" * 500 + b"]}", "nested"),
        ({"messages": []}, "at least one"),
        ({"messages": [fine, "text"]}, "messages.1: Input should be a JSON object"),
        ({"messages": [fine, said("robot", "x")]}, "messages.1.role"),
        ({"messages": [fine, said("user", None)]}, "needs content"),
        ({"messages": [fine, said("user", 5)]}, "messages.1.content"),
        ({"messages": [fine, said("user", [{"type": "text"}])]}, "has no text"),
        ({"messages": [fine, said("user", "\0")]}, "U+0000"),
        ({"messages": [fine, said("user", "x", tool_calls=[call("a")])]}, "Only an assistant"),
        ({"messages": [fine, said("assistant", None, tool_calls=[{"id": "a"}])]}, "has no function"),
        ({"messages": [fine, said("tool", "x")]}, "tool_call_id"),
        ({"messages": [fine], "title": "x" * 600}, "title"),
        (chat("fine", "fine", "x" * 101), "the limit is 100"),
        (chat("x" * 3000), "import_line_bytes"),
    ]
    report = await upload(server, jsonl(chat("first"), *(line for line, _ in faults), chat("last")))
    assert report.counts == (2, 0, len(faults))
    for number, ((line, message), (_, cause)) in enumerate(zip(report.of("error"), faults, strict=True), 2):
        assert line == number
        assert cause in message
    assert await download(server, format="openai") == [chat("first"), chat("last")]


@pytest.mark.parametrize(("place", "bad"), [(0, b"{"), (700, b"{"), (1000, b"{"), (1000, said("robot", "x"))])
async def test_a_bad_line_takes_all_of_a_long_conversation_with_it(server, place, bad):
    lines = [said("user", f"message {n}") for n in range(1000)]
    report = await upload(server, jsonl(*lines[:place], bad, *lines[place:]))
    assert report.counts == (0, 0, 1)
    assert report.of("error")[0][0] == place + 1
    assert await server.backend.db.fetchval("SELECT count(*) FROM messages") == 0


async def test_message_lines_are_grouped_by_their_conversation(server):
    lines = [said("user", f"{name}{n}", conversation_id=name) for n in range(2) for name in "ab"]
    assert (await upload(server, jsonl(*lines))).counts == (2, 0, 0)
    assert [await Conversation(server, id).contents() for id in await session_ids(server)] == [
        ["a0", "a1"],
        ["b0", "b1"],
    ]
    # The broken line may be of either neighbour.
    c, d, e = (said("user", name, conversation_id=name) for name in "cde")
    assert (await upload(server, jsonl(c, b"{", d, e))).counts == (1, 0, 2)


async def test_what_cannot_be_kept_is_reported(server):
    image = {"type": "image_url", "image_url": {"url": "data:,"}}
    messages = [
        said("user", [image, {"type": "text", "text": "What is it?"}, image]),
        said("tool", "stray", tool_call_id="x"),
        said("assistant", None, refusal="No.", weight=0, audio=None, annotations=[]),
    ]
    report = await upload(server, jsonl(b"", {"messages": messages, "tools": [{"type": "function"}]}))
    assert report.of("warning") == [
        (2, "The conversation's 'tools' was not kept."),
        (2, "A content part of type 'image_url' was not kept: only text is (2 times in this conversation)."),
        (2, "A tool's result was not kept: the message before it has no such open call."),
        (2, "A message's 'weight' was not kept."),
    ]
    assert await download(server, format="openai") == [chat("What is it?", "No.")]


async def test_older_function_calls_and_very_long_answers_are_kept(server):
    steps = [
        message
        for n in range(120)
        for message in (
            said("assistant", None, function_call={"name": "count", "arguments": "{}"}),
            said("function", str(n), name="count"),
        )
    ]
    report = await upload(server, jsonl(said("User", "Count"), *steps))
    assert (report.lines[-1]["messages"], report.of("warning")) == (4, [])
    [exported] = await download(server, format="openai")
    assert [message["content"] for message in exported["messages"][2::2]] == [str(n) for n in range(120)]
    assert_valid_for_sdk(exported["messages"])


async def test_an_export_answers_every_call_and_holds_only_what_was_said(server):
    id = await create(server, "createSession", "session")
    await create(server, "createSession", "session")
    parts = [
        {"reasoning": "hm"},
        {"toolCall": {"toolCallId": "a", "name": "look", "result": {"found": 1}}},
        {"toolCall": {"toolCallId": "b", "name": "look"}},
        {"text": "Found."},
    ]
    for message in (
        {"role": "USER", "content": "Look", "metadata": {"openai": {"name": 5, "role": "developer"}}},
        {"role": "ASSISTANT", "parts": parts, "metadata": ["no object"]},
        {"role": "ASSISTANT", "content": "failed", "state": "INVALID"},
    ):
        await create(server, "appendMessage", "message", sessionId=id, **message)
    await mutate(server, "takeOverSession", id)
    label = await upload_file(server, "label.txt", b"To Oslo")
    await create(server, "appendMessage", "message", sessionId=id, role="ASSISTANT", fileIds=[label])
    [exported] = await download(server, format="openai")
    assert_valid_for_sdk(exported["messages"])
    assert [(message["role"], message["content"]) for message in exported["messages"]] == [
        ("user", "Look"),
        ("assistant", None),
        ("tool", '{"found":1}'),
        ("tool", "The call ended without a result."),
        ("assistant", "Found."),
        ("assistant", "[Attached: label.txt]"),
    ]
