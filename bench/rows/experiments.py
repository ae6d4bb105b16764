"""What a running experiment costs the customers of the same server."""

import asyncio
import time
from collections.abc import AsyncIterator

from bench import servers
from bench.data import create_store
from bench.lab import Lab
from bench.meter import Sample, quiet
from bench.model import REPLY
from bench.report import Report, expect
from bench.rows.turn_peers import Batch
from bench.rows.turns import ENQUEUE, STREAM, new_batches

CREATE = """mutation ($agent: ID!) {
    createCase(input: {agentId: $agent, content: "pause", checks: [{lacks: "sorry"}]}) { __typename }
}"""
START = """mutation ($agent: ID!) {
    startExperiment(input: {agentId: $agent, usesLiveVersion: true, trials: 10}) { experiment { id } }
}"""
CANCEL = "mutation ($id: ID!) { cancelExperiment(id: $id) { experiment { status summary { passed } } } }"


async def beside_an_experiment(lab: Lab) -> AsyncIterator[Report]:
    store, model = await create_store(lab), await servers.scripted_model(lab)
    warm_up, *batches = await new_batches(lab, store, lab.size(40, 8))
    server, cases = await servers.product(lab, store, model), lab.size(1000, 100)
    for _ in range(cases):
        await (admin := lab.http(server, store.admin_key)).graphql(CREATE, agent=store.agent_id)
        admin.close()
    arrivals: list[float] = []
    completed = asyncio.Event()

    def on_frame(frame: bytes) -> None:
        if REPLY.encode() in frame:
            arrivals.append(time.monotonic())
            if b'"COMPLETE"' in frame:
                completed.set()

    async def first_texts(batch: Batch) -> Sample:
        with lab.measure(server) as sample:
            for n, (session, key) in enumerate(batch.items()):
                await (client := lab.http(server, key)).connect()
                # Uneven, so that the trials can't stay in step with it.
                await asyncio.sleep(0.1 + n * 0.037 % 0.1)
                arrivals.clear()
                completed.clear()
                started = time.monotonic()
                await client.graphql(ENQUEUE, id=session, content="pause")
                await completed.wait()
                sample.latencies.append(arrivals[0] - started)
        return sample

    for batch in (warm_up, *batches):
        for session, key in batch.items():
            await lab.subscribe(server, key, on_frame, STREAM, id=session)
    await first_texts(warm_up)
    for batch in batches:
        await quiet(server.processes)
        alone = await first_texts(batch)
        started = await lab.http(server, store.admin_key).graphql(START, agent=store.agent_id)
        beside = await first_texts(batch)
        ended = (await lab.http(server, store.admin_key).graphql(CANCEL, id=started["experiment"]["id"]))["experiment"]
        expect((ended["status"], ended["summary"]["passed"] > 0), ("CANCELLED", True), "that it ran all the while")
        report = Report(f"From enqueue to the reply's first text, beside an experiment of {cases:,} cases")
        for name, sample in {"alone": alone, "beside the experiment": beside}.items():
            report.add(name, sample)
            del report.results[-1]["per second"]
        report.target("p50 beside ÷ alone", beside.percentile(50) / alone.percentile(50), "at most", 2)
        yield report
