"""Turns that start or end at once share a commit, and each still has its own outcome."""

import asyncio
import uuid

import asyncpg
import pytest

from gql_server.base.errors import Conflict, NotFound, SessionBusy, Unavailable
from gql_server.base.scope import Scope
from gql_server.conversations.runs import turns
from gql_server.conversations.runs.turns import enqueue_message
from gql_server.conversations.sessions.change import change_session
from gql_server.conversations.sessions.inputs import Enqueue
from gql_server.storage.db.group_commit import commit_in_group
from gql_server.testing.model import Gate
from gql_server.testing.postgres import sql
from gql_server.testing.waiting import eventually
from tests.support.conversation import Conversation, create_agent, mutate, run_when

ADMIN = Scope.admin("default")
REFUSE_POISON = """
CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'poisoned'; END $$;
CREATE TRIGGER refuse BEFORE INSERT ON messages FOR EACH ROW WHEN (NEW.content = 'poison') EXECUTE FUNCTION refuse()"""


async def sessions_of(server, count):
    return [(await Conversation.start(server, owner="ada")).id for _ in range(count)]


def send(server, session, content="hi", scope=ADMIN, **more):
    return asyncio.create_task(
        enqueue_message(server.backend, scope, Enqueue(content=content, session_id=session, **more))
    )


async def outcomes(*sends):
    results = await asyncio.gather(*sends, return_exceptions=True)
    return [type(result) if isinstance(result, Exception) else result.message.content for result in results]


async def test_sends_share_a_commit_whatever_becomes_of_the_others(start_server, database_url):
    server = await start_server(worker=False)
    a, b, c, d, e, busy, locked = await sessions_of(server, 7)
    await send(server, busy, "first")
    id = str(uuid.uuid4())
    async with change_session(server.backend, ADMIN, locked):
        waiting = send(server, locked, "waits")
        assert await outcomes(
            send(server, a, "shared"),
            send(server, b, "shared", Scope("default", "ada"), id=id),
            send(server, c, "same id", id=id),
            send(server, a, "same session"),
            send(server, d, "not his", Scope("default", "bob")),
            send(server, busy, "refused", if_busy="REJECT"),
            send(server, e, "shared"),
        ) == ["shared", "shared", Conflict, "same session", NotFound, SessionBusy, "shared"]
        assert not waiting.done()
    await waiting
    commits = await sql(database_url, "SELECT content, count(*), count(DISTINCT xmin::text) FROM messages GROUP BY 1")
    assert sorted(map(tuple, commits)) == [("first", 1, 1), ("same session", 1, 1), ("shared", 3, 1), ("waits", 1, 1)]


async def test_a_row_that_is_refused_fails_only_its_own_send_and_keeps_no_slot(start_server, database_url):
    server = await start_server({"runs": {"concurrency": 2}})
    a, b, c = await sessions_of(server, 3)
    async with server.backend.db.transaction() as tx:
        await tx.connection.execute(REFUSE_POISON)
    sends = send(server, a, "poison"), send(server, b), send(server, c)
    assert await outcomes(*sends) == [asyncpg.RaiseError, "hi", "hi"]
    for sent in sends[1:]:
        assert (await run_when(server, sent.result().run.id, "COMPLETED"))["attempt"] == 1
    await eventually(lambda: server.worker._room() == 2)


async def test_a_send_that_is_given_up_harms_no_other(server):
    a, b = await sessions_of(server, 2)
    given_up, kept = send(server, a), send(server, b)
    await asyncio.sleep(0)
    given_up.cancel()
    await run_when(server, (await kept).run.id, "COMPLETED")
    assert await Conversation(server, a).contents() == []


@pytest.mark.parametrize(("slots", "taken_at_once"), [(5, 3), (2, 2)])
async def test_a_run_is_claimed_with_its_message_while_there_is_a_slot(start_server, model, slots, taken_at_once):
    server, gate = await start_server({"runs": {"concurrency": slots}}), Gate()
    model.script = lambda request: [gate, "ok"]
    sent = await asyncio.gather(*[send(server, session) for session in await sessions_of(server, 3)])
    assert {each.run.status for each in sent} == {"QUEUED"}
    # A claim of its own would have written a second event about the run.
    claimed = """SELECT count(*) FROM runs WHERE status = 'RUNNING'
    AND (SELECT count(*) FROM events WHERE subject_id = runs.id) = 1"""
    assert await server.backend.db.fetchval(claimed) == server.worker.active == taken_at_once
    gate.release()
    for each in sent:
        await run_when(server, each.run.id, "COMPLETED")


async def test_when_a_members_statement_fails_the_group_stores_nothing_and_each_tries_alone(backend):
    async def lock(tx, keys):
        return keys

    async def work(tx, statement):
        return await tx.fetch(statement) if statement else "alone"

    for failing in ("SELECT 1 / 0", "SELECT pg_terminate_backend(pg_backend_pid())"):
        statements = "INSERT INTO tenants (id) VALUES ('before')", failing, "SELECT"
        assert (
            await asyncio.gather(*(commit_in_group(backend.db, lock, each, work) for each in statements))
            == ["alone"] * 3
        )
    assert await backend.db.fetch("SELECT FROM tenants") == []


async def test_a_send_is_not_repeated_if_its_commit_may_have_been_made(start_server, monkeypatch):
    server = await start_server(worker=False)
    [session], execute = await sessions_of(server, 1), asyncpg.Connection.execute

    async def answers_late(connection, statement, *args, **options):
        result = await execute(connection, statement, *args, **options)
        if statement == "COMMIT":
            raise TimeoutError
        return result

    with monkeypatch.context() as patch:
        patch.setattr(asyncpg.Connection, "execute", answers_late)
        assert await outcomes(send(server, session)) == [Unavailable]
    assert await server.backend.db.fetchval("SELECT count(*) FROM messages") == 1


async def test_an_agent_that_is_deleted_while_a_send_commits_does_not_answer(start_server, model, monkeypatch):
    server, gate = await start_server({"runs": {"lease_seconds": 1}}), Gate()
    agent = await create_agent(server, "tutor")
    chat = await Conversation.start(server, agentIds=[agent])
    attach_files = turns.attach_files

    async def held_back(*args):
        await gate.hold()
        await attach_files(*args)

    monkeypatch.setattr(turns, "attach_files", held_back)
    sending = send(server, chat.id)
    await gate.reached()
    await mutate(server, "deleteAgent", agent)
    gate.release()
    await run_when(server, (await sending).run.id, "ABORTED")
    assert model.requests == []
