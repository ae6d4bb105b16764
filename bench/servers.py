"""Starts the product and its peers, on loopback. Peers are installed into a cache on first use."""

import os
import secrets
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import jwt

from bench import shop
from bench.clients import HOST
from bench.data import Store
from bench.lab import BASELINE, PRODUCT, Lab, Server
from bench.meter import quiet
from bench.report import WrongAnswer, expect
from gql_server.base import programs

HERE = Path(__file__).parent
COMMAND = Path(sys.executable).with_name(PRODUCT)
UVICORN = ("-m", "uvicorn", "--host", HOST, "--loop=uvloop", "--http=httptools", "--no-access-log")
# One caller stands in for thousands. The limits are still counted, only never reached.
LIMITS = "[limits]\nsockets_per_user = 100_000\nuser_enqueues_per_minute = 1_000_000\n"
BUDGETS = """mutation {
    eachUser: setBudget(input: {period: DAY, tokens: 1000000000}) { budget { tokens } }
    tenant: setBudget(input: {wholeTenant: true, tokens: 1000000000}) { budget { tokens } }
}"""


async def product(lab: Lab, store: Store, model: Server | None = None, *, processes: int = 1) -> Server:
    """Only with a model, which is the provider `lab`, does it run a worker. Users and tenants then have budgets."""
    name = PRODUCT if processes == 1 else f"{PRODUCT}, {processes} processes"
    server = await _serve(lab, name, [COMMAND, "serve", "--processes", processes], store, model)
    if processes > 1:
        server.processes += server.processes[0].children()
        await quiet(server.processes)
    return server


async def versions(lab: Lab, store: Store, model: Server | None = None) -> list[Server]:
    """The product, and the baseline if there is one. That gets a copy of the store as it is now."""
    if not lab.baseline:
        return [await product(lab, store, model)]
    copy = await store.copy(lab, lab.baseline)
    return [await product(lab, store, model), await _serve(lab, BASELINE, [lab.baseline, "serve"], copy, model)]


async def _serve(lab: Lab, name: str, command: list[object], store: Store, model: Server | None) -> Server:
    provider = f'[providers.lab]\nkind = "openai"\nbase_url = "http://{HOST}:{model.port}/v1"\n' if model else ""
    config = lab.directory / "gql-server.toml"
    # A model is sent every tool, as by the peers. The baseline has no search for tools to turn off.
    listed = f"[runs]\nlisted_tools = {len(shop.TOOLS)}\n" if name != BASELINE else ""
    tools = "".join(f'[tools.{tool}]\ntarget = "shop:{tool}"\n' for tool in shop.TOOLS if model)
    shutil.copy(shop.__file__, lab.directory)
    config.write_text(LIMITS + provider + listed + tools)
    flags = ["--require-auth", "--database-url", store.url, "--config", config, *([] if model else ["--no-worker"])]
    server = await _guarded(lab, await lab.serve(name, [*command, *flags, "--port"]))
    for key in store.admin_keys.values() if model else []:
        client = lab.http(server, key)
        expect((await client.post("/graphql", {"query": BUDGETS})).get("errors"), None, "errors of setBudget")
        client.close()
    return server


async def graphql_peers(lab: Lab, store: Store) -> list[Server]:
    return [await start(lab, store) for start in (mercurius, postgraphile, strawberry) if lab.with_peers]


async def scripted_model(lab: Lab) -> Server:
    return await lab.serve("model", [sys.executable, "-m", "bench.model"], {"PYTHONPATH": str(HERE.parent)})


async def mercurius(lab: Lab, store: Store) -> Server:
    return await _on_node(lab, store, "Mercurius", "mercurius.js")


async def postgraphile(lab: Lab, store: Store) -> Server:
    return await _on_node(lab, store, "PostGraphile", "postgraphile.js")


async def strawberry(lab: Lab, store: Store) -> Server:
    command = [sys.executable, *UVICORN, "--app-dir", HERE / "peers", "stock_strawberry:app", "--port"]
    return await _guarded(lab, await lab.serve("Strawberry", command, {"DATABASE_URL": store.url}))


async def aegra(lab: Lab, store: Store, model: Server) -> Server:
    """In its durable mode: runs are queued in Redis and leased in Postgres. Redis counts as part of the server."""
    directory = _python_peer("aegra")
    redis_server = programs.find_or_install("redis-server", "redis-server")
    redis = await lab.serve("Redis", [redis_server, "--bind", HOST, "--save", "", "--port"])
    env = {
        "DATABASE_URL": await lab.create_database(),
        "AEGRA_CONFIG": str(directory / "aegra.json"),
        "REDIS_BROKER_ENABLED": "true",
        "REDIS_URL": f"redis://{HOST}:{redis.port}/0",
        # Room for all sessions at once; it has 3 workers.
        "N_JOBS_PER_WORKER": "34",
        "ENV_MODE": "PRODUCTION",
        "LOG_LEVEL": "WARNING",
        "CRON_ENABLED": "false",
        "OTEL_TARGETS": "",
        "LANGSMITH_TRACING": "false",
        "MODEL_URL": f"http://{HOST}:{model.port}/v1",
        "USER_KEYS": " ".join(user.key for user in store.users),
    }
    command = [directory / "venv/bin/python", *UVICORN, "--app-dir", directory, "aegra_api.main:app", "--port"]
    server = await lab.serve("Aegra", command, env)
    server.processes += redis.processes
    return await _guarded(lab, server, "/threads")


async def agentos(lab: Lab, store: Store, model: Server, url: str) -> tuple[Server, dict[str, str]]:
    """Agno's server, on the database at `url`. Also gives a token for each user, by their key of ours."""
    directory, secret = _python_peer("agentos"), secrets.token_hex(32)
    env = {
        "DATABASE_URL": url.replace("postgresql:", "postgresql+psycopg:"),
        "JWT_SECRET": secret,
        "AGNO_TELEMETRY": "false",
        "MODEL_URL": f"http://{HOST}:{model.port}/v1",
    }
    server = await lab.serve(
        "Agno", [directory / "venv/bin/python", *UVICORN, "--app-dir", directory, "app:app", "--port"], env
    )
    claims = {"scopes": ["agents:run", "sessions:write"], "exp": time.time() + 86_400}
    tokens = {user.key: jwt.encode({"sub": user.owner, **claims}, secret) for user in store.users}
    return await _guarded(lab, server, "/agents/plain/runs"), tokens


def _python_peer(name: str) -> Path:
    def install(directory: Path) -> None:
        python = programs.install("python=3.12") / "python3.12"
        uv, venv = COMMAND.with_name("uv"), directory / "venv"
        _run(uv, "venv", "--quiet", "--clear", "--python", python, venv)
        _run(uv, "pip", "install", "--quiet", "--python", venv, "-r", directory / "requirements.txt")

    directory = _installed(name, "requirements.txt", install)
    shutil.copy(shop.__file__, directory)
    return directory


async def _on_node(lab: Lab, store: Store, name: str, script: str) -> Server:
    bin_dir = programs.install("nodejs=24")

    def install(directory: Path) -> None:
        path = f"{bin_dir}{os.pathsep}{os.environ['PATH']}"
        _run(bin_dir / "npm", "install", "--prefix", directory, "--no-audit", "--no-fund", PATH=path)

    directory = _installed("node", "package.json", install)
    url = urlsplit(store.url)
    env = {
        "NODE_ENV": "production",
        "GRAPHILE_ENV": "production",
        "PGHOST": parse_qs(url.query)["host"][0],
        "PGUSER": "postgres",
        "PGDATABASE": url.path[1:],
    }
    return await _guarded(lab, await lab.serve(name, [bin_dir / "node", directory / script], env))


def _installed(name: str, manifest: str, install: Callable[[Path], None]) -> Path:
    directory = programs.cache_dir() / "bench" / name
    shutil.copytree(HERE / "peers" / name, directory, dirs_exist_ok=True)
    wanted, marker = (directory / manifest).read_text(), directory / programs.COMPLETE
    if not marker.exists() or marker.read_text() != wanted:
        print(f"Installing the {name} peers into {directory}. This happens once.", file=sys.stderr)
        install(directory)
        marker.write_text(wanted)
    return directory


def _run(*command: str | Path, **env: str) -> None:
    subprocess.run(command, check=True, stdout=sys.stderr, env=os.environ | env)


async def _guarded(lab: Lab, server: Server, path: str = "/graphql") -> Server:
    """Shows that authentication is on."""
    try:
        response = await lab.http(server, "gqs_unknown").post(path, {"query": "{ __typename }"})
    except WrongAnswer as refusal:
        if refusal.args[0] == 401:
            return server
        raise
    raise WrongAnswer(f"{server.name} answered an unknown key with {response}")
