import asyncio
from contextlib import asynccontextmanager

import pytest

from gql_server import create_app
from gql_server.server.ops.http_server import bind
from gql_server.server.ops.process import serving
from tests.support.callers import new_key
from tests.support.servers import Server
from tests.support.tasks import in_own_task


@pytest.fixture
def serve_app(stack):
    @asynccontextmanager
    async def running(app):
        with bind("127.0.0.1", 0, "--port") as listener:
            async with serving(app.state.service, {listener: app}):
                server = Server(f"http://127.0.0.1:{listener.getsockname()[1]}", app.state.service)
                try:
                    yield server
                finally:
                    await server.close()

    return lambda app: stack.enter_async_context(in_own_task(running(app)))


@pytest.fixture
def extend(serve_app, make_settings):
    """Starts a server with these additions to its schema."""
    return lambda config=None, **additions: serve_app(create_app(make_settings(config, model="echo"), **additions))


@pytest.fixture
def users():
    async def users(server, *subjects):
        keys = await asyncio.gather(*(new_key(server, "USER", subject) for subject in subjects))
        return [server.client(secret) for _, secret in keys]

    return users
