import asyncio
from uuid import uuid4

from gql_server.testing.model import Gate
from gql_server.testing.postgres import sql
from tests.support.conversation import AGENT_MESSAGES, Conversation, attempt, mutate
from tests.support.transfer import download, jsonl, upload


async def test_a_reply_made_elsewhere_fires_once(server, chat):
    replies, id = await server.subscribe(AGENT_MESSAGES), str(uuid4())
    await chat.append("ASSISTANT", "", id=id, state="DRAFT")
    call = {"toolCallId": "call_1", "name": "add", "arguments": {"a": 1}}
    await mutate(server, "updateMessage", id=id, state="STREAMING", parts=[{"reasoning": "Hm."}, {"toolCall": call}])
    [streaming] = await chat.messages()
    assert [part.get("status") for part in streaming["parts"]] == [None, "RUNNING"]
    parts = [{"reasoning": "Hm."}, {"toolCall": call | {"result": 2}}]
    await mutate(server, "updateMessage", id=id, parts=parts, content="Tw")
    assert await chat.contents() == ["Tw"]
    await mutate(server, "updateMessage", id=id, content="Two", state="COMPLETE")
    assert (await replies.next())["message"]["content"] == "Two"

    await mutate(server, "updateMessage", id=id, state="STREAMING")
    await mutate(server, "updateMessage", id=id, content="Two!", state="COMPLETE")
    await chat.append("ASSISTANT", "another")
    assert (await replies.next())["message"]["content"] == "another"
    stored = (await chat.messages())[0]["parts"]
    assert [part["id"] for part in stored[:2]] == [part["id"] for part in streaming["parts"]]
    assert (stored[1]["status"], stored[1]["result"], stored[2]["text"]) == ("SUCCEEDED", 2, "Two!")


async def test_concurrent_appends_get_distinct_growing_numbers(server, chat):
    await asyncio.gather(*(chat.append("USER", str(number)) for number in range(20)))
    assert [message["sequence"] for message in await chat.messages()] == list(range(1, 21))


async def test_bad_messages_are_refused(server, chat):
    async def code(**input):
        return await attempt(server, "appendMessage", **{"sessionId": chat.id, "role": "USER", "content": "hi"} | input)

    assert await code(content=" \n") == "BAD_USER_INPUT"
    assert await code(state="QUEUED") == "BAD_USER_INPUT"
    assert await code(parts=[{"reasoning": "Hm."}]) == "BAD_USER_INPUT"
    assert await code(content="x" * (2**20 + 1)) == "LIMIT_EXCEEDED"
    assert await code(alternativeToId=str(uuid4())) == "NOT_FOUND"
    assert await chat.contents() == []


async def test_a_message_that_a_run_is_writing_cannot_be_edited(server, chat, model):
    model.reply("so far", Gate())
    await chat.send("hi")
    await chat.shows("hi", "so far")
    assert await attempt(server, "updateMessage", id=(await chat.messages())[1]["id"], content="x") == "CONFLICT"


async def test_deleted_text_is_gone_from_every_table(server, chat, model, database_url):
    model.reply("a ", 0.1, "swordfish")
    await chat.ask("my password is hunter")
    await chat.ask("next")
    await mutate(server, "updateMessage", id=(await chat.messages())[0]["id"], content="no, it is hunter2")
    for message in (await chat.messages())[:2]:
        await mutate(server, "deleteMessage", message["id"])
    assert await chat.contents() == ["next", "Reply to: next"]
    assert (await chat.state())["messageCount"] == 2
    for (table,) in await sql(database_url, "SELECT tablename FROM pg_tables WHERE schemaname = 'public'"):
        assert not await sql(database_url, f"SELECT FROM {table} t WHERE t::text ~ 'hunter|swordfish'"), table


async def test_a_fork_copies_the_branch_and_fires_nothing(server, chat):
    await chat.ask("one")
    await chat.ask("two")
    replies = await server.subscribe(AGENT_MESSAGES)
    input = {"messageId": (await chat.messages())[1]["id"], "id": str(uuid4())}
    fork = Conversation(server, (await mutate(server, "forkSession", **input))["id"])
    assert (await mutate(server, "forkSession", **input))["id"] == fork.id
    await fork.ask("other")
    assert await fork.contents() == ["one", "Reply to: one", "other", "Reply to: other"]
    assert (await replies.next())["message"]["content"] == "Reply to: other"
    assert len(await chat.contents()) == 4

    async def origins():
        nodes = (await server.data("{ sessions { nodes { id forkedFrom { id title } } } }"))["sessions"]["nodes"]
        return {node["id"]: node["forkedFrom"] for node in nodes}

    linked = {chat.id: None, fork.id: {"id": chat.id, "title": "one"}}
    assert await origins() == linked
    exported = await download(server)
    await mutate(server, "deleteSession", chat.id)
    assert await origins() == {fork.id: None}
    await mutate(server, "deleteSession", fork.id)
    await upload(server, jsonl(*exported))
    assert await origins() == linked
