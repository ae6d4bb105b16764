"""From a user's message to the agent's answer, beside Aegra and Agno's AgentOS."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial

from bench import servers, shop
from bench.clients import Http, event_of
from bench.data import USERS, Store, create_store
from bench.lab import BASELINE, PRODUCT, Lab, Server
from bench.meter import Sample, Stretch, in_turns, quiet
from bench.model import REPLY
from bench.report import Report, expect
from bench.rows.turn_peers import Batch, Turn, Workload, aegra_run, on_aegra, on_agentos
from gql_server.base.config import BUILT_IN_GUARDS

SESSIONS_AT_ONCE, TURNS_EACH = 100, 5
REAL_SESSIONS_AT_ONCE, EARLIER_TURNS = 20, 100
PLAIN, REAL = Workload("plain", "instant"), Workload("real", f"work {EARLIER_TURNS}", EARLIER_TURNS)
ENQUEUE = """mutation ($id: ID!, $content: String!) {
    enqueueMessage(input: {sessionId: $id, content: $content}) { message { id } }
}"""
REPLIES = "subscription { agentMessage { cursor message { content session { id } } } }"
STREAM = """subscription ($id: ID!) {
    sessionEvents(sessionId: $id) {
        cursor
        ... on MessageDelta { messageId revision partId text }
        ... on MessageChanged { message { id role state revision content } }
    }
}"""


async def new_batches(lab: Lab, store: Store, size: int, earlier_turns: int = 0) -> list[Batch]:
    """One to warm up with, and one for each repeat. Each session of a batch has another owner."""
    batches = [await store.add_sessions(size, 2 * earlier_turns, users=USERS) for _ in range(1 + lab.repeats)]
    return [{session: store.owners[session].key for session in sessions} for sessions in batches]


async def _conversing(lab: Lab, server: Server, batches: list[Batch], turn: Turn, turns: int) -> Stretch:
    """Warms up with the first batch. Each stretch then has turns in all sessions of the next, at once."""
    unused = iter(batches)

    async def converse(client: Http, session: str, turns: int, sample: Sample) -> None:
        for _ in range(turns):
            started = time.monotonic()
            expect(await turn(client, session), REPLY, f"a reply of {server.name}")
            sample.latencies.append(time.monotonic() - started)
        client.close()

    async def stretch(turns: int) -> Sample:
        with lab.measure(server) as sample:
            await asyncio.gather(
                *(converse(lab.http(server, key), session, turns, sample) for session, key in next(unused).items())
            )
        await quiet(server.processes)
        return sample

    await stretch(1)
    return partial(stretch, lab.size(turns, min(turns, 3)))


async def our_turns(lab: Lab, server: Server, store: Store, batches: list[Batch], work: Workload = PLAIN) -> Stretch:
    """A turn ends when its reply reaches the subscriber to its tenant's feed."""
    replies = defaultdict[str, asyncio.Queue[str]](asyncio.Queue)

    def on_reply(frame: bytes) -> None:
        message = event_of(frame)["message"]
        replies[message["session"]["id"]].put_nowait(message["content"])

    async def turn(client: Http, session: str) -> str:
        await client.graphql(ENQUEUE, id=session, content=work.script)
        return await replies[session].get()

    for key in store.admin_keys.values():
        await lab.subscribe(server, key, on_reply, REPLIES)
    await quiet(server.processes)
    return await _conversing(lab, server, batches, turn, TURNS_EACH)


async def _set_agents(store: Store, **columns: object) -> None:
    for table in ("agents", "agent_versions"):
        for column, value in columns.items():
            await store.connection.execute(f"UPDATE {table} SET {column} = $1", value)


async def _beside_peers(
    lab: Lab,
    title: str,
    store: Store,
    batches: list[Batch],
    work: Workload,
    targets: dict[str, float | None],
    peers_turns: int,
) -> AsyncIterator[Report]:
    """The peers take fewer turns in each session, because theirs take longer."""
    model = await servers.scripted_model(lab)
    versions = await servers.versions(lab, store, model)
    stretches = {server.name: await our_turns(lab, server, store, batches, work) for server in versions}
    for start in (on_aegra, on_agentos) if lab.with_peers else ():
        peer = await start(lab, store, model, batches, work)
        stretches[peer.server.name] = await _conversing(lab, peer.server, peer.batches, peer.turn, peers_turns)
    for _ in range(lab.repeats):
        report = Report(f"{title}: {len(batches[0])} users at once")
        samples = await in_turns(stretches, 1)
        for name, sample in samples.items():
            report.add(name, sample)
        for name, times in (targets | {BASELINE: None}).items():
            if name in samples:
                report.faster(samples[PRODUCT], name, samples[name], times)
        yield report


async def whole_turns(lab: Lab) -> AsyncIterator[Report]:
    store, title = await create_store(lab), "Whole turns with an instant model"
    batches = await new_batches(lab, store, lab.size(SESSIONS_AT_ONCE, 20))
    async for report in _beside_peers(lab, title, store, batches, PLAIN, {"Aegra": 12, "Agno": 1}, peers_turns=2):
        yield report


async def real_turns(lab: Lab) -> AsyncIterator[Report]:
    store = await create_store(lab)
    await _set_agents(store, instructions=shop.INSTRUCTIONS, tools=list(shop.TOOLS))
    async with store.loading():
        batches = await new_batches(lab, store, lab.size(REAL_SESSIONS_AT_ONCE, 4), EARLIER_TURNS)
    title = f"Turns with 20 kB of instructions, {len(shop.TOOLS)} tools, {EARLIER_TURNS} earlier turns and one call"
    async for report in _beside_peers(lab, title, store, batches, REAL, {"Aegra": 5, "Agno": 1}, peers_turns=1):
        yield report


async def stored_bytes(lab: Lab) -> Report:
    """What a turn without a call adds to tables and indexes, after the space of dead rows is given back."""
    half = len(shop.INSTRUCTIONS) // 2
    personal = f"{shop.INSTRUCTIONS[:half]} You serve {{{{caller.owner}}}}. {shop.INSTRUCTIONS[half:]}"
    agents: dict[str, dict[str, object]] = {
        "a plain agent": {},
        "20 kB of instructions and 50 tools": {"instructions": shop.INSTRUCTIONS, "tools": list(shop.TOOLS)},
        "the same with a placeholder": {"instructions": personal, "tools": list(shop.TOOLS)},
    }
    model, report, sizes = await servers.scripted_model(lab), Report("Bytes stored for a turn"), []
    for name, columns in agents.items():
        async with lab.scope():
            store = await create_store(lab)
            await _set_agents(store, **columns)
            batches = await new_batches(lab, store, lab.size(SESSIONS_AT_ONCE, 20))
            stretch = await our_turns(lab, await servers.product(lab, store, model), store, batches)
            before, sample = await _live_bytes(store), await stretch()
            sizes.append((await _live_bytes(store) - before) / sample.count)
        report.results.append({"": name, "bytes each": sizes[-1]})
        if columns:
            report.target(f"{name} ÷ a plain agent", sizes[-1] / sizes[0], "at most", 1.3)
    return report


async def _live_bytes(store: Store) -> int:
    tables = [name for (name,) in await store.connection.fetch("SELECT relid::regclass::text FROM pg_stat_user_tables")]
    await store.connection.execute(f"VACUUM FULL {', '.join(tables)}")
    return int(await store.connection.fetchval("SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables"))


async def guarded_turns(lab: Lab) -> AsyncIterator[Report]:
    """Two servers on stores that differ only in their agents' guards."""
    model, stretches = await servers.scripted_model(lab), {}
    for name, guards in {"without guards": [], "cards and secrets": list(BUILT_IN_GUARDS)}.items():
        store = await create_store(lab)
        await _set_agents(store, guards=guards)
        batches = await new_batches(lab, store, lab.size(SESSIONS_AT_ONCE, 20))
        stretches[name] = await our_turns(lab, await servers.product(lab, store, model), store, batches)
    for _ in range(lab.repeats):
        report = Report(f"Whole turns with and without the built-in guards: {len(batches[0])} users at once")
        samples = await in_turns(stretches, 1)
        for name, sample in samples.items():
            report.add(name, sample)
        plain, guarded = (
            (one.server_cpu + one.postgres_cpu) / one.count for one in map(samples.__getitem__, stretches)
        )
        report.target("CPU with guards ÷ without", guarded / plain, "at most", 1.1)
        yield report


async def first_delta(lab: Lab) -> AsyncIterator[Report]:
    store, model = await create_store(lab), await servers.scripted_model(lab)
    batches = await new_batches(lab, store, lab.size(20, 5))
    arrivals: list[float] = []
    completed = asyncio.Event()

    def on_bytes(data: bytes) -> None:
        if REPLY.encode() in data:
            arrivals.append(time.monotonic())
            if b'"COMPLETE"' in data:
                completed.set()

    async def measure(server: Server, turn: Callable[[Http, str], Awaitable[None]], batch: Batch) -> Sample:
        with lab.measure(server) as sample:
            for n, (session, key) in enumerate(batch.items()):
                client = lab.http(server, key)
                await client.connect()
                # Uneven, so that no poll could stay in step with it.
                await asyncio.sleep(0.1 + n * 0.037 % 0.1)
                arrivals.clear()
                started = time.monotonic()
                await turn(client, session)
                expect(bool(arrivals), True, f"that the reply of {server.name} arrives")
                sample.latencies.append(arrivals[0] - started)
        return sample

    async def our_turn(client: Http, session: str) -> None:
        completed.clear()
        await client.graphql(ENQUEUE, id=session, content="pause")
        await completed.wait()

    async def aegra_turn(client: Http, thread: str) -> None:
        client.on_chunk = on_bytes
        run = aegra_run(PLAIN.agent, "pause") | {"stream_mode": ["messages-tuple"]}
        await client.send(client.request(f"/threads/{thread}/runs/stream", run))

    stretches: dict[str, list[Stretch]] = {}
    for server in await servers.versions(lab, store, model):
        for batch in batches:
            for session, key in batch.items():
                await lab.subscribe(server, key, on_bytes, STREAM, id=session)
        await quiet(server.processes)
        stretches[server.name] = [partial(measure, server, our_turn, batch) for batch in batches]
    if lab.with_peers:
        aegra = await on_aegra(lab, store, model, batches, PLAIN)
        stretches["Aegra"] = [partial(measure, aegra.server, aegra_turn, batch) for batch in aegra.batches]
    for warm_up, *_ in stretches.values():
        await warm_up()
    for repeat in range(1, len(batches)):
        report = Report(f"From enqueue to the reply's first text, on an idle server, for {len(batches[0])} users")
        samples = {name: await own[repeat]() for name, own in stretches.items()}
        for name, sample in samples.items():
            report.add(name, sample)
            del report.results[-1]["per second"]
        for peer, share in {"Aegra": 0.37, BASELINE: None}.items():
            if peer in samples:
                report.sooner(samples[PRODUCT], peer, samples[peer], share)
        yield report
