"""The staff's inbox, and what the console loads to show it."""

import asyncio

from playwright.async_api import expect

from gql_server.testing.model import ToolCall
from tests.support.callers import new_key
from tests.support.console import DESKTOP, PHONE, create_agent, create_session
from tests.support.conversation import Conversation, mutate, run_when, send
from tests.support.desk import Desk, read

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
    waiting = page.get_by_role("list", name="Waiting for an answer").get_by_role("link")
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
    await expect(taken).to_contain_text("Is anyone there?Unanswered")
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
    await expect(taken).not_to_contain_text("Unanswered")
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
    await expect(page.get_by_text("your answer was not sent")).to_be_visible()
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
    many = [await create_session(server) for _ in range(52)]
    for id in many:
        await mutate(server, "takeOverSession", id)
    await expect(console.heading("Taken over · 52")).to_be_visible()
    await expect(taken).to_have_count(50)
    await press(console.button("Show more"))
    await expect(taken).to_have_count(52)
    await mutate(server, "handBackSession", many[0])
    await expect(taken).to_have_count(51)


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


async def test_a_staff_key_signs_in_and_works_the_inbox(console, start_server, model):
    desk, page = await Desk.open(start_server, model), console.page
    asking = await desk.chat("human")
    await desk.chat("refund", "INTERRUPTED")
    await console.open(desk.server.url)
    await console.field("API key").fill(desk.keys["sam"][1])
    await page.keyboard.press("Enter")
    await expect(console.heading("Pick a session")).to_be_visible()
    await page.get_by_role("link", name="Inbox").click()

    await page.get_by_role("list", name="Waiting for an answer").get_by_role("link").click()
    await press(console.button("Approve"))
    await expect(console.message("Done.")).to_be_visible()
    asked = page.get_by_role("list", name="Asked for a person").get_by_role("link")
    await expect(asked).to_contain_text("Unassigned")
    await asked.click()
    await expect(console.message("human").first).to_be_visible()
    await press(console.button("Take over"))
    await expect(page.get_by_role("list", name="Taken over")).to_contain_text("sam")
    await expect(console.button("Hand back")).to_be_visible()
    await console.send("Sam here.")
    await expect(console.message("Sam here.")).to_be_visible()
    assert await read(desk.sue, asking, "needsStaff lastMessage { author }") == {
        "needsStaff": False,
        "lastMessage": {"author": "sam"},
    }
    await press(console.button("Hand back"))
    await expect(console.heading("Nothing is waiting")).to_be_visible()
