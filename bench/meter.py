"""What a stretch of work took: time, CPU and memory."""

import asyncio
import signal
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil


@dataclass
class Sample:
    # Of each operation, in seconds.
    latencies: list[float] = field(default_factory=list)
    seconds: float = 0
    server_cpu: float = 0
    postgres_cpu: float = 0
    memory: int = 0

    @property
    def count(self) -> int:
        return len(self.latencies)

    @property
    def rate(self) -> float:
        return self.count / self.seconds

    @property
    def server_cpu_each(self) -> float:
        return self.server_cpu / self.count

    def __add__(self, later: "Sample") -> "Sample":
        return Sample(
            self.latencies + later.latencies,
            self.seconds + later.seconds,
            self.server_cpu + later.server_cpu,
            self.postgres_cpu + later.postgres_cpu,
            later.memory,
        )

    def percentile(self, rank: float) -> float:
        return sorted(self.latencies)[min(self.count - 1, int(self.count * rank / 100))]

    async def repeat(self, operation: Callable[[], Awaitable[object]], seconds: float) -> None:
        now = time.monotonic()
        end = now + seconds
        while now < end:
            await operation()
            started, now = now, time.monotonic()
            self.latencies.append(now - started)


Stretch = Callable[[], Awaitable[Sample]]


async def in_turns(stretches: Mapping[str, Stretch], rounds: int) -> dict[str, Sample]:
    """Sums short stretches of each in turn, so that a change in the machine's speed strikes all alike."""
    samples = {name: Sample() for name in stretches}
    for _ in range(rounds):
        for name, stretch in stretches.items():
            samples[name] += await stretch()
    return samples


def cpu_seconds(processes: list[psutil.Process]) -> float:
    """With that of their children that have ended."""
    total = 0.0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            times = process.cpu_times()
            total += times.user + times.system + times.children_user + times.children_system
    return total


def resident_bytes(processes: list[psutil.Process]) -> int:
    return sum(process.memory_info().rss for process in processes)


async def quiet(processes: list[psutil.Process]) -> None:
    """Returns once they have finished what they were given."""
    async with asyncio.timeout(120):
        while True:
            before = cpu_seconds(processes)
            await asyncio.sleep(0.5)
            if cpu_seconds(processes) - before < 0.05:
                return


@contextmanager
def measuring(server: list[psutil.Process], postgres: psutil.Process) -> Iterator[Sample]:
    sample = Sample()
    postgres_before = cpu_seconds([postgres, *postgres.children()])
    server_before, started = cpu_seconds(server), time.monotonic()
    yield sample
    sample.seconds = time.monotonic() - started
    sample.server_cpu = cpu_seconds(server) - server_before
    sample.postgres_cpu = cpu_seconds([postgres, *postgres.children()]) - postgres_before
    sample.memory = resident_bytes(server)


@contextmanager
def profiling(pid: int, output: Path) -> Iterator[None]:
    output.parent.mkdir(parents=True, exist_ok=True)
    spy = Path(sys.executable).with_name("py-spy")
    options = ["--format=raw", "--rate=200", "--nonblocking", "--gil", f"--pid={pid}", f"--output={output}"]
    with subprocess.Popen([spy, "record", *options], stdout=subprocess.DEVNULL) as recorder:
        try:
            yield
        finally:
            recorder.send_signal(signal.SIGINT)
