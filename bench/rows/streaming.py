"""Many replies at once through one worker, each followed by a subscriber."""

import asyncio
import time

from bench import servers
from bench.clients import event_of
from bench.data import create_store
from bench.lab import Lab
from bench.meter import quiet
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


async def streaming_replies(lab: Lab) -> Report:
    count, tokens = lab.size(500, 50), lab.size(20, 3) * TOKENS_PER_SECOND
    report = Report(f"Tokens of {count} replies at once, {TOKENS_PER_SECOND} a second each; latency is the lag")
    store = await create_store(lab)
    server = await servers.product(lab, store, await servers.scripted_model(lab))
    replies = {session: Reply() for session in await store.add_sessions(count)}
    for session, reply in replies.items():
        await lab.subscribe(server, store.user_key, reply.on_frame, STREAM, id=session)
    await quiet(server.processes)

    async def start(number: int, session: str) -> None:
        await asyncio.sleep(number / STARTS_PER_SECOND)
        await lab.http(server, store.user_key).graphql(ENQUEUE, id=session, content=f"paced {tokens}")

    wal_before = await store.connection.fetchval("SELECT pg_current_wal_insert_lsn()")
    with lab.measure(server) as sample:
        await asyncio.gather(*(start(number, session) for number, session in enumerate(replies)))
        await asyncio.wait([reply.final for reply in replies.values()])
    wal = await store.connection.fetchval("SELECT pg_current_wal_insert_lsn()") - wal_before
    for reply in replies.values():
        final = reply.final.result()
        expect((final["state"], len(reply.tokens)), ("COMPLETE", tokens), "a reply's state and tokens")
        expect(reply.tokens, final["content"].split(), "the streamed text")
        sample.latencies += reply.lags
    report.add(server.name, sample, worst_ms=max(sample.latencies) * 1e3, WAL_bytes_each=wal / sample.count)
    first_end = min(reply.last_at for reply in replies.values())
    report.target(
        "replies streaming at once", sum(each.first_at < first_end for each in replies.values()), "at least", count
    )
    behind = sum(max(reply.lags) > BEHIND_SECONDS for reply in replies.values())
    report.target(f"replies that were ever {BEHIND_SECONDS} s behind", behind, "at most", 0)
    return report
