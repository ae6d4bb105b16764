"""Small GraphQL clients, over HTTP and over graphql-transport-ws."""

import asyncio
import itertools
import json
from collections import defaultdict
from contextlib import AsyncExitStack, suppress

import httpx2
import websockets

TIMEOUT = 30


def data_of(response):
    assert "errors" not in response, response["errors"]
    return response["data"]


class Client:
    """`url` is the server's root. Closing a client closes its sockets, and the clients made from it."""

    def __init__(self, url, token=None):
        self.url = url
        self.graphql_url = f"{url}/graphql"
        self.ws_url = "ws" + self.graphql_url.removeprefix("http")
        self.token = token
        self._credential = {"Authorization": f"Bearer {token}"} if token else {}
        # No TLS here, and loading the trust store would slow every test.
        self.http = httpx2.AsyncClient(
            base_url=url, headers=self._credential, timeout=TIMEOUT, verify=False, trust_env=False
        )
        self._stack = AsyncExitStack()
        self._stack.push_async_callback(self.http.aclose)

    def client(self, token=None):
        client = Client(self.url, token)
        self._stack.push_async_callback(client.close)
        return client

    async def execute(self, query, /, **variables):
        """The whole response."""
        body = json.dumps({"query": query, "variables": variables})
        return (await self.http.post("/graphql", content=body, headers={"Content-Type": "application/json"})).json()

    async def data(self, query, /, **variables):
        return data_of(await self.execute(query, **variables))

    async def error(self, query, /, **variables):
        response = await self.execute(query, **variables)
        assert response.get("errors"), f"expected an error, got {response}"
        return response["errors"][0]

    async def error_code(self, query, /, **variables):
        return (await self.error(query, **variables))["extensions"]["code"]

    async def socket(self, **connect_options):
        connection = await websockets.connect(
            self.ws_url, subprotocols=["graphql-transport-ws"], max_size=None, proxy=None, **connect_options
        )
        self._stack.push_async_callback(connection.close)
        await connection.send(json.dumps({"type": "connection_init", "payload": self._credential}))
        assert json.loads(await asyncio.wait_for(connection.recv(), TIMEOUT))["type"] == "connection_ack"
        socket = Socket(connection)
        self._stack.push_async_callback(socket.close)
        return socket

    async def subscribe(self, query, /, **variables):
        """On a socket of its own."""
        return await (await self.socket()).subscribe(query, **variables)

    async def close(self):
        await self._stack.aclose()


class Socket:
    def __init__(self, connection):
        self.connection = connection
        self._ids = itertools.count(1)
        self._frames = defaultdict(asyncio.Queue, {None: asyncio.Queue()})
        self._reader = asyncio.create_task(self._read())

    async def _read(self):
        with suppress(websockets.ConnectionClosed):
            async for text in self.connection:
                frame = json.loads(text)
                self._frames[frame.get("id")].put_nowait(frame)
        for frames in self._frames.values():
            frames.put_nowait({"type": "closed", "code": self.connection.close_code})

    async def send(self, frame):
        await self.connection.send(json.dumps(frame))

    async def subscribe(self, query, /, **variables):
        id = str(next(self._ids))
        subscription = Subscription(self, id, self._frames[id])
        await self.send({"id": id, "type": "subscribe", "payload": {"query": query, "variables": variables}})
        # The server answers a ping only once the subscriptions before it have begun.
        with suppress(websockets.ConnectionClosed):
            await self.send({"type": "ping"})
            await asyncio.wait_for(self._frames[None].get(), TIMEOUT)
        return subscription

    async def close_code(self):
        """Waits for the server to close the socket."""
        await asyncio.wait_for(asyncio.shield(self._reader), TIMEOUT)
        return self.connection.close_code

    async def close(self):
        await self.connection.close()
        await self._reader


class Subscription:
    def __init__(self, socket, id, frames):
        self.socket = socket
        self.id = id
        self.frames = frames

    async def frame(self):
        """The next protocol frame, or {"type": "closed", "code": ...}."""
        return await asyncio.wait_for(self.frames.get(), TIMEOUT)

    async def next(self):
        """The value of the next event's root field."""
        frame = await self.frame()
        assert frame["type"] == "next", frame
        [value] = data_of(frame["payload"]).values()
        return value

    async def until(self, is_last):
        events = [await self.next()]
        while not is_last(events[-1]):
            events.append(await self.next())
        return events

    async def error_code(self):
        frame = await self.frame()
        assert frame["type"] in ("error", "next"), frame
        errors = frame["payload"] if frame["type"] == "error" else frame["payload"]["errors"]
        return errors[0]["extensions"]["code"]

    async def stop(self):
        await self.socket.send({"id": self.id, "type": "complete"})
