"""The README's chat, built in a new Vite app from the package that the server serves."""

import asyncio
import re

import pytest
from aiohttp import test_utils, web
from playwright.async_api import expect

from gql_server.testing.model import Gate, ToolCall
from tests.clients.node import ROOT, run

SECTION = (ROOT / "README.md").read_text().split("## A chat in React\n")[1].split("\n## ")[0]
COMMANDS, CHAT = re.findall(r"```(?:sh|tsx)\n(.*?)```", SECTION, re.DOTALL)
README_URL = "http://127.0.0.1:8000"
WAIT = {"timeout": 30_000}


def test_it_has_at_most_25_lines():
    assert len(CHAT.splitlines()) <= 25


@pytest.mark.slow
@pytest.mark.timeout(600)
async def test_it_builds_and_holds_a_conversation(server, stack, model, page, tmp_path):
    [agent] = (await server.data("{ agents { nodes { id } } }"))["agents"]["nodes"]
    update = "mutation ($input: UpdateAgentInput!) { updateAgent(input: $input) { agent { id } } }"
    await server.data(update, input={"id": agent["id"], "tools": ["list_files"], "approvalTools": ["list_files"]})

    app = tmp_path / "chat"
    commands = f"export npm_config_yes=true\n{COMMANDS.replace(README_URL, server.url)}"
    await asyncio.to_thread(run, "sh", "-ec", commands, cwd=tmp_path)
    (app / "src/App.tsx").write_text(CHAT.replace(README_URL, server.url))
    # This checks the types too.
    await asyncio.to_thread(run, "npm", "run", "build", cwd=app)
    files = web.Application()
    files.router.add_static("/", app / "dist")
    host = await stack.enter_async_context(test_utils.TestServer(files))

    errors = []
    page.on("pageerror", lambda error: errors.append(error.message))
    await page.goto(str(host.make_url("/index.html")))
    box, messages = page.get_by_label("Message"), page.locator("form > p")

    async def send(text):
        await box.fill(text)
        await box.press("Enter")

    await send("nul \0")
    await expect(page.get_by_role("alert")).to_contain_text("U+0000", **WAIT)
    await expect(box).to_have_value("nul \0")

    model.reply("Let me", gate := Gate(), " look.", ToolCall("list_files", {"path": str(tmp_path)}))
    model.reply(" Nothing there.")
    await send("Any files?")
    await expect(messages).to_contain_text(["Any files?", "Let me"], **WAIT)
    gate.release()
    await page.get_by_role("button", name="Allow list_files").click()
    await expect(messages.last).to_contain_text("Let me look. Nothing there.", **WAIT)

    model.reply("Once upon", Gate())
    await send("A story")
    await expect(messages.last).to_contain_text("Once upon", **WAIT)
    await page.get_by_role("button", name="Stop").click()
    await expect(page.get_by_role("button", name="Stop")).to_be_hidden(**WAIT)
    sessions = await server.data("{ sessions { nodes { status messageCount } } }")
    assert sessions["sessions"]["nodes"] == [{"status": "STOPPED", "messageCount": 4}]
    assert errors == []
