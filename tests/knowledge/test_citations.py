import json

from gql_server.conversations.sessions.citations import markers_in
from tests.support.conversation import Conversation, create_agent, mutate
from tests.support.model import ToolCall
from tests.support.world import create

CITATIONS = "query($id: ID!) { message(id: $id) { citations { marker title source text } } }"


def test_markers_are_found_in_prose_alone():
    assert markers_in("So [2][1], and [3, 4]. Again [2]. Not a[5], [6](https://example.com) or [x].") == [2, 1, 3, 4]


async def test_a_reply_cites_what_it_was_shown_and_nothing_else(server, model):
    base = await create(server, "createKnowledgeBase", "knowledgeBase", name="Help")
    for title, text in [("Refunds", "Refunds take a week."), ("Shipping", "Parcels take two days.")]:
        await create(
            server, "createDocument", "document", knowledgeBaseId=base, title=title, text=text, source=title.lower()
        )
    chat = await Conversation.start(server, agentIds=[await create_agent(server, "help", knowledgeBaseIds=[base])])

    async def cited(chat, answer, *queries):
        if queries:
            model.reply(*(ToolCall("search_knowledge", {"query": query}) for query in queries))
        model.reply(answer)
        reply = (await chat.ask("tell me"))["messages"]["nodes"][-1]["id"]
        found = (await server.data(CITATIONS, id=reply))["message"]["citations"]
        return reply, [(citation["marker"], citation["title"]) for citation in found], found

    _, titles, [citation] = await cited(chat, "A week [1], or less [7].", "refunds")
    assert citation == {"marker": 1, "title": "Refunds", "source": "refunds", "text": "Refunds take a week."}
    assert json.loads(model.requests[-1].turns[-1][1])[0]["marker"] == 1
    reply, titles, _ = await cited(chat, "Two days [2], unlike refunds [1].", "parcels")
    assert titles == [(2, "Shipping"), (1, "Refunds")]
    assert (await cited(chat, "No sources."))[1] == []

    fork = Conversation(server, (await mutate(server, "forkSession", messageId=reply))["id"])
    _, titles, _ = await cited(fork, "[1] [2] and one of these.", "parcels")
    assert titles == [(1, "Refunds"), (2, "Shipping")]
    assert json.loads(model.requests[-1].turns[-1][1])[0]["marker"] > 2
