"""Tools, approvals, questions, commands, subagents and hand-offs, in the chat and on the runs pages."""

import json
import re
import sys

from aiohttp import test_utils, web
from playwright.async_api import expect

from gql_server.testing.model import Gate, HttpError, ToolCall, Usage
from tests.providers.agents import travel
from tests.support.console import create_agent, create_session
from tests.support.conversation import run_when, send


async def test_tools_commands_approvals_and_questions(console, start_server, model, tmp_path):
    scripts = {
        "install": {"command": [sys.executable, "-c", "print('12 packages installed')"]},
        "check": {"command": [sys.executable, "-c", "print('2 checks failed'); exit(3)"]},
    }
    server = await start_server({"files": {"roots": [tmp_path]}, "scripts": scripts})
    await create_agent(server, "Coder", tools=["write_file", "ask_user"], approvalTools=["write_file"])
    await create_agent(server, "Builder", setupScripts=["install"], cleanupScripts=["check"])
    notes = tmp_path / "notes.md"
    for content in ("draft", "final"):
        model.reply(ToolCall("write_file", {"path": str(notes), "content": content}))
    model.reply(ToolCall("ask_user", {"question": "Shall I publish it?"}))
    model.reply("Published.")

    await console.open(server.url, "/sessions/new")
    await console.field("Talk to").select_option(label="Coder")
    await console.button("Give access to directories").click()
    await console.field("Accessible paths").fill(str(tmp_path))
    await console.send("Write the notes")
    waiting = console.page.get_by_role("region", name="Waiting for you")
    await expect(waiting).to_contain_text('"draft"')
    await console.audit("approval")
    await console.field("Reason for denying").fill("Too early")
    await console.button("Deny").click()

    await expect(waiting).to_contain_text('"final"')
    assert not notes.exists()
    assert "Too early" in model.requests[-1].turns[-1][1]
    await console.button("Edit arguments").click()
    arguments = console.field("Arguments")
    await arguments.fill((await arguments.input_value()).replace("final", "edited"))
    await console.button("Approve").click()

    await expect(waiting).to_contain_text("Shall I publish it?")
    assert notes.read_text() == "edited"
    await console.field("Your answer").fill("Go ahead")
    await console.audit("question")
    await console.button("Answer").click()
    await expect(console.message("Published.")).to_be_visible()
    await expect(console.button("write_file Denied")).to_be_visible()
    await console.button("ask_user Done").click()
    await expect(console.transcript.locator("pre")).to_contain_text(["Shall I publish it?", "Go ahead"])

    await console.send("@builder build it")
    await console.page.get_by_role("button", name="Exit code 0").click()
    await expect(console.transcript.get_by_text("12 packages installed", exact=True)).to_be_visible()
    await expect(console.page.get_by_role("button", name="Exit code 3")).to_be_visible()
    await expect(console.transcript.get_by_text("2 checks failed", exact=True)).to_be_visible()
    await console.audit("commands")


async def test_a_question_with_a_schema_is_answered_in_json(console, stack, start_server):
    answers = []

    async def agent(request):
        answers.extend(entry["payload"] for entry in (await request.json()).get("resume", ()))
        question = {"id": "q", "reason": "input", "message": "How many?", "responseSchema": {"type": "object"}}
        finished = {"type": "RUN_FINISHED", "threadId": "t", "runId": "r"}
        if answers:
            events = [{"type": "TEXT_MESSAGE_CHUNK", "messageId": "m", "delta": "Booked."}, finished]
        else:
            events = [finished | {"outcome": {"type": "interrupt", "interrupts": [question]}}]
        body = "".join(f"data: {json.dumps(event)}\n\n" for event in events)
        return web.Response(text=body, content_type="text/event-stream")

    app = web.Application()
    app.router.add_post("/", agent)
    endpoint = await stack.enter_async_context(test_utils.TestServer(app))
    server = await start_server({"providers": {"it": {"kind": "agui", "url": str(endpoint.make_url("/"))}}})
    session_id, _ = await send(server, "A table", agentId=await create_agent(server, "Booker", model="it"))
    await console.open(server.url, f"/sessions/{session_id}")
    await console.field("Your answer").fill("two")
    await console.button("Answer").click()
    await expect(console.page.get_by_role("alert")).to_contain_text("must be JSON")
    await console.field("Your answer").fill('{"seats": 2}')
    await console.audit("schema")
    await console.button("Answer").click()
    await expect(console.message("Booked.")).to_be_visible()
    assert answers == [{"seats": 2}]


async def test_a_tool_servers_form_and_link(console, start_server, model):
    server = await start_server({"tool_servers": {"travel": {"command": [sys.executable, travel.__file__]}}})
    model.reply(ToolCall("cater", {"city": "Oslo"}))
    model.reply(ToolCall("pay", {"url": "https://pay.example/1"}))
    model.reply("Not paid.")
    session_id, _ = await send(server, "A trip", agentId=await create_agent(server, "Booker", tools=["travel"]))
    await console.open(server.url, f"/sessions/{session_id}")
    await console.field("Traveller").fill("Ada")
    await console.field("Seats").fill("12")
    await console.button("Answer").click()
    await expect(console.page.get_by_role("alert")).to_contain_text("maximum of 9")
    await console.field("Seats").fill("2")
    await console.audit("form")
    await console.button("Answer").click()
    await console.field("Vegan").select_option("No")
    await console.button("Answer").click()
    await expect(console.page.get_by_role("link", name="https://pay.example/1")).to_be_visible()
    await console.button("Decline").click()
    await expect(console.message("Not paid.")).to_be_visible()
    catered, paid = [text for role, text in model.requests[-1].turns if role == "tool"]
    assert catered == "Oslo: vegan is False" and "did not open the link" in paid


async def test_nested_subagents_stream_and_show_in_the_run_tree(console, server, model):
    reader = await create_agent(server, "Reader")
    researcher = await create_agent(server, "Researcher", subagentIds=[reader])
    lead = await create_agent(server, "Lead", subagentIds=[researcher])
    writer = await create_agent(server, "Writer")
    model.reply(ToolCall("researcher", {"task": "Find the cause"}))
    model.reply(ToolCall("reader", {"task": "Read the log"}))
    model.reply("The disk ", gate := Gate(), "is full", end := Gate())
    model.reply("It is the disk.")
    model.reply("[@writer: Write it up]")
    model.reply("Here is the report.", Usage(100, 50))
    session_id = await create_session(server, agentIds=[lead, writer])
    await console.open(server.url, f"/sessions/{session_id}")
    await console.send("Why did it crash?")

    inner = console.page.get_by_role("group", name="Subagent Researcher").get_by_role("group", name="Subagent Reader")
    await expect(inner).to_contain_text("The disk")
    await console.page.reload()
    await expect(inner).to_contain_text("The disk")
    gate.release()
    await expect(inner).to_contain_text("The disk is full")
    end.release()
    await expect(console.transcript.get_by_role("article", name="Writer")).to_contain_text("Here is the report.")
    await expect(inner).to_contain_text("Completed")
    await console.audit("subagents")

    await console.button("Show run", console.transcript.get_by_role("article", name="Lead")).click()
    tree = console.page.get_by_role("list", name="Run tree").get_by_role("listitem")
    await expect(tree).to_contain_text(["LeadTurn", "ResearcherSubagent", "ReaderSubagent", "WriterHand-off"])
    assert [await row.get_attribute("aria-level") for row in await tree.all()] == ["1", "2", "3", "2"]
    await expect(tree.last).to_contain_text("100 in · 50 out")
    await expect(console.page.get_by_text("Tokens: 150 in · 75 out")).to_be_visible()
    await console.audit("run")


async def test_runs_are_counted_and_failures_retried(console, server, model):
    await console.open(server.url, "/runs")
    await expect(console.heading("No runs yet")).to_be_visible()
    await run_when(server, (await send(server, "A good one"))[1], "COMPLETED")
    model.reply(HttpError(400, "The model is misspelt"))
    await run_when(server, (await send(server, "A bad one"))[1], "FAILED")

    rows = console.page.locator("tbody tr")
    await expect(rows).to_contain_text(["The model is misspelt", "10 in · 5 out"])
    await expect(console.button("Completed 1")).to_be_visible()
    await console.audit("runs")
    await console.button("Failed 1").click()
    await expect(rows).to_have_count(1)
    await console.button("Retry").click()
    await expect(console.button("Completed 2")).to_be_visible()
    await expect(rows).to_have_count(0)

    for number in range(24):
        await send(server, f"Number {number}")
    await console.button("Completed 26").click()
    await expect(rows).to_have_count(25)
    await console.button("Older").click()
    await expect(rows).to_contain_text(["A good one"])
    await console.link("A good one").click()
    await expect(console.page).to_have_url(re.compile("/messages/"))
    await expect(console.message("Reply to: A good one")).to_be_visible()
    await console.page.go_back()
    await expect(console.button("Completed 26")).to_have_attribute("aria-pressed", "true")
    await expect(rows).to_contain_text(["A good one"])
    await console.button("Newer").click()
    await expect(rows).to_have_count(25)
