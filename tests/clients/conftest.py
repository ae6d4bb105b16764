import pytest

from tests.clients import node
from tests.clients.users import AUTH, ENV


@pytest.fixture(scope="session")
def built():
    node.build()


@pytest.fixture
def start_driver(built, stack):
    return lambda name, **options: stack.enter_async_context(node.Driver(name, **options))


@pytest.fixture
async def jwt_server(start_server, monkeypatch):
    for name, value in ENV.items():
        monkeypatch.setenv(name, value)
    return await start_server(AUTH)
