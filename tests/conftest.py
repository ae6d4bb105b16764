import gc
import itertools
import math
from contextlib import AsyncExitStack
from functools import partial

import pytest
import tomli_w

from gql_server.base.config import Config, Settings
from gql_server.conversations.backend import open_backend
from gql_server.server.ops.collector import collect_seldom
from gql_server.testing.model import ScriptedModel
from gql_server.testing.postgres import temporary_postgres
from gql_server.testing.server import SHORT_WAITS
from tests.support.browser import running_browser
from tests.support.conversation import Conversation
from tests.support.installs import build_wheel, install, made_once
from tests.support.processes import Process, run_command
from tests.support.servers import running_server
from tests.support.tasks import in_own_task

LAB_MODEL = "lab:scripted"
USERS_TEST_TOOLS = ("pytest", "pytest-asyncio", "pytest-xdist")


def pytest_addoption(parser):
    parser.addoption("--chaos-messages", type=int, default=480, help="how many messages the chaos test sends")
    parser.addoption("--chaos-seed", type=int, default=1, help="the seed of the chaos test")
    parser.addoption("--firefox", action="store_true", help="run the browser tests in Firefox, not in Chromium")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A test that starts a browser, Node, a tool server or a command of ours, or loads a vendor's SDK, is slow."""
    for item in items:
        runs_others_code = item.path.parent.name in ("clients", "chat_protocols", "providers")
        if runs_others_code or not {"browser", "spawn", "cli", "wheel"}.isdisjoint(item.fixturenames):
            item.add_marker("slow")
        if "wheel" in item.fixturenames and not item.get_closest_marker("timeout"):
            item.add_marker(pytest.mark.timeout(600))
    # The long tests go first, so that no worker begins one when the others are about to finish.
    items.sort(key=_time_allowed, reverse=True)


def _time_allowed(item):
    marker = item.get_closest_marker("timeout")
    # To pytest-timeout, 0 means no limit.
    return (marker.args[0] or math.inf) if marker else 0


def pytest_sessionstart():
    collect_seldom()


def pytest_collection_finish():
    collect_seldom()


@pytest.fixture
def garbage_collected_last():
    """For a test that ignores warnings of dropped coroutines. Collected inside a named tuple's code, one can't warn."""
    gc.disable()
    yield
    gc.collect()
    gc.enable()


@pytest.fixture(scope="session")
def postgres(gql_postgres):
    return gql_postgres


@pytest.fixture
def private_postgres():
    """One that the test may stop and start. Its `url` names a migrated database."""
    with temporary_postgres() as postgres:
        yield postgres


@pytest.fixture
async def database_url(postgres):
    url = await postgres.create_database()
    yield url
    postgres.discard_database(url)


@pytest.fixture
async def model():
    async with ScriptedModel() as model:
        yield model


@pytest.fixture
def make_config(model):
    """The configuration file's content: the provider "lab", short waits, and the given sections over those."""

    def make_config(overrides=None):
        config = {"providers": {"lab": model.provider}, "runs": dict(SHORT_WAITS)}
        return config | {name: config.get(name, {}) | section for name, section in (overrides or {}).items()}

    return make_config


@pytest.fixture
def make_settings(database_url, make_config):
    def make_settings(config=None, **settings):
        defaults = {"database_url": database_url, "model": LAB_MODEL}
        return Settings(config=Config.model_validate(make_config(config)), **defaults | settings)

    return make_settings


@pytest.fixture
async def stack(database_url, model):
    """Closes what a test opened, before its database and model go."""
    async with AsyncExitStack() as stack:
        yield stack


@pytest.fixture
def start_backend(stack, make_settings):
    return lambda config=None, **settings: stack.enter_async_context(
        in_own_task(open_backend(make_settings(config, **settings)))
    )


@pytest.fixture
async def backend(start_backend):
    """On an empty database: no tenant, no agent, no worker."""
    return await start_backend()


@pytest.fixture
def start_server(stack, make_settings):
    return lambda config=None, **settings: stack.enter_async_context(
        in_own_task(running_server(make_settings(config, **settings)))
    )


@pytest.fixture
async def server(start_server):
    return await start_server()


@pytest.fixture
async def chat(server):
    return await Conversation.start(server)


@pytest.fixture
def spawn(stack, database_url, make_config, tmp_path):
    """Starts `gql-server serve` or `worker` on the test's database, unless the arguments name another."""
    numbers = itertools.count(1)

    async def spawn(*args, config=None, env=None, **options):
        path = tmp_path / f"{args[0]}-{next(numbers)}.toml"
        path.write_text(tomli_w.dumps(make_config(config)))
        defaults = {"GQL_DATABASE_URL": database_url, "GQL_CONFIG": path, "GQL_MODEL": LAB_MODEL}
        process = Process(args, path.with_suffix(".log"), defaults | (env or {}), **options)
        stack.push_async_callback(process.close)
        return await process.start()

    return spawn


@pytest.fixture
def cli(tmp_path):
    """Runs a `gql-server` command to its end, in `tmp_path`."""
    return partial(run_command, cwd=tmp_path)


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    return next(made_once(tmp_path_factory, "wheel", build_wheel).glob("*.whl"))


@pytest.fixture(scope="session")
def installed(tmp_path_factory, wheel):
    """The `bin` directory of an environment outside the checkout that holds the wheel. Tests share it: add nothing."""
    return made_once(tmp_path_factory, "installed", lambda venv: install(venv, wheel, *USERS_TEST_TOOLS)) / "bin"


@pytest.fixture(scope="session")
def browser_name(pytestconfig):
    return "firefox" if pytestconfig.getoption("firefox") else "chromium"


@pytest.fixture(scope="session")
def browser_url(browser_name, tmp_path_factory):
    with running_browser(browser_name, tmp_path_factory.mktemp("browser")) as url:
        yield url


@pytest.fixture
async def browser(browser_name, browser_url):
    """A connection to this worker's one browser. Each `new_page` has a fresh context, which ends with the test."""
    from playwright.async_api import async_playwright

    async with async_playwright() as playwright:
        browser = await playwright[browser_name].connect(browser_url)
        yield browser
        await browser.close()


@pytest.fixture
async def page(browser):
    return await browser.new_page()
