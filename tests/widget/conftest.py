from pathlib import Path

import pytest
from aiohttp import test_utils

from tests.clients.users import AUTH, ENV, token
from tests.widget.shop import DESKTOP, THEME, WITH_TOKEN, Shop, Widget


@pytest.fixture
async def shop(stack):
    shop = Shop()
    host = await stack.enter_async_context(test_utils.TestServer(shop.app))
    # To a browser this is another site than the server's 127.0.0.1.
    shop.url = f"http://localhost:{host.port}"
    return shop


@pytest.fixture
def open_shop(installed, spawn, shop):
    """Starts the server that the shop's pages name, and returns an admin's client."""

    async def start(**config):
        auth = {"allowed_origins": [shop.url], "allowed_operations": ["widget"]}
        config["auth"] = AUTH["auth"] | auth | config.get("auth", {})
        env = ENV | {"PYTHONPATH": Path(__file__).parent, "GQL_SECRET_KEY": "k" * 32}
        shop.server = await spawn("serve", config=config, env=env, command=installed / "gql-server")
        shop.body, shop.user = WITH_TOKEN, "ada"
        shop.styles += THEME
        return shop.server.client(token("root", role="admin"))

    return start


@pytest.fixture
async def widget(stack, browser):
    # After `stack`, so that the page closes before the server does.
    context = await browser.new_context(viewport=DESKTOP, reduced_motion="reduce")
    widget = Widget(await context.new_page())
    yield widget
    assert widget.errors == []
