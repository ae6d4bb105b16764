"""Credentials, and a bare WebSocket for tests of the protocols themselves."""

import asyncio
import json
import time

import jwt
import websockets

from gql_server.catalog.auth.keys import create_key

SECRET = "a secret that only these tests know"
JWT_CONFIG = {
    "issuer": "https://issuer.example",
    "audience": "agents",
    "secret_env": "TEST_JWT_SECRET",
    "tenant_claim": "tenant",
    "role_claim": "role",
}


def claims(**changes):
    """A claim given as None is left out."""
    usual = {"iss": JWT_CONFIG["issuer"], "aud": "agents", "sub": "ada", "tenant": "acme", "exp": time.time() + 3600}
    return {name: value for name, value in (usual | changes).items() if value is not None}


def token(**changes):
    return jwt.encode(claims(**changes), SECRET)


async def new_key(server, role="ADMIN", subject=None, tenant="default"):
    """The key's id, and its secret."""
    key, secret = await create_key(server.backend.db, tenant, role, subject)
    return key.id, secret


class Wire:
    """Reads only when asked to."""

    def __init__(self, server, protocol="graphql-transport-ws", **options):
        self._connect = websockets.connect(
            server.ws_url, subprotocols=protocol and [protocol], proxy=None, max_size=None, close_timeout=1, **options
        )

    async def __aenter__(self):
        self.connection = await self._connect
        return self

    async def __aexit__(self, *_):
        await self.connection.close()

    async def send(self, type, **members):
        await self.connection.send(json.dumps({"type": type, **members}))

    async def receive(self):
        return json.loads(await asyncio.wait_for(self.connection.recv(), 30))

    async def init(self, credential=None):
        await self.send("connection_init", payload=credential and {"Authorization": f"Bearer {credential}"})
        assert await self.receive() == {"type": "connection_ack"}

    async def closed(self):
        """The code and reason of the close, which must be what comes next."""
        try:
            frame = await self.receive()
        except websockets.ConnectionClosed:
            return self.connection.close_code, self.connection.close_reason
        raise AssertionError(f"expected a close, got {frame}")
