from pathlib import Path

import pytest

from tests.chat_protocols import shop
from tests.clients import node, users
from tests.support.conversation import create_agent
from web.build import install_packages

PROJECT = Path(__file__).parent


class Driver(node.Driver):
    def __init__(self, name):
        super().__init__(name)
        self._program = PROJECT / f"drivers/{name}.mjs"


@pytest.fixture(scope="session")
def installed():
    with node.one_process_at_a_time():
        install_packages(PROJECT, tools=True)


@pytest.fixture
def start_driver(installed, stack):
    return lambda name: stack.enter_async_context(Driver(name))


@pytest.fixture
def start_shop(start_server, monkeypatch):
    """A server with the agent `clerk`, and `boss`, which has it as a subagent. Given `auth`, it takes JWTs."""

    async def start_shop(auth=None, **config):
        for name, value in users.ENV.items():
            monkeypatch.setenv(name, value)
        if auth is not None:
            config["auth"] = users.AUTH["auth"] | auth
        server = await start_server({"tools": shop.TOOLS, **config})
        server.admin = server if auth is None else server.client(users.token("root", role="admin"))
        gates = {"approvalTools": ["refund"], "staffApprovalTools": ["close_account"]}
        clerk = await create_agent(server.admin, "clerk", tools=[*shop.TOOLS, "ask_user"], **gates)
        await create_agent(server.admin, "boss", subagentIds=[clerk])
        return server

    return start_shop
