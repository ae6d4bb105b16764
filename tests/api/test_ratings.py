from gql_server.testing.model import Gate
from tests.support.callers import new_key
from tests.support.conversation import Conversation, mutate, run_when
from tests.support.transfer import download, jsonl, upload

RATE = """mutation($input: RateMessageInput!) {
  rateMessage(input: $input) { message { revision feedback { rating comment createdAt } } }
}"""
RATED = """query($rating: Rating, $session: ID, $search: String) {
  messages(rating: $rating, sessionId: $session, search: $search) {
    totalCount nodes { id feedback { rating comment createdAt } }
  }
}"""


async def rate(client, id, rating, comment=None):
    return (await client.data(RATE, input={"id": id, "rating": rating, "comment": comment}))["rateMessage"]["message"]


async def rated(client, rating, **filters):
    page = (await client.data(RATED, rating=rating, **filters))["messages"]
    assert page["totalCount"] == len(page["nodes"])
    return {node["id"]: node["feedback"] for node in page["nodes"]}


async def test_a_thumbs_down_leads_to_the_agents_version_even_after_a_regenerate(server):
    ada = server.client((await new_key(server, "USER", "ada"))[1])
    agent = (await server.data('{ agent(handle: "default") { id } }'))["agent"]["id"]
    await mutate(server, "updateAgent", id=agent, instructions="Be curt.")
    chat = await Conversation.start(ada)
    reply = (await chat.ask("Hello"))["messages"]["nodes"][-1]
    id, events = reply["id"], await chat.events((await chat.state())["eventCursor"])

    down = await rate(ada, id, "DOWN", "Rude.")
    assert (down["feedback"]["rating"], down["feedback"]["comment"]) == ("DOWN", "Rude.")
    assert (await events.next())["message"]["revision"] == down["revision"] == reply["revision"] + 1
    assert await rate(ada, id, "DOWN", "Rude.") == down

    await mutate(server, "updateAgent", id=agent, instructions="Be kind.")
    await run_when(ada, (await mutate(ada, "regenerateMessage", id))["id"], "COMPLETED")
    for filters in ({}, {"session": chat.id}, {"search": "hello"}):
        assert await rated(server, "DOWN", **filters) == await rated(ada, "DOWN", **filters) == {id: down["feedback"]}
    assert await rated(server, "UP") == {}
    query = "{ messages(rating: DOWN) { nodes { run { agentSnapshot { version instructions } } } } }"
    for client, snapshot in ((server, {"version": 2, "instructions": "Be curt."}), (ada, None)):
        assert (await client.data(query))["messages"]["nodes"] == [{"run": {"agentSnapshot": snapshot}}]

    assert (await rate(ada, id, "UP", " "))["feedback"]["comment"] is None
    assert (list(await rated(ada, "UP")), await rated(ada, "DOWN")) == ([id], {})
    assert (await rate(ada, id, None))["feedback"] is None
    assert await rated(ada, "UP") == {}


async def test_what_cannot_be_rated(server, chat, model):
    question, reply = (message["id"] for message in (await chat.ask("Hello"))["messages"]["nodes"])
    model.reply("So", gate := Gate())
    await chat.send("More")
    await chat.shows("Hello", "Reply to: Hello", "More", "So")
    for input, code, field in [
        ({"id": question, "rating": "UP"}, "BAD_USER_INPUT", "id"),
        ({"id": (await chat.messages())[-1]["id"], "rating": "UP"}, "CONFLICT", "id"),
        ({"id": reply, "comment": "Why"}, "BAD_USER_INPUT", "rating"),
        ({"id": reply, "rating": "UP", "comment": "a" * 10_001}, "LIMIT_EXCEEDED", "comment"),
    ]:
        assert (await server.error(RATE, input=input))["extensions"].items() >= {"code": code, "field": field}.items()
    gate.release()
    assert await rated(server, "UP") == {}


async def test_a_rating_is_exported_but_not_forked_and_goes_with_its_message(server, chat):
    id = (await chat.ask("Hello"))["messages"]["nodes"][-1]["id"]
    feedback = (await rate(server, id, "DOWN", "zugzwang"))["feedback"]
    exported = await download(server)
    await mutate(server, "forkSession", messageId=id)
    assert await rated(server, "DOWN") == {id: feedback}

    other = server.client((await new_key(server, tenant="other"))[1])
    misplaced = [line | {"role": "USER"} if "feedback" in line else line for line in exported]
    [(_, cause)] = (await upload(other, jsonl(*misplaced))).of("error")
    assert "has feedback" in cause
    assert (await upload(other, jsonl(*exported))).counts == (1, 0, 0)
    assert await rated(other, "DOWN") == {id: feedback}

    await mutate(server, "deleteMessage", id)
    await mutate(other, "deleteSession", chat.id)
    assert not await server.backend.db.fetch("SELECT FROM messages WHERE messages::text LIKE '%zugzwang%'")
