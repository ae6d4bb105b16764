"""The customer's page of examples/support, built as the manual says and used in a browser."""

import pytest
from aiohttp import test_utils, web
from playwright.async_api import expect

from gql_server.testing.model import ToolCall
from tests.support.conversation import mutate
from web.build import node_dir

WAIT = {"timeout": 30_000}


@pytest.mark.slow
@pytest.mark.timeout(600)
async def test_a_customer_waits_for_a_refund_and_talks_to_staff(example, stack, model, page):
    server, manual_url = example.server, "http://127.0.0.1:8000"
    example.replace("App.tsx", manual_url, server.url)
    example.env |= {"PATH": f"{node_dir()}:{example.env['PATH']}", "npm_config_yes": "true"}
    # The build checks the types too.
    await example.shell(example.commands("npm create").replace(manual_url, server.url) + "npm run build")
    files = web.Application()
    files.router.add_static("/", example.directory / "page/dist")
    host = await stack.enter_async_context(test_utils.TestServer(files))
    example.replace("gql-server.toml", "http://localhost:5173", str(host.make_url("")))
    await server.kill()
    await server.start()

    await page.goto(f"{host.make_url('/index.html')}#{await example.token('ada')}")
    model.reply(ToolCall("refund", {"number": 1002, "cents": 6500}))
    model.reply("It is on its way.")
    await page.get_by_label("Message").fill("Refund my saddle.")
    await page.get_by_role("button", name="Send").click()
    await expect(page.get_by_role("status")).to_have_text("Our staff are looking at your refund.", **WAIT)
    sam = await example.sign_in("sam", "staff")
    [waiting] = (await sam.data("{ interrupts { nodes { id run { session { id } } } } }"))["interrupts"]["nodes"]
    await mutate(sam, "resolveInterrupt", id=waiting["id"], approved=True)
    messages = page.locator("form > p")
    await expect(messages.last).to_contain_text("Support It is on its way.", **WAIT)
    await page.get_by_role("button", name="Not helpful").click()
    await expect(page.get_by_role("button", name="Not helpful")).to_be_hidden(**WAIT)

    session = waiting["run"]["session"]["id"]
    await mutate(sam, "takeOverSession", session)
    await mutate(sam, "appendMessage", sessionId=session, role="ASSISTANT", content="This is Sam. It is at the depot.")
    await expect(messages.last).to_contain_text("Staff This is Sam.", **WAIT)
    await expect(page.get_by_role("status")).to_have_text("You are talking to a person.", **WAIT)
