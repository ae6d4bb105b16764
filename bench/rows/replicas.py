"""`serve --processes 2` against one process, on the same machine."""

from collections.abc import AsyncIterator

from bench import servers
from bench.lab import Lab
from bench.meter import in_turns
from bench.report import Report
from bench.rows.pages import page_stretches, store_of_pages
from bench.rows.turns import SESSIONS_AT_ONCE, new_batches, our_turns


async def two_processes(lab: Lab) -> AsyncIterator[Report]:
    store, model = await store_of_pages(lab), await servers.scripted_model(lab)
    with_pages = list(store.owners)
    batches = await new_batches(lab, store, lab.size(SESSIONS_AT_ONCE, 20))
    # On one database, the workers of both would share each other's runs.
    copy = await store.copy(lab, servers.COMMAND)
    both = [await servers.product(lab, store, model), await servers.product(lab, copy, model, processes=2)]
    pages = await page_stretches(lab, store, with_pages, both)
    turns = {server.name: await our_turns(lab, server, store, batches) for server in both}
    for _ in range(lab.repeats):
        report = Report("Two processes against one. They share the cores with Postgres and the load")
        for work, stretches, rounds in (("page", pages, lab.size(4, 2)), ("turn", turns, 1)):
            samples = await in_turns(stretches, rounds)
            for name, sample in samples.items():
                report.add(f"{work}, {name}", sample)
            one, two = samples.values()
            report.figure(f"{work}: throughput, two ÷ one", two.rate / one.rate)
        yield report
