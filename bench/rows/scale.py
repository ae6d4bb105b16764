"""The same work on a large store, and on one a tenth of its size."""

import asyncio
import time

import psutil

from bench import servers
from bench.clients import event_of
from bench.data import COMMON_WORD, RARE_MATCHES, RARE_WORD, STAMP, TENANT, Store, create_store
from bench.lab import Lab, Server
from bench.meter import Sample
from bench.report import Report, expect
from bench.rows.pages import NEWEST, PAGE_SIZE, SELECTION, load
from gql_server.backend import open_backend
from gql_server.config import Settings
from gql_server.feed.entries import Log, Place, format_cursor
from gql_server.runs.queue import Lane, claim_runs, lanes_after

SESSION_LENGTH = 100
REPLAYED = 500
CLAIMED_AT_ONCE = 10
LATEST = f"{{ messages(last: {PAGE_SIZE}) {SELECTION} }}"
SEARCH = f"query ($text: String) {{ messages(search: $text, first: {PAGE_SIZE}) {SELECTION} }}"
REPLAY = """subscription ($after: String) {
    agentMessage(roles: [USER, ASSISTANT], after: $after) { cursor message { id content } }
}"""


async def at_scale(lab: Lab) -> Report:
    large = lab.size(1_000_000, 200_000)
    report = Report(f"{large:,} messages and a backlog of {large // 10:,} runs, against a tenth of both")
    small, big = [await _measure(lab, messages) for messages in (large // 10, large)]
    for work in small:
        report.add(f"{work}, small", small[work])
        report.add(f"{work}, large", big[work])
        report.target(
            f"{work}: p50, large ÷ small", big[work].percentile(50) / small[work].percentile(50), "at most", 1.5
        )
    return report


async def _measure(lab: Lab, messages: int) -> dict[str, Sample]:
    samples, seconds = {}, lab.size(1.5, 0.5)
    async with lab.scope():
        store = await create_store(lab)
        async with store.loading():
            sessions = await store.add_sessions(messages // SESSION_LENGTH, SESSION_LENGTH, with_parts=False)
            await store.add_backlog(messages // 10)
        server = await servers.product(lab, store)
        for work, query, variables, found in (
            ("a session's page", NEWEST, {"id": sessions[len(sessions) // 2]}, PAGE_SIZE),
            ("a page across sessions", LATEST, {}, PAGE_SIZE),
            ("search for a common word", SEARCH, {"text": COMMON_WORD}, PAGE_SIZE),
            ("search for a rare word", SEARCH, {"text": RARE_WORD}, RARE_MATCHES),
        ):
            samples[work], data = await load(lab, server, store.user_key, query, variables, 1, seconds)
            expect(len(data.get("session", data)["messages"]["edges"]), found, f"messages in {work}")
        samples[f"replay of {REPLAYED} events"] = await _replay(lab, server, store, seconds)
        samples[f"claim of {CLAIMED_AT_ONCE} runs"] = await _claim(lab, store)
    return samples


async def _replay(lab: Lab, server: Server, store: Store, seconds: float) -> Sample:
    """A client that comes back, and catches up with the end of the feed."""
    position = store.messages - REPLAYED
    after = format_cursor(Log(TENANT), Place(position, position, STAMP))

    async def replay() -> None:
        frames = asyncio.Queue[bytes]()
        subscriber = await lab.subscribe(server, store.user_key, frames.put_nowait, REPLAY, after=after)
        ids = {event_of(await frames.get())["message"]["id"] for _ in range(REPLAYED)}
        subscriber.close()
        expect(len(ids), REPLAYED, "distinct messages in a replay")

    await replay()
    with lab.measure(server) as sample:
        await sample.repeat(replay, 2 * seconds)
    return sample


async def _claim(lab: Lab, store: Store) -> Sample:
    """What a worker does to take work, called in this process so that the runs are not also run."""
    async with open_backend(Settings(database_url=store.url)) as backend:
        with lab.measure(Server("claims", 0, [psutil.Process()])) as sample:
            for _ in range(lab.size(300, 100)):
                started = time.monotonic()
                lanes = await lanes_after(backend.db, Lane("", ""), [])
                claims = await claim_runs(backend, dict.fromkeys(lanes, CLAIMED_AT_ONCE))
                sample.latencies.append(time.monotonic() - started)
                expect(len(claims), CLAIMED_AT_ONCE, "claimed runs")
    return sample
