import pytest

from tests.support.callers import new_key


@pytest.fixture
async def ada(server):
    """A customer. `server` itself is an admin."""
    return server.client((await new_key(server, "USER", "ada"))[1])
