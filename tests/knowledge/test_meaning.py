import asyncio
import json
from contextlib import nullcontext

import asyncpg
import pytest

from gql_server.base.errors import StartupError
from gql_server.catalog.knowledge import embedders, indexing, vector_index
from gql_server.storage.db.migrate import migrate
from gql_server.testing.model import ToolCall
from gql_server.testing.postgres import sql
from gql_server.testing.waiting import eventually
from tests.support.conversation import reply_to
from tests.support.embeddings import MONEY_BACK, REFUNDS, SHIPPING, all_are, fill, found
from tests.support.pooler import transaction_pooler
from tests.support.servers import running_server
from tests.support.world import create


async def test_words_work_while_the_model_is_down_and_meaning_follows(start_server, embeddings, model):
    server = await start_server(embeddings.config(64))
    embeddings.status = 503
    base = await fill(server, SHIPPING, REFUNDS, "Error E-4711 means a jam.")
    assert (await found(server, base, "parcel"), await found(server, base, MONEY_BACK)) == ([SHIPPING], [])
    await all_are(server, base, "INDEXING")
    embeddings.status = 200
    await all_are(server, base, "READY")
    other = await fill(server, "Refunds elsewhere.")
    await all_are(server, other, "READY")
    assert (await found(server, base, MONEY_BACK))[0] == REFUNDS
    assert "Refunds elsewhere." not in await found(server, base, MONEY_BACK)
    assert (await found(server, base, "money card days E-4711"))[0] == "Error E-4711 means a jam."
    assert await found(server, base, " ") == []

    agent = await create(server, "createAgent", "agent", handle="a", name="A", model="lab:x", knowledgeBaseIds=[base])
    model.reply(ToolCall("search_knowledge", {"query": MONEY_BACK}))
    await reply_to(server, "Hello.", agentId=agent)
    assert json.loads(model.requests[1].messages[-1]["content"])[0]["text"] == REFUNDS


async def test_a_refusal_is_reported_and_a_restart_tries_again(start_server, embeddings):
    api = await start_server(embeddings.config(64), worker=False)
    embeddings.status = 401
    base = await fill(api, SHIPPING, REFUNDS)
    await start_server(embeddings.config(64))
    await all_are(api, base, "FAILED", "The embedding model answered 401 Unauthorized.")
    embeddings.status = 200
    await start_server(embeddings.config(64))
    await all_are(api, base, "READY")


async def test_a_change_of_model_embeds_anew(start_server, embeddings, make_settings):
    async with running_server(make_settings(embeddings.config(64))) as first:
        base = await fill(first, SHIPPING, REFUNDS)
        await all_are(first, base, "READY")
    api = await start_server(embeddings.config(96), worker=False)
    await all_are(api, base, "INDEXING")
    assert (await found(api, base, "parcel"), await found(api, base, MONEY_BACK)) == ([SHIPPING], [])
    await start_server(embeddings.config(96))
    await all_are(api, base, "READY")
    assert (await found(api, base, MONEY_BACK))[0] == REFUNDS


async def test_workers_with_different_models_settle_on_the_newer(start_server, embeddings, make_settings, monkeypatch):
    monkeypatch.setattr(indexing, "_POLL_SECONDS", 0.02)
    older = await start_server(embeddings.config(64))
    base = await fill(older, SHIPPING, REFUNDS)
    await all_are(older, base, "READY")
    async with running_server(make_settings(embeddings.config(96))) as newer:
        await all_are(newer, base, "READY")
        await start_server(embeddings.config(64))  # a restart of an older one changes nothing
        for number in range(5):  # each wakes every worker
            await create(older, "createDocument", "document", knowledgeBaseId=base, title="-", text=f"Note {number}")
            await all_are(newer, base, "READY")
        assert len(embeddings.inputs) == 2 + 2 + 5
    monkeypatch.setattr(indexing, "_UNSEEN_SECONDS", 1)
    await all_are(older, base, "READY")
    assert (await found(older, base, MONEY_BACK))[0] == REFUNDS
    assert await older.backend.db.fetchval("SELECT count(*) FROM jobs") == 0


@pytest.mark.parametrize(
    ("most", "refusal"),
    [
        (16_384, (400, "Too many tokens overall")),
        (512, (413, "too long")),
        (512, (500, "input is too large to process")),
    ],
)
async def test_what_passes_a_limit_in_tokens_is_split(start_server, embeddings, most, refusal):
    embeddings.refusal = lambda inputs: refusal if sum(map(len, inputs)) > most else None
    server = await start_server(embeddings.config(64))
    base = await fill(server, "字" * 1200 * 32 + "\n\n" + REFUNDS)
    await all_are(server, base, "READY")
    assert "".join(embeddings.inputs).count("字") == 1200 * 32
    assert (await found(server, base, MONEY_BACK))[0] == REFUNDS


async def test_a_model_that_refuses_everything_is_given_up_soon(start_server, embeddings):
    requests = []
    embeddings.refusal = lambda inputs: requests.append(inputs) or (400, "no such model")
    server = await start_server(embeddings.config(64))
    await all_are(
        server, await fill(server, "字" * 1200 * 32), "FAILED", "The embedding model answered 400 Bad Request."
    )
    assert len(requests) < 15


@pytest.mark.parametrize("status", [400, 403, 500])
async def test_a_refused_query_spoils_only_itself_and_an_outage_pauses_all(
    start_server, embeddings, monkeypatch, status
):
    monkeypatch.setattr(embedders, "_PAUSE_SECONDS", 1000)
    server = await start_server(embeddings.config(64))
    base = await fill(server, SHIPPING, REFUNDS)
    await all_are(server, base, "READY")
    embeddings.refusal = lambda inputs: (status, "not this") if "odd" in inputs[0] else None
    assert await found(server, base, "odd parcel") == [SHIPPING]
    assert (await found(server, base, MONEY_BACK))[0] == REFUNDS
    embeddings.status = 503
    assert await found(server, base, MONEY_BACK) == []
    embeddings.status = 200
    assert await found(server, base, MONEY_BACK) == []


async def test_new_terms_cost_no_new_vectors(start_server, embeddings, monkeypatch):
    monkeypatch.setattr(indexing, "_POLL_SECONDS", 0.02)
    server = await start_server(embeddings.config(64))
    db, base = server.backend.db, await fill(server, f"# A\n{SHIPPING}\n# B\n{REFUNDS}")
    await all_are(server, base, "READY")
    async with db.transaction() as tx:
        await tx.fetch("UPDATE passages SET heading = 'cut in another way' WHERE heading = 'A'")
        await tx.fetch("UPDATE documents SET terms_version = 2, status = 'INDEXING'")
    await all_are(server, base, "READY")
    assert [SHIPPING in text for text in embeddings.inputs] == [True, False, True]
    assert REFUNDS in (await found(server, base, MONEY_BACK))[0]


async def test_a_model_that_cannot_work_stops_the_start(start_backend, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    for model, cause in [("anthropic:claude", "can't embed"), ("openai:small", "OPENAI_API_KEY")]:
        with pytest.raises(StartupError, match=cause):
            await start_backend({"knowledge": {"embedding_model": model}})


@pytest.mark.slow
async def test_a_real_model_finds_meaning_and_loses_no_code(start_server):
    knowledge = {"embedding_model": "onnx:Xenova/all-MiniLM-L6-v2", "query_seconds": 100}
    server = await start_server({"knowledge": knowledge})
    orders = [f"Order A-{number} is late." for number in range(4700, 4720)]
    short = ["ok thanks", "thanks a lot", "see you on Friday", "Friday is fine", "call Ann", "call Anna back"]
    base = await fill(server, SHIPPING, REFUNDS, *orders, *short)
    await all_are(server, base, "READY")
    assert REFUNDS in (await found(server, base, MONEY_BACK))[:2]
    assert (await found(server, base, "how do I get reimbursed"))[0] == REFUNDS
    for text in orders:
        assert (await found(server, base, f"where is {text.split()[1]}?"))[0] == text
    for text in short:
        assert (await found(server, base, text))[0] == text


@pytest.mark.slow
async def test_pgvector_indexes_a_large_base(pgvector_url, start_server, embeddings, monkeypatch):
    monkeypatch.setattr(vector_index, "SCANNED_PASSAGES", 100)
    monkeypatch.setattr(indexing, "_POLL_SECONDS", 0.1)
    server = await start_server(embeddings.config(64), database_url=pgvector_url)
    # The other base's passages are all nearer than most of this one's, and must not crowd them out.
    other = await fill(server, "".join(f"# Refunds {number}\ntext\n" for number in range(400)))
    base = await fill(server, REFUNDS, "".join(f"# Part {number}\ntext\n" for number in range(400)))
    await asyncio.gather(all_are(server, base, "READY"), all_are(server, other, "READY"))

    async def is_found_by_the_index():
        assert (await found(server, base, MONEY_BACK))[0] == REFUNDS
        scans = "SELECT idx_scan FROM pg_stat_user_indexes WHERE indexrelname = 'passage_vectors_nearest_64'"
        return await server.backend.db.fetchval(scans)

    await eventually(is_found_by_the_index)


@pytest.mark.slow
@pytest.mark.parametrize(("pooled", "timeout"), [(True, 0), (True, 1000), (False, 1000)])
async def test_the_index_is_built_once_and_leaves_a_shared_database_usable(
    pgvector_url, start_server, embeddings, monkeypatch, pooled, timeout
):
    monkeypatch.setattr(vector_index, "SCANNED_PASSAGES", 10)
    await sql(pgvector_url, "CREATE DATABASE shop TEMPLATE template0")
    url = pgvector_url.replace("/postgres?", "/shop?")
    await sql(url, "CREATE TABLE orders (id integer)")
    await migrate(url)
    server = await start_server(embeddings.config(64), database_url=url)
    await all_are(server, await fill(server, "".join(f"# Part {number}\ntext\n" for number in range(20))), "READY")
    # Each build is counted, and takes longer than the limit.
    await sql(url, "CREATE SEQUENCE builds")
    await sql(
        url,
        f"""CREATE FUNCTION slow() RETURNS event_trigger LANGUAGE plpgsql
        AS $$ BEGIN PERFORM nextval('public.builds'), pg_sleep({timeout * 1.5 / 1000}); END $$""",
    )
    await sql(
        url, "CREATE EVENT TRIGGER slow ON ddl_command_start WHEN TAG IN ('CREATE INDEX') EXECUTE FUNCTION slow()"
    )
    await sql(url, f"ALTER DATABASE shop SET statement_timeout = {timeout}")

    async with transaction_pooler(url, pool_size=6) if pooled else nullcontext(url) as build_url:
        for _ in range(2):
            builds = (vector_index.index_vectors(server.backend.db, build_url, "vectors:64") for _ in range(2))
            await asyncio.gather(*builds)
        apps = [await asyncpg.connect(build_url, statement_cache_size=0) for _ in range(6)]
        for app in apps:  # together they hold every connection of the pooler
            await app.execute("BEGIN; SELECT '[1]'::vector FROM orders")
            assert await app.fetchval("SHOW statement_timeout") == ("1s" if timeout else "0")
            holders = "SELECT application_name FROM pg_locks JOIN pg_stat_activity USING (pid)"
            held = await app.fetch(f"{holders} WHERE locktype = 'advisory' AND mode = 'ExclusiveLock'")
            assert [name for (name,) in held] == ["gql-server worker"]
        await asyncio.gather(*(app.close() for app in apps))
    built = """SELECT indisvalid, last_value FROM pg_index, builds
    WHERE indexrelid = 'gql_server.passage_vectors_nearest_64'::regclass"""
    assert [tuple(row) for row in await sql(url, built)] == [(True, 1)]
