"""Reads of a large store: a replay, a search, and several kinds of work against a store a tenth of its size."""

import asyncio
import time
from collections.abc import AsyncIterator
from functools import partial

import psutil

from bench import servers
from bench.clients import event_of
from bench.data import COMMON_WORD, RARE_MATCHES, RARE_WORD, STAMP, TENANT, USERS, Store, create_store
from bench.lab import BASELINE, PRODUCT, Lab, Server
from bench.meter import Sample, Stretch, in_turns
from bench.report import Report, expect
from bench.rows.pages import NEWEST, PAGE_SIZE, SELECTION, warm_up
from gql_server.base.config import Settings
from gql_server.conversations.backend import Backend, open_backend
from gql_server.conversations.runs.queue import Lane, claim_runs, lanes_after
from gql_server.storage.feed.entries import Log, Place, format_cursor

SESSION_LENGTH = 100
REPLAYED = 500
CLAIMED_AT_ONCE = 10
STRETCH_SECONDS = 0.25
LATEST = f"{{ messages(last: {PAGE_SIZE}) {SELECTION} }}"
SEARCH = f"query ($text: String) {{ messages(search: $text, first: {PAGE_SIZE}) {SELECTION} }}"
REPLAY = """subscription ($after: String) {
    agentMessage(roles: [USER, ASSISTANT], after: $after) { cursor message { id content } }
}"""


async def at_scale(lab: Lab) -> Report:
    large = lab.size(1_000_000, 200_000)
    report = Report(f"{large:,} messages and a backlog of {large // 10:,} runs, against a tenth of both")
    small, big = [await _prepare(lab, messages) for messages in (large // 10, large)]
    for work in small:
        samples = await in_turns({"small": small[work], "large": big[work]}, lab.size(6, 2))
        for size, sample in samples.items():
            report.add(f"{work}, {size}", sample)
        growth = samples["large"].percentile(50) / samples["small"].percentile(50)
        report.target(f"{work}: p50, large ÷ small", growth, "at most", 1.5)
    return report


async def replay(lab: Lab) -> AsyncIterator[Report]:
    store, _ = await _large_store(lab, 10_000)
    stretches = {server.name: partial(_replay, lab, server, store) for server in await servers.versions(lab, store)}
    await in_turns(stretches, 1)
    for _ in range(lab.repeats):
        report = Report(f"A replay of {REPLAYED} events, with the opening of its socket")
        samples = await in_turns(stretches, lab.size(4, 2))
        for name, sample in samples.items():
            report.add(name, sample)
        if lab.baseline:
            report.sooner(samples[PRODUCT], BASELINE, samples[BASELINE], None)
        yield report


async def rare_word(lab: Lab) -> AsyncIterator[Report]:
    messages = lab.size(100_000, 20_000)
    store, _ = await _large_store(lab, messages)
    stretches = {}
    for server in await servers.versions(lab, store):
        for kind, word, found in (("rare", RARE_WORD, RARE_MATCHES), ("common", COMMON_WORD, PAGE_SIZE)):
            stretch, data = await warm_up(lab, server, store.user_key, SEARCH, {"text": word}, 1, STRETCH_SECONDS)
            expect(len(data["messages"]["edges"]), found, f"messages with a {kind} word")
            stretches[f"{server.name}, {kind}"] = stretch
    for _ in range(lab.repeats):
        report = Report(f"A search of a user's {messages:,} messages for one word")
        samples = await in_turns(stretches, lab.size(4, 2))
        for name, sample in samples.items():
            report.add(name, sample)
        rare = samples[f"{PRODUCT}, rare"]
        report.sooner(rare, "a common word", samples[f"{PRODUCT}, common"], None)
        if lab.baseline:
            report.sooner(rare, BASELINE, samples[f"{BASELINE}, rare"], None)
        yield report


async def _large_store(lab: Lab, messages: int, backlog: int = 0) -> tuple[Store, list[str]]:
    """One user has that many messages, in the sessions that are returned. The others have a tenth as many in all."""
    store = await create_store(lab)
    async with store.loading():
        # Each batch of messages has its own with the rare word, but none of these is the first user's.
        await store.add_sessions(USERS, messages // 10 // USERS, with_parts=False, users=USERS)
        sessions = await store.add_sessions(messages // SESSION_LENGTH, SESSION_LENGTH, with_parts=False)
        if backlog:
            await store.add_backlog(backlog)
    return store, sessions


async def _prepare(lab: Lab, messages: int) -> dict[str, Stretch]:
    store, sessions = await _large_store(lab, messages, backlog=messages // 10)
    server = await servers.product(lab, store)
    stretches = {}
    for work, query, variables, found in (
        ("a session's page", NEWEST, {"id": sessions[len(sessions) // 2]}, PAGE_SIZE),
        ("a page across sessions", LATEST, {}, PAGE_SIZE),
        ("search for a common word", SEARCH, {"text": COMMON_WORD}, PAGE_SIZE),
        ("search for a rare word", SEARCH, {"text": RARE_WORD}, RARE_MATCHES),
    ):
        stretches[work], data = await warm_up(lab, server, store.user_key, query, variables, 1, STRETCH_SECONDS)
        expect(len(data.get("session", data)["messages"]["edges"]), found, f"messages in {work}")
    backend = await lab.stack.enter_async_context(open_backend(Settings(database_url=store.url)))
    stretches[f"replay of {REPLAYED} events"] = partial(_replay, lab, server, store)
    stretches[f"claim of {CLAIMED_AT_ONCE} runs"] = partial(_claim, lab, backend)
    return stretches


async def _replay(lab: Lab, server: Server, store: Store) -> Sample:
    """A client that comes back, and catches up with the end of the feed."""
    position = await store.connection.fetchval("SELECT feed_position FROM tenants WHERE id = $1", TENANT) - REPLAYED
    after = format_cursor(Log(TENANT), Place(position, position, STAMP))

    async def catch_up() -> None:
        frames = asyncio.Queue[bytes]()
        subscriber = await lab.subscribe(server, store.user_key, frames.put_nowait, REPLAY, after=after)
        ids = {event_of(await frames.get())["message"]["id"] for _ in range(REPLAYED)}
        subscriber.close()
        expect(len(ids), REPLAYED, "distinct messages in a replay")

    with lab.measure(server) as sample:
        await sample.repeat(catch_up, 2 * STRETCH_SECONDS)
    return sample


async def _claim(lab: Lab, backend: Backend) -> Sample:
    """What a worker does to take work, called in this process so that the runs are not also run."""
    with lab.measure(Server("claims", 0, [psutil.Process()])) as sample:
        for _ in range(50):
            started = time.monotonic()
            lanes = await lanes_after(backend.db, Lane("", ""), [])
            claims = await claim_runs(backend, dict.fromkeys(lanes, CLAIMED_AT_ONCE))
            sample.latencies.append(time.monotonic() - started)
            expect(len(claims), CLAIMED_AT_ONCE, "claimed runs")
    return sample
