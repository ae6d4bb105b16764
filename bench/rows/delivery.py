"""Subscribers on WebSockets: one event to many, and many that wait."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from functools import partial

from bench import servers
from bench.clients import Http, event_of
from bench.data import USERS, Store, create_store, text
from bench.lab import BASELINE, PRODUCT, Lab, Server
from bench.meter import Sample, in_turns, quiet, resident_bytes
from bench.report import Report, expect
from gql_server.base.values import new_id

AGENT_MESSAGE = "subscription ($id: ID!) { agentMessage(sessionId: $id) { cursor message { id role content } } }"
SESSION_EVENTS = """subscription ($id: ID!) {
    sessionEvents(sessionId: $id) { cursor ... on MessageChanged { message { id role content } } }
}"""
APPEND = "mutation ($input: AppendMessageInput!) { appendMessage(input: $input) { message { id } } }"
# The peers' mutations write here, and need none of the product's bookkeeping.
PEER_TABLE = "CREATE TABLE appended (id uuid PRIMARY KEY, session_id uuid NOT NULL, role text, content text)"

Start = Callable[[Lab, Store], Awaitable[Server]]


class Audience:
    """Subscribers that note when the message that is awaited reaches them."""

    def __init__(self, lab: Lab, server: Server, store: Store, query: str) -> None:
        self._lab, self._server, self._key, self._query = lab, server, store.user_key, query
        self._writer: Http = lab.http(server, store.admin_key)
        self._awaited = b"no message yet"
        self._arrivals: list[tuple[float, bytes]] = []
        self._wanted = 0
        self._all_arrived = asyncio.Event()

    async def join(self, sessions: list[str]) -> None:
        for start in range(0, len(sessions), 50):
            await asyncio.gather(
                *(
                    self._lab.subscribe(self._server, self._key, self._receive, self._query, id=session)
                    for session in sessions[start : start + 50]
                )
            )
        await quiet(self._server.processes)

    async def publish(self, session: str, subscribers: int, sample: Sample) -> None:
        message = {"id": new_id(), "role": "ASSISTANT", "content": text(sample.count)}
        self._awaited, self._arrivals, self._wanted = message["id"].encode(), [], subscribers
        self._all_arrived.clear()
        sent = time.monotonic()
        await self._writer.graphql(APPEND, input={**message, "sessionId": session})
        with suppress(TimeoutError):
            await asyncio.wait_for(self._all_arrived.wait(), 30)
        expect(len(self._arrivals), subscribers, f"deliveries of {self._server.name}")
        for frame in {frame for _, frame in self._arrivals}:
            expect(event_of(frame)["message"], message, f"an event of {self._server.name}")
        sample.latencies += [arrived - sent for arrived, _ in self._arrivals]

    def _receive(self, frame: bytes) -> None:
        if self._awaited in frame:
            self._arrivals.append((time.monotonic(), frame))
            if len(self._arrivals) == self._wanted:
                self._all_arrived.set()


async def fan_out(lab: Lab) -> AsyncIterator[Report]:
    subscribers, events, rounds = lab.size(1_000, 200), lab.size(15, 10), lab.size(4, 2)
    store = await create_store(lab)
    await store.connection.execute(PEER_TABLE)
    session, *_ = await store.add_sessions(USERS, 10, users=USERS)

    async def deliver(server: Server, audience: Audience) -> Sample:
        with lab.measure(server) as sample:
            for _ in range(events):
                await audience.publish(session, subscribers, sample)
        return sample

    stretches = {}
    for server in await servers.versions(lab, store) + await servers.graphql_peers(lab, store):
        audience = Audience(lab, server, store, AGENT_MESSAGE)
        await audience.join([session] * subscribers)
        for _ in range(events):
            await audience.publish(session, subscribers, Sample())
        stretches[server.name] = partial(deliver, server, audience)
    for _ in range(lab.repeats):
        report = Report(f"Deliveries of {rounds * events} events, one after the other, to {subscribers:,} subscribers")
        samples = await in_turns(stretches, rounds)
        for name, sample in samples.items():
            report.add(name, sample)
        for peer, times in {"Mercurius": 1.5, BASELINE: None}.items():
            if peer in samples:
                report.faster(samples[PRODUCT], peer, samples[peer], times)
        yield report


async def idle_subscribers(lab: Lab) -> Report:
    few, many = 100, lab.size(10_000, 1_000)
    report = Report(f"{many:,} idle subscribers, each with its own socket and session, against {few}")
    store = await create_store(lab)
    database = await store.connection.fetchval("SELECT current_database()")
    await store.connection.execute(f"{PEER_TABLE}; CREATE EXTENSION pg_stat_statements")
    await store.connection.execute(f"ALTER DATABASE {database} SET pg_stat_statements.track = top")
    sessions = await store.add_sessions(many)
    cases: list[tuple[Start, str, str]] = [
        (servers.product, "sessionEvents", SESSION_EVENTS),
        (servers.product, "agentMessage", AGENT_MESSAGE),
    ]
    if lab.with_peers:
        cases.append((servers.mercurius, "agentMessage", AGENT_MESSAGE))
    for start, field, query in cases:
        async with lab.scope():
            server = await start(lab, store)
            audience = Audience(lab, server, store, query)
            await audience.join(sessions[:few])
            with_few, _, blocks_with_few = await _idle(lab, server, store)
            await audience.join(sessions[few:])
            with_many, statements, blocks = await _idle(lab, server, store)
            each = (resident_bytes(server.processes) - with_few.memory) / (many - few) / 1e3
            for session in sessions[:: many // 10]:
                await audience.publish(session, 1, Sample())
        report.results.append(
            {
                "": f"{server.name}, {field}",
                "kB each": each,
                "server MB": with_many.memory / 1e6,
                "server CPU ms/s": with_many.server_cpu / with_many.seconds * 1e3,
                "Postgres CPU ms/s": with_many.postgres_cpu / with_many.seconds * 1e3,
                "statements/s": statements,
                "blocks/s": blocks,
                f"blocks/s with {few}": blocks_with_few,
            }
        )
        if server.name == PRODUCT:
            report.target(f"{field}: kB each", each, "at most", 35)
            growth = (blocks - blocks_with_few) / (many - few) * 1_000
            report.target(f"{field}: more blocks/s for each 1,000 subscribers", round(max(growth, 0), 1), "at most", 5)
    return report


async def _idle(lab: Lab, server: Server, store: Store) -> tuple[Sample, float, float]:
    """Also the statements that Postgres ran, and the blocks that they touched, per second."""
    await store.connection.execute("SELECT pg_stat_statements_reset()")
    with lab.measure(server) as sample:
        await asyncio.sleep(lab.size(5, 2))
    ((calls, blocks),) = await store.connection.fetch(
        "SELECT coalesce(sum(calls), 0), coalesce(sum(shared_blks_hit + shared_blks_read), 0) FROM pg_stat_statements"
    )
    return sample, int(calls) / sample.seconds, int(blocks) / sample.seconds
