"""The server in the test's own process, on a real socket."""

import asyncio
import tempfile
import threading
from collections.abc import AsyncIterator, Iterator, Mapping
from concurrent.futures import Future
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from pathlib import Path
from typing import Any

import httpx2
from pydantic.alias_generators import to_camel
from starlette.applications import Starlette

from gql_server.base.config import HOSTED_PROVIDERS, Config, Knowledge, OpenAIProvider, Settings
from gql_server.base.config_file import load_config
from gql_server.base.scope import DEFAULT_TENANT
from gql_server.catalog.auth.keys import CallerRole, create_key
from gql_server.catalog.manifest.applying import apply_manifest
from gql_server.catalog.manifest.reading import load_manifest
from gql_server.client import AsyncClient, Client, operation_manifest
from gql_server.conversations.backend import Backend
from gql_server.server.app import create_app
from gql_server.server.ops.http_server import bind
from gql_server.server.ops.process import serving
from gql_server.testing.model import ScriptedModel
from gql_server.testing.postgres import Postgres
from gql_server.testing.waiting import eventually

SCRIPTED_PROVIDER = "scripted"
SHORT_WAITS = {"backoff_seconds": 0.02, "drain_seconds": 0.05}
# A connection that is not kept needs no closing, which an async test's loop would have to do.
_HTTP_OPTIONS = {"limits": httpx2.Limits(max_keepalive_connections=0), "trust_env": False, "verify": False}
_STOP_SECONDS = 30


@asynccontextmanager
async def serving_app(app: Starlette) -> AsyncIterator[str]:
    """Runs what `create_app` made on a free port, and gives its URL."""
    with bind("127.0.0.1", 0, "--port") as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        async with serving(app.state.service, {listener: app}):
            yield url


class Server:
    """A server that runs in another thread. It accepts only callers who have a key."""

    def __init__(self, url: str, model: ScriptedModel, backend: Backend) -> None:
        self.url = url
        self.model = model
        self._backend = backend
        self._loop = asyncio.get_running_loop()

    def key(self, subject: str | None = None, role: CallerRole = "USER", tenant: str = DEFAULT_TENANT) -> str:
        """Makes an API key, as for the code under test."""
        made = asyncio.run_coroutine_threadsafe(create_key(self._backend.db, tenant, role, subject), self._loop)
        return made.result()[1]

    def client(self, subject: str | None = None, role: CallerRole = "USER", tenant: str = DEFAULT_TENANT) -> Client:
        return Client(self.url, self.key(subject, role, tenant), http_options=_HTTP_OPTIONS)

    def async_client(
        self, subject: str | None = None, role: CallerRole = "USER", tenant: str = DEFAULT_TENANT
    ) -> AsyncClient:
        return AsyncClient(self.url, self.key(subject, role, tenant), http_options=_HTTP_OPTIONS)

    def create_agent(self, handle: str, **fields: Any) -> str:
        """Takes the fields of `createAgent` in snake case, and gives the agent's id."""
        input = {"handle": handle, "name": handle.title(), "model": f"{SCRIPTED_PROVIDER}:{handle}"}
        data = self.client(role="ADMIN").execute(
            "mutation($input: CreateAgentInput!) { createAgent(input: $input) { agent { id } } }",
            {"input": input | {to_camel(name): value for name, value in fields.items()}},
        )
        return str(data["createAgent"]["agent"]["id"])


def _with_scripted_models(config: Config, model: ScriptedModel) -> Config:
    """Outside agents and Python providers stay, because they are the code under test."""
    providers = dict(config.providers)
    for name in {SCRIPTED_PROVIDER, *HOSTED_PROVIDERS, *providers}:
        section = providers.get(name)
        if section is None or section.kind in ("hosted", "openai"):
            kept = section.model_dump(exclude={"api_key_env"}, exclude_unset=True) if section else {}
            providers[name] = OpenAIProvider.model_validate(kept | model.provider)
    # A title is asked for at no set time, and would take a reply that was queued for the agent.
    runs = config.runs.model_copy(update=SHORT_WAITS | {"title_model": None})
    is_local = (config.knowledge.embedding_model or "").startswith("onnx:")
    knowledge = config.knowledge if is_local else Knowledge()
    return config.model_copy(update={"providers": providers, "runs": runs, "knowledge": knowledge})


@contextmanager
def _allowing_the_client(config: Config) -> Iterator[Config]:
    """Adds the client's operations to a list of those that users may run."""
    if not config.auth.allowed_operations:
        yield config
        return
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "client.json")
        path.write_text(operation_manifest())
        auth = config.auth.model_copy(update={"allowed_operations": [*config.auth.allowed_operations, path]})
        yield config.model_copy(update={"auth": auth})


async def _apply(backend: Backend, path: Path) -> None:
    loaded = await load_manifest(path, backend.config)
    async with backend.db.transaction() as tx:
        await apply_manifest(tx, backend.config, DEFAULT_TENANT, loaded)

    async def is_indexed() -> bool:
        return not await backend.db.fetch("SELECT FROM documents WHERE status = 'INDEXING' LIMIT 1")

    await eventually(is_indexed, timeout=600)


@asynccontextmanager
async def _running(
    postgres: Postgres,
    directory: Path,
    *,
    config: Config | Mapping[str, Any] | Path | str | None = None,
    manifest: Path | str | None = None,
    **app_options: Any,
) -> AsyncIterator[Server]:
    if isinstance(config, Path | str):
        config = load_config(directory / config)
    elif not isinstance(config, Config):
        config = Config.model_validate(config or {}, context={"directory": directory})
    async with AsyncExitStack() as stack:
        database_url = await postgres.create_database()
        stack.callback(postgres.discard_database, database_url)
        model = await stack.enter_async_context(ScriptedModel())
        settings = Settings(
            database_url=database_url,
            config=stack.enter_context(_allowing_the_client(_with_scripted_models(config, model))),
            model=f"{SCRIPTED_PROVIDER}:default",
            require_auth=True,
        )
        app = create_app(settings, **app_options)
        url = await stack.enter_async_context(serving_app(app))
        if manifest is not None:
            await _apply(app.state.service.backend, directory / manifest)
        yield Server(url, model, app.state.service.backend)


@contextmanager
def server_in_thread(postgres: Postgres, directory: Path, **options: Any) -> Iterator[Server]:
    """On an event loop of its own, so that a test may block or have any loop. Paths are relative to `directory`."""
    started, stop, ended = Future[Server](), Future[None](), Future[None]()

    async def run() -> None:
        try:
            async with _running(postgres, directory, **options) as server:
                started.set_result(server)
                await asyncio.wrap_future(stop)
        except BaseException as error:
            (ended if started.done() else started).set_exception(error)
        else:
            ended.set_result(None)

    threading.Thread(target=asyncio.run, args=[run()], name="gql-server", daemon=True).start()
    try:
        server = started.result()
        yield server
    finally:
        stop.set_result(None)
    ended.result(_STOP_SECONDS)
