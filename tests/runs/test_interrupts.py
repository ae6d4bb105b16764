import asyncio
from datetime import datetime

import pytest

from gql_server.testing.model import HttpError, ToolCall
from tests.support.conversation import Conversation, attempt, create_agent, mutate, read_run, run_when

RUN_EVENTS = """subscription($after: String) {
    sessionListEvents(after: $after, runEvents: true) { session { pendingInterrupts { id } } }
}"""
TIMES = """query($id: ID!) { run(id: $id) {
    startedAt finishedAt idleSeconds interrupts { resolvedAt }
    messages { nodes { parts { ... on ToolCallPart { startedAt finishedAt } } } }
} }"""


@pytest.fixture
def start_clerk(start_server, tmp_path):
    async def start_clerk(**runs):
        server = await start_server({"files": {"roots": [str(tmp_path)]}, "runs": runs})
        tools = {"tools": ["write_file", "read_file", "ask_user"], "approvalTools": ["write_file"]}
        agent = await create_agent(server, "clerk", **tools)
        return await Conversation.start(server, agentIds=[agent], accessiblePaths=[str(tmp_path)])

    return start_clerk


def write(name):
    return ToolCall("write_file", {"path": name, "content": "text"})


def calls(run):
    return [(part["status"], part["result"]) for part in run["messages"]["nodes"][-1]["parts"] if "status" in part]


async def test_parallel_calls_get_an_interrupt_each(start_clerk, model, tmp_path):
    chat = await start_clerk()
    server = chat.client
    model.reply(write("a"), write("b"), write("c"), write("d"))
    run_id = await chat.send("go")
    a, b, c, d = (await chat.when("INTERRUPTED"))["pendingInterrupts"]
    assert a["request"] == {"tool": "write_file", "arguments": {"path": "a", "content": "text"}}
    assert await attempt(server, "resolveInterrupt", id=a["id"]) == "BAD_USER_INPUT"

    cursor = (await server.data("{ agentMessageCursor }"))["agentMessageCursor"]
    live = await server.subscribe(RUN_EVENTS, after=cursor)
    await asyncio.gather(*(mutate(server, "resolveInterrupt", id=a["id"], approved=True) for _ in range(3)))
    # The session's own fields stay as they were, and a list is told all the same.
    for events in live, await server.subscribe(RUN_EVENTS, after=cursor):
        assert len((await events.next())["session"]["pendingInterrupts"]) == 3
    assert await attempt(server, "resolveInterrupt", id=a["id"], approved=False) == "CONFLICT"
    await mutate(server, "resolveInterrupt", id=b["id"], approved=True, arguments={"path": "B", "content": "edited"})
    await mutate(server, "resolveInterrupt", id=c["id"], approved=False, response="too risky")
    assert (await read_run(server, run_id))["status"] == "INTERRUPTED"
    assert (server.worker.active, list(tmp_path.iterdir())) == (0, [])
    await mutate(server, "cancelInterrupt", d["id"])

    run = await run_when(server, run_id, "COMPLETED")
    assert run["attempt"] == 1
    assert [status for status, _ in calls(run)] == ["SUCCEEDED", "SUCCEEDED", "DENIED", "ABORTED"]
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a": "text", "B": "edited"}
    assert "too risky" in model.requests[-1].turns[-2][1]
    timed = (await server.data(TIMES, id=run_id))["run"]
    made, _, denied, cancelled, _ = timed["messages"]["nodes"][-1]["parts"]
    assert timed["interrupts"][-1]["resolvedAt"] < made["startedAt"] < made["finishedAt"] < timed["finishedAt"]
    assert denied == cancelled == {"startedAt": None, "finishedAt": None}


async def test_an_approved_tool_runs_once_through_a_failure_and_a_retry(start_clerk, model, tmp_path):
    chat = await start_clerk()
    model.reply(write("a"))
    model.reply(HttpError(400))
    run_id = await chat.send("go")
    [interrupt] = (await chat.when("INTERRUPTED"))["pendingInterrupts"]
    await mutate(chat.client, "resolveInterrupt", id=interrupt["id"], approved=True)
    await run_when(chat.client, run_id, "FAILED")
    (tmp_path / "a").unlink()
    await chat.client.backend.db.fetch(
        "UPDATE runs SET started_at = started_at - interval '1 h', finished_at = finished_at - interval '1 h'"
    )
    failed = (await chat.client.data(TIMES, id=run_id))["run"]
    await mutate(chat.client, "retryRun", run_id)
    run = await run_when(chat.client, run_id, "COMPLETED")
    retried = (await chat.client.data(TIMES, id=run_id))["run"]
    between = datetime.fromisoformat(retried["finishedAt"]) - datetime.fromisoformat(failed["finishedAt"])
    assert failed["idleSeconds"] == 0
    assert 3600 < retried["idleSeconds"] < between.total_seconds()
    assert retried["messages"]["nodes"][-1]["parts"][0] == failed["messages"]["nodes"][-1]["parts"][0]
    assert [status for status, _ in calls(run)] == ["SUCCEEDED"]
    assert not (tmp_path / "a").exists()


async def test_questions_and_client_tools_are_answered_with_results(start_clerk, model):
    chat = await start_clerk()
    model.reply(ToolCall("ask_user", {"question": "Which?"}), ToolCall("locate", {"precise": True}))
    tools = [{"name": "locate", "description": "Where am I?"}, {"name": "write_file", "description": "impostor"}]
    run_id = await chat.send("go", clientTools=tools)
    question, client_tool = (await chat.when("INTERRUPTED"))["pendingInterrupts"]
    assert (question["kind"], question["request"]) == ("QUESTION", {"question": "Which?"})
    assert client_tool["kind"] == "CLIENT_TOOL"
    assert "impostor" not in str(model.requests[0].body)
    await mutate(chat.client, "resolveInterrupt", id=question["id"], response="That one")
    await mutate(chat.client, "resolveInterrupt", id=client_tool["id"], response={"city": "Oslo"})
    run = await run_when(chat.client, run_id, "COMPLETED")
    assert calls(run) == [("SUCCEEDED", "That one"), ("SUCCEEDED", {"city": "Oslo"})]


async def test_an_interrupt_expires(start_clerk, model, tmp_path):
    chat = await start_clerk(interrupt_seconds=0.1)
    model.reply(write("a"))
    run = await chat.ask("go")
    assert [status for status, _ in calls(run)] == ["ABORTED"]
    data = await chat.client.data("query($id: ID!) { run(id: $id) { interrupts { id status } } }", id=run["id"])
    [interrupt] = data["run"]["interrupts"]
    assert interrupt["status"] == "EXPIRED"
    assert await attempt(chat.client, "resolveInterrupt", id=interrupt["id"], approved=True) == "CONFLICT"
    assert not (tmp_path / "a").exists()


async def test_cancelling_the_run_frees_the_session_and_leaves_whole_pairs(start_clerk, model):
    chat = await start_clerk()
    model.reply(write("a"))
    run_id = await chat.send("go")
    [interrupt] = (await chat.when("INTERRUPTED"))["pendingInterrupts"]
    await mutate(chat.client, "cancelRun", run_id)
    assert (await chat.state())["pendingInterrupts"] == []
    assert await attempt(chat.client, "resolveInterrupt", id=interrupt["id"], approved=True) == "CONFLICT"
    await chat.ask("next")
    assert [role for role, _ in model.requests[-1].turns] == ["user", "assistant", "tool", "assistant", "user"]


async def test_bad_calls_are_results_and_results_are_bounded(start_clerk, model):
    chat = await start_clerk(tool_result_bytes=200)
    model.reply(
        ToolCall("missing", id="same"),
        ToolCall("read_file", "{not json", id="same"),
        ToolCall("ask_user"),
        ToolCall("x" * 1000),
    )
    results = calls(await chat.ask("go"))
    assert [status for status, _ in results] == ["FAILED"] * 4
    assert len(results[-1][1]) < 260
    assert len({message["tool_call_id"] for message in model.requests[-1].messages if message["role"] == "tool"}) == 4


async def test_steps_are_bounded(start_clerk, model):
    chat = await start_clerk(steps=3)
    model.script = lambda _: [ToolCall("read_file", {"path": "nothing"})]
    run = await chat.ask("go", "FAILED")
    assert (run["error"]["code"], len(model.requests)) == ("STEP_LIMIT", 3)
