import asyncio
import socket
import sys
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path

import pytest
import uvicorn
from pydantic_ai.providers import infer_provider_class
from starlette.applications import Starlette
from starlette.routing import Route

from gql_server.base.config import HOSTED_PROVIDERS, Config
from gql_server.engine.providers.registry import Providers
from gql_server.testing.waiting import eventually
from tests.providers.vendors import MODELS, URL_VARIABLES, Vendor

AGENTS = Path(__file__).parent / "agents"


@pytest.fixture
async def closing():
    async with AsyncExitStack() as stack:
        yield stack


@pytest.fixture
def load(closing):
    """The provider of the given section."""

    async def load(section, name="it", **config):
        providers = Providers(Config.model_validate({"providers": {name: section} if section else {}} | config))
        closing.push_async_callback(providers.close)
        return await providers.get(name)

    return load


@pytest.fixture
def serve(closing):
    """Serves an ASGI app on a real socket, and gives its URL."""

    async def serve(app):
        listener = closing.enter_context(socket.create_server(("127.0.0.1", 0)))
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none", timeout_graceful_shutdown=1))
        task = asyncio.create_task(server.serve([listener]))

        async def stop():
            server.should_exit = True
            await task

        closing.push_async_callback(stop)
        await eventually(lambda: server.started)
        return f"http://127.0.0.1:{listener.getsockname()[1]}"

    return serve


@pytest.fixture
def refusing_port():
    """Held, but not listened on."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


@pytest.fixture
def coder():
    return {"kind": "acp", "command": [sys.executable, str(AGENTS / "coder.py")]}


@pytest.fixture
def tickets():
    return {"command": [sys.executable, str(AGENTS / "tickets.py")]}


@pytest.fixture
def vendor(serve, load, monkeypatch):
    async def vendor(name, model=None):
        fake = Vendor()
        url = await serve(Starlette(routes=[Route("/{path:path}", fake.answer, methods=["POST"])]))
        if name in URL_VARIABLES:
            monkeypatch.setenv(URL_VARIABLES[name], url)
        else:
            at_url = partial(infer_provider_class(name), base_url=url)
            monkeypatch.setattr("gql_server.engine.providers.hosted.provider.infer_provider_class", lambda _: at_url)
        monkeypatch.setenv(HOSTED_PROVIDERS[name], "sk-secret")
        fake.provider, fake.model = await load(None, name), model or MODELS[name]
        return fake

    return vendor
