"""What an agent's settings disclose to a user, and how a client follows a reply of which some is hidden."""

import pytest

from gql_server.testing.model import Gate, Reasoning, ToolCall
from tests.permissions.test_workings import CONFIG
from tests.support.callers import new_key
from tests.support.conversation import Conversation, Mirror, create_agent, mutate, run_when

PART_EVENTS = """subscription($id: ID!) { sessionEvents(sessionId: $id, partEvents: true) {
  __typename
  ... on MessageChanged { message { role revision parts { id } } }
  ... on PartChanged { revision part { id } }
  ... on MessageDelta { revision partId text }
} }"""


@pytest.fixture
async def people(start_server):
    server = await start_server(CONFIG, require_auth=True)
    return server.client((await new_key(server))[1]), server.client((await new_key(server, "USER", "ada"))[1])


def calls(message):
    return {part["name"]: (part["arguments"], part["result"]) for part in message["parts"] if "name" in part}


async def test_a_user_follows_the_text_past_hidden_reasoning_without_a_missing_revision(people, model):
    staff, ada = people
    chat = await Conversation.start(ada, agentIds=[await create_agent(staff, "clerk")])
    mirror, events = Mirror(await chat.state()), await chat.events()
    part_events = await ada.subscribe(PART_EVENTS, id=chat.id)
    gate = Gate()
    model.reply(Reasoning("Hm"), 0.1, Reasoning("m."), 0.1, "One", 0.1, " two", gate, " three")
    run_id = await chat.send("go")

    while [message["content"] for message in mirror.messages] != ["go", "One two"]:
        await mirror.apply(await events.next(), chat)
    assert [part["text"] for part in mirror.messages[-1]["parts"]] == ["", "One two"]
    revision, part_ids, text = None, set(), ""
    while not text.endswith(" two"):
        event = await part_events.next()
        if event.get("message", {}).get("role") == "ASSISTANT":
            revision, part_ids = event["message"]["revision"], {part["id"] for part in event["message"]["parts"]}
        elif "revision" in event and event["revision"] > revision:
            assert event["revision"] == revision + 1
            revision, text = event["revision"], text + event.get("text", "")
            part_ids |= {event["part"]["id"]} if "part" in event else set()
            assert "part" in event or event["partId"] in part_ids
        elif "revision" in event:
            text += event.get("text", "")
    assert "m." not in text

    gate.release()
    await run_when(ada, run_id, "COMPLETED")
    state = await chat.state()
    await mirror.follow(events, chat, state["eventCursor"])
    mirror.assert_equals(state)
    assert [part["text"] for part in mirror.messages[-1]["parts"]] == ["One two three"]


async def test_only_the_named_tools_are_shown_and_a_client_tool_cannot_borrow_a_name(people, model):
    staff, ada = people
    helper = await create_agent(staff, "helper")
    agent = await create_agent(
        staff, "clerk", tools=["orders", "pay"], subagentIds=[helper], visibleTools=["pay", "helper"]
    )
    chat = await Conversation.start(ada, agentIds=[agent])
    model.reply(
        ToolCall("orders", {"customer": "ada"}), ToolCall("pay", {"note": "n"}), ToolCall("helper", {"task": "t"})
    )
    run = await chat.ask("go", clientTools=[{"name": "orders"}])
    assert calls(run["messages"]["nodes"][-1]) == {
        "orders": (None, None),
        "pay": ({"note": "n"}, "hidden_result"),
        "helper": ({"task": "t"}, "Reply to: t"),
    }
    subrun = await run_when(ada, run["children"][0]["id"], "COMPLETED")
    assert [message["content"] for message in subrun["messages"]["nodes"]] == ["t", "Reply to: t"]


async def test_a_user_sees_the_arguments_that_they_approve_but_not_the_result(people, model):
    staff, ada = people
    agent = await create_agent(staff, "clerk", tools=["pay"], approvalTools=["pay"])
    chat = await Conversation.start(ada, agentIds=[agent])
    model.reply(ToolCall("pay", {"note": "rent"}))
    run = await chat.ask("go", "INTERRUPTED")
    [asked] = (await chat.state())["pendingInterrupts"]
    assert asked["request"] == {"tool": "pay", "arguments": {"note": "rent"}}
    await mutate(ada, "resolveInterrupt", id=asked["id"], approved=True)
    run = await run_when(ada, run["id"], "COMPLETED")
    assert calls(run["messages"]["nodes"][-1]) == {"pay": ({"note": "rent"}, None)}


@pytest.mark.parametrize("route", ["chat", "agui"])
async def test_an_approval_from_below_a_hidden_subagent_reaches_the_user(people, model, route):
    staff, ada = people
    payer = await create_agent(staff, "payer", tools=["pay"], approvalTools=["pay"])
    await create_agent(staff, "clerk", subagentIds=[await create_agent(staff, "middle", subagentIds=[payer])])
    for name, arguments in [("middle", {"task": "secret"}), ("payer", {"task": "secret"}), ("pay", {"note": "rent"})]:
        model.reply(ToolCall(name, arguments))
    said = {"id": "1", "role": "user", "content": "go", "parts": [{"type": "text", "text": "go"}]}
    response = await ada.http.post(
        f"/{route}/clerk", json={"id": "c", "threadId": "c", "runId": "r", "messages": [said]}
    )
    assert '{"note":"rent"}' in response.text
    assert "secret" not in response.text


async def test_a_reply_that_was_made_elsewhere_follows_its_agents_settings(people):
    staff, ada = people
    agent = await create_agent(staff, "clerk", visibleTools=["weather"], showReasoning=True)
    chat = await Conversation.start(ada, agentIds=[agent])
    parts = [{"reasoning": "Hm."}]
    parts += [{"toolCall": {"toolCallId": name, "name": name, "result": 1}} for name in ("weather", "orders")]
    await Conversation(staff, chat.id).append("ASSISTANT", "Sunny.", parts=parts)
    edited = await Conversation(staff, chat.id).append("ASSISTANT", "Sunny.", parts=parts, agentId=agent)
    for _ in ("as it was stored", "after an edit"):
        without_agent, with_agent = await chat.messages()
        assert calls(without_agent) == {"weather": (None, None), "orders": (None, None)}
        assert calls(with_agent) == {"weather": (None, 1), "orders": (None, None)}
        assert [len(without_agent["parts"]), with_agent["parts"][0]["text"]] == [3, "Hm."]
        await mutate(staff, "updateMessage", id=edited, parts=parts)


async def test_a_mistyped_visible_tool_is_named_in_the_warnings(people):
    staff, _ = people
    agent = await create_agent(staff, "clerk", tools=["orders"], visibleTools=["orders", "order", "*"])
    [warning] = (await staff.data("query($id: ID) { agent(id: $id) { warnings } }", id=agent))["agent"]["warnings"]
    assert warning.startswith("visibleTools: 'order' matches none")
