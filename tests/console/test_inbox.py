"""The staff's inbox, and what the console loads to show it."""

import asyncio
import re

from playwright.async_api import expect

from gql_server.testing.model import ToolCall
from tests.support.callers import new_key
from tests.support.console import DESKTOP, PHONE, create_agent, create_session
from tests.support.conversation import Conversation, mutate, run_when, send
from tests.support.desk import Desk, read, waiting_interrupt

ASKS_BEFORE_UNLOAD = "!dispatchEvent(new Event('beforeunload', { cancelable: true }))"


async def customer(server, name):
    return server.client((await new_key(server, "USER", name))[1])


async def press(button):
    await expect(button).to_be_enabled()
    await button.press("Enter")


async def test_staff_approve_take_over_answer_and_hand_back_by_keyboard(console, server, model):
    page = console.page
    clerk = await create_agent(server, "Clerk", tools=["read_file"], staffApprovalTools=["read_file"])
    ada, bob = await customer(server, "ada"), await customer(server, "bob")
    await console.open(server.url, "/inbox")
    await expect(console.heading("Nothing is waiting")).to_be_visible()

    model.reply(ToolCall("read_file", {"path": "a.txt"}), ToolCall("read_file", {"path": "b.txt"}))
    _, adas_run = await send(ada, "Where is my invoice?", agentId=clerk)
    await run_when(server, adas_run, "INTERRUPTED")
    model.reply(ToolCall("read_file", {"path": "c.txt"}))
    bobs_session, _ = await send(bob, "Where is my parcel?", agentId=clerk)
    waiting = page.get_by_role("list", name="Approvals").get_by_role("link")
    await expect(waiting).to_contain_text(["ada", "ada", "bob"])
    await expect(waiting.first).to_contain_text("Clerk asks to run read_file")
    await waiting.first.press("Enter")
    await expect(console.button("Approve")).to_be_visible()
    await console.audit("inbox")
    await press(console.button("Deny"))
    await expect(waiting).to_have_count(2)
    await expect(page.locator(".interrupt")).to_contain_text("b.txt")
    await press(console.button("Approve"))
    await expect(waiting).to_have_count(1)
    await run_when(server, adas_run, "COMPLETED")

    await waiting.press("Enter")
    await expect(console.message("Where is my parcel?")).to_be_visible()
    await press(console.button("Take over"))
    await expect(console.button("Hand back")).to_be_visible()
    await press(console.button("Deny"))
    await expect(waiting).to_have_count(0)
    await send(bob, "Is anyone there?", sessionId=bobs_session)
    taken = page.get_by_role("list", name="Taken over").get_by_role("link")
    unanswered = page.get_by_role("list", name="Waiting for a person").get_by_role("link")
    await expect(unanswered).to_contain_text("Is anyone there?")
    label = {"name": "label.txt", "mimeType": "text/plain", "buffer": b"To Oslo"}
    await page.locator(".composer input[type=file]").set_input_files(label)
    uploads = asyncio.Queue()
    await page.route("**/files?*", uploads.put, times=1)
    await console.send("Here is its label.")
    await console.send("It comes today.")
    await expect(page.get_by_text("Sending 2 answers…")).to_be_visible()
    assert await page.evaluate(ASKS_BEFORE_UNLOAD)
    await (await uploads.get()).continue_()
    await expect(console.message("Here is its label.")).to_contain_text("label.txt")
    await expect(taken).to_contain_text("It comes today.")
    await expect(unanswered).to_have_count(0)
    await console.audit("taken-over")
    last = await bob.data("query($id: ID!) { session(id: $id) { lastMessage { fromStaff } } }", id=bobs_session)
    assert last["session"]["lastMessage"] == {"fromStaff": True}
    assert not await page.evaluate(ASKS_BEFORE_UNLOAD)
    await console.composer.fill("Anything else?")
    await press(console.button("Hand back"))
    await expect(console.heading("Nothing is waiting")).to_be_visible()
    await page.reload()
    await expect(console.composer).to_have_value("Anything else?")
    await console.composer.press("Enter")
    await expect(console.heading("Take over, and send?")).to_be_visible()
    await page.keyboard.press("Escape")
    await expect(console.composer).to_have_value("Anything else?")
    await page.locator(".composer input[type=file]").set_input_files(label)
    await run_when(server, (await send(bob, "Thanks", sessionId=bobs_session))[1], "COMPLETED")
    said = await Conversation(bob, bobs_session).contents()
    assert said[-4:] == ["Here is its label.", "It comes today.", "Thanks", "Reply to: Thanks"]

    await page.set_viewport_size(PHONE)
    await console.link("Back").press("Enter")
    await expect(console.heading("Nothing is waiting")).to_be_visible()
    await expect(console.composer).to_have_count(0)
    assert await page.evaluate(ASKS_BEFORE_UNLOAD), "The attached file is still unsent."
    await page.set_viewport_size(DESKTOP)
    many = [await create_session(server) for _ in range(12)]
    for id in many:
        await mutate(server, "takeOverSession", id)
    await expect(console.heading("Taken over · 12")).to_be_visible()
    await expect(taken).to_have_count(10)
    await press(console.button("Show more"))
    await expect(taken).to_have_count(12)
    await mutate(server, "handBackSession", many[0])
    await expect(taken).to_have_count(11)


async def test_a_section_is_loaded_when_opened_and_a_user_is_told_which_are_for_admins(console, server):
    await console.open(server.url, "/teams")
    await expect(console.heading("No teams yet")).to_be_visible()
    assert not [url for url in console.requests if "RunsPage" in url or "SessionsPage" in url]
    await console.link("Runs").click()
    await expect(console.heading("No runs yet")).to_be_visible()
    assert [url for url in console.requests if "RunsPage" in url]

    _, secret = await new_key(server, "USER", "ada")
    await console.page.evaluate("key => sessionStorage.setItem('gql-server.key', key)", secret)
    await console.open(server.url, "/agents")
    await console.page.reload()
    await expect(console.heading("This page is for admins")).to_be_visible()


async def test_staff_go_from_the_inbox_to_a_hand_back_by_keyboard_alone(console, start_server, model):
    desk, page = await Desk.open(start_server, model), console.page
    keyboard, bar = page.keyboard, page.get_by_role("region", name="Staff")
    chat = await desk.chat("refund", "INTERRUPTED")
    await mutate(desk.sue, "resolveInterrupt", id=await waiting_interrupt(desk.sue, chat), approved=True)
    await chat.finish()
    model.reply(ToolCall("refund", {"order": "B-2"}), ToolCall("refund", {"order": "C-3"}))
    await chat.ask("Refund the other two", "INTERRUPTED")
    asking = await desk.chat("human")
    await console.open_signed_in(desk.server.url, desk.keys["sam"][1])

    await expect(console.heading("Inbox").first).to_be_visible()
    await expect(page.get_by_role("navigation").get_by_role("link")).to_have_text(["Sessions", "Inbox", "Runs"])
    approvals = page.get_by_role("list", name="Approvals").get_by_role("link")
    await expect(approvals).to_contain_text([re.compile("^ada.*asks to run refundAlready done: refund$")] * 2)
    await console.press(approvals.first)
    card = page.get_by_role("region", name="Waiting for you")
    await expect(card.get_by_role("heading").first).to_contain_text("asks to run refund for ada")
    await expect(card.get_by_role("list", name="Already done in this session")).to_contain_text("A-17")
    await expect(console.message("Approved by sue")).to_be_visible()
    for refused in ("Stop", "Regenerate", "Edit", "Fork from here", "Retry", "Session settings", "Delete session"):
        await expect(console.button(refused)).to_have_count(0)
    await console.audit("staff-approval")

    await console.press(console.button("Edit arguments"), backwards=True)
    await keyboard.press("Control+A")
    await keyboard.type("null")
    await console.press(console.button("Approve"))
    await expect(page.get_by_text("Arguments must be a JSON object")).to_be_visible()
    await console.press(console.button("Cancel edit"), backwards=True)
    await expect(card).to_contain_text("B-2")
    await console.press(console.button("Approve"))
    await expect(card.locator("pre")).to_contain_text("C-3")
    await expect(card).to_be_focused()
    await console.press(console.button("Deny"))
    await expect(console.composer).to_be_focused()
    await expect(console.message("Denied by sam")).to_contain_text("Approved by sam")

    people = page.get_by_role("list", name="Waiting for a person").get_by_role("link")
    await console.press(people, backwards=True)
    await expect(bar).to_contain_text("ada\N{RIGHT SINGLE QUOTATION MARK}s sessionAsked for a person · Unassigned")
    await console.press(console.button("Assign", bar), backwards=True)
    await expect(console.dialog).to_contain_text("Nobody looks after it")
    await console.audit("staff-assign")
    await expect(console.field("Assignee")).to_be_focused()
    await expect(console.button("Assign", console.dialog)).to_be_enabled()
    await keyboard.press("Enter")
    await expect(bar).to_contain_text("Assigned to you")
    await expect(people).to_contain_text("sam")

    await console.tab_to(console.composer)
    await keyboard.type("Sam here.\n")
    await expect(console.heading("Take over, and send?")).to_be_visible()
    await console.audit("staff-take-over")
    await console.press(console.button("Take over and send"))
    await expect(console.message("Sam here.")).to_contain_text("sam")
    await expect(console.composer).to_be_focused()
    last = await read(desk.sue, asking, "needsStaff lastMessage { author fromStaff }")
    assert last == {"needsStaff": False, "lastMessage": {"author": "sam", "fromStaff": True}}
    await asking.ask("Where is my parcel?")
    await expect(people).to_contain_text("Where is my parcel?")
    await console.audit("staff-taken-over")
    await console.press(console.button("Hand back"), backwards=True)
    await expect(console.heading("Nothing is waiting")).to_be_visible()
    assert await read(desk.sue, asking, "takenOver assignee") == {"takenOver": False, "assignee": None}


async def test_people_come_before_many_approvals_and_the_inbox_filters_by_assignee(console, start_server, model):
    desk, page = await Desk.open(start_server, model), console.page
    model.reply(*(ToolCall("refund", {"order": str(number)}) for number in range(14)))
    await desk.chat("Refund all", "INTERRUPTED")
    first, second = await desk.chat("Hello"), await desk.chat("human")
    await mutate(desk.sam, "takeOverSession", first.id)
    await first.ask("Still there?")
    await console.open_signed_in(desk.server.url, desk.keys["sam"][1])
    rows = page.get_by_role("region", name="Inbox").get_by_role("link")
    await expect(rows).to_contain_text(["Asked for a person", "Still there?", *["refund"] * 10])
    assert second.id in await rows.first.get_attribute("href")
    await expect(console.heading("Approvals · 14")).to_be_visible()
    await console.audit("staff-inbox")
    await console.button("Show more").click()
    await expect(rows).to_have_count(16)
    await console.field("Whose requests").select_option("Assigned to me")
    await expect(rows).to_have_count(1)
    await expect(rows).to_contain_text("Still there?")
    await console.field("Whose requests").select_option("Unassigned")
    await expect(rows).to_have_count(15)

    await mutate(desk.sue, "takeOverSession", second.id)
    await console.open(desk.server.url, f"/inbox/{second.id}")
    await console.button("Hand back").click()
    await expect(page.get_by_text("sue looks after this session. To take it, choose Assign.")).to_be_visible()
