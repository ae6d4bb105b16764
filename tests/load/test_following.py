"""Following a long run costs what the run produces, and no more."""

import json
import random

from gql_server.conversations.sessions.messages import narrow_messages
from gql_server.testing.model import Reasoning, ToolCall
from tests.support.conversation import Conversation, create_agent

PART = """{ id ... on TextPart { text } ... on ReasoningPart { text } ... on ToolCallPart { arguments status } }"""
EVENTS = f"""subscription($id: ID!, $parts: Boolean!) {{ sessionEvents(sessionId: $id, partEvents: $parts) {{
  __typename
  ... on MessageChanged {{ message {{ id role state revision parts {PART} }} }}
  ... on PartChanged {{ messageId revision part {PART} }}
  ... on MessageDelta {{ messageId revision partId text }}
}} }}"""
STEPS = 12


async def follow(events):
    """Applies events by the schema's rules. Gives the reply as built, the stored one, and the events."""
    held, seen = None, []
    while True:
        event = await events.next()
        if (message := event.get("message")) and message["role"] == "ASSISTANT":
            if message["state"] == "COMPLETE":
                return held, message, seen
            held = message
        elif held and event.get("revision", 0) > held["revision"]:
            assert event["revision"] == held["revision"] + 1
            held["revision"] += 1
            parts = {part["id"]: part for part in held["parts"]}
            if part := event.get("part"):
                held["parts"] = list((parts | {part["id"]: dict(part)}).values())
            else:
                parts[event["partId"]]["text"] += event["text"]
        seen.append(json.dumps(event))


async def test_part_events_rebuild_the_reply_from_a_fraction_of_the_bytes(server, model):
    chat = await Conversation.start(server, agentIds=[await create_agent(server, "busy", tools=["list_files"])])
    by_part, by_message = [await server.subscribe(EVENTS, id=chat.id, parts=parts) for parts in (True, False)]
    for step in range(STEPS):
        calls = [ToolCall("list_files", {"path": name * 2_000}) for name in "ab"]
        model.reply(Reasoning("Hm"), f"Step {step}", 0.06, ", and on.", *calls)
    model.reply("Done.")
    await chat.ask("work")

    built, stored, seen = await follow(by_part)
    assert built["parts"][: 4 * STEPS] == stored["parts"][: 4 * STEPS]
    assert sum('"PartChanged"' in event for event in seen) > 4 * STEPS
    assert sum(map(len, seen)) < 8 * len(json.dumps(stored))
    *_, seen_by_old = await follow(by_message)
    assert not any('"PartChanged"' in event for event in seen_by_old)
    assert sum(map(len, seen_by_old)) > 2 * sum(map(len, seen))


async def buffers_read(db, columns):
    """By the second of two reads, since the first also reads the catalog."""
    async with db.transaction() as tx:
        for _ in range(2):
            [plan] = json.loads(
                await tx.fetchval(f"EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) SELECT {columns} FROM messages")
            )
    return plan["Plan"]["Shared Hit Blocks"] + plan["Plan"]["Shared Read Blocks"]


async def test_postgres_reads_a_streaming_replys_tool_results_only_if_they_are_selected(server, chat):
    noise = random.Random(1)
    calls = [
        {"toolCall": {"toolCallId": f"{n}", "name": "read", "result": noise.randbytes(9_000).hex()}} for n in range(49)
    ]
    await chat.append("ASSISTANT", "So far", parts=calls, state="STREAMING")
    reads = {}
    for selection in ("id state", "content revision", "parts status text", "parts result"):
        reads[selection] = await buffers_read(server.backend.db, narrow_messages(frozenset(selection.split()))[0])
    assert (
        reads["id state"] <= reads["content revision"] == reads["parts status text"] < 20 < 100 < reads["parts result"]
    )
    read = await server.data("{ messages { nodes { content parts { ... on ToolCallPart { status } } } } }")
    assert read["messages"]["nodes"] == [{"content": "So far", "parts": [*[{"status": "SUCCEEDED"}] * 49, {}]}]
