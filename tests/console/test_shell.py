"""Keys, reconnects, themes, the phone layout, a first start and mounting."""

import re
from pathlib import Path

from playwright.async_api import expect
from starlette.applications import Starlette
from starlette.routing import Mount

from gql_server.catalog.auth.keys import create_key
from gql_server.server.app import create_app
from gql_server.server.ops.http_server import bind
from gql_server.server.ops.pages import STATIC
from gql_server.server.ops.process import serving
from gql_server.testing.model import Gate
from tests.support.console import PHONE, create_session
from tests.support.conversation import run_when, send
from tests.support.tasks import in_own_task

README = (Path(__file__).parents[2] / "README.md").read_text()


async def test_a_key_is_asked_for_until_one_is_good(console, start_server):
    server = await start_server(require_auth=True)
    _, admin_secret = await create_key(server.backend.db, "default", "ADMIN")
    user_key, user_secret = await create_key(server.backend.db, "default", "USER", "ada")
    admin = server.client(admin_secret)
    await create_session(admin, title="Only for admins")

    async def sign_in(secret):
        await console.field("API key").fill(secret)
        await console.page.keyboard.press("Enter")

    await console.open(server.url)
    await sign_in("wrong")
    await expect(console.page.get_by_role("alert")).to_contain_text("wrong, expired or revoked")
    await console.audit("key")
    await sign_in(admin_secret)
    await expect(console.sessions).to_contain_text("Only for admins")
    await console.button("Sign out").click()

    await sign_in(user_secret)
    await expect(console.heading("No sessions yet")).to_be_visible()
    await expect(console.link("Agents")).to_have_count(0)
    await console.send("Hello")
    await expect(console.message("Reply to: Hello")).to_be_visible()
    await admin.data("mutation($id: ID!) { revokeApiKey(id: $id) { __typename } }", id=user_key.id)
    await expect(console.field("API key")).to_be_visible()


async def test_a_restart_shows_and_loses_nothing(console, spawn, server, model):
    replica = await spawn("serve", "--no-worker")
    model.reply("Before, ", away := Gate(), "during, ", back := Gate(), "after.")
    session_id, run_id = await send(server, "Count")
    await console.open(replica.url, f"/sessions/{session_id}")
    await expect(console.message("Before,")).to_be_visible()

    await replica.stop()
    banner = console.page.get_by_text("Reconnecting to the server")
    await expect(banner).to_be_visible()
    await console.send("Typed while away")
    await expect(console.page.get_by_text("The server can\u2019t be reached")).to_be_visible()
    await expect(console.composer).to_have_value("Typed while away")
    await console.audit("reconnecting")
    away.release()
    await create_session(server, title="Made while away")

    await replica.start()
    await expect(banner).to_be_hidden()
    await expect(console.transcript.locator(".markdown")).to_have_text("Before, during,")
    await expect(console.sessions).to_contain_text("Made while away")
    back.release()
    await run_when(server, run_id, "COMPLETED")
    await console.composer.press("Enter")
    replies = ["Before, during, after.", "Reply to: Typed while away"]
    await expect(console.transcript.locator(".markdown")).to_have_text(replies)
    # The browser itself logs each refused connection.
    refused = re.compile(
        "net::ERR_CONNECTION_|establish a connection to the server|connection to ws:.* was interrupted"
    )
    console.errors[:] = [error for error in console.errors if not refused.search(error)]


async def test_a_phone_shows_one_side_at_a_time_and_the_theme_is_kept(console, server):
    page = console.page
    await page.set_viewport_size(PHONE)
    await console.open(server.url)
    await console.link("New").click()
    await expect(console.sessions).to_be_hidden()
    await console.composer.fill("Hello")
    await console.button("Send").click()
    await expect(console.message("Reply to: Hello")).to_be_in_viewport()
    await console.link("Back").click()
    await expect(console.sessions.get_by_role("link", name="Hello")).to_be_visible()
    await expect(console.composer).to_be_hidden()

    await expect(page.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")
    await console.button("Switch light or dark").click()
    await page.reload()
    await expect(page.locator("body")).to_have_css("background-color", "rgb(24, 25, 29)")


async def test_a_first_start_under_a_prefix(console, stack, make_settings):
    page = console.page
    app = create_app(make_settings(model="echo"))
    listener = stack.enter_context(bind("127.0.0.1", 0, "--port"))
    host = Starlette(routes=[Mount("/agents", app)])
    await stack.enter_async_context(in_own_task(serving(app.state.service, {listener: host})))
    await console.open(f"http://127.0.0.1:{listener.getsockname()[1]}/agents")
    await expect(page.get_by_text("No real model is attached yet")).to_be_visible()
    await expect(console.heading("No sessions yet")).to_be_visible()
    scripts = [url.rsplit("/")[-1] for url in console.requests if url.endswith(".js")]
    # With the Markdown parser or the highlighter, it would be over 650 kB.
    assert 0 < sum((STATIC / "console/assets" / name).stat().st_size for name in scripts) < 600_000
    await console.audit("first-start")
    await console.send("Hello")
    await expect(console.transcript.locator(".markdown")).to_have_text("Hello")

    # Other tests run the README's examples.
    await console.link("New").click()
    await console.link("Attach a model").click()
    await expect(console.field("Client")).to_be_visible()
    clients = await console.field("Client").get_by_role("option").all_text_contents()
    assert len(clients) == 5
    shown = set()
    for client in clients:
        await console.field("Client").select_option(client)
        shown |= {await block.text_content() for block in (page.locator("pre").first, page.locator("pre").last)}
    assert len(shown) == len(clients) + 1
    for code in shown:
        assert "127.0.0.1:8000/" not in code
        assert f"\n{code.replace(console.url, 'http://127.0.0.1:8000')}\n```" in README
