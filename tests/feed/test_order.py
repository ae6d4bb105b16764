import asyncio
import subprocess

import asyncpg

from gql_server.storage.feed.entries import Log, format_cursor, parse_cursor
from gql_server.testing.postgres import sql
from gql_server.testing.waiting import eventually
from tests.support.conversation import AGENT_MESSAGES, Conversation, create_agent, mutate

PAGE = """query($after: String, $first: Int) {
  agentMessages(after: $after, first: $first, roles: [USER, ASSISTANT]) { cursor hasMore events { cursor } }
}"""


async def take(subscription, count):
    return [await subscription.next() for _ in range(count)]


async def poll(server, after):
    events = []
    while True:
        page = (await server.data(PAGE, after=after, first=37))["agentMessages"]
        events, after = events + page["events"], page["cursor"]
        if not page["hasMore"]:
            return events


async def test_two_servers_and_eight_writers_give_every_subscriber_one_order(spawn):
    servers = await asyncio.gather(spawn("serve"), spawn("serve"))
    start = (await servers[0].data("{ agentMessageCursor }"))["agentMessageCursor"]
    roles = ["USER", "ASSISTANT"]
    live = [await server.subscribe(AGENT_MESSAGES, roles=roles) for server in servers * 2]

    async def write(number):
        chat = await Conversation.start(servers[number % 2])
        for turn in range(15):
            await chat.send(f"{number}.{turn} ".ljust(100_000 if turn % 5 == 0 else 10, "x"))
        return chat

    chats = await asyncio.gather(*map(write, range(8)))
    received = await asyncio.gather(*(take(subscription, 240) for subscription in live))
    received.append(await take(await servers[1].subscribe(AGENT_MESSAGES, roles=roles, after=start), 240))
    assert all(events == received[0] for events in received)
    assert [event["cursor"] for event in await poll(servers[0], start)] == [event["cursor"] for event in received[0]]
    delivered = [(event["message"]["id"], event["message"]["content"]) for event in received[0]]
    for chat in chats:
        stored = [(message["id"], message["content"]) for message in await chat.messages()]
        assert len(stored) == 30
        assert [message for message in delivered if message in stored] == stored


async def test_a_long_transaction_neither_stalls_the_feed_nor_is_skipped(server, chat, database_url):
    slow_chat = await Conversation.start(server)
    replies = await server.subscribe(AGENT_MESSAGES)
    blocker = await asyncpg.connect(database_url)
    try:
        # The slow writer has made its event by the time that its commit waits here.
        await blocker.execute(f"""
            CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql AS
            $$ BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END $$;
            CREATE CONSTRAINT TRIGGER hold AFTER INSERT ON events INITIALLY DEFERRED FOR EACH ROW
            WHEN (NEW.session_id = '{slow_chat.id}') EXECUTE FUNCTION hold();
            SELECT pg_advisory_lock(1)""")
        slow = asyncio.create_task(slow_chat.append("ASSISTANT", "began first"))
        await eventually(lambda: sql(database_url, "SELECT FROM pg_locks WHERE NOT granted"))
        await chat.append("ASSISTANT", "committed first")
        assert (await replies.next())["message"]["content"] == "committed first"
    finally:
        await blocker.close()
    await slow
    assert (await replies.next())["message"]["content"] == "began first"


async def test_the_sweep_covers_a_writer_that_died_after_its_commit(start_server, monkeypatch):
    writer, reader = await start_server(worker=False), await start_server(worker=False)
    chat = await Conversation.start(writer)
    replies, events = await reader.subscribe(AGENT_MESSAGES), await Conversation(reader, chat.id).events()
    monkeypatch.setattr(writer.backend.notifier, "publish", lambda *_: None)
    await chat.append("ASSISTANT", "unannounced")
    assert (await replies.next())["message"]["content"] == "unannounced"
    assert (await events.next())["message"]["content"] == "unannounced"


async def test_filters_agree_live_and_in_replay(server, chat):
    agent, other_chat = await create_agent(server, "tutor"), await Conversation.start(server)
    start = (await server.data("{ agentMessageCursor }"))["agentMessageCursor"]
    query = """subscription($after: String, $agent: ID, $session: ID) {
      agentMessage(after: $after, agentId: $agent, sessionId: $session, channel: "sms") { message { content } } }"""
    live = await server.subscribe(query, agent=agent, session=chat.id)
    await other_chat.append("ASSISTANT", "other session", agentId=agent, channel="sms")
    await chat.append("ASSISTANT", "other agent", channel="sms")
    await chat.append("ASSISTANT", "other channel", agentId=agent)
    await chat.append("USER", "other role", agentId=agent, channel="sms")
    await chat.append("ASSISTANT", "match", agentId=agent, channel="sms")
    for subscription in (live, await server.subscribe(query, agent=agent, session=chat.id, after=start)):
        assert (await subscription.next())["message"]["content"] == "match"


async def test_a_bad_cursor_is_an_error(server, chat):
    await chat.ask("hi")
    cursor, log = (await chat.state())["eventCursor"], Log("default", chat.id)
    place = parse_cursor(log, cursor)
    bad = [
        "nonsense",
        (await (await Conversation.start(server)).state())["eventCursor"],
        (await server.data("{ agentMessageCursor }"))["agentMessageCursor"],
        format_cursor(log, place._replace(number=place.number + 1)),
        format_cursor(log, place._replace(stamp=place.stamp + 1)),
    ]
    for after in bad:
        assert await (await chat.events(after)).error_code() == "CURSOR_INVALID", after
    assert await (await server.subscribe(AGENT_MESSAGES, after=cursor)).error_code() == "CURSOR_INVALID"


async def test_a_cursor_from_after_a_restored_backup_is_invalid(start_server, postgres, database_url, tmp_path):
    def run(program, *args):
        return asyncio.to_thread(subprocess.run, [postgres.bin_dir / program, *args], check=True)

    server = await start_server()
    chat = await Conversation.start(server)
    kept = (await chat.state())["eventCursor"]
    await run("pg_dump", "--format=custom", "--file", tmp_path / "backup", database_url)
    await chat.ask("lost")
    lost = (await chat.state())["eventCursor"]
    lost_in_feed = (await server.data("{ agentMessageCursor }"))["agentMessageCursor"]

    restored_url = await postgres.create_database("template0")
    await run("pg_restore", "--dbname", restored_url, tmp_path / "backup")
    restored = await start_server(database_url=restored_url)
    chat = Conversation(restored, chat.id)
    await chat.ask("new")
    await chat.ask("and more")
    assert await (await chat.events(lost)).error_code() == "CURSOR_INVALID"
    assert await (await restored.subscribe(AGENT_MESSAGES, after=lost_in_feed)).error_code() == "CURSOR_INVALID"
    assert (await (await chat.events(kept)).next())["message"]["content"] == "new"


async def test_live_session_and_the_session_list_follow_changes(server, chat):
    live = await server.subscribe(
        "subscription($id: ID!) { liveSession(id: $id) { status messages { nodes { content } } } }", id=chat.id
    )
    listed = await server.subscribe("subscription { sessionListEvents { sessionId session { messageCount } } }")
    assert await live.next() == {"status": "IDLE", "messages": {"nodes": []}}
    await chat.ask("hi")
    await live.until(lambda session: session["messages"]["nodes"][-1:] == [{"content": "Reply to: hi"}])
    await listed.until(lambda event: event["session"] == {"messageCount": 2})
    await mutate(server, "deleteSession", chat.id)
    await listed.until(lambda event: event == {"sessionId": chat.id, "session": None})
