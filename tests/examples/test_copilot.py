"""examples/copilot, started as docs/copilot-example.md says, and used in a browser through a kill of the server."""

import asyncio
import json
import re
import shutil
import socket
import sys
from pathlib import Path
from signal import SIGKILL

import asyncpg
import pytest
from aiohttp import test_utils, web
from playwright.async_api import expect

from gql_server.testing.model import ToolCall
from gql_server.testing.waiting import eventually
from tests.examples.conftest import ROOT, Example
from tests.support.conversation import Conversation, mutate, run_when
from tests.support.places import places_with
from tests.support.processes import Process, environment
from web.build import node_dir

MANUAL = (ROOT / "docs/copilot-example.md").read_text()
SERVER_URL = "http://127.0.0.1:8000"
WAIT = {"timeout": 60_000}
SHEET = {"sheet": "attachment:sales.xlsx"}
REQUESTS = "{ messages(last: 100) { nodes { run { modelCalls { request } } } } }"


def commands(beginning):
    return re.search(rf"```sh\n({re.escape(beginning)}.*?)```", MANUAL, re.DOTALL)[1]


def repeat_the_last_turn(request):
    return ["Read: ", request.turns[-1][1]]


async def serve_page(stack, directory):
    """As Vite does, it answers an unknown path with the page."""

    async def answer(request):
        file = directory / request.path.lstrip("/")
        return web.FileResponse(file if file.is_file() else directory / "index.html")

    files = web.Application()
    files.router.add_get("/{path:.*}", answer)
    return str((await stack.enter_async_context(test_utils.TestServer(files))).make_url(""))


@pytest.fixture
async def copilot(stack, database_url, model, tmp_path):
    source = ROOT / "examples/copilot"
    left_by_a_try = [Path(line).name for line in (source / ".gitignore").read_text().split()]
    directory = shutil.copytree(source, tmp_path / "copilot", ignore=shutil.ignore_patterns(*left_by_a_try))
    path = f"{Path(sys.executable).parent}:{node_dir()}:{environment()['PATH']}"
    env = {"PATH": path, "NO_PROXY": "127.0.0.1", "npm_config_yes": "true"}
    app = Example(directory, env | {"GQL_DATABASE_URL": database_url, "GQL_SECRET_KEY": "5e" * 32})

    listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    app.page_url = await serve_page(stack, directory / "page/dist")
    for name in ("gql-server.toml", "crm.py"):
        app.replace(name, "http://127.0.0.1:8001", f"http://127.0.0.1:{listener.getsockname()[1]}")
        app.replace(name, "http://localhost:5173", app.page_url)
    app.replace("gql-server.toml", "http://127.0.0.1:11434/v1", model.base_url)
    # The test says when the slow work may end.
    app.replace("sales.py", "time.sleep(3)", "while lines and not Path('go').exists(): time.sleep(0.05)")
    await app.shell(commands("cat > secrets.sh").replace("export GQL_DATA_DIR=data\n", ""))
    app.env |= dict(re.findall(r"export (\w+)=(.*)", (directory / "secrets.sh").read_text()))

    crm = await asyncio.create_subprocess_exec(
        *("uvicorn", "crm:app", "--fd", str(listener.fileno())),
        cwd=directory,
        env=environment(app.env),
        pass_fds=[listener.fileno()],
    )
    stack.push_async_callback(crm.wait)
    stack.callback(crm.kill)
    app.server = Process(["serve", "--log-level", "debug"], directory / "server.log", app.env)
    stack.push_async_callback(app.server.close)
    await app.server.start()
    for name in ("backend.py", "App.tsx"):
        app.replace(name, SERVER_URL, app.server.url)
    await app.shell(commands("echo key-of-acme"))
    # The build checks the types too.
    await app.shell(commands("npm create").replace(SERVER_URL, app.server.url) + "npm run build")
    return app


class Ada:
    def __init__(self, app, model, page):
        self.app, self.model, self.page = app, model, page

    def button(self, name):
        return self.page.get_by_role("button", name=name)

    async def says(self, text, *calls):
        for call in calls:
            self.model.reply(call)
        await self.page.get_by_label("Message").fill(text)
        await self.button("Send").click()

    async def reads(self, text):
        await expect(self.page.locator("main > p").last).to_contain_text(re.compile(f"^Copilot.*{text}", re.S), **WAIT)


async def the_agent_knows_the_page_and_shares_a_plan(ada):
    await ada.page.get_by_label("Page").select_option("Reports")
    await ada.says("Where am I?")
    await ada.reads('"page":"Reports"')
    patch = [{"op": "add", "path": "/plan", "value": ["Add up", "Report"]}]
    await ada.says("Plan my quarterly review.", ToolCall("update_state", {"patch": patch}))
    await ada.reads("The state is changed")
    await ada.button("Done").first.click()
    await expect(ada.page.get_by_role("listitem")).to_have_text(["Report Done"], **WAIT)
    await ada.says("What is left?")
    await ada.reads(r'"plan":\["Report"\]')


async def one_report_is_cancelled_and_another_outlasts_a_kill(ada):
    await ada.page.get_by_label("File").set_input_files(ada.app.directory / "sales.xlsx")
    await ada.says("Add this up.", ToolCall("sum_sales", SHEET))
    await ada.reads("1250.5")
    assert json.loads(ada.model.requests[-1].turns[-1][1]) == {"North": 1250.5, "South": 800, "West": 430}
    await ada.says("Build the report.", ToolCall("build_report", SHEET))
    await ada.reads("Working on South")
    await ada.button("Cancel").click()
    await expect(ada.page.get_by_role("progressbar")).to_have_count(0, **WAIT)

    await ada.says("Build it after all.", ToolCall("build_report", SHEET))
    await ada.reads("Working on South")
    later = {"name": "sales.xlsx", "mimeType": "application/octet-stream", "buffer": b"Not what was asked for"}
    await ada.page.get_by_label("File").set_input_files(later)
    await ada.says("Meanwhile, hello.")
    await ada.reads("Meanwhile, hello")
    await ada.app.server.restart(SIGKILL)
    (ada.app.directory / "go").touch()
    await ada.reads('status="succeeded".*West: 430.00')
    link = await ada.page.get_by_role("link", name="report.txt").get_attribute("href")
    assert (await ada.app.server.http.get(link)).text == "North: 1250.50\nSouth: 800.00\nWest: 430.00\n"


async def the_backend_ends_a_print_order(ada):
    await ada.says("Have it printed.", ToolCall("order_print", {"report": "attachment:report.txt"}))
    await ada.reads("is pending")
    [order] = await eventually(lambda: list(ada.app.directory.glob("print-orders/*")))
    await ada.app.shell(f"python backend.py printed acme {order.name}")
    await ada.reads("printed and posted")


async def ada_signs_in_to_the_crm_and_answers_its_question(ada):
    await ada.says("Add a deal with Initech.", ToolCall("sign_in_to_crm"), ToolCall("add_deal", {"company": "Initech"}))
    async with ada.page.context.expect_page(**WAIT) as opened:
        await ada.page.get_by_role("link", name="Sign in to the CRM").click(**WAIT)
    tab = await opened.value
    await expect(tab.get_by_text("You are signed in")).to_be_visible(**WAIT)
    await tab.reload()
    await expect(tab.get_by_text("This link has been used.")).to_be_visible(**WAIT)
    await tab.close()
    await ada.page.get_by_label("stage").fill("won", **WAIT)
    await ada.button("Answer").click()
    await ada.reads("Added Initech at the stage won to the account of ada")


async def bob_uses_the_token_that_the_backend_stored(app, model):
    bob = app.server.client((await app.shell("python backend.py token globex bob")).strip())
    chat = await Conversation.start(bob)
    model.reply(ToolCall("add_deal", {"company": "Hooli"}))
    run = await chat.ask("Add a deal.", "INTERRUPTED")
    [question] = (await chat.state())["pendingInterrupts"]
    await mutate(bob, "resolveInterrupt", id=question["id"], response={"stage": "lost"})
    await run_when(bob, run["id"], "COMPLETED")
    assert (await chat.contents())[-1].endswith("Added Hooli at the stage lost to the account of bob.")


async def no_secret_is_kept_in_the_open(app, model, database_url):
    secret = f"key-of-acme|key-of-globex|{app.env['BOBS_CRM_TOKEN']}|crm-token-"
    texts = [app.server.logs, *(json.dumps(request.body) for request in model.requests)]
    for tenant in ("acme", "globex"):
        admin = app.server.client((app.directory / f"{tenant}.key").read_text().strip())
        kept = [await app.shell(f"gql-server export --tenant {tenant}"), json.dumps(await admin.data(REQUESTS))]
        assert all("add_deal" in text for text in kept)
        texts += kept
    assert not re.findall(secret, "\n".join(texts))
    db = await asyncpg.connect(database_url)
    try:
        assert [await places_with(db, one) for one in secret.split("|")] == [set()] * 4
    finally:
        await db.close()


@pytest.mark.slow
@pytest.mark.timeout(600)
async def test_a_day_with_the_copilot(copilot, model, page, database_url):
    model.script = repeat_the_last_turn
    await page.goto(f"{copilot.page_url}/#{(await copilot.shell('python backend.py token acme ada')).strip()}")
    ada = Ada(copilot, model, page)
    await the_agent_knows_the_page_and_shares_a_plan(ada)
    await one_report_is_cancelled_and_another_outlasts_a_kill(ada)
    await the_backend_ends_a_print_order(ada)
    await ada_signs_in_to_the_crm_and_answers_its_question(ada)
    for_ada = len(model.requests)
    await bob_uses_the_token_that_the_backend_stored(copilot, model)
    keys = [request.headers["authorization"] for request in model.requests]
    assert keys == ["Bearer key-of-acme"] * for_ada + ["Bearer key-of-globex"] * 2
    await no_secret_is_kept_in_the_open(copilot, model, database_url)
