"""A session of the chaos test that staff take over and hand back, again and again."""

import asyncio
import random
from dataclasses import dataclass

from tests.chaos.actors import must, new_id, send

ROUNDS = 8


@dataclass
class Round:
    # The ids of two messages from before the takeover, of one from during it, and of the staff's reply.
    ids: list[str]
    run_during: str


async def take_over_repeatedly(seed, servers, session_id, agent_id, seconds_apart):
    rng, rounds = random.Random(seed), []
    place = {"sessionId": session_id, "agentId": agent_id}
    for _ in range(ROUNDS):
        *before, during, reply = ids = [new_id(rng) for _ in range(4)]
        await asyncio.sleep(rng.uniform(0, 2 * seconds_apart))
        for id in before:
            await send(rng, servers, id, "early", **place)
        await asyncio.sleep(rng.uniform(0, 0.4))
        await must(rng, servers, "takeOverSession", session_id)
        rounds.append(Round(ids, await send(rng, servers, during, "unheard", **place)))
        await must(rng, servers, "appendMessage", id=reply, sessionId=session_id, role="ASSISTANT", content="Staff")
        await must(rng, servers, "handBackSession", session_id)
    return rounds


def assert_staff_alone_answered(state, rounds, script):
    """No message was lost, and between a takeover and its hand-back no agent wrote or was asked."""
    messages = state["messages"]["nodes"]
    ids, sent = [message["id"] for message in messages], [id for round in rounds for id in round.ids]
    assert [id for id in ids if id in sent] == sent
    assert {message["state"] for message in messages} <= {"COMPLETE", "ABORTED", "INVALID"}
    runs = {run["id"]: run for run in state["runs"]["nodes"]}
    for round in rounds:
        during, reply = round.ids[-2:]
        assert ids[ids.index(during) + 1] == reply
        assert (runs[round.run_during]["status"], runs[round.run_during]["attempt"]) == ("COMPLETED", 0)
        assert f"unheard {during}" not in script.answers
