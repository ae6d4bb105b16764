"""Sends a cheap request again and again, from a process of its own, so that no work of the benchmark delays it.

For each line on its input it prints the latencies since the last, and the most CPU that the server used during one.
"""

import asyncio
import sys
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import orjson
import psutil
import uvloop

from bench.clients import Http

PAUSE_SECONDS = 0.002


@dataclass
class Waits:
    latencies: list[float] = field(default_factory=list)
    most_server_cpu: float = 0


class Prober:
    def __init__(self, process: asyncio.subprocess.Process) -> None:
        self._process = process

    async def waits(self) -> Waits:
        """Since the last call."""
        assert self._process.stdin and self._process.stdout
        self._process.stdin.write(b"\n")
        if not (line := await self._process.stdout.readline()):
            raise RuntimeError("The prober's request failed.")
        return Waits(**orjson.loads(line))


@asynccontextmanager
async def probing(port: int, pid: int, key: str, query: str, **variables: Any) -> AsyncIterator[Prober]:
    task = orjson.dumps([port, pid, key, query, variables])
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-m", __name__, task, stdin=pipe, stdout=pipe, limit=2**24, cwd=Path(__file__).parents[1]
    )
    try:
        await (prober := Prober(process)).waits()
        yield prober
    finally:
        if process.returncode is None:
            process.kill()
        await process.wait()


async def _probe(port: int, pid: int, key: str, query: str, variables: dict[str, Any]) -> None:
    client, server, waits, asked = Http(port, key), psutil.Process(pid), Waits(), asyncio.Event()
    asyncio.get_running_loop().add_reader(sys.stdin, asked.set)
    now, cpu = time.monotonic(), sum(server.cpu_times()[:2])
    while True:
        await client.graphql(query, **variables)
        waits.latencies.append(time.monotonic() - now)
        before, cpu = cpu, sum(server.cpu_times()[:2])
        waits.most_server_cpu = max(waits.most_server_cpu, cpu - before)
        if asked.is_set():
            if not sys.stdin.readline():
                return
            asked.clear()
            print(orjson.dumps(waits).decode(), flush=True)
            waits = Waits()
        await asyncio.sleep(PAUSE_SECONDS)
        now = time.monotonic()


if __name__ == "__main__":
    uvloop.run(_probe(*orjson.loads(sys.argv[1])))
