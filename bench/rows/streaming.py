"""Many replies at once through one worker, each followed by a subscriber."""

import asyncio
import time
from collections.abc import AsyncIterator

from bench import servers
from bench.clients import event_of
from bench.data import USERS, User, create_store
from bench.lab import BASELINE, PRODUCT, Lab, Server
from bench.meter import Sample, quiet
from bench.model import TOKENS_PER_SECOND, age_of
from bench.report import Report, expect
from bench.rows.turns import ENQUEUE, STREAM

# A reply has fallen behind if any of its tokens is this late.
BEHIND_SECONDS = 1
STARTS_PER_SECOND = 100


class Reply:
    def __init__(self) -> None:
        self.tokens: list[str] = []
        self.lags: list[float] = []
        self.first_at = self.last_at = 0.0
        self.final: asyncio.Future[dict[str, str]] = asyncio.Future()
        self._revision = -1

    def on_frame(self, frame: bytes) -> None:
        event = event_of(frame)
        message = event.get("message")
        if "text" in event and event["revision"] > self._revision:
            self._take(event["text"].split(), event["revision"])
        elif message and message["role"] == "ASSISTANT" and not self.final.done():
            self._take(message["content"].split()[len(self.tokens) :], message["revision"])
            if message["state"] != "STREAMING":
                self.final.set_result(message)

    def _take(self, tokens: list[str], revision: int) -> None:
        self.tokens += tokens
        self.lags += map(age_of, tokens)
        self.last_at, self._revision = time.monotonic(), revision
        self.first_at = self.first_at or self.last_at


async def streaming_replies(lab: Lab) -> AsyncIterator[Report]:
    count, tokens = lab.size(500, 50), lab.size(20, 3) * TOKENS_PER_SECOND
    store = await create_store(lab)
    batches = [await store.add_sessions(count, users=USERS) for _ in range(lab.repeats)]
    versions = await servers.versions(lab, store, await servers.scripted_model(lab))
    for sessions in batches:
        report = Report(f"Tokens of {count} replies at once, {TOKENS_PER_SECOND} a second each; latency is the lag")
        samples = {}
        for server in versions:
            wal_before = await store.connection.fetchval("SELECT pg_current_wal_insert_lsn()")
            async with lab.scope():
                sample, replies = await _stream(lab, server, {id: store.owners[id] for id in sessions}, tokens)
            wal = await store.connection.fetchval("SELECT pg_current_wal_insert_lsn()") - wal_before
            report.add(server.name, sample, worst_ms=max(sample.latencies) * 1e3, WAL_bytes_each=wal / sample.count)
            samples[server.name] = sample
            if server.name == PRODUCT:
                first_end = min(reply.last_at for reply in replies)
                at_once = sum(reply.first_at < first_end for reply in replies)
                report.target("replies streaming at once", at_once, "at least", count)
                behind = sum(max(reply.lags) > BEHIND_SECONDS for reply in replies)
                report.target(f"replies that were ever {BEHIND_SECONDS} s behind", behind, "at most", 0)
        if lab.baseline:
            report.sooner(samples[PRODUCT], BASELINE, samples[BASELINE], None)
            report.sooner(samples[PRODUCT], BASELINE, samples[BASELINE], None, rank=99)
        yield report


async def _stream(lab: Lab, server: Server, owners: dict[str, User], tokens: int) -> tuple[Sample, list[Reply]]:
    replies = {session: Reply() for session in owners}
    for session, reply in replies.items():
        await lab.subscribe(server, owners[session].key, reply.on_frame, STREAM, id=session)
    await quiet(server.processes)

    async def start(number: int, session: str) -> None:
        await asyncio.sleep(number / STARTS_PER_SECOND)
        await lab.http(server, owners[session].key).graphql(ENQUEUE, id=session, content=f"paced {tokens}")

    with lab.measure(server) as sample:
        await asyncio.gather(*(start(number, session) for number, session in enumerate(replies)))
        await asyncio.wait([reply.final for reply in replies.values()])
    for reply in replies.values():
        final = reply.final.result()
        expect((final["state"], len(reply.tokens)), ("COMPLETE", tokens), "a reply's state and tokens")
        expect(reply.tokens, final["content"].split(), "the streamed text")
        sample.latencies += reply.lags
    return sample, list(replies.values())
