"""The model, the writers and the subscribers of the chaos test."""

import asyncio
import random
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from uuid import UUID

import httpx2
import websockets

from tests.support.conversation import AGENT_MESSAGES, EVENTS, attempt
from tests.support.model import Drop, HttpError, ToolCall

# A plan's kind, its share of the messages, and the agent that it goes to.
KINDS = {
    "plain": (70, "talker"),
    "overloaded": (5, "talker"),
    "dropped": (5, "talker"),
    "refused": (2, "talker"),
    "cancelled": (4, "talker"),
    "tool": (6, "clerk"),
    "approval": (4, "careful"),
    "subagent": (4, "boss"),
}
NETWORK_FAULTS = (OSError, httpx2.TransportError, websockets.WebSocketException)


@dataclass
class Plan:
    id: str
    kind: str
    pause: float
    run_id: str | None = None

    @property
    def content(self):
        return f"{self.kind} {self.id}"


def plan_messages(rng, count, seconds_apart):
    kinds = rng.choices(list(KINDS), [share for share, _ in KINDS.values()], k=count)
    return [Plan(str(UUID(int=rng.getrandbits(128))), kind, rng.uniform(0, 2 * seconds_apart)) for kind in kinds]


class Script:
    """Each answer's words carry its request's number, so that text from two attempts can't pass for one."""

    def __init__(self):
        self.answers = defaultdict(list)

    def __call__(self, request):
        content, agent = request.last_user_text, request.body["model"]
        kind, answers = content.split()[0], self.answers[content]
        if agent != "talker" and request.turns[-1][0] != "tool":
            return [
                ToolCall("careful", {"task": content}) if agent == "boss" else ToolCall("record", {"entry": content})
            ]
        words = [f"{len(answers)}.{number} " for number in range(5)]
        answers.append("".join(words))
        if kind == "refused":
            return [HttpError(400)]
        if kind == "overloaded" and len(answers) == 1:
            return [HttpError(503)]
        # A second answer is slow, so that the worker that froze over the first wakes up in the middle of it.
        pause = 0.4 if kind == "plain" and len(answers) == 2 else 0.04
        steps = [step for word in words for step in (word, pause)]
        return [*steps[:6], Drop()] if kind == "dropped" and len(answers) == 1 else steps


async def persist(rng, servers, request):
    """Repeats a request, on any server, until it is answered."""
    while True:
        with suppress(*NETWORK_FAULTS):
            if (result := await request(rng.choice(servers))) != "UNAVAILABLE":
                return result
        await asyncio.sleep(0.2)


async def must(rng, servers, name, id=None, /, **input):
    result = await persist(rng, servers, lambda server: attempt(server, name, id, **input))
    assert isinstance(result, dict), f"{name}: {result}"
    return result


async def write(seed, servers, session_id, plans, agents):
    rng = random.Random(seed)
    for plan in plans:
        await asyncio.sleep(plan.pause)
        input = {
            "id": plan.id,
            "sessionId": session_id,
            "content": plan.content,
            "agentId": agents[KINDS[plan.kind][1]],
        }
        plan.run_id = (await must(rng, servers, "enqueueMessage", **input))["run"]["id"]
        if plan.kind == "cancelled":
            await asyncio.sleep(rng.uniform(0, 0.3))
            await must(rng, servers, "cancelRun", plan.run_id)


async def approve_all(seed, servers):
    rng = random.Random(seed)
    query = "{ sessions(status: INTERRUPTED, first: 100) { nodes { pendingInterrupts { id } } } }"
    while True:
        data = (await persist(rng, servers, lambda server: server.execute(query))).get("data")
        for session in data["sessions"]["nodes"] if data else ():
            for interrupt in session["pendingInterrupts"]:
                await must(rng, servers, "resolveInterrupt", id=interrupt["id"], approved=True)
        await asyncio.sleep(0.2)


async def follow(seed, servers, query, variables, handle):
    """Subscribes anew, with `variables()`, whenever the socket breaks and now and then without cause."""
    rng = random.Random(seed)
    while True:
        client = rng.choice(servers).client()
        try:
            with suppress(*NETWORK_FAULTS):
                subscription = await client.subscribe(query, **variables())
                for _ in range(rng.randint(1, 300)):
                    frame = await subscription.frames.get()
                    if frame["type"] == "closed":
                        break
                    assert frame["type"] == "next" and "errors" not in frame["payload"], frame
                    await handle(*frame["payload"]["data"].values())
        finally:
            await client.close()
        await asyncio.sleep(0.2)


def follow_session(seed, servers, session_id, mirror, newest_answers):
    """Notes, for each reply, the number of the newest answer that it has shown."""

    async def handle(event):
        await mirror.apply(event, None)
        for message in mirror.messages:
            if message["role"] == "ASSISTANT" and (words := message["content"].split()):
                answer = int(words[0].partition(".")[0])
                assert words == [f"{answer}.{number}" for number in range(len(words))], "attempts were joined"
                newest_answers[message["id"]] = max(newest_answers[message["id"]], answer)

    return follow(seed, servers, EVENTS, lambda: {"id": session_id, "after": mirror.cursor}, handle)


def follow_replies(seed, servers, start, received):
    async def handle(event):
        received.append(event)

    def variables():
        return {"after": received[-1]["cursor"] if received else start}

    return follow(seed, servers, AGENT_MESSAGES, variables, handle)
