"""A store that loses an object, is slow or silent, or lacks a part of S3's API spoils no more than it must."""

import pytest
from aiohttp import web

from gql_server.base.errors import BucketFailed
from gql_server.catalog.files import storage
from gql_server.catalog.files.references import discard_files_of
from gql_server.testing.model import ToolCall
from gql_server.testing.postgres import sql
from gql_server.testing.waiting import eventually
from tests.support.bucket import Store, environment_for
from tests.support.conversation import Conversation
from tests.support.files import picture, upload_file
from tests.support.upkeep import metrics

BUCKET = {"uploads": {"bucket": "s3://files"}}


@pytest.fixture
async def store(monkeypatch):
    store = Store()
    runner = web.ServerRunner(web.Server(store.handle, handler_cancellation=True), shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    for name, value in environment_for(f"http://127.0.0.1:{runner.addresses[0][1]}").items():
        monkeypatch.setenv(name, value)
    yield store
    await runner.cleanup()


async def test_a_missing_object_is_a_note_to_the_model_until_it_is_back(store, start_server, model):
    chat = await Conversation.start(server := await start_server(BUCKET))
    ids = [await upload_file(server, "a.txt", b"Due in May."), await upload_file(server, "b.png", picture())]
    lost, store.objects = store.objects, {}
    model.reply(ToolCall("a_second_step", {}))
    await chat.ask("Read these.", fileIds=ids)
    assert [request.turns[0][1].count("content is missing") for request in model.requests] == [2, 2]
    assert store.reads == 2

    store.objects = lost
    await chat.ask("And now?")
    assert "Due in May." in model.requests[-1].turns[0][1]


async def test_a_silent_store_holds_up_no_turn(store, start_server, model, monkeypatch):
    monkeypatch.setattr(storage, "_SILENT_SECONDS", 1)
    chat = await Conversation.start(server := await start_server(BUCKET))
    store.silent_about.add(id := await upload_file(server, "a.txt", b"a"))
    await chat.ask("Read this.", fileIds=[id])
    assert "The store that holds files failed" in model.requests[0].turns[0][1]


async def test_a_purge_needs_no_bulk_delete_and_passes_over_what_fails(store, start_server, database_url, monkeypatch):
    monkeypatch.setattr(storage, "_SILENT_SECONDS", 1)
    await upload_file(await start_server(worker=False), "in-postgres.txt", b"a")
    server = await start_server(BUCKET, worker=False)
    stuck, gone, _ = [await upload_file(server, "a.txt", b"a") for _ in range(3)]
    store.silent_about.add(stuck)
    del store.objects[gone]
    await discard_files_of(server.backend.db, "default", "")
    with pytest.raises(BucketFailed):
        await server.backend.files.purge()
    assert (await sql(database_url, "SELECT id::text FROM files"), list(store.objects)) == ([(stuck,)], [stuck])


async def test_a_purge_in_a_mistyped_bucket_forgets_no_file(store, start_server, start_backend, database_url):
    await upload_file(await start_server(BUCKET, worker=False), "a.txt", b"a")
    backend = await start_backend({"uploads": {"bucket": "s3://mistyped"}})
    await discard_files_of(backend.db, "default", "")
    with pytest.raises(BucketFailed):
        await backend.files.purge()
    assert await sql(database_url, "SELECT count(*) FROM files") == [(1,)]


async def test_a_silent_store_holds_up_no_other_purge(store, start_server, database_url):
    server = await start_server(BUCKET | {"retention": {"interval_seconds": 0.05, "request_days": 1e-9}})
    store.silent_about.add(await upload_file(server, "a.txt", b"a"))
    await discard_files_of(server.backend.db, "default", "")

    async def hangs():
        return (await metrics(server))["gql_upkeep_busy_seconds purge_files"] > 0.3

    await eventually(hangs)
    await (await Conversation.start(server)).ask("Hi")
    await eventually(lambda: sql(database_url, "SELECT WHERE NOT EXISTS (SELECT FROM model_requests)"))
    assert await hangs()


@pytest.mark.slow
async def test_a_download_may_take_longer_than_the_clients_own_limit_of_30_seconds(store, start_server):
    server = await start_server(BUCKET)
    id = await upload_file(server, "a.txt", b"x" * 32)
    url = (await server.data("query($id: ID!) { node(id: $id) { ... on File { url } } }", id=id))["node"]["url"]
    store.seconds_per_byte = 1
    assert ((await server.http.get(url, timeout=60)).content, store.reads) == (b"x" * 32, 1)
