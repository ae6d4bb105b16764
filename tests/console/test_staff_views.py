"""Agents' versions, schedules, keys, webhooks, a run's page, usage, owners and the first steps."""

import asyncio
import json
import re

from aiohttp import web
from playwright.async_api import expect

from gql_server.testing.model import Gate, HttpError, ToolCall
from tests.support.callers import new_key
from tests.support.console import create_agent, create_session
from tests.support.conversation import mutate, run_when, send
from tests.support.files import pdf
from tests.support.receiver import SECRET, Receiver
from tests.support.usage import PRICES
from tests.support.world import create

AGENT = '{ agent(handle: "clerk") { instructions visibility fallbackModels staffApprovalTools outputSchema version } }'


def rows(console, name):
    return console.page.get_by_role("list", name=name, exact=True).get_by_role("listitem")


async def answer_as_a_proxy(page, path, status):
    html = "<html><body><h1>nginx</h1></body></html>"
    await page.route(
        f"**/{path}", lambda route: route.fulfill(status=status, content_type="text/html", body=html), times=1
    )


async def test_an_agents_warnings_stand_beside_their_field_and_a_version_is_restored(console, server):
    clerk = await create_agent(server, "Clerk", instructions="Greet.\nBe brief.\nSign off.", tools=["read_file"])
    for handle in "sales", "billing":
        await create_agent(server, "Helper", handle=handle)
    before = (await server.data(AGENT))["agent"]
    await console.open(server.url, f"/agents/{clerk}")
    await console.field("Instructions").fill("Greet.\nBe thorough.\nSign off.")
    await console.field("Visibility").select_option("PRIVATE")
    await console.field("Fallback models").fill("lab:spare\n")
    await console.field("Output schema").fill('{"type": "object"}')
    await console.field("Model settings").fill('{"temprature": 1}')
    await console.pick("Needs staff approval", "read_file")
    await console.pick("Subagents", "Helper (@billing)")
    await console.button("Save agent").press("Enter")
    await expect(console.field("Model settings")).to_have_accessible_description(re.compile("Did you mean temperature"))
    assert (await server.data(AGENT))["agent"] == {
        "instructions": "Greet.\nBe thorough.\nSign off.",
        "visibility": "PRIVATE",
        "fallbackModels": ["lab:spare"],
        "staffApprovalTools": ["read_file"],
        "outputSchema": {"type": "object"},
        "version": 2,
    }
    await console.field("Model settings").scroll_into_view_if_needed()
    await console.audit("agent-warning")

    await console.button("Versions").press("Enter")
    lines = console.dialog.get_by_role("group", name="Instructions").locator(".diff > *")
    await expect(lines).to_have_text(["Greet.", "\u2212 Be thorough.", "+ Be brief.", "Sign off."])
    await expect(console.dialog.get_by_role("group", name="Visibility")).to_contain_text("\u2212 Private+ Public")
    await expect(console.dialog.get_by_role("group", name="Subagents")).to_contain_text("\u2212 Helper (@billing)")
    await console.audit("agent-versions")
    [id] = [
        agent["id"]
        for agent in (await server.data("{ agents { nodes { id version } } }"))["agents"]["nodes"]
        if agent["version"] == 2
    ]
    await server.data('mutation($id: ID!) { updateAgent(input: {id: $id, avatar: "new"}) { __typename } }', id=id)
    await console.button("Restore version 1").press("Enter")
    await expect(console.dialog).to_contain_text("nothing was restored")
    await expect(console.dialog.get_by_role("group", name="Avatar")).to_contain_text("\u2212 new")
    await console.button("Restore version 1").press("Enter")
    await expect(console.field("Instructions")).to_have_value(before["instructions"])
    assert (await server.data(AGENT))["agent"] == before | {"version": 4}


async def test_first_steps_files_schedules_keys_and_deliveries(console, stack, start_server, monkeypatch):
    monkeypatch.setenv("TEST_WEBHOOK_SECRET", SECRET)
    receiver = await stack.enter_async_context(Receiver())
    receiver.answers["crm"] = lambda: web.Response(status=500)
    embedding_ends = asyncio.Event()

    async def refuse_to_embed():
        await embedding_ends.wait()
        return web.Response(status=401)

    receiver.answers["embeddings"] = refuse_to_embed
    config = {
        "webhooks": {"crm": receiver.webhook("crm", "run.completed")},
        "providers": {"vectors": {"kind": "openai", "base_url": receiver.url}},
        "knowledge": {"embedding_model": "vectors:small"},
    }
    server = await start_server(config, model="echo")
    page = console.page
    await console.open(server.url, "/agents")
    await console.link("Attach a model").press("Enter")
    await expect(page.locator("pre").last).to_contain_text(f'url: "{server.url}"')
    await console.audit("start")
    await console.field("Client").select_option("GraphQL")
    assert (await server.data(await page.locator("pre").last.inner_text()))["enqueueMessage"]["session"]["id"]

    await console.link("Webhooks").press("Enter")
    await expect(rows(console, "Deliveries")).to_contain_text(re.compile("run.completed.*HTTP 500.*Pending", re.S))
    await console.audit("webhooks")
    await console.field("Status").select_option(label="Delivered")
    await expect(console.heading("No deliveries")).to_be_visible()
    await console.field("Status").select_option(label="Failed")
    await expect(console.button("Send again")).to_be_enabled()
    del receiver.answers["crm"]
    await console.button("Send again").press("Enter")
    await expect(console.heading("No deliveries")).to_be_visible()
    await console.field("Status").select_option(label="Any status")
    await expect(rows(console, "Deliveries")).to_contain_text("Delivered")

    await console.link("API keys").press("Enter")
    await console.button("New key").press("Enter")
    await console.field("Name").fill("Phone app")
    await console.field("Acts as").fill("ada")
    await page.keyboard.press("Enter")
    secret = await page.get_by_role("alert").locator("code").inner_text()
    assert await server.client(secret).data("{ viewer { subject } }") == {"viewer": {"subject": "ada"}}
    await console.audit("keys")
    await console.button("Revoke").press("Enter")
    await console.button("Revoke", console.dialog).click()
    await expect(rows(console, "API keys")).to_contain_text("Revoked")

    await console.link("Schedules").press("Enter")
    await console.button("New schedule").press("Enter")
    await console.field("Agent").select_option(index=1)
    await console.field("Message").fill("Write the yearly report")
    await console.field("Cron expression").fill("yearly please")
    await page.keyboard.press("Enter")
    await expect(console.dialog.get_by_role("alert")).to_contain_text("cron")
    await console.audit("schedule")
    await console.field("Cron expression").fill("30 9 1 7 *")
    await page.keyboard.press("Enter")
    await expect(rows(console, "Schedules")).to_contain_text("Next: Jul 1")
    await console.audit("schedules")
    await console.button("Edit schedule").press("Enter")
    await console.field("Cron expression").fill("30 9 2 8 *")
    await answer_as_a_proxy(page, "graphql", 502)
    await page.keyboard.press("Enter")
    await expect(console.dialog.get_by_role("alert")).to_have_text("The server answered with status 502.")
    await page.keyboard.press("Enter")
    await expect(rows(console, "Schedules")).to_contain_text("Next: Aug 2")
    await console.button("Pause").press("Enter")
    await expect(rows(console, "Schedules")).to_contain_text("Paused")
    await console.delete("Delete schedule")
    await expect(console.heading("No schedules yet")).to_be_visible()
    await console.button("New schedule").press("Enter")
    await console.field("Agent").select_option(index=1)
    await console.field("Runs").select_option("once")
    await console.field("Time").fill("2099-03-04T05:06")
    await console.field("Time zone").select_option("Asia/Tokyo")
    await console.field("Message").fill("Renew the lease")
    await console.button("Save").press("Enter")
    await console.button("Edit schedule").press("Enter")
    await console.field("Message").fill("Renew the domain")
    await console.button("Save").press("Enter")
    await expect(rows(console, "Schedules")).to_contain_text(re.compile("Renew the domain.*Once"))
    [once] = (await server.data("{ schedules { nodes { cron nextRunAt } } }"))["schedules"]["nodes"]
    assert (once["cron"], once["nextRunAt"][:16]) == (None, "2099-03-03T20:06")

    base = await server.data('mutation { createKnowledgeBase(input: {name: "Handbook"}) { knowledgeBase { id } } }')
    await console.open(server.url, f"/knowledge/{base['createKnowledgeBase']['knowledgeBase']['id']}")

    async def add_file(text):
        file = {"name": "refunds.pdf", "mimeType": "application/pdf", "buffer": pdf(text)}
        await console.field("Choose or drop files").set_input_files(file)

    await answer_as_a_proxy(page, "files", 413)
    await add_file("Too much")
    await expect(page.get_by_role("alert")).to_contain_text("refunds.pdf: This is larger than the server takes.")
    await add_file("Refunds take five days.")
    await expect(rows(console, "Documents")).to_contain_text("Indexing")
    embedding_ends.set()
    await expect(rows(console, "Documents")).to_contain_text("The embedding model answered 401 Unauthorized.Failed")
    await console.field("Try a search").fill("refund")
    await expect(rows(console, "Passages")).to_contain_text("five days")
    await add_file("Refunds take two days.")
    await console.button("Replace").click()
    await expect(rows(console, "Passages")).to_contain_text("two days")
    await console.audit("knowledge-files")
    # The browser logs the proxy's two answers.
    console.errors[:] = [error for error in console.errors if not re.search("status of (502|413)", error)]


async def test_a_runs_page_follows_it_and_shows_each_prompt(console, server, model):
    names = ["Lead", "Writer", "Editor"]
    agent_ids = [await create_agent(server, name, instructions=f"You are the {name}.") for name in names]
    session_id = await create_session(server, agentIds=agent_ids)
    model.reply(gate := Gate(), "[@writer: Draft it]")
    model.reply("[@editor: Check it]")
    _, run_id = await send(server, "We need a manual", sessionId=session_id)
    await console.open(server.url, f"/runs/{run_id}")
    tree = rows(console, "Run tree")
    await expect(tree).to_contain_text("Running")
    gate.release()
    await expect(tree).to_contain_text([re.compile(f"{name}.*Completed.*Model call.*10 in") for name in names])
    assert [await row.get_attribute("aria-level") for row in await tree.all()] == ["1", "2", "3"]
    await console.button("Model call lab:writer").press("Enter")
    await expect(console.dialog.locator("pre")).to_contain_text(["You are the Writer.", "Draft it"])
    await console.audit("model-call")
    await console.page.keyboard.press("Escape")

    model.reply(HttpError(400, "No such model"))
    session_id, failed = await send(server, "First")
    await console.open(server.url, f"/runs/{failed}")
    await expect(console.button("Retry")).to_be_visible()
    await server.backend.db.fetch(
        """UPDATE runs SET started_at = started_at - interval '2 h', finished_at = finished_at - interval '2 h'
        WHERE id = $1""",
        failed,
    )
    model.reply(HttpError(400, "No such model"))
    await console.button("Retry").click()
    await expect(console.page.locator(".facts")).to_contain_text(
        re.compile(r"Took[\d.]+ m?sUntil it was retried2 h 0 min")
    )
    await expect(console.button("Retry")).to_be_visible()
    await send(server, "Second", sessionId=session_id)
    await expect(console.button("Retry")).to_have_count(0)


async def test_usage_budgets_and_an_owners_erasure(console, start_server, model):
    server = await start_server(PRICES)
    page, owner = console.page, "ada/100%25 é?"
    ada = server.client((await new_key(server, "USER", owner))[1])
    clerk = await create_agent(server, "Clerk", model="lab:scripted", tools=["remember"], approvalTools=["remember"])
    model.reply(ToolCall("remember", {"text": "Lives in Oslo."}))
    _, run_id = await send(ada, "I live in Oslo", agentId=clerk)
    await run_when(server, run_id, "INTERRUPTED")
    [interrupt] = (await ada.data("{ interrupts { nodes { id } } }"))["interrupts"]["nodes"]
    await mutate(ada, "resolveInterrupt", **interrupt, approved=True)
    await run_when(server, run_id, "COMPLETED")
    _, reply = (await ada.data("{ messages { nodes { id } } }"))["messages"]["nodes"]
    await create(ada, "rateMessage", "message", **reply, rating="DOWN", comment="I have moved.")
    model.reply(HttpError(400, "No such model"))
    await run_when(server, (await send(server, "A bad one"))[1], "FAILED")

    await console.open(server.url, f"/runs/{run_id}")
    steps = [
        r"Model call.*\$20.00",
        r"Approval rememberApproved by ada.*[\d.]+ m?s",
        r"Tool remember[\d.]+ m?s",
        "Model call",
    ]
    await expect(page.locator(".tree-step")).to_have_text([re.compile(step) for step in steps])
    await console.audit("waterfall")
    await console.button("Tool remember").press("Enter")
    await expect(console.dialog.locator("pre").first).to_contain_text("Lives in Oslo.")
    await page.keyboard.press("Escape")

    await console.link("Usage").press("Enter")
    await console.button("Failures 1").press("Enter")
    await expect(rows(console, "By owner")).to_have_text(["No owner1", f"{owner}0"])
    await console.button("Cost $40.00").press("Enter")
    await expect(rows(console, "By agent").first).to_have_text("Clerk$40.00")
    await expect(page.get_by_role("img", name=": $40.00")).to_have_count(1)
    await console.button("Set a budget").press("Enter")
    await console.field("For").select_option("OWNER")
    await console.field("Owner").fill(owner)
    await console.field("Tokens").fill("20")
    await page.keyboard.press("Enter")
    await expect(rows(console, "Budgets")).to_contain_text("30 of 20 tokens · each monthUsed up")
    await expect(rows(console, "Rated replies")).to_contain_text("I have moved.")
    await expect(rows(console, "Rated replies").get_by_role("link", name="I live in Oslo")).to_have_attribute(
        "href", re.compile(reply["id"])
    )
    await console.audit("usage")
    await console.delete("Delete budget")
    await expect(rows(console, "Budgets")).to_have_count(0)

    await console.link(owner).press("Enter")
    await page.reload()
    await expect(rows(console, "Their sessions")).to_contain_text("I live in Oslo")
    await expect(rows(console, "Notes")).to_contain_text("Lives in Oslo.")
    await console.audit("owner")
    await console.delete("Delete note")
    await expect(rows(console, "Notes")).to_have_count(0)
    await console.button("Erase").press("Enter")
    await console.button("Erase", console.dialog).click()
    await expect(page.get_by_text("is erased, with 1 session")).to_be_visible()
    left = await server.data(f"{{ sessions(owner: {json.dumps(owner)}) {{ totalCount }} }}")
    assert left == {"sessions": {"totalCount": 0}}


async def test_every_rating_session_and_delivery_can_be_reached(console, stack, start_server, monkeypatch):
    monkeypatch.setenv("TEST_WEBHOOK_SECRET", SECRET)
    receiver = await stack.enter_async_context(Receiver())
    server = await start_server({"webhooks": {"crm": receiver.webhook("crm", "message.completed")}})
    ada = server.client((await new_key(server, "USER", "ada"))[1])
    for number in range(26):
        session = await create_session(server, owner="ada", title=f"Chat {number}.")
        reply = await create(server, "appendMessage", "message", sessionId=session, role="ASSISTANT", content="No.")
        await create(ada, "rateMessage", "message", id=reply, rating="DOWN")

    titles = [f"Chat {number}." for number in reversed(range(26))]
    for path, name, pages in [
        ("/usage", "Rated replies", [titles[:10], titles[10:20], titles[20:]]),
        (f"/usage/owners/{b'ada'.hex()}", "Their sessions", [titles[:10], titles[10:20], titles[20:]]),
        ("/setup/webhooks", "Deliveries", [["message.completed"] * 25, ["message.completed"]]),
    ]:
        await console.open(server.url, path)
        for button, shown in [(None, pages[0]), *(("Older", page) for page in pages[1:]), ("Newer", pages[-2])]:
            if button:
                await console.button(button).press("Enter")
            await expect(rows(console, name)).to_have_count(len(shown))
            await expect(rows(console, name)).to_contain_text(shown)


async def test_staff_rate_a_reply_beside_the_customers_rating(console, server):
    ada = server.client((await new_key(server, "USER", "ada"))[1])
    session = await create_session(server, owner="ada")
    reply = await create(server, "appendMessage", "message", sessionId=session, role="ASSISTANT", content="No.")
    await create(ada, "rateMessage", "message", id=reply, rating="DOWN", comment="Too short.")

    await console.open(server.url, f"/sessions/{session}")
    await console.page.get_by_text("No.", exact=True).last.hover()
    await console.button("Good reply").click()
    await expect(console.button("Good reply")).to_have_attribute("aria-pressed", "true")
    await expect(console.page.get_by_text("The customer gave a thumbs down: Too short.")).to_be_visible()

    await console.open(server.url, "/usage")
    listed = console.page.get_by_role("list", name="Rated replies")
    await expect(listed).to_contain_text("Too short.")
    await console.page.get_by_label("Rating", exact=True).select_option("STAFF_UP")
    await expect(listed).not_to_contain_text("Too short.")
    await expect(listed).to_contain_text("No.")
