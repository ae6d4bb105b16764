"""Credentials, the audit log, and the first steps on a server that asks for a key."""

import asyncio
import re

from playwright.async_api import expect

from tests.accounts.steps import LIST
from tests.support.callers import new_key
from tests.support.console import create_agent, create_session
from tests.support.conversation import mutate

SECRET = "sk-never-to-be-seen-again"
EVERYTHING_KEPT = "JSON.stringify([{ ...sessionStorage }, { ...localStorage }, document.cookie, location.href])"


async def test_a_credential_is_set_and_deleted_and_its_secret_is_kept_nowhere(
    console, start_server, model, monkeypatch
):
    monkeypatch.setenv("GQL_SECRET_KEY", "k" * 32)
    server = await start_server({"tool_servers": {"crm": {"url": f"{model.base_url}/crm", "auth": "user"}}})
    await console.open(server.url, "/setup/credentials")

    async def enter_secret():
        await console.field("Secret").fill(SECRET)
        assert SECRET not in await console.page.evaluate(EVERYTHING_KEPT)
        await console.field("Secret").press("Enter")
        await expect(console.dialog).to_be_hidden()

    await console.button("Set a key").click()
    await console.field("Provider").select_option("lab")
    await console.audit("improve-secret")
    await enter_secret()
    await console.field("User").fill("ada")
    await console.button("Set a token").click()
    await enter_secret()
    await expect(console.rows("Keys")).to_contain_text(["lab"])
    await expect(console.rows("Tokens")).to_contain_text(["crm"])
    await console.audit("improve-credentials")
    assert SECRET not in await console.page.evaluate(EVERYTHING_KEPT) + await console.page.content()

    await console.delete("Delete the token for crm")
    await expect(console.page.get_by_text("ada has no token.")).to_be_visible()
    assert (await server.data(LIST, owner="ada"))["credentials"] == []
    assert [key["provider"] for key in (await server.data(LIST))["credentials"]] == ["lab"]


async def test_the_audit_log_is_filtered(console, start_server):
    server = await start_server(require_auth=True)
    (_, key), (_, other_key) = await new_key(server, "ADMIN", "kim"), await new_key(server, "ADMIN", "sam")
    kim, sam = server.client(key), server.client(other_key)
    desk = await create_agent(kim, "Desk")
    await mutate(sam, "updateAgent", id=desk, instructions="Be brief.")
    await mutate(sam, "takeOverSession", await create_session(kim, owner="ada"))
    await console.open_signed_in(server.url, key, "/setup/audit")
    entries = console.rows("Audit log")
    await expect(entries.last).to_contain_text(re.compile("create"))
    await console.audit("improve-audit")

    async def shows(label, value, *actions):
        await console.field(label).fill(value)
        await console.button("Filter").click()
        await expect(entries.locator("p > code")).to_have_text(list(actions))

    today = await console.page.evaluate("new Date().toLocaleDateString('sv')")
    await shows("About", desk, "updateAgent", "createAgent")
    await shows("Who", "kim", "createAgent")
    await shows("Last day", "2020-01-01")
    await shows("Last day", today, "createAgent")
    await shows("First day", today, "createAgent")
    await console.button("Clear").click()
    await console.field("Action").fill("takeOverSession")
    await shows("Customer", "bob")
    await shows("Customer", "ada", "takeOverSession")
    await shows("First day", "2999-01-01")


async def test_the_widget_and_the_examples_work_on_a_server_that_asks_for_a_key(console, start_server, capsys):
    server = await start_server(require_auth=True)
    page = console.page
    _, key = await new_key(server, "ADMIN", "kim")
    await console.open_signed_in(server.url, key, "/setup")
    await console.button("Make a trial key").click()
    widget = page.get_by_role("group", name="The widget")
    await widget.get_by_role("textbox").fill("Hello")
    await widget.get_by_role("textbox").press("Enter")
    await expect(widget).to_contain_text("Reply to: Hello")
    await console.audit("improve-widget")

    line = await page.locator("pre").nth(1).text_content()
    (trial_key,) = re.findall(r'=> "(.+)"', line)
    assert line.startswith(f'<script src="{server.url}/widget.js" data-agent="default"></script>')
    assert (await server.client(trial_key).data("{ viewer { role } }"))["viewer"]["role"] == "USER"
    assert trial_key not in await page.evaluate(EVERYTHING_KEPT)
    examples = {}
    for client in await console.field("Client").get_by_role("option").all_text_contents():
        await console.field("Client").select_option(client)
        examples[client] = await page.locator("pre").last.text_content()
        assert trial_key in examples[client]
    await asyncio.to_thread(exec, examples["OpenAI\u2019s SDK"], {})
    assert capsys.readouterr().out == "Reply to: Hello!\n"
