"""Following a long run costs what the run produces, and no more."""

import json
import random

from gql_server.storage.db.database import Database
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


async def buffers_read(server, monkeypatch, query):
    """By the second of two reads, since the first also reads the catalog."""
    statements, total = [], 0
    with monkeypatch.context() as patch:
        for name in ("fetch", "fetchval"):

            def noting(db, sql, *args, read=getattr(Database, name)):  # noqa: B008
                statements.append((sql, args))
                return read(db, sql, *args)

            patch.setattr(Database, name, noting)
        await server.data(query)
    async with server.backend.db.transaction() as tx:
        for sql, args in [statement for statement in statements if "FROM messages" in statement[0]]:
            for _ in range(2):
                [plan] = json.loads(await tx.fetchval(f"EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) {sql}", *args))
            total += plan["Plan"]["Shared Hit Blocks"] + plan["Plan"]["Shared Read Blocks"]
    return total


async def test_postgres_reads_a_streaming_replys_tool_results_only_if_they_are_selected(server, chat, monkeypatch):
    noise = random.Random(1)
    calls = [
        {"toolCall": {"toolCallId": f"{n}", "name": "read", "result": noise.randbytes(9_000).hex()}} for n in range(49)
    ]
    await chat.append("ASSISTANT", "So far", parts=calls, state="STREAMING")
    calls_with = "parts {{ ... on ToolCallPart {{ {} }} }}".format
    plain, text, status, result = [
        await buffers_read(server, monkeypatch, f"{{ messages {{ nodes {{ {selection} }} }} }}")
        for selection in ("id state", "content revision", calls_with("status"), calls_with("result"))
    ]
    assert 0 < plain <= text == status < 20 < 100 < result
    read = await server.data("{ messages { nodes { content parts { ... on ToolCallPart { status } } } } }")
    assert read["messages"]["nodes"] == [{"content": "So far", "parts": [*[{"status": "SUCCEEDED"}] * 49, {}]}]
