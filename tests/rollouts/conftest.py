import pytest

from tests.support.callers import new_key
from tests.support.conversation import create_agent


@pytest.fixture
async def admin(server):
    _, secret = await new_key(server)
    client = server.client(secret)
    client.secret = secret
    return client


@pytest.fixture
def customer(server):
    async def customer(name):
        return server.client((await new_key(server, "USER", name))[1])

    return customer


@pytest.fixture
async def agent(admin):
    return await create_agent(admin, "desk", model="echo", instructions="old")
