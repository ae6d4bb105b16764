"""Random operations from two clients on a session whose agents are at work."""

import asyncio
import random

import pytest

from gql_server.testing.model import Drop, HttpError, ToolCall
from gql_server.testing.waiting import eventually
from tests.support.conversation import Conversation, Mirror, attempt, create_agent

QUESTION = ToolCall("ask_user", {"question": "?"})
ANSWERS = [
    ["a", 0.02, "b", 0.02, "c"],
    ["x"],
    [HttpError(400)],
    ["half", 0.02, Drop()],
    ["[@ann: x] [@lead: y]"],
    ["t", QUESTION],
    [ToolCall("kid", {"task": "t"}), ToolCall("kid", {"task": "u"}), QUESTION],
]

LOOSE_ENDS = """
SELECT waiting_runs, head_run_id,
    message_count - (SELECT count(*) FROM messages WHERE selected AND NOT deleted) AS miscounted,
    (SELECT count(*) FROM messages WHERE state IN ('QUEUED', 'STREAMING')) AS open_messages,
    (SELECT count(*) FROM parts WHERE status IN ('RUNNING', 'AWAITING_INPUT')) AS open_calls,
    (SELECT count(*) FROM interrupts WHERE status = 'PENDING') AS pending_interrupts,
    (SELECT count(*) FROM runs WHERE NOT chain_finished OR error_code = 'INTERNAL') AS bad_runs,
    (SELECT count(*) FROM runs JOIN messages ON messages.id = reply_id
     WHERE runs.parent_id IS NULL AND dropped = selected) AS wrongly_dropped
FROM sessions
"""


async def act(rng, chat, db):
    async def recent(rows):
        found = await db.fetch(f"SELECT id FROM {rows} ORDER BY created_at DESC LIMIT 4")
        return rng.choice(found)[0] if found else chat.id

    async def by_id(name, rows):
        return await attempt(chat.client, name, await recent(rows))

    async def enqueue(**input):
        policy = rng.choice(["QUEUE", "REJECT", "INTERRUPT"])
        return await attempt(chat.client, "enqueueMessage", sessionId=chat.id, content="m", ifBusy=policy, **input)

    async def replace():
        return await enqueue(replacesId=await recent("messages WHERE role = 'USER' AND NOT in_subrun"))

    async def answer():
        id = await recent("interrupts WHERE status = 'PENDING'")
        return await attempt(chat.client, "resolveInterrupt", id=id, response="yes")

    moves = [
        *(enqueue, replace, answer, answer, answer),
        lambda: by_id("cancelRun", "runs"),
        lambda: by_id("retryRun", "runs WHERE parent_id IS NULL"),
        lambda: by_id("regenerateMessage", "messages WHERE role = 'ASSISTANT' AND NOT in_subrun"),
        lambda: by_id(rng.choice(["selectMessage", "rewindSession"]), "messages WHERE NOT in_subrun"),
        lambda: by_id("deleteMessage", "messages"),
        lambda: attempt(chat.client, "appendMessage", sessionId=chat.id, role="USER", content="note"),
    ]
    for _ in range(120):
        assert await rng.choice(moves)() not in ("INTERNAL", "UNAVAILABLE")
        await asyncio.sleep(rng.uniform(0, 0.03))


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.slow
async def test_no_loose_end_is_left(server, model, seed):
    rng, db = random.Random(seed), server.backend.db
    model.script = lambda _: rng.choice(ANSWERS)
    kid = await create_agent(server, "kid", tools=["ask_user"])
    agents = [await create_agent(server, handle, tools=["ask_user"], subagentIds=[kid]) for handle in ("lead", "ann")]
    chat = await Conversation.start(server, agentIds=agents)
    mirror, events = Mirror(await chat.state()), await chat.events()
    await asyncio.gather(act(rng, chat, db), act(rng, chat, db))
    model.script = lambda _: ["end"]

    async def all_finished():
        for interrupt in (await chat.state())["pendingInterrupts"]:
            await attempt(server, "cancelInterrupt", interrupt["id"])
        return not await db.fetch("SELECT FROM runs WHERE finished_at IS NULL")

    await eventually(all_finished)
    [loose_ends] = await db.fetch(LOOSE_ENDS)
    assert not any(loose_ends.values()), loose_ends
    state = await chat.state()
    await mirror.follow(events, chat, state["eventCursor"])
    mirror.assert_equals(state)
