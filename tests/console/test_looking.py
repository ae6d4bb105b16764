"""Looking changes nothing, and it is plain whose session it is and as whom one writes."""

import asyncio
from contextlib import asynccontextmanager

import pytest
from playwright.async_api import expect

from gql_server.server.app import create_app
from gql_server.server.ops.http_server import bind
from gql_server.server.ops.process import serving
from gql_server.testing.model import Reasoning, ToolCall
from tests.accounts.crm import running_crm
from tests.accounts.steps import caller, use_the_crm
from tests.support.callers import new_key
from tests.support.console import create_session
from tests.support.conversation import Conversation, create_agent, mutate, run_when
from tests.support.desk import Desk, read, waiting_interrupt
from tests.support.servers import Server
from tests.support.tasks import in_own_task
from tests.support.world import create

SAID = "messages { nodes { role fromStaff content } }"


async def test_an_admin_never_writes_as_the_customer(console, start_server, model):
    desk, page = await Desk.open(start_server, model), console.page
    chat = await desk.chat("question", "INTERRUPTED")
    await console.open_signed_in(desk.server.url, desk.keys["alex"][1], f"/sessions/{chat.id}")
    await expect(console.transcript.get_by_role("article", name="ada")).to_contain_text("question")
    await expect(page.get_by_text("You write to ada as staff (alex)")).to_be_visible()
    await expect(console.field("Your answer")).to_have_count(0)
    await console.button("Answer for ada").click()
    await expect(page.get_by_text("You answer in the place of ada.")).to_be_visible()

    await console.send("Please refund it.")
    await console.button("Take over and send").click()
    await expect(console.message("Please refund it.")).to_contain_text("alex")
    await expect(console.button("Hand back")).to_be_visible()

    # A colleague hands back while a reply is on its way, and the answer to it is then lost.
    held = asyncio.Queue()
    await page.route("**/graphql", held.put, times=1)
    await console.send("refund")
    route = await held.get()
    await mutate(desk.sam, "handBackSession", chat.id)
    await route.fetch()
    await route.fulfill(body="lost")
    await expect(console.composer).to_have_value("refund")
    await expect(console.button("Take over")).to_be_visible()
    await expect(page.get_by_text("This reply was stopped")).to_have_count(0)
    await expect(console.button("Retry")).to_have_count(0)
    await console.composer.press("Enter")
    await console.button("Take over and send").click()
    await expect(console.composer).to_have_value("")
    await expect(page.get_by_text("Sending 1 answer")).to_have_count(0)
    said = [tuple(node.values()) for node in (await read(desk.sam, chat, SAID))["messages"]["nodes"]]
    assert said[2:] == [("ASSISTANT", True, "Please refund it."), ("ASSISTANT", True, "refund")]
    assert len(model.requests) == 1

    own = await create_session(desk.admin, agentIds=[desk.agent_id])
    await mutate(desk.admin, "takeOverSession", own)
    await console.open(desk.server.url, f"/sessions/{own}")
    await expect(page.get_by_text("You write as staff (alex)")).to_be_visible()
    await mutate(desk.admin, "handBackSession", own)
    await console.button("Write as the user").click()
    await console.send("Hello")
    await expect(console.message("Noted.")).to_be_visible()

    # Without authentication, a customer's session has the admin's owner. Asking for a person tells them apart.
    asking = await Conversation.start(desk.admin, agentIds=[desk.agent_id])
    await console.open(desk.server.url, f"/sessions/{asking.id}")
    await expect(console.message("Noted.")).to_have_count(0)
    await expect(page.get_by_text("You write as the user")).to_be_visible()
    await asking.ask("human")
    await expect(page.get_by_text("You write as staff (alex)")).to_be_visible()


async def test_staff_read_branches_runs_and_the_customers_view_and_change_nothing(console, start_server, model):
    rule = {"tool": "refund", "when": {"required": ["order"]}, "then": "staff"}
    desk, page = await Desk.open(start_server, model, {"guards": {"refunds": rule}}), console.page
    agent = await create_agent(desk.admin, "clerk", tools=["refund"], guards=["refunds", "cards"])
    chat = await Conversation.start(desk.ada, agentIds=[agent])
    patch = "mutation($id: ID!, $patch: JSON!) { patchSessionState(id: $id, patch: $patch) { __typename } }"
    await desk.ada.data(patch, id=chat.id, patch=[{"op": "add", "path": "/cart", "value": ["Bell"]}])
    model.reply(Reasoning("They seem cross."), ToolCall("refund", {"order": "A-17"}))
    await chat.ask("Refund my card 4111 1111 1111 1111", "INTERRUPTED")
    await mutate(desk.sue, "resolveInterrupt", id=await waiting_interrupt(desk.sue, chat), approved=True)
    await chat.finish()
    model.reply("No idea.")
    rated = (await chat.ask("When will it come?"))["messages"]["nodes"][-1]["id"]
    await create(desk.ada, "rateMessage", "message", id=rated, rating="DOWN", comment="Rude")
    await chat.ask("That is no help.")
    for text in ("Soon.", "In three days."):
        model.reply(text)
        await run_when(desk.ada, (await mutate(desk.ada, "regenerateMessage", rated))["id"], "COMPLETED")
    before = await read(desk.sam, chat, f"eventCursor {SAID}")

    await console.open_signed_in(desk.server.url, desk.keys["sam"][1], f"/sessions/{chat.id}/messages/{rated}")
    await expect(console.message("No idea.")).to_contain_text("The customer gave a thumbs down: Rude")
    await expect(console.message("That is no help.")).to_be_visible()
    await expect(page.get_by_text("This message is on another branch")).to_be_visible()
    await expect(console.button("Switch to this branch")).to_have_count(0)
    await console.audit("staff-branch")
    await console.button("Show run", console.message("No idea.")).click()
    await expect(page.locator(".facts")).to_contain_text("Customerada")
    await page.go_back()
    await console.button("Next alternative").click()
    await expect(console.message("Soon.")).to_be_visible()
    await console.link("Back to the chat").click()
    await expect(console.message("In three days.")).to_be_visible()

    refund = console.message("Done.")
    await expect(refund).to_contain_text("Approved by sue")
    await expect(refund).to_contain_text("The guard refunds asked staff to approve a call to refund.")
    await expect(console.button("Reasoning")).to_be_visible()
    await console.audit("staff-session")
    await console.button("Session details").click()
    for fact in ('"Bell"', "A-17", "The guard cards rewrote a message."):
        await expect(console.dialog).to_contain_text(fact)
    await console.audit("staff-details")
    await page.keyboard.press("Escape")

    await page.get_by_role("switch").click()
    await expect(console.transcript.get_by_role("article", name="You")).to_have_count(2)
    await refund.get_by_role("button", name="refund").click()
    await expect(refund.get_by_role("button", name="refund")).to_have_attribute("aria-expanded", "true")
    for hidden in ("A-17", "Reasoning", "sue", "guard"):
        await expect(console.transcript).not_to_contain_text(hidden)
    await expect(console.composer).to_have_count(0)
    await expect(console.transcript.get_by_role("button")).to_have_count(1)
    await console.audit("staff-customer-view")
    await page.get_by_role("switch").click()

    await console.button("Show run", refund).click()
    await expect(page.get_by_role("list", name="Run tree")).to_contain_text("Approved by sue")
    await expect(page.get_by_role("list", name="verdicts")).to_contain_text("refunds")
    await expect(page.locator(".code-block")).to_contain_text('"Bell"')
    await console.audit("staff-run")
    assert await read(desk.sam, chat, f"eventCursor {SAID}") == before


async def test_a_double_click_on_previous_alternative_goes_two_steps(console, server):
    chat = await Conversation.start(server)
    first = await chat.append("USER", "One")
    for text in ("Two", "Three"):
        await chat.append("USER", text, alternativeToId=first)
    await console.open(server.url, f"/sessions/{chat.id}")
    await console.button("Previous alternative").dblclick()
    await expect(console.message("One")).to_contain_text("1 / 3")


@asynccontextmanager
async def server_with_sign_in(make_settings, crm, leads_to_console):
    with bind("127.0.0.1", 0, "--port") as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        section = crm.section | ({"oauth": {"redirect_url": f"{url}/"}} if leads_to_console else {})
        app = create_app(make_settings({"tool_servers": {"crm": section}}, require_auth=True, secret_key="k" * 32))
        async with serving(app.state.service, {listener: app}):
            server = Server(url, app.state.service)
            yield server
            await server.close()


@pytest.mark.parametrize("leads_to_console", [True, False])
async def test_a_sign_in_to_a_tool_server_is_finished(console, stack, make_settings, model, leads_to_console):
    model.script, crm = use_the_crm, await stack.enter_async_context(in_own_task(running_crm()))
    server = await stack.enter_async_context(in_own_task(server_with_sign_in(make_settings, crm, leads_to_console)))
    agent = await create_agent(await caller(server), "sales", tools=["crm"])
    _, key = await new_key(server, "USER", "ada")
    chat = await Conversation.start(server.client(key), agentIds=[agent])
    await chat.ask("add_note", "INTERRUPTED")
    await console.open_signed_in(server.url, key, f"/sessions/{chat.id}")
    link = await console.link("Sign in").get_attribute("href")
    if leads_to_console:
        crm.grants.at_browser = "ada@crm"
        await console.link("Sign in").click()
    else:
        await console.audit("staff-sign-in")
        await console.field("Address").fill(await crm.open_link(link, "ada@crm"))
        await console.button("Finish").click()
    await expect(console.message("Noted as ada@crm.")).to_be_visible()
    assert console.page.url == f"{server.url}/#/sessions/{chat.id}"
    if leads_to_console:
        console.requests.remove(link)
