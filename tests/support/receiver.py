"""A real HTTP server that receives webhooks."""

import base64
import inspect
import json
import time
from dataclasses import dataclass

from aiohttp import web

from gql_server.testing.waiting import eventually

SECRET = "whsec_" + base64.b64encode(b"a secret that only these tests know").decode()
ENV = {"TEST_WEBHOOK_SECRET": SECRET}


@dataclass
class Received:
    path: str
    headers: dict
    body: str
    at: float

    @property
    def id(self):
        return self.headers["webhook-id"]

    @property
    def event(self):
        return json.loads(self.body)


class Receiver:
    """Answers 204, or for a path in `answers` whatever that function returns."""

    def __init__(self):
        self.received = []
        self.answers = {}

    async def __aenter__(self):
        self._runner = web.ServerRunner(web.Server(self._handle, handler_cancellation=True), shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    def webhook(self, path, *events, **settings):
        """A `[webhooks.NAME]` section. The server needs `ENV`."""
        return {"url": f"{self.url}/{path}", "secret_env": "TEST_WEBHOOK_SECRET", "events": list(events), **settings}

    def at(self, path):
        return [request for request in self.received if request.path == path]

    async def wait_for(self, path, count):
        await eventually(lambda: len(self.at(path)) >= count)
        return self.at(path)

    async def _handle(self, request):
        path, headers = request.path[1:], {name.lower(): value for name, value in request.headers.items()}
        try:
            self.received.append(Received(path, headers, await request.text(), time.monotonic()))
        except ConnectionError:
            return web.Response(status=400)
        answer = self.answers[path]() if path in self.answers else web.Response(status=204)
        return await answer if inspect.iscoroutine(answer) else answer
