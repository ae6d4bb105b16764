import pytest

from gql_server.base.scope import Scope
from gql_server.catalog.agents.store import ensure_tenant
from gql_server.conversations.runs.turns import enqueue_message
from gql_server.conversations.sessions.inputs import Enqueue
from gql_server.testing.model import Gate, HttpError
from gql_server.testing.waiting import eventually
from tests.support.conversation import Conversation, create_agent, run_when


async def running(server):
    return (await server.data("{ runs(status: RUNNING) { totalCount } }"))["runs"]["totalCount"]


async def test_concurrency_is_bounded_per_worker(start_server, model):
    server = await start_server({"runs": {"concurrency": 3}})
    gate, most = Gate(), []
    model.script = lambda _: most.append(server.worker.active) or [gate, "ok"]
    runs = [await (await Conversation.start(server)).send("hi") for _ in range(8)]
    await eventually(lambda: gate.arrivals == 3)
    assert await running(server) == 3
    gate.release()
    for id in runs:
        await run_when(server, id, "COMPLETED")
    assert max(most) == 3


async def test_a_full_provider_holds_up_no_other(start_server, model):
    server = await start_server({"providers": {"lab": model.provider | {"concurrency": 2}}})
    gate = Gate()
    model.script = lambda _: [gate, "ok"]
    runs = [await (await Conversation.start(server)).send("hi") for _ in range(5)]
    await (await Conversation.start(server)).ask("hi", agentId=await create_agent(server, "parrot", model="echo"))
    assert await running(server) == 2
    gate.release()
    for id in runs:
        await run_when(server, id, "COMPLETED")


async def test_a_backlog_does_not_starve_another_tenant(backend, start_server, model):
    for tenant, messages in (("big", 40), ("small", 2)):
        await ensure_tenant(backend.db, tenant, "lab:scripted")
        for _ in range(messages):
            await enqueue_message(backend, Scope.admin(tenant), Enqueue(content=tenant))
    await start_server({"runs": {"concurrency": 1}})
    await eventually(lambda: len(model.requests) >= 4)
    assert [request.last_user_text for request in model.requests[:4]] == ["big", "small", "big", "small"]


@pytest.mark.slow
async def test_many_tenants_in_backoff_hide_no_work(server, chat, model):
    model.script = lambda request: ["ok"] if request.last_user_text == "hi" else [HttpError(429, retry_after=600)]
    for tenant in map(str, range(205)):
        await ensure_tenant(server.backend.db, tenant, "lab:scripted")
        await enqueue_message(server.backend, Scope.admin(tenant), Enqueue(content="limited"))
    await eventually(lambda: server.worker.outcomes["RETRIED"] == 205)
    await chat.ask("hi")
