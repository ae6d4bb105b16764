"""The manual's examples for users who are signed in."""

import sys

from playwright.async_api import expect

from gql_server.testing.model import ToolCall
from gql_server.testing.waiting import eventually
from tests.accounts.crm import running_crm
from tests.accounts.steps import use_the_crm
from tests.providers.agents import travel
from tests.support.conversation import create_agent, mutate
from tests.support.tasks import in_own_task
from tests.support.world import create
from tests.widget.shop import SET_TOKEN_AGAIN

TOOLS = {"refund": {"target": "tools:refund"}, "trace_parcel": {"target": "tools:trace_parcel", "background": True}}
SESSIONS = "{ sessions { nodes { id owner messageCount pendingInterrupts { id } } } }"


async def sessions_of(admin):
    return (await admin.data(SESSIONS))["sessions"]["nodes"]


async def waits_for_staff(admin):
    return (await admin.data("{ sessions { nodes { needsStaff } } }"))["sessions"]["nodes"][0]["needsStaff"]


async def test_a_customer_is_served_and_the_next_one_sees_none_of_it(open_shop, shop, widget, model, tmp_path):
    admin, page = await open_shop(tools=TOOLS), widget.page
    base = await create(admin, "createKnowledgeBase", "knowledgeBase", name="Help")
    policy = {"title": "Refund policy", "text": "Refunds take a week.", "source": "https://shop.example/refunds"}
    await create(admin, "createDocument", "document", knowledgeBaseId=base, **policy)
    tools = {"tools": [*TOOLS, "ask_user", "ask_for_human"], "approvalTools": ["refund"], "visibleTools": list(TOOLS)}
    await create_agent(admin, "support", name="Acme Support", knowledgeBaseIds=[base], **tools)
    await page.goto(shop.url)
    await widget.shows("Hi! Ask me about your orders.")
    await expect(page.get_by_role("heading", name="Acme Support")).to_be_visible()

    model.reply(ToolCall("search_knowledge", {"query": "refunds"}))
    model.reply("A refund takes a week [1], whatever [7] says.")
    await widget.send("How long does a refund take?")
    await widget.button("Source 1").click()
    await expect(page.get_by_role("figure")).to_contain_text("Refunds take a week.")
    await widget.shows("whatever [7] says")
    await expect(page.locator(".own .said")).to_have_css("background-color", "rgb(15, 118, 110)")
    await widget.audit("citation")

    for question in ("Which order is it?", "Was it damaged?"):
        model.reply(ToolCall("ask_user", {"question": question}))
    for amount in ("€490", "€49"):
        model.reply(ToolCall("refund", {"order": "4711", "amount": amount}))
    model.reply("The money is on its way.")
    await widget.send("Please refund it.")
    await page.get_by_label("Your answer").fill("4711")
    await widget.button("Answer").click()
    await expect(page.get_by_role("form", name="A question for you")).to_contain_text("Was it damaged?")
    await widget.send("Yes, badly")
    await widget.shows("Which order is it?4711Was it damaged?Yes, badly")
    approval = page.get_by_role("form", name="Allow this?")
    await expect(approval).to_contain_text("Refund an orderOrder4711Amount€490")
    await widget.button("Don\N{RIGHT SINGLE QUOTATION MARK}t allow").click()
    await expect(approval.locator("dd").last).to_have_text("€49")
    await page.reload()
    await expect(widget.button("Allow")).to_be_enabled()
    await widget.audit("approval")
    await widget.button("Allow").click()
    await widget.shows("The money is on its way.")
    _, *answers, denied, refunded = [text for role, text in model.requests[-1].turns if role == "tool"]
    assert (answers, "Refunded" in denied, refunded) == (["4711", "Yes, badly"], False, "Refunded €49 for 4711.")

    model.reply(ToolCall("trace_parcel", {"done_when": str(tmp_path / "traced")}))
    model.reply("I am asking the carrier.")
    await widget.send("And where is my other parcel?")
    await expect(page.get_by_role("progressbar", name="Trace parcel")).to_have_attribute("value", "0.6")
    await widget.shows("Asking the depot in Leeds")
    await widget.shows("I am asking the carrier.")
    model.reply(ToolCall("ask_for_human", {"reason": "Asked"}))
    model.reply("Somebody will be with you shortly.")
    await widget.send("Can I talk to a person?")
    await widget.shows("We have asked a person to join.")
    await widget.shows("with you shortly")
    [session] = await sessions_of(admin)
    await mutate(admin, "takeOverSession", session["id"])
    await mutate(admin, "appendMessage", sessionId=session["id"], role="ASSISTANT", content="Hi Ada, this is Sam.")
    await widget.shows("Support teamHi Ada, this is Sam.")
    await widget.shows("You are talking with a person.")
    await widget.send("Hello Sam")
    await eventually(lambda: waits_for_staff(admin))
    await widget.audit("staff")
    await widget.shows("You are talking with a person.")
    await widget.button("Cancel Trace parcel").click()
    await widget.shows("Trace parcel Stopped")
    (tmp_path / "traced").touch()

    # Bob signs in, and the page does not say so. What was typed as Ada is sent as nobody.
    before, shop.user = await sessions_of(admin), "bob"
    await widget.send("My card number is")
    await widget.is_empty()
    await page.reload()
    await widget.is_empty()
    assert await sessions_of(admin) == before

    shop.user, shop.token_seconds = "ada", 4
    async with page.expect_websocket() as first:
        await page.locator("gql-chat").evaluate(SET_TOKEN_AGAIN)
    await widget.shows("this is Sam")
    shop.token_seconds = 3600
    if not (socket := await first.value).is_closed():
        await socket.wait_for_event("close")  # as its token expires
    await mutate(admin, "appendMessage", sessionId=session["id"], role="ASSISTANT", content="Are you still there?")
    await widget.shows("Are you still there?")
    assert "ada" not in await page.evaluate("Object.keys(localStorage).join().replace(/[0-9a-f-]{36}/g, '')")

    shop.user = None
    await page.locator("gql-chat").evaluate(SET_TOKEN_AGAIN)
    await expect(widget.alert).to_contain_text("Please sign in to chat.")
    await expect(widget.log).to_have_count(0)
    await widget.complains("The token function returned nothing")


async def test_a_tool_server_asks_for_a_sign_in_and_for_a_form(open_shop, shop, widget, model, stack):
    crm = await stack.enter_async_context(in_own_task(running_crm()))
    section = crm.section | {"oauth": {"redirect_url": f"{shop.url}/signed-in/crm"}}
    admin = await open_shop(tool_servers={"crm": section, "travel": {"command": [sys.executable, travel.__file__]}})
    await create_agent(admin, "support", tools=["crm", "travel"])
    model.script, crm.grants.at_browser, page = use_the_crm, "ada@crm", widget.page
    await page.goto(shop.url)

    await widget.send("add_note")
    await expect(widget.button("Cancel")).to_be_enabled()
    await widget.audit("sign-in")
    async with page.context.expect_page() as opened:
        await page.get_by_role("link", name="Sign in").click()
    tab = await opened.value
    await expect(tab.get_by_role("status")).to_contain_text("You are signed in to Crm.")
    await tab.close()
    await widget.shows("Noted as ada@crm.")

    model.reply(ToolCall("cater", {"city": "Oslo"}))
    await widget.send("A trip")
    await page.get_by_label("Traveller").fill("Ada")
    await page.get_by_label("Seats").fill("12")
    await widget.button("Answer").click()
    await expect(page.locator("input:out-of-range")).to_be_focused()
    await page.get_by_label("Seats").fill("2")
    await widget.audit("form")
    await widget.button("Answer").click()
    await page.get_by_label("Vegan").select_option("No")
    await widget.button("Answer").click()
    await widget.shows("Oslo: vegan is False")
