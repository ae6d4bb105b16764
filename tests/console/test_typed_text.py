"""Typed text is never lost."""

from playwright.async_api import expect

from gql_server.catalog.auth.keys import create_key
from gql_server.testing.model import Gate, ToolCall
from tests.support.console import create_agent
from tests.support.conversation import send

AGENT = '{ agent(handle: "helper") { name description instructions } }'
UPDATE = "mutation($input: UpdateAgentInput!) { updateAgent(input: $input) { __typename } }"


async def test_a_form_outlasts_links_reloads_an_expired_key_and_other_tabs(console, start_server):
    page = console.page
    server = await start_server(require_auth=True)
    (key, first), (_, second) = [await create_key(server.backend.db, "default", "ADMIN") for _ in range(2)]
    _, another_users = await create_key(server.backend.db, "default", "USER", "ada")
    admin = server.client(second)
    agent = await create_agent(admin, "Helper")

    async def sign_in(secret):
        await console.field("API key").fill(secret)
        await page.keyboard.press("Enter")

    await console.open(server.url, f"/agents/{agent}")
    await sign_in(first)
    await console.field("Instructions").fill("Be kind.")
    await console.field("Name").fill("Mine")
    await console.link("Sessions").click()
    await console.composer.fill("Half a thought")
    await page.go_back()
    await expect(console.field("Instructions")).to_have_value("Be kind.")
    await admin.data("mutation($id: ID!) { revokeApiKey(id: $id) { __typename } }", id=key.id)
    await admin.data(UPDATE, input={"id": agent, "name": "Theirs", "description": "Helps."})
    await sign_in(second)
    await expect(page.get_by_text("Your unsaved changes are back.")).to_be_visible()

    await console.button("Save agent").click()
    await expect(page.get_by_role("alert")).to_contain_text("You both changed: name.")
    await console.button("Load their version").click()
    await admin.data(UPDATE, input={"id": agent, "description": "Helps more."})
    await console.button("Save agent").click()
    await expect(page.get_by_text("Theirs is saved.")).to_be_visible()
    assert await admin.data(AGENT) == {
        "agent": {"name": "Theirs", "description": "Helps more.", "instructions": "Be kind."}
    }

    await console.link("Sessions").click()
    await expect(console.composer).to_have_value("Half a thought")
    await console.button("Sign out").click()
    await sign_in(another_users)
    await expect(console.composer).to_be_empty()


async def test_what_is_typed_in_a_chat_outlasts_escape_a_reload_and_its_turn(console, server, model):
    page = console.page
    model.reply(ToolCall("ask_user", {"question": "Which **day**?"}))
    model.reply("Booked.", gate := Gate())
    session_id, _ = await send(server, "Book it", agentId=await create_agent(server, "Booker", tools=["ask_user"]))
    await send(server, "And a taxi", sessionId=session_id)
    await console.open(server.url, f"/sessions/{session_id}")
    await expect(page.locator(".interrupt strong")).to_have_text("day")
    await console.field("Your answer").fill("Monday")
    await console.composer.fill("Half a thought")
    queue = page.get_by_role("list", name="Queued messages")
    await console.button("Edit", queue).click()
    await console.field("Edited message").fill("And a bus")
    await page.keyboard.press("Escape")
    await expect(queue).to_contain_text("Unsaved edit")
    await console.button("Session settings").click()
    await console.field("Goal").fill("Get there")
    await page.keyboard.press("Escape")

    await page.reload()
    await expect(console.composer).to_have_value("Half a thought")
    for kept in ("Get there", ""):
        await console.button("Session settings").click()
        await expect(console.field("Goal")).to_have_value(kept)
        await console.button("Cancel", console.dialog).click()
    await console.button("Answer").click()
    await expect(console.message("Booked.")).to_be_visible()
    assert "Monday" in model.requests[-1].turns[-1][1]

    await console.button("Edit", queue).click()
    await page.keyboard.type(" to")
    gate.release()
    await expect(console.message("Reply to: And a taxi")).to_be_visible()
    await expect(queue).to_contain_text("Its turn has started")
    await page.keyboard.type(" town")
    await expect(console.field("Edited message")).to_have_value("And a bus to town")
    await console.audit("late-edit")
    await page.keyboard.press("Escape")
    await expect(console.button("Regenerate").last).to_be_enabled()
    await console.button("Edit", console.message("Unsaved edit")).click()
    await console.button("Resend").click()
    await expect(console.message("Reply to: And a bus to town")).to_be_visible()
