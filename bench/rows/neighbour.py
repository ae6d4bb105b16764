"""A user's page of messages, alone and beside another user who asks for the dearest reads as fast as they come."""

import asyncio
from collections.abc import AsyncIterator, Callable
from itertools import count

from bench import servers
from bench.clients import Http
from bench.data import COMMON_WORD, TENANTS, Store, create_store
from bench.lab import Lab
from bench.meter import Sample
from bench.prober import PAUSE_SECONDS, Prober, probing
from bench.report import Report, expect
from bench.rows.pages import NEWEST

CONNECTIONS = 16
ALONE_SECONDS, BESIDE_SECONDS = 10, 60
SESSIONS, LENGTH = 100, 500
_FIELDS = "{ nodes { id title status createdAt lastMessage { id role } } }"
# Each gives the query of the request with that number.
ABUSES: dict[str, Callable[[int], str]] = {
    "nested pages": lambda _: (
        f"{{ sessions(first: {SESSIONS}) {{ nodes {{ messages(first: {LENGTH}) {{ nodes {{ id content }} }} }} }} }}"
    ),
    "counted searches": lambda _: f'{{ messages(search: "{COMMON_WORD}") {{ totalCount }} }}',
    "new documents": lambda n: (
        f"query Q{n} {{ {' '.join(f'a{m}: sessions(first: 1) {_FIELDS}' for m in range(100))} }}"
    ),
}


async def _abuse(client: Http, query_of: Callable[[int], str], numbers: "count[int]", answers: list[bytes]) -> None:
    while True:
        answer = await client.send(client.request("/graphql", {"query": query_of(next(numbers))}))
        answers.append(answer[:300])


async def _sample(prober: Prober) -> Sample:
    """A slow answer also delays the requests that would have been sent meanwhile, so those are counted in."""
    latencies = (await prober.waits()).latencies
    interval = 5 * PAUSE_SECONDS
    missed = [wait - n * interval for wait in latencies for n in range(1, int(wait / interval))]
    return Sample(latencies + missed)


async def _measure(probers: dict[str, Prober], seconds: float, answers: list[bytes] | None = None) -> dict[str, Sample]:
    """For that long, and until the abuser has had one of these `answers`."""
    await asyncio.gather(*map(_sample, probers.values()))
    await asyncio.sleep(seconds)
    while answers == []:
        await asyncio.sleep(0.1)
    return dict(zip(probers, await asyncio.gather(*map(_sample, probers.values())), strict=True))


async def _alone_and_beside(lab: Lab, store: Store, readers: dict[str, str], abuse: str, report: Report) -> None:
    """On a new server, so that the abuser begins with a whole allowance, and that burst is measured too."""
    server, probers, numbers = await servers.product(lab, store), {}, count()
    for who, session in readers.items():
        probe = probing(server.port, server.processes[0].pid, store.owners[session].key, NEWEST, id=session)
        probers[who] = await lab.stack.enter_async_context(probe)
    await asyncio.sleep(0.5)
    alone, answers = await _measure(probers, lab.size(ALONE_SECONDS, 1)), list[bytes]()
    clients = [lab.http(server, store.user_key) for _ in range(CONNECTIONS)]
    async with asyncio.TaskGroup() as tasks:
        abusers = [tasks.create_task(_abuse(client, ABUSES[abuse], numbers, answers)) for client in clients]
        beside = await _measure(probers, lab.size(BESIDE_SECONDS, 1), answers)
        for abuser in abusers:
            abuser.cancel()
    served = sum(answer.startswith(b'{"data":{') for answer in answers)
    expect(served > 0, True, f"an answer to {abuse} among {answers[:1]}")
    for who, sample in beside.items():
        usual = alone[who].percentile(99)
        times = {f"p{rank} ms": sample.percentile(rank) * 1e3 for rank in (50, 99)}
        times |= {"longest ms": max(sample.latencies) * 1e3, "p99 ms alone": usual * 1e3}
        report.results.append({"beside": abuse, "user of": who, **times, "dear reads served": served})
        report.target(f"{who}, beside {abuse}: p99 ÷ alone", sample.percentile(99) / usual, "at most", 2)


async def beside_an_abuser(lab: Lab) -> AsyncIterator[Report]:
    store = await create_store(lab)
    async with store.loading():
        await store.add_sessions(lab.size(SESSIONS, 20), LENGTH, with_parts=False)
        sessions = await store.add_sessions(TENANTS + 1, 100, with_parts=False, users=TENANTS + 1)
    readers = {"same tenant": sessions[TENANTS], "other tenant": sessions[1]}
    for _ in range(lab.repeats):
        report = Report(f"A page of messages, beside a user who sends dear reads on {CONNECTIONS} connections")
        for abuse in ABUSES:
            async with lab.scope():
                await _alone_and_beside(lab, store, readers, abuse, report)
        yield report
