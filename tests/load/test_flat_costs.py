"""A turn costs the same however much came before it."""

import json

import asyncpg

from gql_server.testing.model import Gate
from gql_server.testing.postgres import sql
from gql_server.testing.waiting import eventually
from tests.support.conversation import AGENT_MESSAGES, Conversation

PUBLISH = """INSERT INTO events (tenant_id, session_id, number, stamp, owner, kind, created_at, completes, published)
SELECT 'default', gen_random_uuid(), 1, 1, '', 'SESSION_CHANGED', now(), false, true FROM generate_series(1, $1)"""

ADD_TURNS = """WITH added AS (
    INSERT INTO messages (tenant_id, id, session_id, owner, role, state, created_at, content, revision, sequence,
        placed_at, selected, selection_rank, in_subrun, deleted, channel, is_team_message, metadata, announced,
        folded_through)
    SELECT 'default', gen_random_uuid(), $1, '', (ARRAY['ASSISTANT', 'USER'])[n % 2 + 1], 'COMPLETE', now(),
        repeat('word ', 20), 1, n, now(), true, 0, false, false, 'api', false, '{}', true, 0
    FROM generate_series(1, 2 * $2) n
) UPDATE sessions SET last_sequence = 2 * $2, message_count = 2 * $2 WHERE id = $1"""


async def test_numbering_stays_flat_while_a_snapshot_is_held(backend, database_url, stack):
    await backend.db.fetch("INSERT INTO tenants (id) VALUES ('default')")
    holder = await asyncpg.connect(database_url)
    stack.push_async_callback(holder.close)
    await holder.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT FROM pg_class")

    async def buffers_to_number(count):
        async with backend.db.transaction() as tx:
            await tx.fetch(PUBLISH, count)
            explain = "EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) SELECT number_events_since('default', now(), true)"
            [explained] = json.loads(await tx.fetchval(explain))
            assert await tx.fetchval("SELECT count(*) FROM events WHERE position IS NULL") == 0
        return explained["Plan"]["Shared Hit Blocks"] + explained["Plan"]["Shared Read Blocks"]

    await buffers_to_number(500)
    at_first = await buffers_to_number(5)
    await buffers_to_number(20_000)
    assert await buffers_to_number(5) < 2 * at_first


async def test_an_event_is_not_numbered_before_an_earlier_one_of_its_session(start_server, monkeypatch):
    dying, living = await start_server(worker=False), await start_server(worker=False)
    chat = await Conversation.start(dying)
    replies = await living.subscribe(AGENT_MESSAGES)
    monkeypatch.setattr(dying.backend.notifier, "publish", lambda *_: None)
    for number in range(3):
        await chat.append("ASSISTANT", f"unannounced {number}")
        await Conversation(living, chat.id).append("ASSISTANT", f"announced {number}")
    assert [(await replies.next())["message"]["content"] for _ in range(6)] == await chat.contents()


async def test_a_turn_takes_as_many_statements_after_5000_turns_as_after_50(server, model, database_url, monkeypatch):
    statements, execute = [], asyncpg.Connection._execute

    def counting(connection, statement, *args, **options):
        # The polls in the background touch none of these.
        if any(word in statement for word in ("INTO events", "messages", "summaries", "sessions.id", "admit_model")):
            statements.append(statement)
        return execute(connection, statement, *args, **options)

    async def statements_of_a_turn(chat):
        gate = Gate()
        model.script = lambda request: ["ok", gate]
        statements.clear()
        run = await chat.send("hi")
        await eventually(lambda: sql(database_url, "SELECT FROM runs WHERE id = $1 AND reply_id IS NOT NULL", run))
        gate.release()
        await eventually(lambda: server.worker.active == 0)
        return len(statements)

    async def fewest_statements_after(turns):
        """Of three turns, since a heartbeat or a purge may fall into one."""
        chat = await Conversation.start(server)
        await sql(database_url, ADD_TURNS, chat.id, turns)
        model.script = lambda request: ["ok"]
        await chat.ask("This turn writes the summary, if one is needed.")
        return min([await statements_of_a_turn(chat) for _ in range(3)])

    monkeypatch.setattr(asyncpg.Connection, "_execute", counting)
    assert await fewest_statements_after(5_000) == await fewest_statements_after(50) == 8
    assert len(await sql(database_url, "SELECT DISTINCT session_id FROM summaries")) == 1
