import json
import logging

import asyncpg
import pytest

from gql_server.catalog.auth.keys import create_key
from gql_server.server.ops.logs import Formatter
from gql_server.testing.model import HttpError
from gql_server.testing.postgres import sql
from gql_server.testing.waiting import eventually
from tests.support.conversation import reply_to, run_when, send
from tests.support.upkeep import metrics


async def test_metrics_follow_the_queue_the_runs_and_the_subscribers(start_server, model):
    api = await start_server(worker=False)
    await api.subscribe("subscription { agentMessage { cursor } }")
    model.reply(HttpError(401))
    await send(api, "one")
    await send(api, "two")
    waiting = await metrics(api)
    assert (waiting["gql_queue_depth"], waiting["gql_subscribers"], waiting["gql_pool_max_connections"]) == (2, 1, 10)
    assert waiting["gql_queue_age_seconds"] > 0

    worker = await start_server()

    async def both_ended():
        now = await metrics(worker)
        return now["gql_run_outcomes_total completed"] == now["gql_run_outcomes_total failed"] == 1 and now

    assert (await eventually(both_ended))["gql_queue_depth"] == 0


async def test_with_auth_on_metrics_are_for_admins_of_the_default_tenant(start_server, server):
    closed = await start_server(require_auth=True)
    for tenant, role, status in [("default", "ADMIN", 200), ("default", "USER", 403), ("acme", "ADMIN", 403)]:
        _, secret = await create_key(server.backend.db, tenant, role, "ada", None)
        assert (await closed.client(secret).http.get("/metrics")).status_code == status
    statuses = [(await closed.http.get(path)).status_code for path in ("/metrics", "/healthz", "/readyz")]
    assert statuses == [401, 200, 200]


async def test_during_an_outage_the_process_is_alive_but_not_ready(start_server, private_postgres):
    server = await start_server(database_url=private_postgres.url)
    await private_postgres.stop()
    assert (await server.http.get("/healthz")).status_code == 200
    not_ready = await server.http.get("/readyz")
    assert (not_ready.status_code, not_ready.text) == (503, "the database does not answer\n")
    assert (await metrics(server))["gql_database_up"] == 0

    await private_postgres.start()

    async def is_ready():
        return (await server.http.get("/readyz")).is_success

    await eventually(is_ready)


async def test_json_logs_name_runs_and_sessions_and_hold_no_text_or_secret(spawn, model, database_url):
    provider = model.provider | {"api_key_env": "LAB_KEY"}
    server = await spawn(
        "serve", "--log-format", "json", config={"providers": {"lab": provider}}, env={"LAB_KEY": "k-7"}
    )
    assert await reply_to(server, "my diary") == "Reply to: my diary"
    model.reply(HttpError(400, "cannot answer 'my diary' with key k-7"))
    session_id, run_id = await send(server, "my diary")
    await run_when(server, run_id, "FAILED")
    # Postgres quotes the whole row when a constraint fails.
    await sql(database_url, "ALTER TABLE messages ADD CONSTRAINT broken CHECK (false) NOT VALID")
    enqueue = 'mutation { enqueueMessage(input: {content: "my diary"}) { run { id } } }'
    assert await server.error_code(enqueue) == "INTERNAL"
    assert await server.stop() == 0

    lines = [json.loads(line) for line in server.logs.splitlines()]
    assert any((line.get("run_id"), line.get("session_id")) == (run_id, session_id) for line in lines)
    assert any("CheckViolationError [23514] [broken]" in line.get("exception", "") for line in lines)
    assert "diary" not in server.logs
    assert "k-7" not in server.logs


def record_of(error, message="failed: %s"):
    return logging.LogRecord("gql_server", logging.ERROR, "", 0, message, (error,), (type(error), error, None))


@pytest.mark.parametrize("as_json", [True, False])
def test_exception_text_is_shown_only_on_request(as_json):
    error = ExceptionGroup("private", [ValueError("private")])
    error.__cause__ = asyncpg.UniqueViolationError("private")
    quiet = Formatter(as_json=as_json, exception_text=False).format(record_of(error))
    assert "private" not in quiet
    assert "ValueError" in quiet
    assert "UniqueViolationError [23505]" in quiet
    assert "ValueError: private" in Formatter(as_json=as_json, exception_text=True).format(record_of(error))


def test_a_message_cannot_forge_a_line():
    text = Formatter(as_json=False, exception_text=True).format(record_of(ValueError("x\n2030-01-01 INFO forged")))
    assert all(line.startswith(" ") for line in text.splitlines()[1:])
