"""One Postgres for the whole run, and the processes and connections of the row that is running."""

import asyncio
import os
import platform
import re
import socket
import subprocess
import sys
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

import asyncpg
import psutil

from bench.clients import HOST, Http, Subscriber
from bench.meter import Sample, measuring, profiling
from bench.report import WrongAnswer
from gql_server.storage.db.cluster import Cluster, socket_url

Size = TypeVar("Size")

PRODUCT, BASELINE = "gql-server", "baseline"
ROW_SECONDS = 600
# These rows first index, and perhaps embed, a whole collection.
SEARCH_ROW_SECONDS = 3_600
# Durable, as in production. Statements are counted only in a database that asks for it.
POSTGRES_SETTINGS = {
    "fsync": "on",
    "shared_buffers": "1GB",
    "max_wal_size": "8GB",
    "checkpoint_timeout": "30min",
    "max_connections": "200",
    "shared_preload_libraries": "pg_stat_statements",
    "pg_stat_statements.track": "none",
}


@dataclass
class Server:
    name: str
    port: int
    # The server, and any helper that it cannot do without.
    processes: list[psutil.Process]


class Lab:
    # A test collection for search, in the BEIR layout.
    collection: Path | None = None
    # The command of another gql-server, to run as one more peer.
    baseline: Path | None = None
    repeats = 1

    def __init__(self, directory: Path, cluster: Cluster, quick: bool, with_peers: bool, profiles: Path | None) -> None:
        self.directory = directory
        self.cluster = cluster
        self.quick = quick
        self.with_peers = with_peers
        self._profiles = profiles
        self._postgres = psutil.Process(int((cluster.directory / "postmaster.pid").read_text().split()[0]))
        self._numbers = count()
        self._row = ""
        self.stack = AsyncExitStack()

    def description(self) -> str:
        cpuinfo = Path("/proc/cpuinfo")
        model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
        postgres = (self.cluster.directory / "PG_VERSION").read_text().strip()
        return (
            f"`python -m bench {' '.join(sys.argv[1:])}` on {os.cpu_count()} cores "
            f"({model[1] if model else platform.machine()}), shared by the server, Postgres {postgres} and the load. "
            f"Python {platform.python_version()}. Load average before the run: {os.getloadavg()[0]:.1f}."
        )

    def size(self, full: Size, quick: Size) -> Size:
        return quick if self.quick else full

    @asynccontextmanager
    async def row(self, name: str) -> AsyncIterator[None]:
        """A fault on any socket ends the row."""
        self._row, self._faults = name, asyncio.Queue[str]()
        seconds = SEARCH_ROW_SECONDS if name.startswith("search-") else ROW_SECONDS

        async def watch() -> None:
            raise WrongAnswer(await self._faults.get())

        async with self.scope(), asyncio.timeout(seconds * self.repeats), asyncio.TaskGroup() as tasks:
            watcher = tasks.create_task(watch())
            yield
            watcher.cancel()

    @asynccontextmanager
    async def scope(self) -> AsyncIterator[None]:
        """Ends whatever is started inside it."""
        outer = self.stack
        try:
            async with AsyncExitStack() as self.stack:
                yield
        finally:
            self.stack = outer

    async def create_database(self) -> str:
        name = f"bench_{next(self._numbers)}"
        admin = await self.connect(self.cluster.url)
        await admin.execute(f"CREATE DATABASE {name}")
        self.stack.push_async_callback(admin.execute, f"DROP DATABASE {name} WITH (FORCE)")
        return socket_url(self.cluster.socket_dir, name)

    async def connect(self, url: str) -> "asyncpg.Connection[asyncpg.Record]":
        connection: asyncpg.Connection[asyncpg.Record] = await asyncpg.connect(url)
        self.stack.callback(connection.terminate)
        return connection

    def spawn(
        self, name: str, command: Sequence[object], env: Mapping[str, str] | None = None
    ) -> "subprocess.Popen[bytes]":
        """With none of our environment, so that no key, proxy or tracing setting reaches it."""
        log = self.directory / f"{name}-{next(self._numbers)}.log"
        env = {"PATH": os.environ["PATH"], "HOME": str(self.directory), **(env or {})}
        with log.open("wb") as output:
            process = subprocess.Popen(
                list(map(str, command)), cwd=self.directory, env=env, stdout=output, stderr=output
            )

        def stop(failure: type[BaseException] | None, *_: object) -> None:
            with suppress(psutil.NoSuchProcess):
                for child in psutil.Process(process.pid).children() if process.poll() is None else []:
                    child.kill()
            process.kill()
            process.wait()
            if failure:
                print(f"The log of {name} ends:\n{log.read_text(errors='replace')[-3000:]}", file=sys.stderr)

        self.stack.push(stop)
        return process

    async def serve(self, name: str, command: Sequence[object], env: Mapping[str, str] | None = None) -> Server:
        """Adds a free port as the command's last argument, and returns once it is listened on."""
        with socket.create_server((HOST, 0)) as probe:
            port = probe.getsockname()[1]
        process = self.spawn(name, [*command, port], env)
        while process.poll() is None:
            with socket.socket() as probe:
                if probe.connect_ex((HOST, port)) == 0:
                    return Server(name, port, [psutil.Process(process.pid)])
            await asyncio.sleep(0.1)
        raise RuntimeError(f"{name} exited with {process.returncode}.")

    def http(self, server: Server, key: str) -> Http:
        client = Http(server.port, key)
        self.stack.callback(client.close)
        return client

    async def subscribe(
        self, server: Server, key: str, on_frame: Callable[[bytes], None], query: str, **variables: Any
    ) -> Subscriber:
        subscriber = Subscriber(server.port, key, on_frame, self._faults.put_nowait)
        await subscriber.subscribe(query, variables)
        self.stack.callback(subscriber.close)
        return subscriber

    @contextmanager
    def measure(self, server: Server) -> Iterator[Sample]:
        with ExitStack() as stack:
            if self._profiles and server.name == PRODUCT:
                output = self._profiles.absolute() / f"{self._row}-{next(self._numbers)}.folded"
                stack.enter_context(profiling(server.processes[0].pid, output))
            yield stack.enter_context(measuring(server.processes, self._postgres))


@contextmanager
def open_lab(*, quick: bool, with_peers: bool, profiles: Path | None) -> Iterator[Lab]:
    with TemporaryDirectory(prefix="gql-bench-") as name:
        cluster = Cluster(Path(name) / "postgres", POSTGRES_SETTINGS)
        cluster.start()
        try:
            yield Lab(Path(name), cluster, quick, with_peers, profiles)
        finally:
            cluster.stop()
