import uuid

from tests.support.world import create, mutate

SESSION = "session { id title goal owner metadata status agents { handle } messageCount lastMessage { content } }"


async def test_a_session_is_made_edited_and_deleted(api, ada):
    id = str(uuid.uuid4())
    values = {"id": id, "title": "Trip", "goal": "Plan it", "metadata": {"pinned": True}}
    made = (await mutate(api, "createSession", SESSION, owner="ada", **values))["session"]
    usual = {"status": "IDLE", "agents": [{"handle": "default"}], "messageCount": 0, "lastMessage": None}
    assert made == values | usual | {"owner": "ada"}

    agent = await create(api, "createAgent", "agent", handle="guide", name="Guide", model="echo")
    await create(ada, "appendMessage", "message", sessionId=id, role="USER", content="Hello")
    await create(api, "appendMessage", "message", sessionId=id, role="SYSTEM", content="Secret")
    edited = await mutate(ada, "updateSession", SESSION, id=id, goal=None, metadata=None, agentIds=[agent.upper()])
    assert edited["session"] == made | {
        "goal": None,
        "metadata": {},
        "agents": [{"handle": "guide"}],
        "messageCount": 1,
        "lastMessage": {"content": "Hello"},
    }

    delete = "mutation($id: ID!) { deleteSession(id: $id) { deletedId } }"
    assert await ada.data(delete, id=id) == {"deleteSession": {"deletedId": id}}
    assert await ada.error_code(delete, id=id) == "NOT_FOUND"
    data = await api.data("query($id: ID!) { session(id: $id) { id } messages { totalCount } }", id=id)
    assert data == {"session": None, "messages": {"totalCount": 0}}


async def test_each_mutation_of_a_request_sees_the_ones_before(api):
    id = await create(api, "createSession", "session")
    append = """appendMessage(input: {sessionId: $id, role: USER, content: "Hi"}) {
        message { session { messageCount messages { totalCount nodes { role } } } } }"""
    data = await api.data(f"mutation($id: ID!) {{ a: {append} b: {append} }}", id=id)
    assert [payload["message"]["session"] for payload in data.values()] == [
        {"messageCount": count, "messages": {"totalCount": count, "nodes": [{"role": "USER"}] * count}}
        for count in (1, 2)
    ]


async def test_parts_come_back_as_they_were_given(api):
    call = {"toolCallId": "c1", "name": "find", "arguments": {"q": 1}, "status": "DENIED", "result": "No"}
    command = {"command": "ls", "output": "a\n", "exitCode": 0}
    selection = """message { content parts { __typename ... on TextPart { text } ... on ReasoningPart { text }
        ... on ToolCallPart { toolCallId name arguments status result }
        ... on CommandPart { command output exitCode status } } }"""
    payload = await mutate(
        api,
        "appendMessage",
        selection,
        sessionId=await create(api, "createSession", "session"),
        role="ASSISTANT",
        parts=[{"reasoning": "Hm"}, {"toolCall": call}, {"command": command}, {"text": "Done"}],
    )
    assert payload["message"] == {
        "content": "Done",
        "parts": [
            {"__typename": "ReasoningPart", "text": "Hm"},
            {"__typename": "ToolCallPart", **call},
            {"__typename": "CommandPart", **command, "status": "SUCCEEDED"},
            {"__typename": "TextPart", "text": "Done"},
        ],
    }


async def test_list_events_follow_a_session_to_its_end(api):
    events = await api.subscribe("subscription { sessionListEvents { sessionId session { title } } }")
    id = await create(api, "createSession", "session", title="Old")
    assert await events.next() == {"sessionId": id, "session": {"title": "Old"}}
    await create(api, "updateSession", "session", id=id, title="New")
    assert await events.next() == {"sessionId": id, "session": {"title": "New"}}
    await api.data("mutation($id: ID!) { deleteSession(id: $id) { deletedId } }", id=id)
    assert await events.next() == {"sessionId": id, "session": None}
