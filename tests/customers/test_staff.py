"""What staff can do, what they can't, and their inbox. tests/permissions tries every root field as one of them."""

import asyncio
import re

import pytest

from gql_server.server.api.routes.chat import chat_routes
from gql_server.testing.waiting import eventually
from tests.support.callers import JWT_CONFIG, SECRET, token
from tests.support.conversation import attempt, mutate
from tests.support.desk import CALLS, Desk, read, waiting_interrupt
from tests.support.receiver import ENV, Receiver

ASSIGN = """mutation($id: ID!, $to: String, $replacing: String) {
  assignSession(id: $id, assignee: $to, replacing: $replacing) { session { assignee } }
}"""


@pytest.fixture
async def desk(start_server, model):
    return await Desk.open(start_server, model)


async def listed(client, arguments):
    return [
        node["id"]
        for node in (await client.data(f"{{ sessions({arguments}) {{ nodes {{ id }} }} }}"))["sessions"]["nodes"]
    ]


@pytest.mark.parametrize(
    ("staff_role", "claim", "role"),
    [
        ("agent", "agent", "STAFF"),
        ("agent", ["agent", "admin"], "ADMIN"),
        (None, "staff", "USER"),
        (None, None, "USER"),
    ],
)
async def test_a_token_is_staffs_only_by_the_configured_role(start_server, monkeypatch, staff_role, claim, role):
    monkeypatch.setenv("TEST_JWT_SECRET", SECRET)
    server = await start_server({"auth": {"jwt": JWT_CONFIG | ({"staff_role": staff_role} if staff_role else {})}})
    assert await server.client(token(role=claim)).data("{ viewer { role } }") == {"viewer": {"role": role}}


async def test_a_staff_key_needs_a_subject(desk):
    error = await desk.admin.error("mutation { createApiKey(input: {role: STAFF}) { secret } }")
    assert "needs a subject" in error["message"]


async def test_staff_reply_in_their_own_name_and_as_nobody_else(desk):
    chat = await desk.chat()
    question, answer = (
        node["id"] for node in (await read(desk.sam, chat, "messages { nodes { id } }"))["messages"]["nodes"]
    )
    reply = {"sessionId": chat.id, "role": "ASSISTANT", "content": "Sam here."}
    for forgery in (
        {"role": "USER"},
        {"role": "SYSTEM"},
        {"agentId": desk.agent_id},
        {"alternativeToId": answer},
        {"sender": "somebody else"},
        {"parts": [{"toolCall": {"toolCallId": "1", "name": "refund", "result": "done"}}]},
    ):
        assert await attempt(desk.sam, "appendMessage", **reply | forgery) == "FORBIDDEN", forgery
    own = (await mutate(desk.sam, "appendMessage", **reply))["id"]
    for client, id in ((desk.sam, question), (desk.sam, answer), (desk.sue, own), (desk.ada, own)):
        assert await attempt(client, "updateMessage", id=id, content="Forged") == "FORBIDDEN"
    await mutate(desk.sam, "updateMessage", id=own, content="Sam here!")
    await mutate(desk.on_behalf_of("ada"), "appendMessage", sessionId=chat.id, role="USER", content="Relayed")

    selection = "messages { nodes { author fromStaff } }"
    assert [tuple(node.values()) for node in (await read(desk.sue, chat, selection))["messages"]["nodes"]] == [
        ("ada", False),
        (None, False),
        ("sam", True),
        ("alex", False),
    ]
    assert {node["author"] for node in (await read(desk.ada, chat, selection))["messages"]["nodes"]} == {None}


async def test_staff_have_no_route_to_write_as_a_customer_or_to_export_in_bulk(desk):
    chat, http = await desk.chat(), desk.sam.http
    routes = chat_routes(desk.server.gateway)
    assert routes
    for route in routes:
        path = route.path_format.format_map(dict.fromkeys(route.param_convertors, chat.id) | {"handle": "help"})
        for method in route.methods - {"HEAD", "OPTIONS"}:
            assert (await http.request(method, path, json={})).status_code == 403, path
    assert (await http.post("/import", json={})).status_code == 403
    assert (await http.get("/export")).status_code == 403
    assert (await http.get("/export", params={"owner": "ada"})).status_code == 403
    assert "Hello" in (await http.get("/export", params={"session": chat.id})).text
    http.headers["X-On-Behalf-Of"] = "ada"
    assert await desk.sam.error_code("{ viewer { role } }") == "FORBIDDEN"


async def test_staff_answer_their_approvals_and_not_the_customers_questions(desk):
    asking, refunding = await desk.chat("question", "INTERRUPTED"), await desk.chat("refund", "INTERRUPTED")
    question = await waiting_interrupt(desk.sam, asking)
    assert await attempt(desk.sam, "resolveInterrupt", id=question, response="A-17") == "FORBIDDEN"
    assert await attempt(desk.sam, "cancelInterrupt", question) == "FORBIDDEN"

    approval = await waiting_interrupt(desk.sam, refunding)
    own = await desk.admin.data('mutation { createApiKey(input: {role: STAFF, subject: "ada"}) { secret } }')
    ada_at_work = desk.server.client(own["createApiKey"]["secret"])
    assert await attempt(ada_at_work, "resolveInterrupt", id=approval, approved=True) == "FORBIDDEN"
    assert await read(desk.sam, refunding, "staffInvolved") == {"staffInvolved": False}
    await mutate(desk.sam, "resolveInterrupt", id=approval, approved=True)
    assert await read(desk.sam, refunding, "staffInvolved") == {"staffInvolved": True}
    found = await desk.sue.data("query($id: ID!) { node(id: $id) { ... on Interrupt { resolvedBy } } }", id=approval)
    assert found == {"node": {"resolvedBy": "sam"}}


async def test_asking_for_a_person_fills_the_inbox_until_one_replies(start_server, model, stack, monkeypatch):
    for name, value in ENV.items():
        monkeypatch.setenv(name, value)
    receiver = await stack.enter_async_context(Receiver())
    hook = receiver.webhook("desk", "session.needs_staff")
    desk = await Desk.open(start_server, model, {"webhooks": {"desk": hook}})
    later, content = await desk.chat(), await desk.chat()
    first = await desk.chat("human")
    await later.ask("human")
    await first.ask("human")

    assert await listed(desk.sam, "orderBy: WAITING") == [first.id, later.id]
    assert await listed(desk.sam, "needsStaff: true") == [first.id, later.id]
    assert await listed(desk.sam, "needsStaff: false") == [content.id]
    assert {request.event["data"]["sessionId"] for request in await receiver.wait_for("desk", 2)} == {
        first.id,
        later.id,
    }
    assert (await desk.admin.data("{ webhookDeliveries { totalCount } }"))["webhookDeliveries"]["totalCount"] == 2
    state = "needsStaff assignee staffInvolved"
    await mutate(desk.sam, "takeOverSession", first.id)
    assert await read(desk.sue, first, state) == {"needsStaff": True, "assignee": "sam", "staffInvolved": True}
    assert await read(desk.ada, first, state) == {"needsStaff": True, "assignee": None, "staffInvolved": False}

    await mutate(desk.sam, "appendMessage", sessionId=first.id, role="ASSISTANT", content="Sam here.")
    assert await listed(desk.sam, "orderBy: WAITING") == [later.id]
    await mutate(desk.sam, "handBackSession", first.id)
    assert await read(desk.sue, first, state) == {"needsStaff": False, "assignee": None, "staffInvolved": True}


async def test_a_reply_that_asked_for_a_person_makes_no_more_calls(desk, model):
    model.reply(CALLS["human"])
    model.reply(CALLS["refund"])
    model.reply("A person will be with you.")
    chat = await desk.chat()
    reply = (await read(desk.sam, chat, "lastMessage { content parts { ... on ToolCallPart { status } } }"))[
        "lastMessage"
    ]
    assert reply == {
        "content": "A person will be with you.",
        "parts": [{"status": "SUCCEEDED"}, {"status": "FAILED"}, {}],
    }


async def test_an_approval_that_outlived_a_takeover_is_on_record(desk):
    chat = await desk.chat("refund", "INTERRUPTED")
    await mutate(desk.sam, "takeOverSession", chat.id)
    await mutate(desk.sue, "resolveInterrupt", id=await waiting_interrupt(desk.sue, chat), approved=True)

    async def calls():
        found = await desk.admin.data('{ auditEntries(action: "callTool") { nodes { tool approvedBy } } }')
        return found["auditEntries"]["nodes"]

    assert await eventually(calls) == [{"tool": "refund", "approvedBy": "sue"}]


async def test_an_export_keeps_the_inbox_and_shows_a_customer_none_of_the_staffs_names(desk):
    chat = await desk.chat("human")
    await mutate(desk.sam, "appendMessage", sessionId=chat.id, role="ASSISTANT", content="One moment.")
    await chat.ask("human")
    await desk.sam.data(ASSIGN, id=chat.id, to="sue")
    state = "needsStaffSince assignee staffInvolved messages { nodes { author } }"
    before = await read(desk.admin, chat, state)
    assert not re.search(r'"(sam|sue)"', (await desk.ada.http.get("/export")).text)

    exported = (await desk.admin.http.get("/export")).content
    await mutate(desk.admin, "deleteSession", chat.id)
    await desk.admin.http.post("/import", content=exported, headers={"content-type": "application/x-ndjson"})
    assert list((await desk.admin.data(f"{{ sessions {{ nodes {{ {state} }} }} }}"))["sessions"]["nodes"]) == [before]


async def test_of_two_who_claim_a_session_one_is_told_of_the_other(desk):
    chat, unclaimed = await desk.chat(), await desk.chat()
    staff = {"sam": desk.sam, "sue": desk.sue}
    results = await asyncio.gather(*(client.execute(ASSIGN, id=chat.id, to=name) for name, client in staff.items()))
    (winner, _), (loser, refusal) = sorted(zip(staff, results, strict=True), key=lambda pair: "errors" in pair[1])
    assert refusal["errors"][0]["message"].startswith(f"{winner} looks after this session.")
    for name in ("takeOverSession", "handBackSession"):
        assert await attempt(staff[loser], name, chat.id) == "CONFLICT"

    await staff[loser].data(ASSIGN, id=chat.id, to=loser, replacing=winner)
    assert await listed(desk.sam, f'assignee: "{loser}"') == [chat.id]
    assert await listed(desk.sam, f'assignee: "{winner}"') == []
    assert await listed(desk.sam, 'assignee: ""') == [unclaimed.id]
    assert await desk.ada.error_code('{ sessions(assignee: "sam") { totalCount } }') == "FORBIDDEN"
