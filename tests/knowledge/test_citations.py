import json

import pytest

from gql_server.conversations.sessions.citations import markers_in
from gql_server.testing.model import ToolCall
from tests.support.conversation import Conversation, create_agent, mutate
from tests.support.world import create

CITATIONS = "query($id: ID!) { message(id: $id) { citations { marker title source text } } }"


@pytest.mark.parametrize(
    ("text", "markers"),
    [
        ("So [2][1], and [3, 4]. Again [2]. Not [6](https://example.com) or [x].", [2, 1, 3, 4]),
        ("It holds two litres[1].", [1]),
        ("[1-3], [5\u20136; 9], but not in [1990-2020] or [8-7]", [1, 2, 3, 5, 6, 9]),
        ("[^1] [[2]] \\[3\\] [Source 4] [sources: 5, 6] **[7]**", [1, 2, 3, 4, 5, 6, 7]),
        ("两升【1】\uff3b2\uff0c3\uff3d[4、5]【6†L10-L12】", [1, 2, 3, 4, 5, 6]),
        ("```python\nsizes = [1, 2]\n```\nAs in [3].", [3]),
        ("Use `a[1]` or ``[2]``.\r\n\r\n    b = [3]\r\n\r\n~~~\r\n[4]", []),
        ("- One [1]\n    - Two [2]\n\n> Quoted [3], `[4]`\n\n| a |\n|---|\n| ` [5] |", [1, 2, 3, 5]),
    ],
)
def test_markers_count_as_models_write_them_and_never_in_code(text, markers):
    assert markers_in(text) == markers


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
