import asyncio
import tomllib
from pathlib import Path

import pytest

from gql_server.base.scope import Scope
from gql_server.conversations.deletion import retention
from gql_server.conversations.sessions.change import change_session
from gql_server.storage.feed import purging
from gql_server.testing.model import Gate, ToolCall
from gql_server.testing.waiting import eventually
from tests.support.callers import new_key
from tests.support.conversation import Conversation, reply_to, run_when, send
from tests.support.transfer import download, jsonl, upload
from tests.support.upkeep import purge
from tests.support.world import create

SESSION_EVENTS = """subscription($id: ID!, $after: String) { sessionEvents(sessionId: $id, after: $after) {
    __typename cursor ... on MessageChanged { message { content state } } ... on MessageDeleted { messageId }
} }"""
FEED = "query($after: String) { agentMessages(after: $after) { events { message { content } } } }"
TIMES = {
    "sessions": "created_at updated_at active_at",
    "messages": "created_at placed_at",
    "runs": "created_at started_at finished_at",
    "events": "created_at",
    "deltas": "created_at",
}
TABLES = [*TIMES, "parts", "interrupts"]


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(retention, "BATCH", 4)
    monkeypatch.setattr(purging, "EVENT_BATCH", 3)
    monkeypatch.setattr(purging, "DELTA_BATCH", 2)


@pytest.fixture
async def server(start_server):
    """Has the manual's example, and purges only when a test says so."""
    page = (Path(__file__).parents[2] / "docs/retention.md").read_text()
    example = tomllib.loads(page.partition("```toml")[2].partition("```")[0])
    return await start_server({"retention": example["retention"] | {"interval_seconds": 3600}})


async def pass_days(server, days):
    async with server.backend.db.transaction() as tx:
        await tx.fetch("SELECT number_events_since(id, '-infinity', true) FROM tenants")
        for table, columns in TIMES.items():
            shifts = ", ".join(f"{column} = {column} - $1 * interval '1 day'" for column in columns.split())
            await tx.fetch(f"UPDATE {table} SET {shifts}", days)


async def row_counts(server):
    return {table: await server.backend.db.fetchval(f"SELECT count(*) FROM {table}") for table in TABLES}


async def cursors(server, id):
    data = await server.data("query($id: ID!) { session(id: $id) { eventCursor } agentMessageCursor }", id=id)
    return data["session"]["eventCursor"], data["agentMessageCursor"]


async def feed_after(server, cursor):
    events = (await server.data(FEED, after=cursor))["agentMessages"]["events"]
    return [event["message"]["content"] for event in events]


def completes(content):
    return lambda event: event.get("message") == {"content": content, "state": "COMPLETE"}


async def test_a_resume_inside_the_window_is_unbroken_and_an_older_one_expires(server):
    id = await create(server, "createSession", "session")
    too_old = await cursors(server, id)
    await reply_to(server, "one", sessionId=id)
    last_purged = await cursors(server, id)
    await pass_days(server, 2)
    await reply_to(server, "two", sessionId=id)
    await pass_days(server, 6)
    await purge(server.backend)

    assert await (await server.subscribe(SESSION_EVENTS, id=id, after=too_old[0])).error_code() == "CURSOR_EXPIRED"
    assert await server.error_code(FEED, after=too_old[1]) == "CURSOR_EXPIRED"
    resumed = await server.subscribe(SESSION_EVENTS, id=id, after=last_purged[0])
    assert any(map(completes("two"), await resumed.until(completes("Reply to: two"))))
    assert await feed_after(server, last_purged[1]) == ["Reply to: two"]
    assert await Conversation(server, id).contents() == ["one", "Reply to: one", "two", "Reply to: two"]


async def test_an_idle_sessions_cursor_never_expires_and_messages_stay_by_default(start_server):
    server = await start_server({"retention": {"interval_seconds": 0.02}})
    id = await create(server, "createSession", "session")
    await reply_to(server, "one", sessionId=id)
    cursor, _ = await cursors(server, id)
    await reply_to(server, "elsewhere")
    await pass_days(server, 1000)

    async def worker_has_purged():
        counts = await row_counts(server)
        return counts["events"] == counts["deltas"] == 0

    await eventually(worker_has_purged)
    await reply_to(server, "two", sessionId=id)
    resumed = await server.subscribe(SESSION_EVENTS, id=id, after=cursor)
    assert any(map(completes("two"), await resumed.until(completes("Reply to: two"))))
    assert len(await Conversation(server, id).contents()) == 4


async def test_deltas_stay_until_their_text_is_stored_and_they_are_old(server, model):
    model.reply("a", 0.06, "b", 0.06, "c", gate := Gate(), "d")
    id = await create(server, "createSession", "session")
    live = await server.subscribe(SESSION_EVENTS, id=id)
    _, run = await send(server, "go", sessionId=id)
    mid_stream = (await live.until(lambda event: event["__typename"] == "MessageDelta"))[-1]["cursor"]

    async def has_streamed():
        return await Conversation(server, id).contents() == ["go", "abc"]

    await eventually(has_streamed)
    await pass_days(server, 1)
    await purge(server.backend)
    assert await has_streamed()

    gate.release()
    await run_when(server, run, "COMPLETED")
    model.reply("e", 0.06, "f", 0.06, "g")
    await reply_to(server, "young")
    young = "SELECT count(*) FROM deltas WHERE created_at > now() - interval '1 hour'"
    kept = await server.backend.db.fetchval(young)
    await purge(server.backend)
    assert (await row_counts(server))["deltas"] == kept > 0
    await (await server.subscribe(SESSION_EVENTS, id=id, after=mid_stream)).until(completes("abcd"))


async def test_an_event_without_a_position_is_kept(server):
    await reply_to(server, "one")
    await pass_days(server, 8)
    await server.backend.db.fetch("UPDATE events SET tenant_id = 'never numbered', position = NULL")
    before = (await row_counts(server))["events"]
    await purge(server.backend)
    assert (await row_counts(server))["events"] == before > 0


async def test_a_locked_session_waits_for_the_next_round(server):
    busy, _ = [await create(server, "createSession", "session") for _ in range(2)]
    await pass_days(server, 31)
    async with change_session(server.backend, Scope.admin("default"), busy):
        await purge(server.backend)
        assert [id for (id,) in await server.backend.db.fetch("SELECT id FROM sessions")] == [busy]
    await purge(server.backend)
    assert [kind for (kind,) in await server.backend.db.fetch("SELECT kind FROM events")] == ["SESSION_DELETED"] * 2


async def test_a_long_lived_session_loses_its_start_and_goes_on(server, model):
    id = await create(server, "createSession", "session")
    await create(server, "appendMessage", "message", sessionId=id, role="SYSTEM", content="rules")
    old = await create(server, "appendMessage", "message", sessionId=id, role="USER", content="old")
    await reply_to(server, "older", replacesId=old)
    await pass_days(server, 20)
    first = await create(server, "appendMessage", "message", sessionId=id, role="USER", content="first")
    await reply_to(server, "second", replacesId=first)
    await pass_days(server, 20)
    live = await server.subscribe(SESSION_EVENTS, id=id)
    await purge(server.backend)

    selection = "messageCount runs { totalCount } messages { nodes { content parent { content } alternativeCount } }"
    session = (await server.data(f"query($id: ID!) {{ session(id: $id) {{ {selection} }} }}", id=id))["session"]
    assert (session["messageCount"], session["runs"]["totalCount"]) == (2, 1)
    assert session["messages"]["nodes"][0] == {"content": "second", "parent": None, "alternativeCount": 2}
    await server.data("mutation($id: ID!) { selectMessage(id: $id) { __typename } }", id=first)
    events = await live.until(lambda event: event["__typename"] == "TranscriptChanged")
    deleted = [event["messageId"] for event in events if "messageId" in event]
    assert (len(deleted), old in deleted) == (4, True)

    await reply_to(server, "third", sessionId=id)
    assert [message["content"] for message in model.requests[-1].messages] == ["first\n\nthird"]
    elsewhere = server.client((await new_key(server, tenant="other"))[1])
    assert (await upload(elsewhere, jsonl(*await download(server)))).counts == (1, 0, 0)


async def test_a_turn_under_way_keeps_what_it_needs(server, model):
    agent = await create(server, "createAgent", "agent", handle="a", name="A", model="lab:scripted", tools=["ask_user"])
    id = await create(server, "createSession", "session", agentIds=[agent])
    await reply_to(server, "done", sessionId=id)
    model.reply("Wait", ToolCall("ask_user", {"question": "Sure?"}))
    _, run = await send(server, "open", sessionId=id)
    await run_when(server, run, "INTERRUPTED")
    await pass_days(server, 31)
    await purge(server.backend)
    assert await Conversation(server, id).contents() == ["open", "Wait"]

    await server.data("mutation($id: ID!) { cancelRun(id: $id) { __typename } }", id=run)
    live = await server.subscribe(SESSION_EVENTS, id=id)
    await pass_days(server, 31)
    await purge(server.backend)
    assert (await live.next())["__typename"] == "SessionDeleted"
    assert await row_counts(server) == dict.fromkeys(TABLES, 0) | {"events": 1}


async def test_rows_stay_flat_under_steady_load_with_two_replicas_purging(server, start_backend):
    replica = await start_backend({"retention": {"message_days": 30}})
    lasting = await create(server, "createSession", "session")
    counts = []
    for week in range(7):
        await reply_to(server, f"week {week}", sessionId=lasting)
        await upload(server, jsonl(*[{"role": "user", "content": f"week {week}"}] * 9))
        await pass_days(server, 8)
        await asyncio.gather(purge(server.backend), purge(replica))
        for _ in range(2):
            await purge(replica)
        counts.append(await row_counts(server) | {"events": 0})
        assert await server.backend.db.fetchval("SELECT count(*) FROM events") < 25
    assert counts[4:] == [counts[4]] * 3
    assert (counts[4]["sessions"], counts[4]["messages"], counts[4]["runs"]) == (4, 33, 3)
