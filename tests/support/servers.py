"""The server in the test's own process, on a real socket."""

from contextlib import asynccontextmanager

from gql_server.server.app import create_app
from gql_server.server.ops.http_server import bind
from gql_server.server.ops.process import serving
from tests.support.clients import Client


class Server(Client):
    def __init__(self, url, service):
        super().__init__(url)
        self.service = service
        self.settings = service.settings
        self.backend = service.backend
        self.gateway = service.gateway
        self.worker = service.worker


@asynccontextmanager
async def running_server(settings):
    app = create_app(settings)
    service = app.state.service
    with bind("127.0.0.1", 0, "--port") as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        async with serving(service, {listener: app}):
            server = Server(url, service)
            try:
                yield server
            finally:
                await server.close()
