"""Pages of messages over HTTP."""

import asyncio
from datetime import datetime
from functools import partial
from typing import Any

import orjson

from bench import servers
from bench.clients import Http
from bench.data import create_store
from bench.lab import PRODUCT, Lab, Server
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
    clients = [lab.http(server, key) for _ in range(connections)]
    request = clients[0].request("/graphql", {"query": query, "variables": variables})
    answer = await clients[0].send(request)
    expect(orjson.loads(answer).get("errors"), None, f"errors from {server.name}")

    async def ask(client: Http) -> None:
        expect(await client.send(request), answer, f"a later answer of {server.name}")

    async def stretch() -> Sample:
        with lab.measure(server) as sample:
            await asyncio.gather(*(sample.repeat(partial(ask, client), seconds) for client in clients))
        return sample

    await asyncio.gather(*(Sample().repeat(partial(ask, client), 3 * seconds) for client in clients))
    return stretch, orjson.loads(answer)["data"]


def _comparable(page: dict[str, Any]) -> object:
    """Without what each server spells in its own way: cursors, and the digits of a time."""
    edges, info = page["edges"], page["pageInfo"]
    cursors = [edge["cursor"] for edge in edges]
    expect(len(set(cursors)), PAGE_SIZE, "distinct cursors")
    expect((info["startCursor"], info["endCursor"]), (cursors[0], cursors[-1]), "the cursors of pageInfo")
    nodes = [edge["node"] | {"createdAt": datetime.fromisoformat(edge["node"]["createdAt"])} for edge in edges]
    return nodes, info["hasNextPage"], info["hasPreviousPage"]


async def message_page(lab: Lab) -> Report:
    report = Report(f"A page of {PAGE_SIZE} messages, 16 connections")
    store = await create_store(lab)
    async with store.loading():
        session, *_ = await store.add_sessions(100, 200)
    peers = [servers.mercurius, servers.postgraphile, servers.strawberry] if lab.with_peers else []
    stretches, pages = {}, {}
    for start in [servers.product, *peers]:
        server = await start(lab, store)
        stretch, data = await warm_up(lab, server, store.user_key, OLDEST, {"id": session}, 16, lab.size(1, 0.3))
        stretches[server.name], pages[server.name] = stretch, _comparable(data["session"]["messages"])
        expect(pages[server.name], pages[PRODUCT], f"the page of {server.name}")
    samples = await in_turns(stretches, lab.size(6, 3))
    for name, sample in samples.items():
        report.add(name, sample)
    for peer, times in {"PostGraphile": 2, "Strawberry": 6, "Mercurius": None}.items():
        if peer in samples:
            report.faster(samples[PRODUCT], peer, samples[peer], times)
    return report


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
