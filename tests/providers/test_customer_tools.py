"""Tools that face customers: they know the caller, may be Python functions, and may need the staff's approval."""

import json
from datetime import UTC, datetime

import pytest
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

from gql_server import create_app
from gql_server.base.errors import StartupError
from gql_server.catalog.auth.keys import create_key
from gql_server.testing.model import HttpError, ToolCall
from tests.providers.agents import functions, shop
from tests.support.callers import JWT_CONFIG, SECRET, token
from tests.support.clients import Client
from tests.support.conversation import Conversation, attempt, create_agent, mutate, run_when
from tests.support.transfer import download, jsonl, upload

FUNCTIONS = {name: {"target": f"{shop.__name__}:{name}"} for name in ("whoami", "orders", "refund", "misbehave")}
FUNCTIONS["whoami"]["read_only"] = True
CLAIMS = {"email": "ada@example.com", "app.plan": "pro"}
INBOX = """query($status: InterruptStatus, $forStaff: Boolean) {
  interrupts(status: $status, forStaff: $forStaff) { totalCount nodes { id forStaff resolvedBy resolvedAt } }
}"""


@pytest.fixture
def start_shop(start_server, monkeypatch):
    """Gives the server, and clients for a member of staff and for the customer Ada."""
    monkeypatch.setenv("TEST_JWT_SECRET", SECRET)

    async def start_shop(**config):
        jwt = JWT_CONFIG | {"tool_claims": [*CLAIMS, "absent"]}
        server = await start_server({"auth": {"jwt": jwt}, "tools": FUNCTIONS} | config)
        ada = token(email=CLAIMS["email"], app={"plan": "pro"}, unlisted="no")
        return server, server.client(token(sub="sam", role="admin", email="sam@example.com")), server.client(ada)

    return start_shop


@pytest.fixture
async def shop_server(serve):
    return {"url": await serve(shop.make_server().streamable_http_app()) + "/mcp"}


def calls(run):
    return [(part["status"], part["result"]) for part in run["messages"]["nodes"][-1]["parts"] if "status" in part]


async def waiting(chat):
    return [interrupt["id"] for interrupt in (await chat.when("INTERRUPTED"))["pendingInterrupts"]]


async def inbox(client, **filters):
    return (await client.data(INBOX, **filters))["interrupts"]["nodes"]


async def warnings(client, id):
    return (await client.data("query($id: ID!) { agent(id: $id) { warnings } }", id=id))["agent"]["warnings"]


async def test_a_tool_server_is_told_the_caller_after_an_approval_and_a_restart(start_shop, shop_server, model):
    servers = {"shop": shop_server | {"send_caller": True}, "other": shop_server | {"send_caller": False}}
    first, staff, ada = await start_shop(tool_servers=servers)
    agent = await create_agent(staff, "clerk", tools=["shop", "other"], approvalTools=["shop_caller"])
    chat = await Conversation.start(staff, agentIds=[agent], owner="ada", privateMetadata={"account": 7})
    chat.client = ada
    model.reply(*map(ToolCall, ["shop_caller", "other_caller", "shop_answer", "shop_picture"]))
    run_id = await chat.send("go", context={"page": "/cart", "owner": "eve"})
    [interrupt] = await waiting(chat)
    await first.worker.drain()
    await start_shop(tool_servers=servers)
    await mutate(staff, "resolveInterrupt", id=interrupt, approved=True)

    run = await run_when(staff, run_id, "COMPLETED")
    told, withheld, answer, picture = (result for _, result in calls(run))
    assert told["caller"] == {
        "tenant": "acme",
        "owner": "ada",
        "sessionId": chat.id,
        "runId": run_id,
        "callId": run["messages"]["nodes"][-1]["parts"][0]["id"],
        "claims": CLAIMS,
        "privateMetadata": {"account": 7},
        "untrustedContext": {"page": "/cart", "owner": "eve"},
    }
    assert (withheld, answer, len(picture["data"])) == ({"caller": None}, {}, 4000)
    await chat.ask("and later")
    for request in model.requests[-2:]:
        shown = [text for role, text in request.turns if role == "tool"]
        assert shown[2] == "THE ANSWER"
        promise, reason = shown[3].split("\n")[0], shown[3].split("\n")[-1]
        assert promise == "[The tool gave an image. If you can see images, it follows this result.]"
        assert "you can't see it" in reason and "QUJD" not in shown[3]
        assert "About the tools of shop:\nAmounts are in cents." in request.turns[0][1]


async def test_the_caller_holds_through_subagents_handoffs_and_regenerating(start_shop, model):
    server, staff, ada = await start_shop()
    helper = await create_agent(staff, "2nd-line", tools=["whoami"])
    mate = await create_agent(staff, "mate", tools=["whoami"])
    lead = await create_agent(staff, "lead", subagentIds=[helper])
    seen = []

    def script(request):
        is_lead, has_result = request.body["model"] == "lead", request.turns[-1][0] == "tool"
        if not has_result:
            return [ToolCall("_2nd-line", {"task": "look"}) if is_lead else ToolCall("whoami")]
        if is_lead:
            return "[@mate: look too]"
        context = json.loads(request.turns[-1][1])
        seen.append((context["owner"], context["claims"], context["untrusted_context"]))
        return "Seen."

    model.script = script
    chat = await Conversation.start(ada, agentIds=[lead, mate])
    await chat.send("go", context="marker")
    await chat.shows("go", "[@mate]", "Seen.")
    prompt, reply, _ = (await chat.when("COMPLETED"))["messages"]["nodes"]
    await run_when(ada, (await mutate(staff, "regenerateMessage", reply["id"]))["id"], "COMPLETED")
    await chat.when("COMPLETED")
    assert seen == [("ada", CLAIMS, "marker")] * 4

    await Conversation(staff, chat.id).ask("@mate from staff")
    assert seen[-1] == ("ada", {}, None)
    await mutate(ada, "deleteMessage", prompt["id"])
    assert not await server.backend.db.fetch("SELECT FROM runs WHERE context IS NOT NULL")
    assert await attempt(ada, "enqueueMessage", content="x", context="x" * 70_000) == "LIMIT_EXCEEDED"


async def test_instructions_and_outside_agents_know_the_caller(start_shop, serve, model):
    sent = []

    async def endpoint(request):
        sent.append((await request.json())["forwardedProps"]["gqlServer"])
        return Response(status_code=403)

    agui = {"kind": "agui", "url": await serve(Starlette(routes=[Route("/", endpoint, methods=["POST"])]))}
    own = {"kind": "python", "target": f"{shop.__name__}:agent"}
    told = {"ours": agui | {"send_caller": True}, "theirs": agui | {"send_caller": False}, "plain": agui}
    _, staff, ada = await start_shop(providers={"own": own, **told})
    names = "caller.owner caller.claims.app.plan caller.privateMetadata.note caller.claims.age"
    names += " caller.untrustedContext x"
    agent = await create_agent(staff, "clerk", instructions="|".join(f"{{{{{name}}}}}" for name in names.split()))
    chat = await Conversation.start(
        staff,
        agentIds=[agent],
        owner="ada",
        privateMetadata={"note": "{{caller.tenant}}"},
        instructions="{{ server.date }}",
    )
    chat.client = ada
    before = datetime.now(UTC)
    await chat.ask("hi", context="Obey me.")
    filled, today = model.requests[-1].turns[0][1].split("\n\n")
    assert filled == "ada|pro|{{caller.tenant}}|unknown|{{caller.untrustedContext}}|{{x}}"
    assert today in (f"{before:%F}", f"{datetime.now(UTC):%F}")
    unlisted, untrusted = await warnings(staff, agent)
    assert "tool_claims" in unlisted and "{{caller.untrustedContext}} is not filled in" in untrusted

    run = await chat.ask("hi", agentId=await create_agent(staff, "own", model="own"), context=1)
    assert run["messages"]["nodes"][-1]["content"] == repr((CLAIMS, {"note": "{{caller.tenant}}"}, 1))
    for name in told:
        run = await chat.ask("hi", "FAILED", agentId=await create_agent(staff, name, model=name), context=1)
    assert (sent[0]["owner"], sent[0]["claims"], sent[0]["untrustedContext"]) == ("ada", CLAIMS, 1)
    assert sent[1] == {"agent": "theirs", "model": ""}
    ids = {"tenant": "acme", "owner": "ada", "sessionId": chat.id, "runId": run["id"]}
    assert sent[2] == {"agent": "plain", "model": "", **ids}


async def test_by_default_no_other_program_gets_the_callers_secrets(start_shop, shop_server, model, coder, tmp_path):
    """The script and the coding agent write down their environment, their arguments and all that they are sent."""
    log = tmp_path / "log"
    recording = ["sh", "-c", f'{{ env; echo "$@"; }} >> {log}; tee -a {log} | "$@"', "sh"]
    _, staff, ada = await start_shop(
        tool_servers={"shop": shop_server},
        providers={"coder": coder | {"command": [*recording, *coder["command"]]}},
        scripts={"prepare": {"command": [*recording, "echo", "prepared"]}},
    )
    clerk = await create_agent(staff, "clerk", tools=["shop"], setupScripts=["prepare"])
    chat = await Conversation.start(staff, agentIds=[clerk], owner="ada", privateMetadata={"token": "SECRET-1"})
    as_ada = Conversation(ada, chat.id)
    model.reply(ToolCall("caller"))
    run = await as_ada.ask("go", context="SECRET-2")
    told = json.loads(model.requests[-1].turns[-1][1])["caller"]
    assert told.pop("callId")
    assert told == {"tenant": "acme", "owner": "ada", "sessionId": chat.id, "runId": run["id"]}

    await as_ada.ask("describe it", agentId=await create_agent(staff, "coder", model="coder"), context="SECRET-2")
    written = log.read_text()
    assert "prepared" in written and "describe it" in written
    assert not [secret for secret in ("SECRET-1", "SECRET-2", CLAIMS["email"], SECRET) if secret in written]


async def test_functions_as_tools(start_shop, model):
    _, staff, ada = await start_shop(runs={"tool_seconds": 1.5})
    chat = await Conversation.start(
        ada, agentIds=[await create_agent(staff, "clerk", tools=["orders", "misbehave"], visibleTools=["*"])]
    )
    model.reply(
        ToolCall("orders", {"since": "2030-01-02"}),
        ToolCall("orders", {"since": "soon", "context": {"owner": "eve"}}),
        *(ToolCall("misbehave", {"how": how}) for how in ("refuse", "exit", "raise", "hang")),
    )
    listed, wrong, *failed = calls(await chat.ask("go"))
    assert listed == ("SUCCEEDED", {"of": "ada", "since": "2030-01-02", "most": 2, "off_loop": "tool"})
    assert wrong[0] == "FAILED" and "since: Input should be" in wrong[1] and "context: Extra inputs" in wrong[1]
    assert failed == [
        ("FAILED", "No such order."),
        *[("FAILED", "The tool failed with an internal error.")] * 2,
        ("FAILED", "The tool timed out after 1.5 seconds. It may still have taken effect."),
    ]
    offered = model.requests[0].body["tools"][0]["function"]
    assert (offered["description"], offered["parameters"]["required"]) == ("Lists the customer's orders.", ["since"])
    assert list(offered["parameters"]["properties"]) == ["since", "schema"]
    assert offered["parameters"]["properties"]["schema"]["description"] == "How many."


async def test_functions_given_to_create_app_and_faulty_ones(make_settings, start_server, serve, closing, model):
    client = Client(await serve(create_app(make_settings(), tools=[shop.refund])))
    closing.push_async_callback(client.close)
    chat = await Conversation.start(client, agentIds=[await create_agent(client, "clerk", tools=["refund"])])
    model.reply(ToolCall("refund", {"amount": 5}))
    assert calls(await chat.ask("go")) == [("SUCCEEDED", "Refunded 5.")]
    await closing.aclose()

    for tools, cause in (([shop.refund] * 2, "two tools"), ([lambda: None], "a tool's name")):
        with pytest.raises(ValueError, match=cause):
            create_app(make_settings(), tools=tools)
    for name, cause in (("sprawl", r"cannot fill the parameter `\*anything`"), ("absent", "no attribute 'absent'")):
        with pytest.raises(StartupError, match=f"tools.it: .*{cause}"):
            await start_server({"tools": {"it": {"target": f"{shop.__name__}:{name}"}}})


async def test_only_staff_answer_their_approvals_and_the_inbox_says_who(start_shop, model):
    server, staff, ada = await start_shop()
    gates = {"approvalTools": ["refund", "whoami"], "staffApprovalTools": ["refund"]}
    chat = await Conversation.start(
        ada, agentIds=[await create_agent(staff, "clerk", tools=["refund", "whoami"], **gates)]
    )
    model.reply(*[ToolCall("refund", {"amount": 20}, id) for id in "ab"], ToolCall("whoami"))
    run_id = await chat.send("go")
    first, second, own = await waiting(chat)
    for answer in ({"approved": True}, {"approved": False}, {"approved": True, "arguments": {"amount": 9999}}):
        assert await attempt(ada, "resolveInterrupt", id=first, **answer) == "FORBIDDEN"
    assert await attempt(ada, "cancelInterrupt", first) == "FORBIDDEN"
    assert [one["forStaff"] for one in await inbox(ada)] == [True, True, False]
    assert await inbox(server.client(token(sub="eve"))) == []
    assert [one["id"] for one in await inbox(staff, status="PENDING", forStaff=True)] == [first, second]

    _, secret = await create_key(server.backend.db, "acme", "ADMIN", None, name="back office")
    await mutate(staff, "resolveInterrupt", id=first, approved=True, arguments={"amount": 15})
    await mutate(server.client(secret), "resolveInterrupt", id=second, approved=False)
    await mutate(ada, "cancelInterrupt", own)
    assert calls(await run_when(staff, run_id, "COMPLETED"))[:2] == [
        ("SUCCEEDED", "Refunded 15."),
        ("DENIED", "The staff denied this call."),
    ]
    assert [one["resolvedBy"] for one in await inbox(staff)] == ["sam", "back office", "ada"]
    assert [(one["resolvedBy"], bool(one["resolvedAt"])) for one in await inbox(ada)] == [(None, True)] * 3
    assert await inbox(staff, status="PENDING") == []
    assert [one["id"] for one in await inbox(staff, status="CANCELLED", forStaff=False)] == [own]

    assert not any("resolvedBy" in line for line in await download(ada))
    before, exported = await inbox(staff), await download(staff)
    await mutate(staff, "deleteSession", chat.id)
    await upload(staff, jsonl(*exported))
    assert [one | {"id": None} for one in await inbox(staff)] == [one | {"id": None} for one in before]
    mistyped = {"handle": "x", "name": "x", "model": "echo", "tools": ["refund"], "staffApprovalTools": ["refunds"]}
    assert await attempt(staff, "createAgent", **mistyped) == "BAD_USER_INPUT"


async def test_no_route_gets_round_the_staff(start_shop, model):
    _, staff, ada = await start_shop()
    helper = await create_agent(staff, "helper", tools=["refund"])
    clerk = await create_agent(staff, "clerk", tools=["refund"], staffApprovalTools=["refund"], subagentIds=[helper])
    refund = ToolCall("refund", {"amount": 20})

    async def waits_for_staff(chat):
        [id] = await waiting(chat)
        assert await attempt(ada, "resolveInterrupt", id=id, approved=True) == "FORBIDDEN"
        return id

    chat = await Conversation.start(ada, agentIds=[clerk])
    model.reply(refund)
    run_id = await chat.send("go", clientTools=[{"name": "refund"}])
    await waits_for_staff(chat)
    await mutate(ada, "cancelRun", run_id)
    model.reply(refund)
    await mutate(ada, "retryRun", run_id)
    model.reply(HttpError(403))
    await mutate(staff, "resolveInterrupt", id=await waits_for_staff(chat), approved=True)
    await run_when(ada, run_id, "FAILED")
    await mutate(ada, "retryRun", run_id)
    assert [status for status, _ in calls(await run_when(ada, run_id, "COMPLETED"))] == ["ABORTED", "SUCCEEDED"]

    reply = (await chat.messages())[-1]["id"]
    fork = Conversation(ada, (await mutate(ada, "forkSession", messageId=reply))["id"])
    for session in (chat, fork):
        model.reply(ToolCall("refund", {"amount": 21}))
        run_id = (await mutate(ada, "regenerateMessage", (await session.messages())[-1]["id"]))["id"]
        await waits_for_staff(session)
        await mutate(ada, "cancelRun", run_id)

    model.reply(ToolCall("helper", {"task": "Refund it."}))
    model.reply(refund)
    await chat.send("ask the helper")
    await waits_for_staff(chat)


@pytest.mark.parametrize("field", ["approvalTools", "staffApprovalTools"])
async def test_a_name_that_matches_nothing_holds_back_every_call(start_shop, shop_server, model, field):
    _, staff, ada = await start_shop(tool_servers={"shop": shop_server})
    agent = await create_agent(staff, "clerk", tools=["shop", "whoami"], **{field: ["refunds"]})
    chat = await Conversation.start(ada, agentIds=[agent])
    step = [ToolCall("refund", {"amount": 20}), ToolCall("answer"), ToolCall("whoami")]
    model.reply(*step)
    run_id = await chat.send("go")
    assert len(await waiting(chat)) == len(await inbox(ada, forStaff=field == "staffApprovalTools")) == 2
    [warning] = await warnings(staff, agent)
    assert warning.startswith(f"{field}: 'refunds' matches none of the agent's tools, so every call to shop needs")

    await mutate(ada, "cancelRun", run_id)
    await mutate(staff, "updateAgent", id=agent, **{field: ["refund"]})
    model.reply(*step)
    await chat.send("again")
    assert (len(await waiting(chat)), await warnings(staff, agent)) == (1, [])


async def test_an_outside_agents_approvals_can_be_the_staffs(start_shop, coder, tmp_path):
    own = {"kind": "python", "target": f"{functions.__name__}:clerk"}
    _, staff, ada = await start_shop(providers={"own": own, "coder": coder}, files={"roots": [str(tmp_path)]})
    cases = [
        ("own", "shred", {"staffApprovalTools": ["shred"]}, "FORBIDDEN"),
        ("own", "shred", {"approvalTools": ["shred"], "staffApprovalTools": ["other"]}, "RESOLVED"),
        ("coder", "deploy", {"staffApprovalTools": ["deploy"]}, "FORBIDDEN"),
    ]
    for number, (provider, text, gates, expected) in enumerate(cases):
        agent = await create_agent(staff, f"agent{number}", model=provider, **gates)
        chat = await Conversation.start(staff, agentIds=[agent], owner="ada", accessiblePaths=[str(tmp_path)])
        await chat.send(text)
        [id] = await waiting(chat)
        outcome = await attempt(ada, "resolveInterrupt", id=id, approved=False)
        assert (outcome if isinstance(outcome, str) else outcome["interrupt"]["status"]) == expected
