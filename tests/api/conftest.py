import pytest

from tests.api.seeding import Seeder
from tests.support.callers import new_key


@pytest.fixture
async def api(start_server):
    """A server that runs nothing, so that rows stay as the test made them."""
    return await start_server(worker=False)


@pytest.fixture
async def ada(api):
    return api.client((await new_key(api, "USER", "ada"))[1])


@pytest.fixture
def seed(api):
    return Seeder(api.backend.db)
