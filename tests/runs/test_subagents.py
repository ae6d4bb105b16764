from signal import SIGKILL

from gql_server.testing.model import Gate, HttpError, ToolCall, Usage
from gql_server.testing.waiting import eventually
from tests.support import ledger
from tests.support.conversation import AGENT_MESSAGES, Conversation, create_agent, mutate, read_run, run_when


def by_agent(**scripts):
    """Each agent takes its steps first, and then reports its tools' results."""

    def script(request):
        results = [text for role, text in request.turns if role == "tool"]
        return [f"got {' + '.join(results)}"] if results else scripts[request.body["model"]]

    return script


async def start_boss(server, **child_input):
    child = await create_agent(server, "child", **child_input)
    return await Conversation.start(server, agentIds=[await create_agent(server, "boss", subagentIds=[child])])


def delegate(task, to="child"):
    return ToolCall(to, {"task": task})


def contents(run):
    return [message["content"] for message in run["messages"]["nodes"]]


async def test_children_run_in_parallel_with_their_own_transcripts(server, model):
    chat = await start_boss(server)
    gate = Gate()
    model.script = by_agent(boss=[delegate("one"), delegate("two")], child=["do", gate, "ne", Usage(100, 1)])
    replies, events = await server.subscribe(AGENT_MESSAGES), await chat.events()
    run_id = await chat.send("go")
    await eventually(lambda: gate.arrivals == 2)
    await events.until(lambda event: event.get("text") == "do")
    linked = [part["subrun"]["id"] for part in (await chat.messages())[1]["parts"]]
    gate.release()

    run = await run_when(server, run_id, "COMPLETED")
    assert [child["id"] for child in run["children"]] == linked
    children = [await read_run(server, id) for id in linked]
    assert [contents(child) for child in children] == [["one", "done"], ["two", "done"]]
    assert (children[0]["usage"]["inputTokens"], run["usage"]["inputTokens"]) == (100, 20)
    assert await chat.contents() == ["go", "got done + done"]
    assert (await replies.next())["message"]["content"] == "got done + done"


async def test_nesting_has_a_limit_and_needs_one_slot(start_server, model):
    server = await start_server({"runs": {"concurrency": 1, "subagent_depth": 2}})
    below = []
    for handle in ("d", "c", "b", "a"):
        below = [await create_agent(server, handle, subagentIds=below)]
    model.script = lambda request: (
        [delegate("go", request.tool_names[0])]
        if request.tool_names and request.turns[-1][0] == "user"
        else [request.body["model"]]
    )
    await (await Conversation.start(server, agentIds=below)).ask("go")
    assert [request.body["model"] for request in model.requests] == list("abcba")


async def test_a_childs_failure_is_a_result(server, model):
    chat = await start_boss(server)
    model.script = by_agent(boss=[delegate("one")], child=[HttpError(400, "no good")])
    run = await chat.ask("go")
    assert run["messages"]["nodes"][1]["parts"][0]["status"] == "FAILED"
    assert "no good" in contents(run)[1]


async def test_cancelling_a_child_or_its_parent(server, model):
    chat = await start_boss(server)
    gate = Gate()
    model.script = by_agent(boss=[delegate("one")], child=["so far", gate])
    first = await chat.send("go")
    await gate.reached()
    await mutate(server, "cancelRun", (await read_run(server, first))["children"][0]["id"])
    assert "cancelled" in contents(await run_when(server, first, "COMPLETED"))[1]

    second = await (await Conversation.start(server)).send("@boss go")
    await eventually(lambda: gate.arrivals == 2)
    await mutate(server, "cancelRun", second)
    assert (await read_run(server, (await read_run(server, second))["children"][0]["id"]))["status"] == "ABORTED"
    await eventually(model.requests[-1].disconnected.is_set)


async def test_deleting_a_reply_erases_its_subagents_words(server, model, database_url):
    chat = await start_boss(server)
    model.script = by_agent(boss=[delegate("secret task")], child=["secret answer"])
    run = await chat.ask("go")
    await mutate(server, "deleteMessage", run["messages"]["nodes"][1]["id"])
    assert contents(await read_run(server, run["children"][0]["id"])) == []


async def test_an_approval_deep_in_a_team_survives_a_kill(spawn, model, tmp_path):
    server = await spawn("serve", config={"tool_servers": {"ledger": ledger.tool_server(path := tmp_path / "ledger")}})
    clerk = await create_agent(server, "clerk", tools=["ledger"], approvalTools=["record"])
    mate, lead = await create_agent(server, "mate", subagentIds=[clerk]), await create_agent(server, "lead")
    await mutate(server, "createTeam", handle="office", name="Office", leaderId=lead, memberIds=[mate])
    model.script = by_agent(
        lead=["On it. [@mate: book it]"],
        mate=[delegate("write it down", "clerk")],
        clerk=[ToolCall("record", {"entry": "paid"})],
    )
    chat = await Conversation.start(server)
    turn = await chat.send("@Office pay the bill")
    [interrupt] = (await chat.when("INTERRUPTED"))["pendingInterrupts"]

    await server.restart(SIGKILL)
    [handoff] = (await read_run(server, turn))["handoffs"]
    assert (handoff["status"], ledger.entries(path)) == ("INTERRUPTED", [])
    await mutate(server, "resolveInterrupt", id=interrupt["id"], approved=True)
    handoff = await run_when(server, handoff["id"], "COMPLETED")

    assert ledger.entries(path) == ["paid"]
    assert handoff["children"] == [{"id": interrupt["run"]["id"]}]
    assert contents(await read_run(server, interrupt["run"]["id"])) == ["write it down", "got recorded paid"]
    assert await chat.contents() == ["@Office pay the bill", "On it. [@mate: book it]", "got got recorded paid"]
    assert (await read_run(server, turn))["chainFinished"]
