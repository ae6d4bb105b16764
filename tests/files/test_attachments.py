"""Files in messages, and what each kind of model or agent is shown of them."""

import base64
import io
import json
import sys
from pathlib import Path

from PIL import Image

from gql_server.testing.model import HttpError, ToolCall
from gql_server.testing.postgres import sql
from gql_server.testing.waiting import eventually
from tests.support.callers import new_key
from tests.support.conversation import Conversation, attempt, create_agent, mutate
from tests.support.files import pdf, picture, upload_file
from tests.support.transfer import download, jsonl, upload

FILES = """query($id: ID!) { session(id: $id) { messages { nodes { id content
  parts { ... on FilePart { file { id name url } } } } } } }"""


async def files_of(chat):
    """For each message that has files: its id, and the files."""
    messages = (await chat.client.data(FILES, id=chat.id))["session"]["messages"]["nodes"]
    found = {message["id"]: [part["file"] for part in message["parts"] if part] for message in messages}
    return [(id, files) for id, files in found.items() if files]


def blocks_in(request, kind):
    lists = [message["content"] for message in request.messages if isinstance(message["content"], list)]
    return [block[kind] for blocks in lists for block in blocks if block["type"] == kind]


def sizes_of_images(request):
    data = [block["url"].partition("base64,")[2] for block in blocks_in(request, "image_url")]
    return [Image.open(io.BytesIO(base64.b64decode(one))).size for one in data]


async def test_images_go_scaled_and_documents_as_text_in_every_later_prompt(chat, server, model):
    ids = [
        await upload_file(server, "screen.png", picture((4000, 2000))),
        await upload_file(server, "invoice.pdf", pdf("Total due: 42 euros")),
        await upload_file(server, "locked.pdf", pdf("Hidden", password="secret")),
        await upload_file(server, "archive.zip", b"PK\x05\x06" + bytes(18)),
    ]
    await chat.ask("", fileIds=ids)
    await chat.ask("and the total?")
    for request in model.requests:
        [(width, height)] = sizes_of_images(request)
        assert width == 2 * height < 2100
        said = request.turns[0][1]
        assert '<label:file name="invoice.pdf">\nTotal due: 42 euros' in said
        assert '"locked.pdf" is attached, but you can\'t see it. The file is encrypted' in said
        assert '"archive.zip" is attached, but you can\'t see it' in said
    [(_, files)] = await files_of(chat)
    assert [file["id"] for file in files] == ids


async def test_what_a_model_takes_is_configured_or_found_by_trying(start_server, model):
    providers = {"reader": model.provider | {"inputs": ["pdf"]}}
    server = await start_server({"providers": providers})
    ids = [
        await upload_file(server, "a.png", picture()),
        await upload_file(server, "b.pdf", document := pdf("Forty-two")),
    ]
    reader = await Conversation.start(server, agentIds=[await create_agent(server, "reader", model="reader:m")])
    await reader.ask("look", fileIds=ids)
    [request] = model.requests
    [sent] = blocks_in(request, "file")
    assert base64.b64decode(sent["file_data"].partition("base64,")[2]) == document
    assert not sizes_of_images(request) and '"a.png" is attached, but you can\'t see it' in request.turns[0][1]

    model.script = lambda request: [HttpError(400, "No images")] if sizes_of_images(request) else ["ok"]
    await (await Conversation.start(server)).ask("look", fileIds=ids)
    assert "Forty-two" in model.requests[-1].turns[0][1] and "It is an image." in model.requests[-1].turns[0][1]


async def test_files_count_towards_the_window(start_server, model):
    server = await start_server({"providers": {"lab": model.provider | {"context_tokens": 4000}}})
    chat = await Conversation.start(server)
    run = await chat.ask(
        "read", fileIds=[await upload_file(server, "log.txt", b"start " + b"line\n" * 20_000 + b"end")]
    )
    said = model.requests[-1].turns[0][1]
    assert len(said) < 6000 and all(word in said for word in ("start", "Shortened", "end"))
    omissions = "query($id: ID!) { run(id: $id) { omissions { shortenedResults } } }"
    assert (await server.data(omissions, id=run["id"]))["run"]["omissions"] == {"shortenedResults": 1}

    image = await upload_file(server, "a.png", picture())
    for _ in range(3):
        await chat.ask("and this?", fileIds=[image])
    assert len(sizes_of_images(model.requests[-1])) < 3
    assert any(
        "log.txt" in request.turns[-1][1] and "<label:conversation>" in request.turns[-1][1]
        for request in model.requests
    )


async def test_only_the_owners_files_and_only_so_many(start_server):
    server = await start_server({"limits": {"files_per_message": 2}}, require_auth=True)
    admin, ada, bob = [
        server.client((await new_key(server, *who))[1]) for who in [(), ("USER", "ada"), ("USER", "bob")]
    ]
    ids = [await upload_file(ada, f"{number}.txt", b"mine") for number in range(3)]
    chat = await Conversation.start(ada)
    assert await attempt(bob, "enqueueMessage", content="x", fileIds=ids[:1]) == "NOT_FOUND"
    assert await attempt(ada, "enqueueMessage", content="x", fileIds=ids) == "LIMIT_EXCEEDED"
    assert await attempt(ada, "enqueueMessage", content=" ", fileIds=[]) == "BAD_USER_INPUT"
    admins = await upload_file(admin, "staff.txt", b"ours")
    assert await attempt(admin, "enqueueMessage", sessionId=chat.id, content="x", fileIds=[admins]) == "NOT_FOUND"
    assert (await bob.data("{ sessions { totalCount } }"))["sessions"]["totalCount"] == 0


async def test_files_follow_edits_forks_and_exports_and_go_with_their_last_message(start_server, model):
    server = await start_server({"retention": {"interval_seconds": 0.05}})
    chat = await Conversation.start(server)
    file = await upload_file(server, "note.txt", b"the words")
    await chat.ask("read", fileIds=[file])
    [(question, _)] = await files_of(chat)
    await mutate(server, "updateMessage", id=question, parts=[{"text": "read it"}])
    await mutate(server, "updateMessage", id=question, content="")
    await chat.ask("read again", replacesId=question)
    [(resent, [kept])] = await files_of(chat)
    assert kept["id"] == file and "the words" in model.requests[-1].turns[0][1]
    fork = Conversation(server, (await mutate(server, "forkSession", messageId=resent))["id"])
    exported = await download(server, session=chat.id)
    [openai] = await download(server, session=chat.id, format="openai")
    assert "note.txt" in json.dumps(openai)

    async def stored():
        return [
            name for (name,) in await sql(server.settings.database_url, "SELECT name FROM files WHERE purge_at IS NULL")
        ]

    await mutate(server, "deleteSession", chat.id)
    await eventually(stored)
    [(copy, [forked])] = await files_of(fork)
    assert (await server.http.get(forked["url"])).content == b"the words"
    await mutate(server, "deleteMessage", copy)

    async def is_purged():
        return not await sql(server.settings.database_url, "SELECT FROM files")

    await eventually(is_purged)
    assert (await upload(server, jsonl(*exported))).counts == (1, 0, 0)
    [(_, [imported])] = await files_of(chat)
    assert (imported["name"], (await server.http.get(imported["url"])).content) == ("note.txt", b"the words")


async def test_a_tools_image_reaches_the_model(start_server, model):
    camera = {"command": [sys.executable, str(Path(__file__).with_name("camera.py"))]}
    server = await start_server({"tool_servers": {"camera": camera}})
    chat = await Conversation.start(server, agentIds=[await create_agent(server, "looker", tools=["camera"])])
    model.reply(ToolCall("snap"))
    model.reply("A red square.")
    await chat.ask("look")
    await chat.ask("again")
    assert [sizes_of_images(request) for request in model.requests] == [[], [(8, 8)], [(8, 8)]]
    [(_, [file])] = await files_of(chat)
    assert file["name"] == "snap.png"
