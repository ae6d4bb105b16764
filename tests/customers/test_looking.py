"""Staff look at a customer's session without changing it, and write there only as themselves."""

import pytest

from gql_server.conversations.sessions.branch_reading import BRANCH_REACH
from tests.support.conversation import Conversation, attempt, mutate
from tests.support.desk import Desk, read, waiting_interrupt

pytestmark = pytest.mark.slow

SHOWN = """assignee privateMetadata effects { name } messages { nodes {
  content author staffFeedback { rating } parts { ... on ToolCallPart { name arguments result } }
  run { interrupts { request resolvedBy } }
} }"""


@pytest.fixture
async def desk(start_server, model):
    return await Desk.open(start_server, model, {"limits": {"sockets_per_user": 1}})


def viewing(desk, name, owner="ada"):
    client = desk.server.client(desk.keys[name][1])
    client.http.headers["X-View-As"] = owner
    return client


async def test_staff_see_just_what_the_customer_sees_and_can_do_nothing_as_them(desk):
    chat = await desk.chat("refund", "INTERRUPTED")
    await mutate(desk.sam, "resolveInterrupt", id=await waiting_interrupt(desk.sam, chat), approved=True)
    await chat.finish()
    await desk.sam.data('mutation($id: ID!) { assignSession(id: $id, assignee: "sam") { __typename } }', id=chat.id)
    shown = await read(desk.ada, chat, SHOWN)
    assert "A-17" in str(await read(desk.sam, chat, SHOWN)) and "A-17" not in str(shown)

    for name in ("sam", "alex"):
        viewer = viewing(desk, name)
        assert await read(viewer, chat, SHOWN) == shown
        assert await attempt(viewer, "enqueueMessage", sessionId=chat.id, content="refund") == "FORBIDDEN"
        for query in ("{ memories { __typename } }", "{ ... on Query { credentials { __typename } } }"):
            assert await viewer.error_code(query) == "FORBIDDEN"
        assert (await viewer.http.post("/chat/help", json={})).status_code == 403
        assert (await viewer.http.get("/export")).status_code == 403
    assert await read(viewing(desk, "sam", "bob"), chat, "id") is None
    assert await viewing(desk, "ada", "bob").error_code("{ __typename }") == "FORBIDDEN"
    assert await viewing(desk, "sam", "").error_code("{ __typename }") == "BAD_USER_INPUT"

    # The only connection that the customer may have is still free.
    as_ada = await viewing(desk, "sue").socket(additional_headers={"X-View-As": "ada"})
    own = await desk.ada.socket()
    for socket in (as_ada, own):
        answer = await socket.subscribe("query($id: ID!) { session(id: $id) { assignee } }", id=chat.id)
        assert await answer.next() == {"assignee": None}


async def test_an_admins_reply_is_from_staff_even_after_a_hand_back(desk):
    chat = await desk.chat("human")
    await mutate(desk.admin, "takeOverSession", chat.id)
    await mutate(desk.sam, "handBackSession", chat.id)
    reply = {"sessionId": chat.id, "role": "ASSISTANT", "content": "Alex here.", "fromStaff": True}
    await mutate(desk.admin, "appendMessage", **reply)
    last = {"lastMessage": {"role": "ASSISTANT", "fromStaff": True, "author": "alex"}}
    assert await read(desk.sam, chat, "lastMessage { role fromStaff author }") == last
    for client, role in ((desk.admin, "USER"), (desk.ada, "USER"), (desk.ada, "ASSISTANT")):
        assert await attempt(client, "appendMessage", **reply | {"role": role}) == "FORBIDDEN"


async def test_the_inbox_holds_who_wrote_after_a_takeover_and_filters_approvals_by_assignee(desk):
    chat, other = await desk.chat("refund", "INTERRUPTED"), await desk.chat("refund", "INTERRUPTED")
    await mutate(desk.sam, "takeOverSession", chat.id)
    assert await read(desk.sam, chat, "needsStaff") == {"needsStaff": False}
    await chat.ask("Hello?")
    since = await read(desk.sam, chat, "needsStaffSince")
    await chat.ask("Anyone?")
    assert since["needsStaffSince"] and await read(desk.sam, chat, "needsStaffSince") == since
    await Conversation(desk.sam, chat.id).append("ASSISTANT", "Here.")
    assert await read(desk.sam, chat, "needsStaff") == {"needsStaff": False}

    query = "query($of: String) { interrupts(status: PENDING, assignee: $of) { nodes { run { session { id } } } } }"
    for assignee, expected in (("sam", [chat.id]), ("", [other.id]), ("sue", [])):
        nodes = (await desk.sue.data(query, of=assignee))["interrupts"]["nodes"]
        assert [node["run"]["session"]["id"] for node in nodes] == expected
    assert await desk.ada.error_code(query, of="sam") == "FORBIDDEN"


async def test_a_branch_is_read_without_selecting_it(desk):
    chat = await Conversation.start(desk.ada, agentIds=[desk.agent_id])
    relay = Conversation(desk.admin, chat.id)
    texts = [str(number) for number in range(BRANCH_REACH + 3)]
    ids = [await relay.append("SYSTEM" if text == "2" else "USER", text) for text in texts]
    await chat.append("USER", "other", alternativeToId=ids[1])

    async def branch(client, id):
        found = await client.data("query($id: ID!) { message(id: $id) { branch { content } } }", id=id)
        return [message["content"] for message in found["message"]["branch"]]

    assert await branch(desk.sam, ids[1]) == texts[:-1]
    assert await branch(desk.sam, ids[-1]) == texts[2:]
    assert await branch(desk.ada, ids[-1]) == texts[3:]
    assert await branch(desk.sam, ids[0]) == ["0", "other"] == await chat.contents()
