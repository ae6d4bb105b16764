"""Tools get the files of their conversation and no others, and give files back."""

import base64

from starlette.applications import Starlette
from starlette.routing import Route

from gql_server.testing.model import ToolCall
from tests.providers.agents import office
from tests.providers.test_tool_faults import PlainServer
from tests.support.conversation import Conversation, create_agent, mutate
from tests.support.files import upload_file

FILES = """query($id: ID!) { session(id: $id) { lastMessage { parts { ... on FilePart { file { name url } } } } } }"""


async def given_files(chat):
    parts = (await chat.client.data(FILES, id=chat.id))["session"]["lastMessage"]["parts"]
    return {part["file"]["name"]: (await chat.client.http.get(part["file"]["url"])).content for part in parts if part}


def results(run):
    return [part["result"] for part in run["messages"]["nodes"][-1]["parts"] if "result" in part]


async def test_a_function_takes_the_conversations_files_and_gives_its_own(start_server, model):
    server = await start_server({"tools": office.TOOLS})
    agent = await create_agent(server, "clerk", tools=list(office.TOOLS))
    chat, other = [await Conversation.start(server, agentIds=[agent]) for _ in range(2)]
    foreign = await upload_file(server, "other.txt", b"1000")
    await other.ask("mine", fileIds=[foreign])
    await chat.ask("old", fileIds=[await upload_file(server, "a.txt", b"500")])

    model.reply(ToolCall("add_up", {"sheets": ["attachment:a.txt", "b.txt"]}))
    uploads = [await upload_file(server, "a.txt", b"1\n2"), await upload_file(server, "b.txt", b"4")]
    run = await chat.ask("add", fileIds=uploads)
    assert results(run) == [{"report": {"file": "total.txt"}, "raw": [{"file": "x.bin"}]}]
    assert await given_files(chat) == {"total.txt": b"The total is 7.", "x.bin": b"\0\1"}
    assert '<label:file name="total.txt">\nThe total is 7.' in model.requests[-1].turns[-1][1]
    schema = model.requests[-1].body["tools"][0]["function"]["parameters"]["properties"]["sheets"]
    assert schema["items"] == {"type": "string"} and "attachment:" in schema["description"]

    await mutate(server, "deleteMessage", (await chat.messages())[2]["id"])
    names = [foreign, "other.txt", "b.txt"]
    model.reply(ToolCall("list_uploads"), *(ToolCall("add_up", {"sheets": [name]}) for name in names))
    listed, *refusals = results(await chat.ask("again"))
    assert listed == {"a.txt": 3, "total.txt": 15, "x.bin": 2}
    assert [refusal.partition(".")[0] for refusal in refusals] == ["The conversation has no such file"] * 3


async def test_a_tool_server_takes_named_files_and_gives_blobs(start_server, serve, model):
    packer = PlainServer("pack")
    properties = {
        "raw": {"type": "string", "contentEncoding": "base64"},
        "link": {"type": "string", "format": "uri"},
        "web": {"type": "string", "format": "uri"},
        "note": {"type": "string"},
    }
    packer.tools[0]["inputSchema"] = {"type": "object", "properties": properties}
    blob = {"uri": "demo://packs/my%20pack.zip", "blob": base64.b64encode(b"PK\0").decode()}
    audio = {"type": "audio", "mimeType": "audio/mpeg", "data": base64.b64encode(b"ID3").decode()}
    packer.result = {"content": [{"type": "resource", "resource": blob}, audio]}
    received = []

    async def answer(http):
        received.append((await http.json()).get("params", {}).get("arguments"))
        return await packer.answer(http)

    url = await serve(Starlette(routes=[Route("/", answer, methods=["POST"])]))
    server = await start_server({"tool_servers": {"it": {"url": url}}})
    chat = await Conversation.start(server, agentIds=[await create_agent(server, "clerk", tools=["it"])])

    arguments = dict.fromkeys(properties, "attachment:a.txt") | {"web": "https://example.com/"}
    model.reply(ToolCall("pack", arguments))
    run = await chat.ask("pack it", fileIds=[await upload_file(server, "a.txt", b"abc")])
    assert arguments | {"raw": "YWJj", "link": "data:text/plain;base64,YWJj"} in received
    assert run["messages"]["nodes"][-1]["parts"][0]["arguments"] == arguments
    assert await given_files(chat) == {"my pack.zip": b"PK\0", "pack.mp3": b"ID3"}
