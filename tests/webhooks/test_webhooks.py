import asyncio
import base64
import json
import subprocess
from datetime import UTC, datetime
from pathlib import Path
from typing import get_args

import pytest
from aiohttp import web

from gql_server.base.config import Config, WebhookEvent
from gql_server.base.config_file import load_config
from gql_server.base.errors import StartupError
from gql_server.storage.webhooks.deliveries import delete_deliveries_of
from gql_server.storage.webhooks.sending import RETRY_SECONDS, webhook_jobs
from gql_server.testing.model import HttpError, ToolCall
from gql_server.testing.waiting import eventually
from tests.support.conversation import Conversation, create_agent, mutate, run_when
from tests.support.receiver import SECRET, Receiver
from tests.support.upkeep import purge

DELIVERIES = """query($status: DeliveryStatus) { webhookDeliveries(status: $status) {
  nodes { id webhook event status attempts error nextAttemptAt }
} }"""
REDELIVER = "mutation($id: ID!) { redeliverWebhook(id: $id) { delivery { status attempts error } } }"


@pytest.fixture
async def receiver(monkeypatch):
    monkeypatch.setenv("TEST_WEBHOOK_SECRET", SECRET)
    async with Receiver() as receiver:
        yield receiver


async def deliveries(server, status=None):
    return (await server.data(DELIVERIES, status=status))["webhookDeliveries"]["nodes"]


async def settled(server, status, count):
    async def check():
        found = await deliveries(server, status)
        assert len(found) == count
        return found

    return await eventually(check)


async def test_each_event_is_sent_once_with_its_ids_and_no_text(receiver, start_server, model):
    def script(request):
        if request.last_user_text == "secret failure":
            return [HttpError(400)]
        return ["secret reply"] if request.turns[-1][0] == "tool" else [ToolCall("ask_user", {"question": "secret?"})]

    model.script = script
    webhooks = {
        "all": receiver.webhook("all", *get_args(WebhookEvent)),
        "failures": receiver.webhook("failures", "run.failed", tenants=["default"]),
        "elsewhere": receiver.webhook("elsewhere", *get_args(WebhookEvent), tenants=["acme"]),
    }
    server = await start_server({"webhooks": webhooks})
    agent = await create_agent(server, "asker", tools=["ask_user"])
    chat = await Conversation.start(server, owner="ada", agentIds=[agent])
    run = (await chat.ask("secret question", "INTERRUPTED"))["id"]
    [interrupt] = (await chat.state())["pendingInterrupts"]
    await mutate(server, "resolveInterrupt", id=interrupt["id"], response="secret answer")
    reply = (await run_when(server, run, "COMPLETED"))["messages"]["nodes"][-1]["id"]
    failed = (await chat.ask("secret failure", "FAILED"))["id"]
    await mutate(server, "forkSession", messageId=reply)  # copies are no new replies

    listed = await settled(server, "DELIVERED", 6)
    assert await deliveries(server) == listed
    assert {delivery["id"] for delivery in listed} == {request.id for request in receiver.received}
    usual = {"tenant": "default", "owner": "ada", "sessionId": chat.id, "runId": run}
    asked = usual | {"messageId": reply, "interruptId": interrupt["id"]}
    assert {request.event["type"]: request.event["data"] for request in receiver.at("all")} == {
        "interrupt.created": asked,
        "interrupt.resolved": asked,
        "message.completed": usual | {"messageId": reply},
        "run.completed": usual | {"messageId": reply},
        "run.failed": usual | {"runId": failed},
    }
    [failure] = receiver.at("failures")
    assert list(failure.event) == ["type", "timestamp", "data"]
    assert abs((datetime.now(UTC) - datetime.fromisoformat(failure.event["timestamp"])).total_seconds()) < 120

    for owner, left in [("bob", 6), ("ada", 0)]:
        await delete_deliveries_of(server.backend.db, "default", owner)
        assert len(await deliveries(server)) == left


async def test_without_webhooks_a_turn_writes_no_job(chat, server):
    await chat.ask("hello")
    assert await server.backend.db.fetchval("SELECT pg_relation_size('jobs')") == 0


@pytest.mark.slow
async def test_the_reference_library_accepts_either_secret_of_a_rotation(receiver, start_server, monkeypatch):
    new, wrong = ("whsec_" + base64.b64encode(letter * 32).decode() for letter in (b"n", b"w"))
    monkeypatch.setenv("TEST_WEBHOOK_SECRET", f"{new} {SECRET}\n")
    server = await start_server({"webhooks": {"app": receiver.webhook("app", "run.completed")}})
    await (await Conversation.start(server, owner="Zoë 🦉")).ask("hello")
    [request] = await receiver.wait_for("app", 1)
    cases = [(SECRET, request.body), (new, request.body), (wrong, request.body), (new, request.body + " ")]
    input = json.dumps([{"secret": secret, "headers": request.headers, "body": body} for secret, body in cases])

    def verify():
        options = {"cwd": Path(__file__).parent, "check": True, "stdout": subprocess.PIPE, "timeout": 100}
        subprocess.run(["npm", "ci", "--prefer-offline", "--no-audit", "--no-fund"], **options)
        return json.loads(subprocess.run(["node", "verify.mjs"], input=input.encode(), **options).stdout)

    assert await asyncio.to_thread(verify) == [True, True, False, False]


async def test_failures_are_retried_shown_and_redelivered_under_one_id(receiver, start_server):
    assert 20 < sum(RETRY_SECONDS) / 3600 < 28
    receiver.answers = {
        "moved": lambda: web.Response(status=307, headers={"Location": f"{receiver.url}/followed"}),
        "busy": lambda: web.Response(status=429, headers={"Retry-After": "7200"}),
        "silent": asyncio.Event().wait,
    }
    webhooks = {name: receiver.webhook(name, "run.completed") for name in ("moved", "busy")}
    webhooks["silent"] = receiver.webhook("silent", "run.completed", timeout_seconds=0.05)
    async with Receiver() as gone:
        webhooks["gone"] = gone.webhook("gone", "run.completed")
    server = await start_server({"webhooks": webhooks})
    db = server.backend.db
    await (await Conversation.start(server)).ask("hello")

    async def all_wait():
        found = {delivery["webhook"]: delivery for delivery in await deliveries(server, "PENDING")}
        return all(delivery["error"] and delivery["nextAttemptAt"] for delivery in found.values()) and found

    waiting = await eventually(all_wait)
    assert {name: delivery["error"] for name, delivery in waiting.items()} == {
        "moved": "The receiver answered HTTP 307. Redirects are not followed.",
        "busy": "The receiver answered HTTP 429.",
        "silent": "It did not finish within 0.05 seconds.",
        "gone": "The request failed: Connection refused.",
    }
    assert 7000 < (datetime.fromisoformat(waiting["busy"]["nextAttemptAt"]) - datetime.now(UTC)).total_seconds() <= 7200
    assert 'gql_webhook_backlog{webhook="busy"} 1.0' in (await server.http.get("/metrics")).text

    # The first retry comes by itself. The rest of the day is passed over.
    await receiver.wait_for("moved", 2)
    await eventually(all_wait)
    await db.fetch("UPDATE jobs SET attempts = $1, due_at = now() WHERE kind = 'webhook:moved'", len(RETRY_SECONDS))
    [failed] = await settled(server, "FAILED", 1)
    assert (failed["attempts"], failed["error"]) == (len(RETRY_SECONDS) + 1, waiting["moved"]["error"])

    del receiver.answers["moved"]
    again = (await server.data(REDELIVER, id=failed["id"]))["redeliverWebhook"]["delivery"]
    assert again == {"status": "PENDING", "attempts": 0, "error": None}
    await settled(server, "DELIVERED", 1)
    assert {(request.id, request.body) for request in receiver.at("moved")} == {
        (failed["id"], receiver.at("moved")[0].body)
    }
    assert (len(receiver.at("busy")), receiver.at("followed")) == (1, [])

    await db.fetch("UPDATE jobs SET kind = 'webhook:removed' WHERE kind = 'webhook:gone'")
    [refusal] = (await server.execute(REDELIVER, id=waiting["gone"]["id"]))["errors"]
    assert refusal["extensions"]["code"] == "CONFLICT"
    await purge(server.backend)
    assert len(await deliveries(server)) == 4
    await db.fetch("UPDATE jobs SET created_at = now() - interval '8 days'")

    async def purged():
        await purge(server.backend)
        return {delivery["webhook"] for delivery in await deliveries(server)} == {"busy", "silent"}

    await eventually(purged)


async def test_a_receiver_that_hangs_delays_no_run_and_no_other_webhook(receiver, start_server):
    receiver.answers["hung"] = asyncio.Event().wait
    webhooks = {
        name: receiver.webhook(name, "run.completed", concurrency=2, timeout_seconds=600) for name in ("hung", "well")
    }
    chat = await Conversation.start(await start_server({"webhooks": webhooks}))
    for _ in range(5):
        await chat.ask("hello")
    await receiver.wait_for("well", 5)
    assert len(await receiver.wait_for("hung", 2)) == 2


@pytest.mark.parametrize(
    "secret", ["", "whsec_c2hvcnQ=", "a password that is long, but not base64", f"{SECRET},{SECRET}"]
)
async def test_a_bad_secret_stops_the_start(receiver, monkeypatch, secret):
    monkeypatch.setenv("TEST_WEBHOOK_SECRET", secret)
    config = Config.model_validate({"webhooks": {"app": receiver.webhook("app", "run.failed")}})
    with pytest.raises(StartupError, match=r"webhooks\.app\.secret_env: set the variable TEST_WEBHOOK_SECRET"):
        async with webhook_jobs(config):
            pass


def test_an_unknown_event_is_refused_with_the_known_ones(tmp_path):
    path = tmp_path / "gql-server.toml"
    path.write_text('[webhooks.app]\nurl = "http://127.0.0.1/"\nsecret_env = "S"\nevents = ["run.done"]\ntenants = []')
    with pytest.raises(StartupError, match=r"app\.events\[0\]: must be .*'run\.completed'.*tenants: must not be empty"):
        load_config(path)


async def test_a_receiver_that_is_gone_is_not_tried_again(receiver, start_server):
    receiver.answers["gone"] = lambda: web.Response(status=410)
    server = await start_server({"webhooks": {"gone": receiver.webhook("gone", "run.completed")}})
    await (await Conversation.start(server)).ask("Hi")
    [delivery] = await settled(server, "FAILED", 1)
    assert (delivery["attempts"], "410" in delivery["error"]) == (1, True)
