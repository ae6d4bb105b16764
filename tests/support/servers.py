"""The server on the test's own event loop, so that the test can reach into it."""

from contextlib import asynccontextmanager

from gql_server.server.app import create_app
from gql_server.testing.server import serving_app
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
    async with serving_app(app) as url:
        server = Server(url, app.state.service)
        try:
            yield server
        finally:
            await server.close()
