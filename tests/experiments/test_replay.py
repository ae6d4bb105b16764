"""An experiment calls no tool that acts, and leaves no trace that a customer or staff could find."""

import pytest

from gql_server.base.errors import RunFailure
from gql_server.base.scope import Scope
from gql_server.catalog.agents.rows import AGENTS
from gql_server.conversations.runs.rows import RUNS
from gql_server.conversations.sessions.store import read_session
from gql_server.engine.experiments.replay import NOT_RECORDED
from gql_server.engine.tools.toolbox import ConfiguredToolbox
from gql_server.testing.model import Gate
from gql_server.testing.waiting import eventually
from tests.experiments.conftest import calling, script
from tests.experiments.tools import CALLS
from tests.support import world
from tests.support.callers import JWT_CONFIG, SECRET, token
from tests.support.conversation import create_agent, mutate, run_when
from tests.support.experiments import create_case, ended, only_result, reply_of, start
from tests.support.files import upload_file
from tests.support.places import places_with
from tests.support.receiver import ENV, Receiver
from tests.support.rollouts import error_of, save_draft
from tests.support.upkeep import purge

REFUND = ("refund", {"order": "A1"})
EVERYTHING = """{
  agentMessageCursor viewer { budget { tokensUsed } } memories { text } usage(groupBy: [MODEL]) { calls }
  sessions { nodes {
    id title status updatedAt eventCursor state needsStaff usage { inputTokens }
    messages { nodes { id content revision } } runs { nodes { id status } } pendingInterrupts { id }
  } }
  messages(search: "refund") { totalCount } runs { totalCount }
}"""
# An experiment's own tables, the audit log of the admin who starts it, and the ledger, which gains rows of no owner.
MAY_CHANGE = {"cases", "experiments", "experiment_results", "audit_entries", "provider_offers", "unbudgeted_days"}
LEDGER = {"model_calls", "usage_days"}


def sources(result):
    return [(call["name"], call["source"]) for call in result["replayed"]["calls"]]


async def rows_of_tenant(db):
    sql = """SELECT table_name FROM information_schema.tables
    JOIN information_schema.columns USING (table_schema, table_name)
    WHERE table_schema = current_schema() AND table_type = 'BASE TABLE' AND column_name = 'tenant_id'"""
    rows = {}
    for (table,) in await db.fetch(sql):
        own = "owner = 'ada'" if table in LEDGER else "kind <> 'experiment'" if table == "jobs" else "true"
        if table not in MAY_CHANGE:
            found = await db.fetch(f"SELECT t::text FROM {table} t WHERE tenant_id = 'default' AND {own} ORDER BY 1")
            rows[table] = [text for (text,) in found]
    return rows


async def test_a_recorded_call_is_answered_from_the_recording(open_shop):
    shop = await open_shop(tools=["refund"], instructions=calling(REFUND))
    await shop.chat.ask("Refund A1")
    await save_draft(shop.admin, shop.agent, instructions=calling(REFUND, ("refund", {"order": "B2"})))

    result = await only_result(shop.admin, shop.agent, recentTurns=5)

    assert CALLS == [("refund", "A1")]
    assert sources(result) == [("refund", "RECORDING"), ("refund", "NOT_RECORDED")]
    assert result["originalText"] == "refunded A1"
    assert result["text"].startswith("refunded A1 | ")
    assert NOT_RECORDED in result["text"]
    assert result["passed"] is None
    for reply in (result["original"], result["replayed"]):
        assert reply["tokens"] > 0
        assert reply["seconds"] > 0


async def test_nothing_acts_and_no_row_of_the_tenant_changes(open_shop, model, stack, monkeypatch, tmp_path):
    receiver = await stack.enter_async_context(Receiver())
    for name, value in ENV.items():
        monkeypatch.setenv(name, value)
    events = ["run.completed", "run.failed", "message.completed", "interrupt.created", "interrupt.resolved"]
    config = {"webhooks": {"app": receiver.webhook("app", *events)}, "runs": {"title_model": "lab:title"}}
    config["retention"] = {"interval_seconds": 3600}
    shop = await open_shop(config, tools=["refund"], instructions=calling(REFUND))
    admin, db = shop.admin, shop.admin.backend.db
    await world.mutate(admin, "setBudget", "__typename", owner="ada", tokens=1e6)
    await shop.chat.ask("Please refund this", fileIds=[await upload_file(shop.ada, "receipt.txt", b"Order A1")])
    page = {"name": "open_page", "description": "Opens a page."}
    await shop.chat.ask("And another refund", clientTools=[page])
    for handle, order in (("clerk", "C3"), ("mate", "D4")):
        other = await create_agent(admin, handle, tools=["refund"], instructions=calling(("refund", {"order": order})))
        if handle == "clerk":
            clerk = other
    await mutate(admin, "updateSession", id=shop.chat.id, agentIds=[shop.agent, other])
    calls = {
        "refund": {"order": "B2"},
        "slow_refund": {"order": "B2"},
        "ship": {"order": "B2"},
        "look_up": {"order": "B2"},
        "remember": {"text": "Likes tea"},
        "set_reminder": {"text": "Ping", "in_minutes": 5},
        "update_state": {"patch": [{"op": "add", "path": "/a", "value": 1}]},
        "ask_user": {"question": "Sure?"},
    }
    await save_draft(
        admin,
        shop.agent,
        tools=[*calls, "ask_for_human"],
        approvalTools=["refund"],
        staffApprovalTools=["ship"],
        subagentIds=[clerk],
        setupScripts=["touch"],
        cleanupScripts=["touch"],
        instructions=calling(*calls.items(), ("open_page", {}), ("clerk", {"task": "Go"}), ("ask_for_human", {})),
    )
    gate = Gate()

    def with_handoff(request):
        is_desks_last = request.body["model"] == "desk" and request.messages[-1]["role"] == "tool"
        return [gate, "[@mate: go on]"] if is_desks_last else script(request)

    async def is_quiet():
        waiting = (
            "SELECT FROM jobs WHERE status = 'PENDING' UNION SELECT FROM events WHERE published AND position IS NULL"
        )
        return not await db.fetch(waiting)

    async def seen():
        export = (await shop.ada.http.get("/export")).raise_for_status().text.splitlines()[1:]
        lists = await admin.data(
            "{ sessions { totalCount } runs { totalCount } schedules { totalCount } queueCounts { count } }"
        )
        return await shop.ada.data(EVERYTHING), export, lists, len(receiver.received), await rows_of_tenant(db)

    await eventually(is_quiet)
    model.script, made, before = with_handoff, list(CALLS), await seen()

    id = await start(admin, shop.agent, recentTurns=1)
    await gate.reached()
    assert await seen() == before
    gate.release()
    (result,) = (await ended(admin, id))["results"]

    assert await seen() == before
    assert made == CALLS
    assert not (tmp_path / "touched").exists()
    assert sources(result) == [
        *((name, "NOT_RECORDED") for name in [*calls, "open_page"]),
        ("clerk", None),
        ("ask_for_human", "NOT_RECORDED"),
        *[("refund", "NOT_RECORDED")] * 2,
    ]
    await purge(admin.backend)
    assert await places_with(db, "default\x1f") == set()


async def test_a_read_only_tool_runs_as_the_same_caller_where_that_is_allowed(open_shop):
    shop = await open_shop(tools=["look_up", "refund"])
    await shop.chat.ask("Where is A1?")
    await save_draft(shop.admin, shop.agent, instructions=calling(("look_up", {"order": "A1"}), REFUND))

    result = await only_result(shop.admin, shop.agent, recentTurns=1, allowsReadOnlyTools=True)

    assert sources(result) == [("look_up", "LIVE"), ("refund", "NOT_RECORDED")]
    assert CALLS == [("look_up", "A1", "default", "ada")]


async def test_a_denied_call_is_denied_again_and_no_approval_waits(open_shop):
    shop = await open_shop(tools=["refund"], approvalTools=["refund"], instructions=calling(REFUND))
    run = await shop.chat.ask("Refund A1", "INTERRUPTED")
    (interrupt,) = (await shop.chat.state())["pendingInterrupts"]
    await mutate(shop.ada, "resolveInterrupt", id=interrupt["id"], approved=False, response="Not that order")
    await run_when(shop.ada, run["id"], "COMPLETED")
    made = await world.mutate(shop.admin, "createCases", "cases { id }", agentId=shop.agent, source="DENIED_APPROVALS")

    result = await only_result(shop.admin, shop.agent, usesLiveVersion=True)

    assert [result["case"]] == made["cases"]
    assert sources(result) == [("refund", "RECORDING")]
    assert "Not that order" in result["text"]
    assert CALLS == []


async def test_the_model_is_shown_what_it_was_shown_then(open_shop, model):
    shop = await open_shop(instructions="Serve {{caller.owner}} of {{caller.tenant}}.")
    patch = "mutation($id: ID!, $patch: JSON!) { patchSessionState(id: $id, patch: $patch) { __typename } }"
    await shop.ada.data(patch, id=shop.chat.id, patch=[{"op": "add", "path": "/cart", "value": "tea"}])
    await shop.chat.ask("First", fileIds=[await upload_file(shop.ada, "receipt.txt", b"Order A1")])
    second = await shop.chat.ask("Second", modelContext={"page": "/cart"})
    then = model.requests[-1].messages
    await shop.ada.data(patch, id=shop.chat.id, patch=[{"op": "add", "path": "/cart", "value": "coffee"}])
    await shop.chat.ask("Third")
    await create_case(shop.admin, shop.agent, messageId=reply_of(second))

    await only_result(shop.admin, shop.agent, usesLiveVersion=True)

    assert model.requests[-1].messages == then
    assert all(text in str(then) for text in ("Serve ada of default.", "Order A1", "tea", "/cart"))


async def test_an_outside_agent_runs_only_where_that_is_allowed(open_shop):
    shop = await open_shop()
    await shop.chat.ask("Hi")
    await save_draft(shop.admin, shop.agent, model="outside")
    assert "allowsOutsideAgents" in await error_of(start(shop.admin, shop.agent, recentTurns=1))

    outsider = await create_agent(shop.admin, "outsider", model="outside")
    delegates = {"model": "lab:desk", "subagentIds": [outsider], "instructions": calling(("outsider", {"task": "Go"}))}
    await save_draft(shop.admin, shop.agent, **delegates)
    assert "does not allow" in (await only_result(shop.admin, shop.agent, recentTurns=1))["text"]
    assert CALLS == []

    assert (await only_result(shop.admin, shop.agent, recentTurns=1, allowsOutsideAgents=True))[
        "text"
    ] == "Done outside."
    assert CALLS == [("outsider", "default")]


async def test_a_worker_without_replay_gets_no_tool_in_a_sandbox(open_shop, model):
    shop = await open_shop(tools=["refund"])
    await shop.chat.ask("Hi")
    model.reply(gate := Gate(), "Hi")
    await start(shop.admin, shop.agent, recentTurns=1, usesLiveVersion=True)
    await gate.reached()
    backend = shop.admin.backend
    async with backend.db.transaction() as tx:
        (run,) = await tx.select(RUNS, "tenant_id <> 'default'")
        (agent,) = await tx.select(AGENTS, "tenant_id = $1 AND id = $2", run.tenant_id, shop.agent)
    session = await read_session(backend.db, Scope.admin(run.tenant_id), run.session_id)

    with pytest.raises(RunFailure, match="This worker has no tool"):
        await ConfiguredToolbox(backend).tools_for(agent, session, run)


async def test_no_token_opens_a_sandbox(start_server, monkeypatch):
    monkeypatch.setenv("TEST_JWT_SECRET", SECRET)
    server = await start_server({"auth": {"jwt": JWT_CONFIG}})
    assert await server.client(token(tenant="acme\x1fx")).error_code("{ sessions { totalCount } }") == "UNAUTHENTICATED"
