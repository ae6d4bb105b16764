"""Guards hold on the AI SDK's, AG-UI's and OpenAI's routes."""

import pytest

from gql_server.testing.model import ToolCall
from tests.chat_protocols.stored import only_session, sessions
from tests.chat_protocols.test_rights import each_protocol
from tests.guards.house import CARD
from tests.support.conversation import create_agent, mutate
from tests.support.places import places_with

MARK = "[card number]"


@each_protocol
async def test_a_card_number_reaches_no_table_model_or_stream(shop, model, protocol):
    await create_agent(shop.admin, "clerk", guards=["cards"], tools=["look_up"], visibleTools=["*"])
    model.script = lambda request: "A title" if request.body["model"] == "titles" else reply_to(request)

    def reply_to(request):
        if request.turns[-1][0] == "tool":
            return ["Charged 4111 11", "11 1111 1111", " today."]
        return [ToolCall("look_up", {"what": "card"})]

    response = await protocol.send(shop.ada, f"Use {CARD}")
    assert response.status_code == 200
    assert MARK in response.text
    assert "4111 1" not in response.text
    await (await only_session(shop.ada)).shows(f"Use {MARK}", f"Charged {MARK} today.")
    assert await places_with(shop.db, "4111 1") == set()
    assert not any("4111 1" in str(request.body) for request in model.requests)


@each_protocol
async def test_a_blocked_message_is_refused_with_the_reason(shop, model, protocol):
    await create_agent(shop.admin, "clerk", guards=["words"])
    status, message = await protocol.refusal(shop.ada, "forbidden")
    assert (status // 100, "Not here." in message) == (4, True)
    assert (await sessions(shop.admin), model.requests) == ([], [])
    assert await shop.verdicts() == ["words MESSAGE BLOCK"]


@each_protocol
async def test_no_word_of_a_blocked_reply_is_streamed(shop, model, protocol):
    await create_agent(shop.admin, "clerk", guards=["words"])
    model.script = lambda request: "A title" if request.body["model"] == "titles" else ["Harmless, then ", "forbidden"]
    response = await protocol.send(shop.ada)
    assert "error" in response.text.lower()
    assert "Harmless" not in response.text
    assert await shop.verdicts() == ["words REPLY BLOCK"]


async def complete(shop, *texts):
    """Gives the reply to a history whose texts are the user's and the agent's in turn."""
    messages = [{"role": ("user", "assistant")[place % 2], "content": text} for place, text in enumerate(texts)]
    response = await shop.ada.http.post("/v1/chat/completions", json={"model": "clerk", "messages": messages})
    assert response.status_code == 200, response.text
    return response.json()["choices"][0]["message"]["content"]


@pytest.mark.parametrize("guards_at_first", [["cards"], []])
async def test_a_history_with_a_card_number_continues_its_session(shop, guards_at_first):
    agent = await create_agent(shop.admin, "clerk", guards=guards_at_first)
    history = [CARD, await complete(shop, CARD), "And?"]
    await mutate(shop.admin, "updateAgent", id=agent, guards=["cards"])
    await complete(shop, *history, await complete(shop, *history), "More")
    assert len(await (await only_session(shop.ada)).contents()) == 6


async def test_the_hash_in_a_messages_id_is_the_same_for_any_card_number(shop):
    await create_agent(shop.admin, "clerk", guards=["cards"])
    for text in (CARD, "5555 5555 5555 4444", "No card"):
        await complete(shop, text)
    asked = await shop.db.fetch("SELECT left(id::text, 18) FROM messages WHERE role = 'USER' ORDER BY created_at")
    assert asked[0] == asked[1] != asked[2]
