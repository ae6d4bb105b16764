"""From a user's message to the agent's answer, beside Aegra."""

import asyncio
import time
from collections.abc import Awaitable, Callable

from bench import servers
from bench.clients import Http, event_of
from bench.data import create_store
from bench.lab import Lab, Server
from bench.meter import Sample, quiet
from bench.model import REPLY
from bench.report import Report, expect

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


def _aegra_run(script: str) -> dict[str, object]:
    return {"assistant_id": "agent", "input": {"messages": [{"role": "user", "content": script}]}}


async def whole_turns(lab: Lab) -> Report:
    count, rounds = lab.size(100, 20), lab.size(8, 3)
    report = Report(f"Whole turns with an instant model: {count} sessions at once, {rounds} turns each")
    store, model = await create_store(lab), await servers.scripted_model(lab)

    async def measure(server: Server, sessions: list[str], turn: Turn) -> Sample:
        async def converse(client: Http, session: str, turns: int, sample: Sample) -> None:
            for _ in range(turns):
                started = time.monotonic()
                expect(await turn(client, session), REPLY, f"a reply of {server.name}")
                sample.latencies.append(time.monotonic() - started)

        await asyncio.gather(*(converse(lab.http(server, store.user_key), each, 1, Sample()) for each in sessions))
        with lab.measure(server) as sample:
            await asyncio.gather(
                *(converse(lab.http(server, store.user_key), each, rounds, sample) for each in sessions)
            )
        report.add(server.name, sample)
        return sample

    replies = {session: asyncio.Queue[str]() for session in await store.add_sessions(count)}

    def on_reply(frame: bytes) -> None:
        message = event_of(frame)["message"]
        replies[message["session"]["id"]].put_nowait(message["content"])

    async def our_turn(client: Http, session: str) -> str:
        await client.graphql(ENQUEUE, id=session, content="instant")
        return await replies[session].get()

    async def aegra_turn(client: Http, thread: str) -> str:
        state = await client.post(f"/threads/{thread}/runs/wait", _aegra_run("instant"))
        return str(state["messages"][-1]["content"] if "messages" in state else state)

    async with lab.scope():
        server = await servers.product(lab, store, model)
        await lab.subscribe(server, store.user_key, on_reply, REPLIES)
        await quiet(server.processes)
        ours = await measure(server, list(replies), our_turn)
    if lab.with_peers:
        server = await servers.aegra(lab, store, model)
        client = lab.http(server, store.user_key)
        threads = [(await client.post("/threads", {}))["thread_id"] for _ in range(count)]
        report.faster(ours, "Aegra", await measure(server, threads, aegra_turn), 5)
    return report


async def first_delta(lab: Lab) -> Report:
    count, warm_up = lab.size(30, 5), lab.size(15, 3)
    report = Report(f"From enqueue to the reply's first text, on an idle server, {count} times")
    store, model = await create_store(lab), await servers.scripted_model(lab)
    arrivals: list[float] = []
    completed = asyncio.Event()

    def on_bytes(data: bytes) -> None:
        if REPLY.encode() in data:
            arrivals.append(time.monotonic())
            if b'"COMPLETE"' in data:
                completed.set()

    async def measure(server: Server, sessions: list[str], turn: Callable[[Http, str], Awaitable[None]]) -> Sample:
        client = lab.http(server, store.user_key)
        for session in sessions[:warm_up]:
            await turn(client, session)
        with lab.measure(server) as sample:
            for n, session in enumerate(sessions[warm_up:]):
                # Uneven, so that no poll could stay in step with it.
                await asyncio.sleep(0.1 + n * 0.037 % 0.1)
                arrivals.clear()
                started = time.monotonic()
                await turn(client, session)
                expect(bool(arrivals), True, f"that the reply of {server.name} arrives")
                sample.latencies.append(arrivals[0] - started)
        report.add(server.name, sample)
        del report.results[-1]["per second"]
        return sample

    async def our_turn(client: Http, session: str) -> None:
        completed.clear()
        await client.graphql(ENQUEUE, id=session, content="pause")
        await completed.wait()

    async def aegra_turn(client: Http, thread: str) -> None:
        client.on_chunk = on_bytes
        run = _aegra_run("pause") | {"stream_mode": ["messages-tuple"]}
        await client.send(client.request(f"/threads/{thread}/runs/stream", run))

    async with lab.scope():
        server = await servers.product(lab, store, model)
        sessions = await store.add_sessions(warm_up + count)
        for session in sessions:
            await lab.subscribe(server, store.user_key, on_bytes, STREAM, id=session)
        await quiet(server.processes)
        ours = await measure(server, sessions, our_turn)
    if lab.with_peers:
        server = await servers.aegra(lab, store, model)
        client = lab.http(server, store.user_key)
        theirs = await measure(server, [(await client.post("/threads", {}))["thread_id"] for _ in sessions], aegra_turn)
        report.target("p50 ÷ Aegra's", ours.percentile(50) / theirs.percentile(50), "at most", 1 / 3)
    return report
