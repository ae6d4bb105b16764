"""Runs the examples of docs/chat-protocols.md, and the README's for the same protocols."""

import asyncio
import re
import sys

import pytest

from gql_server.testing.model import Gate, ToolCall
from gql_server.testing.waiting import eventually
from tests.chat_protocols.conftest import PROJECT
from tests.chat_protocols.stored import only_session
from tests.clients import node
from tests.support.conversation import mutate

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300)]

PAGES = {
    "README": (node.ROOT / "README.md").read_text().split("## Other chat UIs\n")[1].split("\n## ")[0],
    "manual": (node.ROOT / "docs/chat-protocols.md").read_text(),
}


@pytest.fixture
def save_example(server, installed, tmp_path):
    (tmp_path / "node_modules").symlink_to(PROJECT / "node_modules")

    def save_example(page, language, name):
        [code] = re.findall(rf"```{language}\n(.*?)```", PAGES[page], re.DOTALL)
        (tmp_path / name).write_text(code.replace("http://127.0.0.1:8000", server.url))
        return str(tmp_path / name)

    return save_example


async def ask_for_an_approval(server, model):
    [agent] = (await server.data("{ agents { nodes { id } } }"))["agents"]["nodes"]
    await mutate(server, "updateAgent", id=agent["id"], tools=["list_files"], approvalTools=["list_files"])
    model.reply(ToolCall("list_files"))


@pytest.mark.parametrize("page", PAGES)
async def test_the_components(page, server, model, save_example, start_driver):
    driver = await start_driver("example")

    async def shows(*expected):
        assert await driver.call("paragraphs") == list(expected)
        return True

    await driver.call("render", save_example(page, "tsx", "App.tsx"))
    if page == "manual":
        await ask_for_an_approval(server, model)
        model.reply("For ever", Gate())
    await eventually(lambda: driver.call("click", "Say hello"))
    if page == "README":
        await eventually(lambda: shows("Hello!", "Reply to: Hello!"))
        return
    await eventually(lambda: driver.call("click", "Allow"))
    await eventually(lambda: shows("Hello!", "For ever"))
    await driver.call("click", "Stop")
    await (await only_session(server)).when("STOPPED")


@pytest.mark.parametrize("page", PAGES)
async def test_the_scripts(page, server, model, save_example):
    if page == "manual":
        await ask_for_an_approval(server, model)
    output = await asyncio.to_thread(node.run, "node", save_example(page, "js", "example.mjs"))
    assert output == "Reply to: Hello!\n"
    output = await asyncio.to_thread(node.run, sys.executable, save_example(page, "python", "example.py"))
    assert output.strip() == {"README": "Reply to: Hello!", "manual": "Reply to: And again"}[page]
