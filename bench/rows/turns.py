"""From a user's message to the agent's answer, beside Aegra."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial

from bench import servers
from bench.clients import Http, event_of
from bench.data import USERS, Store, create_store
from bench.lab import BASELINE, PRODUCT, Lab, Server
from bench.meter import Sample, Stretch, in_turns, quiet
from bench.model import REPLY
from bench.report import Report, expect
from gql_server.base.config import BUILT_IN_GUARDS

SESSIONS_AT_ONCE, TURNS_EACH = 100, 5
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

Turn = Callable[[Http, str], Awaitable[str]]
# Sessions that have had no turn yet, each with its owner's key.
Batch = dict[str, str]


def _aegra_run(script: str) -> dict[str, object]:
    return {"assistant_id": "agent", "input": {"messages": [{"role": "user", "content": script}]}}


async def new_batches(lab: Lab, store: Store, size: int) -> list[Batch]:
    """One to warm up with, and one for each repeat. Each session of a batch has another owner."""
    batches = [await store.add_sessions(size, users=USERS) for _ in range(1 + lab.repeats)]
    return [{session: store.owners[session].key for session in sessions} for sessions in batches]


async def _aegra_batches(lab: Lab, server: Server, like: list[Batch]) -> list[Batch]:
    async with lab.scope():
        return [
            {(await lab.http(server, key).post("/threads", {}))["thread_id"]: key for key in batch.values()}
            for batch in like
        ]


async def _conversing(lab: Lab, server: Server, batches: list[Batch], turn: Turn) -> Stretch:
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
    return partial(stretch, lab.size(TURNS_EACH, 3))


async def our_turns(lab: Lab, server: Server, store: Store, batches: list[Batch]) -> Stretch:
    """A turn ends when its reply reaches the subscriber to its tenant's feed."""
    replies = defaultdict[str, asyncio.Queue[str]](asyncio.Queue)

    def on_reply(frame: bytes) -> None:
        message = event_of(frame)["message"]
        replies[message["session"]["id"]].put_nowait(message["content"])

    async def turn(client: Http, session: str) -> str:
        await client.graphql(ENQUEUE, id=session, content="instant")
        return await replies[session].get()

    for key in store.admin_keys.values():
        await lab.subscribe(server, key, on_reply, REPLIES)
    await quiet(server.processes)
    return await _conversing(lab, server, batches, turn)


async def _aegra_turn(client: Http, thread: str) -> str:
    state = await client.post(f"/threads/{thread}/runs/wait", _aegra_run("instant"))
    return str(state["messages"][-1]["content"] if "messages" in state else state)


async def whole_turns(lab: Lab) -> AsyncIterator[Report]:
    store, model = await create_store(lab), await servers.scripted_model(lab)
    batches = await new_batches(lab, store, lab.size(SESSIONS_AT_ONCE, 20))
    versions = await servers.versions(lab, store, model)
    stretches = {server.name: await our_turns(lab, server, store, batches) for server in versions}
    if lab.with_peers:
        aegra = await servers.aegra(lab, store, model)
        stretches["Aegra"] = await _conversing(lab, aegra, await _aegra_batches(lab, aegra, batches), _aegra_turn)
    for _ in range(lab.repeats):
        report = Report(f"Whole turns with an instant model: {len(batches[0])} users at once")
        samples = await in_turns(stretches, 1)
        for name, sample in samples.items():
            report.add(name, sample)
        for peer, times in {"Aegra": 10, BASELINE: None}.items():
            if peer in samples:
                report.faster(samples[PRODUCT], peer, samples[peer], times)
        yield report


async def guarded_turns(lab: Lab) -> AsyncIterator[Report]:
    """Two servers on stores that differ only in their agents' guards."""
    model, stretches = await servers.scripted_model(lab), {}
    for name, guards in {"without guards": [], "cards and secrets": list(BUILT_IN_GUARDS)}.items():
        store = await create_store(lab)
        for table in ("agents", "agent_versions"):
            await store.connection.execute(f"UPDATE {table} SET guards = $1", guards)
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
        run = _aegra_run("pause") | {"stream_mode": ["messages-tuple"]}
        await client.send(client.request(f"/threads/{thread}/runs/stream", run))

    stretches: dict[str, list[Stretch]] = {}
    for server in await servers.versions(lab, store, model):
        for batch in batches:
            for session, key in batch.items():
                await lab.subscribe(server, key, on_bytes, STREAM, id=session)
        await quiet(server.processes)
        stretches[server.name] = [partial(measure, server, our_turn, batch) for batch in batches]
    if lab.with_peers:
        aegra = await servers.aegra(lab, store, model)
        threads = await _aegra_batches(lab, aegra, batches)
        stretches["Aegra"] = [partial(measure, aegra, aegra_turn, batch) for batch in threads]
    for warm_up, *_ in stretches.values():
        await warm_up()
    for repeat in range(1, len(batches)):
        report = Report(f"From enqueue to the reply's first text, on an idle server, for {len(batches[0])} users")
        samples = {name: await own[repeat]() for name, own in stretches.items()}
        for name, sample in samples.items():
            report.add(name, sample)
            del report.results[-1]["per second"]
        for peer, share in {"Aegra": 0.25, BASELINE: None}.items():
            if peer in samples:
                report.sooner(samples[PRODUCT], peer, samples[peer], share)
        yield report
