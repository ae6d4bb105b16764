"""`gql-server import` on a file, and on one ten times its size."""

import asyncio
import time
from contextlib import suppress

import orjson
import psutil

from bench.data import TENANT, create_store, text
from bench.lab import PRODUCT, Lab, Server
from bench.report import Report, expect
from bench.servers import COMMAND

CONVERSATION_LENGTH = 20


async def import_growth(lab: Lab) -> Report:
    report = Report("Import of OpenAI chat JSONL; the file of one conversation shows the command's start-up")
    small = lab.size(500, 100)
    (start_up, _), (seconds, memory), (more_seconds, more_memory) = [
        await _import(lab, report, conversations) for conversations in (1, small, 10 * small)
    ]
    report.target(
        "time without start-up, large ÷ small", (more_seconds - start_up) / (seconds - start_up), "at most", 12
    )
    report.target("peak memory, large ÷ small", more_memory / memory, "at most", 1.1)
    return report


async def _import(lab: Lab, report: Report, conversations: int) -> tuple[float, int]:
    messages, file = conversations * CONVERSATION_LENGTH, lab.directory / "import.jsonl"
    with file.open("wb") as lines:
        for first in range(0, messages, CONVERSATION_LENGTH):
            numbers = range(first, first + CONVERSATION_LENGTH)
            turns = [{"role": ("user", "assistant")[n % 2], "content": text(n)} for n in numbers]
            lines.write(orjson.dumps({"messages": turns}) + b"\n")
    async with lab.scope():
        store = await create_store(lab)
        started, peak, cpu = time.monotonic(), 0, 0.0
        command = lab.spawn("import", [COMMAND, "import", file, "--tenant", TENANT, "--database-url", store.url])
        process = psutil.Process(command.pid)
        # Only Postgres is measured this way: the command is gone by the end.
        with lab.measure(Server(f"{PRODUCT} import", 0, [])) as sample:
            while command.poll() is None:
                with suppress(psutil.NoSuchProcess):
                    peak, cpu = max(peak, process.memory_info().rss), sum(process.cpu_times()[:2])
                await asyncio.sleep(0.02)
        seconds = time.monotonic() - started
        expect(command.returncode, 0, "the import's exit code")
        expect(await store.connection.fetchval("SELECT count(*) FROM messages"), messages, "imported messages")
    report.results.append(
        {
            "": f"{messages:,} messages",
            "file MB": file.stat().st_size / 1e6,
            "seconds": seconds,
            "per second": messages / seconds,
            "command CPU µs each": cpu / messages * 1e6,
            "Postgres CPU µs each": sample.postgres_cpu / messages * 1e6,
            "peak MB": peak / 1e6,
        }
    )
    return seconds, peak
