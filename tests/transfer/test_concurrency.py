import asyncio
import uuid

import httpx2
import pytest

from gql_server.base.config import Config
from gql_server.conversations.transfer.limiter import TransferLimiter
from gql_server.conversations.transfer.writer import SessionWriter
from gql_server.testing.waiting import eventually
from tests.support.callers import new_key
from tests.support.transfer import NDJSON, download, jsonl, upload

HELLO = {"messages": [{"role": "user", "content": "Hello"}]}
WAITING = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"


@pytest.mark.parametrize(
    "call",
    [
        'enqueueMessage(input: {id: $id, sessionId: $session, content: "Mine"})',
        'appendMessage(input: {id: $id, sessionId: $session, role: USER, content: "Mine"})',
    ],
)
async def test_a_client_cannot_overwrite_a_message_that_is_being_imported(server, monkeypatch, call):
    await upload(server, jsonl(HELLO))
    session, message, end = await download(server)
    session["id"], message["id"] = str(uuid.uuid4()), str(uuid.uuid4())
    user = server.client((await new_key(server, "USER", "eve"))[1])
    own = (await user.data("mutation { createSession(input: {}) { session { id } } }"))["createSession"]["session"]
    written, may_commit, finish = asyncio.Event(), asyncio.Event(), SessionWriter.finish

    async def finish_late(writer):
        await finish(writer)
        written.set()
        await may_commit.wait()

    monkeypatch.setattr(SessionWriter, "finish", finish_late)
    async with asyncio.TaskGroup() as tasks:
        report = tasks.create_task(upload(server, jsonl(session, message, end)))
        await written.wait()
        mutation = f"mutation($id: ID!, $session: ID!) {{ {call} {{ __typename }} }}"
        code = tasks.create_task(user.error_code(mutation, id=message["id"], session=own["id"]))
        await eventually(lambda: server.backend.db.fetchval(WAITING))
        may_commit.set()
    assert (code.result(), report.result().counts) == ("CONFLICT", (1, 0, 0))
    assert await download(server, session=session["id"], format="openai") == [HELLO]


async def test_waiting_transfers_leave_the_pool_to_others(start_server):
    server = await start_server({"database": {"size": 4}, "limits": {"transfers_per_caller": 5}}, worker=False)
    await upload(server, jsonl(HELLO), owner="ada")
    ada = server.client((await new_key(server, "USER", "ada"))[1])
    async with server.backend.db.transaction() as tx:
        await tx.fetch("LOCK parts")
        exports = [asyncio.create_task(ada.http.get("/export")) for _ in range(6)]
        [refused], _ = await asyncio.wait(exports, return_when=asyncio.FIRST_COMPLETED)
        assert refused.result().status_code == 429
        assert "limits.transfers_per_caller" in refused.result().text
        importing = asyncio.create_task(server.http.post("/import", content=jsonl(HELLO), headers=NDJSON))
        assert await eventually(lambda: server.backend.db.fetchval(WAITING)) == 1
        assert await server.data("{ sessions { totalCount } }") == {"sessions": {"totalCount": 1}}
    assert sorted(response.status_code for response in await asyncio.gather(*exports)) == [200] * 5 + [429]
    assert '"imported":1' in (await importing).text
    assert len(await download(ada)) == 3


async def test_one_callers_transfers_leave_a_connection_to_another_callers():
    admission, working = TransferLimiter(Config()), []

    async def work(identity):
        with admission.admit(identity) as turn:
            async with turn():
                working.append(identity)
                await asyncio.Event().wait()

    tasks = [asyncio.create_task(work(identity)) for identity in ("ada", "ada", "bob", "eve")]
    await asyncio.sleep(0)
    assert working == ["ada", "bob"]
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)


async def test_an_export_ends_with_its_key(server):
    await upload(server, jsonl(HELLO, HELLO), owner="ada")
    key_id, secret = await new_key(server, "USER", "ada")
    async with server.backend.db.transaction() as tx:
        await tx.fetch("LOCK parts")
        export = asyncio.create_task(server.client(secret).http.get("/export"))
        await eventually(lambda: server.backend.db.fetchval(WAITING))
        await server.data("mutation($id: ID!) { revokeApiKey(id: $id) { __typename } }", id=key_id)
    with pytest.raises(httpx2.RemoteProtocolError):
        await export


async def test_an_export_that_is_abandoned_gives_everything_back(start_server, caplog):
    server = await start_server({"limits": {"transfers_per_caller": 1}})
    await upload(server, jsonl(HELLO))
    async with server.backend.db.transaction() as tx:
        await tx.fetch("LOCK parts")
        async with server.http.stream("GET", "/export"):
            await eventually(lambda: server.backend.db.fetchval(WAITING))

        async def none_waits():
            return await server.backend.db.fetchval(WAITING) == 0

        await eventually(none_waits)
    assert len(await eventually(lambda: download(server))) == 3
    assert (await upload(server, jsonl(HELLO), owner="ada")).counts == (1, 0, 0)
    assert not [record.message for record in caplog.records if record.levelname == "ERROR"]
