"""One gesture is one action, even when the page moves under the pointer."""

from playwright.async_api import expect

from gql_server.testing.model import Gate, ToolCall
from tests.support.console import create_agent
from tests.support.conversation import send

# Clicks in the very frame in which the card of the third file takes the place of another.
CLICK_AS_IT_APPEARS = """() => void new MutationObserver((_, observer) => {
    const card = document.querySelector(".interrupt");
    if (!card?.textContent.includes("third")) return;
    observer.disconnect();
    card.querySelector("[data-variant=primary]").click();
}).observe(document.body, { childList: true, subtree: true })"""
PENDING = "{ interrupts(status: PENDING) { nodes { id } } }"


async def double_click(button, between):
    """The second click comes once `between` has seen the page change, at whatever is then in the button's place."""
    await button.click()
    await between()
    await expect(button).to_be_enabled()
    if button.page.context.browser.browser_type.name == "firefox":
        # WebDriver can't set the count of a click.
        await button.dispatch_event("click", {"detail": 2})
        return
    await button.hover()
    await button.page.mouse.down(click_count=2)
    await button.page.mouse.up(click_count=2)


async def hold_enter(button, takes_the_focus):
    """Presses the button by keyboard, and lets the key repeat once the focus has moved."""
    await expect(button).to_be_enabled()
    await button.focus()
    await button.page.keyboard.down("Enter")
    await expect(takes_the_focus).to_be_focused()
    await button.page.keyboard.down("Enter")
    await button.page.keyboard.up("Enter")


async def test_no_click_reaches_what_took_the_place_of_its_target(console, server, model):
    page = console.page
    agent = await create_agent(server, "Coder", tools=["list_files"], approvalTools=["list_files"])
    model.reply(*(ToolCall("list_files", {"path": name}) for name in ("first", "second", "third")))
    session_id, _ = await send(server, "Look", agentId=agent)
    await console.open(server.url, f"/sessions/{session_id}")
    waiting = page.get_by_role("region", name="Waiting for you")
    await expect(page.get_by_text("After this: list_files, list_files")).to_be_visible()
    await expect(console.button("Approve")).to_be_in_viewport(ratio=1)
    await double_click(console.button("Approve"), lambda: expect(waiting).to_contain_text("second"))
    await expect(console.button("list_files Waiting")).to_be_visible()
    await console.audit("approvals")
    second, third = (await server.data(PENDING))["interrupts"]["nodes"]

    await page.evaluate(CLICK_AS_IT_APPEARS)
    await server.data("mutation($id: ID!) { cancelInterrupt(id: $id) { __typename } }", id=second["id"])
    await expect(waiting).to_contain_text("third")
    for text in ("one", "two", "three"):
        await console.send(text)
    queue = page.get_by_role("list", name="Queued messages").get_by_role("listitem")
    await expect(queue).to_have_count(3)
    assert (await server.data(PENDING))["interrupts"]["nodes"] == [third]

    await page.evaluate("window.submits = 0; addEventListener('submit', () => window.submits++, true)")
    for button, field in (("Edit", "Edited message"), ("Session settings", "Title")):
        await hold_enter(console.button(button).last, console.field(field))
        assert await page.evaluate("window.submits") == 0
        await page.keyboard.press("Escape")

    await double_click(console.button("Withdraw").first, lambda: expect(queue).to_have_count(2))
    model.reply("On two", gate := Gate())
    await double_click(console.button("Stop"), lambda: expect(console.message("On two")).to_be_visible())
    gate.release()
    await expect(console.message("Reply to: three")).to_be_visible()
    await expect(console.message("On two")).not_to_contain_text("Stopped")
