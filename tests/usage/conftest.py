import pytest

from tests.support.callers import new_key


@pytest.fixture
def client_for():
    """A client with a new key: a user's, or without a subject an admin's."""

    async def client_for(server, subject=None):
        return server.client((await new_key(server, "USER" if subject else "ADMIN", subject))[1])

    return client_for
