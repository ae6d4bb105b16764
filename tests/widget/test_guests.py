"""Visitors without a token."""

import json

from playwright.async_api import expect

from gql_server.testing.waiting import eventually
from tests.clients.users import token
from tests.support.conversation import create_agent
from tests.widget.shop import ONE_LINE, SET_TOKEN_AGAIN, WITH_TOKEN, Widget

OWNERS = "{ sessions { nodes { owner messageCount } } }"


def one_line(agent, **attributes):
    more = "".join(f" data-{name.replace('_', '-')}='{value}'" for name, value in attributes.items())
    return ONE_LINE.replace('"default"', f'"{agent}"{more}')


async def test_a_guest_chats_and_then_signs_in(open_shop, shop, widget):
    guests = {"agents": ["support"], "origins": [shop.url], "budget": {"tokens": 1_000_000}}
    admin, page = await open_shop(auth={"allowed_origins": [], "guests": guests}), widget.page
    await create_agent(admin, "support", name="Acme Support", avatar="🛟")

    async def sessions():
        return (await admin.data(OWNERS))["sessions"]["nodes"]

    shop.body = one_line("default", theme="blue", words=json.dumps({"open": "Hilfe", "sned": "Senden"}))
    await page.goto(shop.url)
    await widget.button("Hilfe").click()
    missing = f"The chat has no token function, and [auth.guests] does not name the agent “default” and {shop.url}."
    await expect(widget.alert).to_contain_text(missing)
    await widget.audit("missing")
    for complaint in (missing, "`theme` is “blue”", "`words.sned` is unknown"):
        await widget.complains(complaint)

    shop.body, shop.user = one_line("support"), None
    await page.reload()
    await expect(page.get_by_role("heading", name="Acme Support")).to_be_visible()
    async with page.expect_request(lambda request: (request.method, request.url[-7:]) == ("POST", "/guests")):
        await widget.send("Hello")
    await widget.shows("Reply to: Hello")
    shop.body = WITH_TOKEN
    await page.reload()
    await widget.shows("Reply to: Hello")
    [session] = await sessions()
    assert session["owner"].startswith("gql-guest:")

    later = Widget(await page.context.new_page())
    await later.page.goto(shop.url)
    await later.is_empty()
    await later.page.close()

    await widget.box.fill("It is me")
    shop.user = "ada"
    async with page.expect_websocket():
        await page.locator("gql-chat").evaluate(SET_TOKEN_AGAIN)
    await expect(widget.box).to_have_value("It is me")
    await widget.box.press("Enter")
    await widget.shows("Reply to: It is me")
    assert await sessions() == [{"owner": "ada", "messageCount": 4}]
    assert await shop.server.client(token("ada")).error_code(OWNERS) == "FORBIDDEN", "only the widget's operations"

    shop.user = None
    await page.locator("gql-chat").evaluate(SET_TOKEN_AGAIN)
    await widget.is_empty()

    shop.body = one_line("support", mode="inline", remember_guest="")
    await page.reload()
    await widget.send("Remember me")
    await widget.shows("Reply to: Remember me")
    later = Widget(await page.context.new_page())
    await later.page.goto(shop.url)
    await later.shows("Reply to: Remember me")
    await later.page.close()

    # A guest who is gone starts afresh, and keeps what they typed.
    [erased] = [session["owner"] for session in await sessions() if session["owner"] != "ada"]
    await widget.box.fill("Once more")
    await admin.data("mutation ($owner: String!) { eraseOwner(owner: $owner) { sessions } }", owner=erased)
    await eventually(lambda: page.evaluate("!Object.values(localStorage).join().includes('gqlg_')"))
    await expect(widget.log).not_to_contain_text("Remember me")
    await expect(widget.box).to_have_value("Once more")
    await widget.box.press("Enter")
    await widget.shows("Reply to: Once more")
