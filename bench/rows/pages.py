"""Pages of messages over HTTP."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from datetime import datetime
from functools import partial
from itertools import cycle
from typing import Any

import orjson

from bench import servers
from bench.clients import Http
from bench.data import USERS, Store, create_store
from bench.lab import BASELINE, PRODUCT, Lab, Server
from bench.meter import Sample, Stretch, in_turns
from bench.report import Report, expect

PAGE_SIZE = 50
SELECTION = """{
    edges { cursor node { id role content createdAt } }
    pageInfo { hasNextPage hasPreviousPage startCursor endCursor }
}"""
OLDEST = f"query ($id: ID!) {{ session(id: $id) {{ messages(first: {PAGE_SIZE}) {SELECTION} }} }}"
NEWEST = OLDEST.replace("first:", "last:")


async def warm_up(
    lab: Lab, server: Server, key: str, query: str, variables: dict[str, Any], connections: int, seconds: float
) -> tuple[Stretch, Any]:
    """Gives a stretch of asking again and again, and the answer, which must be the same each time."""
    stretch, (data,) = await warm_up_callers(lab, server, query, [(key, variables)], connections, seconds)
    return stretch, data


async def warm_up_callers(
    lab: Lab, server: Server, query: str, callers: list[tuple[str, dict[str, Any]]], connections: int, seconds: float
) -> tuple[Stretch, list[Any]]:
    """The callers, each a key and its variables, take turns on the connections."""
    clients = [lab.http(server, "") for _ in range(connections)]
    requests = [Http(server.port, key).request("/graphql", {"query": query, "variables": own}) for key, own in callers]
    answers = [await clients[0].send(request) for request in requests]
    for answer in answers:
        expect(orjson.loads(answer).get("errors"), None, f"errors from {server.name}")
    exchanges: Iterator[tuple[bytes, bytes]] = cycle(zip(requests, answers, strict=True))

    async def ask(client: Http) -> None:
        request, answer = next(exchanges)
        expect(await client.send(request), answer, f"a later answer of {server.name}")

    async def stretch() -> Sample:
        with lab.measure(server) as sample:
            await asyncio.gather(*(sample.repeat(partial(ask, client), seconds) for client in clients))
        return sample

    await asyncio.gather(*(Sample().repeat(partial(ask, client), 3 * seconds) for client in clients))
    return stretch, [orjson.loads(answer)["data"] for answer in answers]


def _comparable(page: dict[str, Any]) -> object:
    """Without what each server spells in its own way: cursors, and the digits of a time."""
    edges, info = page["edges"], page["pageInfo"]
    cursors = [edge["cursor"] for edge in edges]
    expect(len(set(cursors)), PAGE_SIZE, "distinct cursors")
    expect((info["startCursor"], info["endCursor"]), (cursors[0], cursors[-1]), "the cursors of pageInfo")
    nodes = [edge["node"] | {"createdAt": datetime.fromisoformat(edge["node"]["createdAt"])} for edge in edges]
    return nodes, info["hasNextPage"], info["hasPreviousPage"]


async def store_of_pages(lab: Lab) -> Store:
    """Every user has a session that is longer than a page."""
    store, users = await create_store(lab), lab.size(USERS, 20)
    async with store.loading():
        await store.add_sessions(users, 80, users=users)
    return store


async def page_stretches(lab: Lab, store: Store, sessions: list[str], contenders: list[Server]) -> dict[str, Stretch]:
    """Each user reads the first page of their session. All servers must give the same pages."""
    callers = [(store.owners[session].key, {"id": session}) for session in sessions]
    stretches, pages = {}, {}
    for server in contenders:
        stretches[server.name], answers = await warm_up_callers(lab, server, OLDEST, callers, 16, lab.size(1, 0.3))
        pages[server.name] = [_comparable(data["session"]["messages"]) for data in answers]
        expect(pages[server.name], pages[PRODUCT], f"the pages of {server.name}")
    return stretches


async def message_page(lab: Lab) -> AsyncIterator[Report]:
    store = await store_of_pages(lab)
    contenders = await servers.versions(lab, store) + await servers.graphql_peers(lab, store)
    stretches = await page_stretches(lab, store, list(store.owners), contenders)
    for _ in range(lab.repeats):
        report = Report(f"A page of {PAGE_SIZE} messages, {len(store.owners)} users on 16 connections")
        samples = await in_turns(stretches, lab.size(4, 3))
        for name, sample in samples.items():
            report.add(name, sample)
        for peer, times in {"PostGraphile": 2.5, "Mercurius": 1.1, "Strawberry": 6, BASELINE: None}.items():
            if peer in samples:
                report.faster(samples[PRODUCT], peer, samples[peer], times)
        yield report


async def long_session(lab: Lab) -> Report:
    length = lab.size(100_000, 10_000)
    report = Report(f"Pages of a session of {length:,} messages, and of one of 100")
    store = await create_store(lab)
    async with store.loading():
        short, *_ = await store.add_sessions(100, 100)
        (long,) = await store.add_sessions(1, length, with_parts=False)
    server = await servers.product(lab, store)
    for name, query, has_next in (("newest", NEWEST, False), ("oldest", OLDEST, True)):
        stretches = {}
        for size, session in ((100, short), (length, long)):
            stretch, data = await warm_up(lab, server, store.user_key, query, {"id": session}, 1, 0.15)
            page = data["session"]["messages"]
            expect((len(page["edges"]), page["pageInfo"]["hasNextPage"]), (PAGE_SIZE, has_next), f"the {name} page")
            stretches[f"{name} of {size:,}"] = stretch
        samples = await in_turns(stretches, lab.size(8, 2))
        for label, sample in samples.items():
            report.add(label, sample)
        of_short, of_long = (sample.percentile(50) for sample in samples.values())
        report.target(f"{name} page: p50, long ÷ short", of_long / of_short, "at most", 1.5)
    return report
