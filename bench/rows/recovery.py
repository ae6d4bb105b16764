"""How soon another worker goes on with the run of one that is killed, with default settings."""

import asyncio
import time

from bench import servers
from bench.data import create_store
from bench.lab import Lab
from bench.report import Report
from bench.rows.turns import ENQUEUE, STREAM


async def after_a_kill(lab: Lab) -> Report:
    store, model = await create_store(lab), await servers.scripted_model(lab)
    [session] = await store.add_sessions(1)
    key, has_text = store.owners[session].key, asyncio.Event()
    doomed = await servers.product(lab, store, model)
    await lab.http(doomed, key).graphql(ENQUEUE, id=session, content="paced 9000")
    survivor = await servers.product(lab, store, model)
    was_withdrawn = False

    def on_frame(frame: bytes) -> None:
        nonlocal was_withdrawn
        was_withdrawn |= b'"content":""' in frame
        if was_withdrawn and (b'"text":" ' in frame or b'"content":" ' in frame):
            has_text.set()

    await lab.subscribe(survivor, key, on_frame, STREAM, id=session)
    doomed.processes[0].kill()
    killed = time.monotonic()
    await has_text.wait()
    report = Report("A worker is killed in the middle of a reply")
    report.target("seconds until a subscriber has the next attempt's text", time.monotonic() - killed, "at most", 3)
    return report
