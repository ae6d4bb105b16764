import uuid

import pytest

from gql_server.testing.waiting import eventually
from tests.support.conversation import Conversation, create_agent, run_when, send
from tests.support.llama import llama_server

EVENTS = """subscription($id: ID!) { sessionEvents(sessionId: $id) { cursor ... on MessageDelta { text } } }"""
STATE = "query($run: ID!) { run(id: $run) { usage { inputTokens outputTokens } session { eventCursor } } }"
REPLIES = "{ agentMessages { events { message { id content } } } }"


@pytest.mark.slow
@pytest.mark.timeout(900)
async def test_smollm2_holds_a_conversation_that_outlives_a_restart(spawn, stack, tmp_path):
    base_url = await stack.enter_async_context(llama_server(tmp_path / "llama.log"))
    config = {"providers": {"local": {"kind": "openai", "base_url": base_url}}}
    server = await spawn("serve", "--data-dir", tmp_path / "data", "--model", "local:smollm2", config=config)
    session_id = str(uuid.uuid4())
    await server.data("mutation($id: ID!) { createSession(input: {id: $id}) { session { id } } }", id=session_id)
    events = await server.subscribe(EVENTS, id=session_id)
    replies = await server.subscribe("subscription { agentMessage { message { id content } } }")

    said, delivered, usages = [], [], []
    for question in ("What is the capital of France?", "Which river flows through that city?"):
        _, run_id = await send(server, question, sessionId=session_id)
        await run_when(server, run_id, "COMPLETED")
        run = (await server.data(STATE, run=run_id))["run"]
        seen = await events.until(lambda event, run=run: event["cursor"] == run["session"]["eventCursor"])
        delivered.append(await replies.next())
        reply = delivered[-1]["message"]["content"]
        deltas = [event["text"] for event in seen if "text" in event]
        assert deltas
        assert "".join(deltas) in reply
        said += [question, reply]
        usages.append(run["usage"])

    assert "Paris" in said[1]
    assert usages[1]["inputTokens"] > usages[0]["inputTokens"] + usages[0]["outputTokens"] > 0
    assert await server.stop() == 0
    assert await replies.frame() == {"type": "closed", "code": 1012}

    await server.start()
    assert await Conversation(server, session_id).contents() == said
    assert (await server.data(REPLIES))["agentMessages"]["events"] == delivered
    assert await server.stop() == 0


@pytest.mark.slow
@pytest.mark.timeout(900)
async def test_smollm2_fills_a_schema_and_outlives_its_window(start_server, stack, tmp_path):
    base_url = await stack.enter_async_context(llama_server(tmp_path / "llama.log", "--ctx-size", "512"))
    server = await start_server({"providers": {"local": {"kind": "openai", "base_url": base_url}}})

    async def finished(chat, text):
        run_id = await chat.send(text)
        query = """query($id: ID!) { run(id: $id) { finishedAt error { message } output session { summary }
          omissions { summarizedMessages droppedMessages } } }"""

        async def ended():
            run = (await server.data(query, id=run_id))["run"]
            return run["finishedAt"] and run

        run = await eventually(ended, 300)
        assert run["error"] is None
        return run

    schema = {"type": "object", "properties": {"city": {"type": "string", "maxLength": 12}}, "required": ["city"]}
    agent = await create_agent(
        server, "form", model="local:smollm2", outputSchema=schema | {"additionalProperties": False}
    )
    run = await finished(await Conversation.start(server, agentIds=[agent]), "What is the capital of France?")
    assert list(run["output"]) == ["city"]

    chat = await Conversation.start(server, agentIds=[await create_agent(server, "long", model="local:smollm2")])
    for number in range(12):
        await chat.append(
            "USER", f"On day {number} of my trip I walked along the river, and then had dinner in the old town."
        )
        await chat.append(
            "ASSISTANT", "That sounds like a pleasant way to spend a day. What did you do on the next one?"
        )
    run = await finished(chat, "Where did I walk?")
    assert run["session"]["summary"]
    assert run["omissions"]["summarizedMessages"] > 0 == run["omissions"]["droppedMessages"]
