"""A session of the chaos test whose runs are steered while they work."""

import asyncio
import random

from tests.chaos.actors import new_id, send

ROUNDS = 8
RUNS = "query($id: ID!) { session(id: $id) { runs(first: 100) { nodes { id status attempt joinedRun { id } } } } }"


async def steer_repeatedly(seed, servers, session_id, agent_id, seconds_apart):
    """Returns the id of each message's run, by the message's id."""
    rng, sent = random.Random(seed), {}
    for _ in range(ROUNDS):
        await asyncio.sleep(rng.uniform(0, 2 * seconds_apart))
        for id in new_id(rng), new_id(rng):
            sent[id] = await send(rng, servers, id, "steer", sessionId=session_id, agentId=agent_id, ifBusy="STEER")
    return sent


async def assert_each_was_heard_once(chats, sent_by_chat, script):
    """Each message stands once and in order, and the run that answered it had seen it. Returns how many joined."""
    joined = 0
    for chat, sent in zip(chats, sent_by_chat, strict=True):
        assert [message["id"] for message in await chat.messages() if message["role"] == "USER"] == list(sent)
        runs = {run["id"]: run for run in (await chat.client.data(RUNS, id=chat.id))["session"]["runs"]["nodes"]}
        assert list(runs) == list(sent.values())
        shown = set().union(*(script.shown[f"steer {id}"] for id in sent))
        for id, run_id in sent.items():
            answering = runs[(runs[run_id]["joinedRun"] or runs[run_id])["id"]]
            joined += answering["id"] != run_id
            assert id[:8] in shown if answering["status"] == "COMPLETED" else answering["attempt"] > 1
    assert joined
    return joined
