"""Guards on what a model writes and on what its tools return."""

import re
import tomllib
from pathlib import Path

import pytest

from gql_server.testing.model import Gate, Reasoning, ToolCall
from gql_server.testing.postgres import sql
from tests.guards import house
from tests.guards.house import CARD
from tests.support.conversation import Conversation, attempt, create_agent, mutate, read_run, run_when
from tests.support.files import upload_file
from tests.support.places import places_with

MARK = "[card number]"


def calls(run):
    return [(part["status"], part["result"]) for part in run["messages"]["nodes"][-1]["parts"] if "status" in part]


async def waiting(chat):
    [interrupt] = (await chat.when("INTERRUPTED"))["pendingInterrupts"]
    return interrupt


async def test_a_reply_streams_on_without_its_card_number(shop, model):
    chat, gate = await shop.chat("cards", "secrets", showReasoning=True), Gate()
    model.reply(
        Reasoning("Say 4111 1111"), Reasoning(" 1111 1111"), "Yours is ", "4111 11", gate, "11 1111 1111", " or 42"
    )
    run = await chat.send("Which?")
    await chat.shows("Which?", "Yours is ")
    gate.release()
    parts = (await run_when(shop.ada, run, "COMPLETED"))["messages"]["nodes"][-1]["parts"]
    assert [part["text"] for part in parts] == [f"Say {MARK}", f"Yours is {MARK} or 42"]
    assert await places_with(shop.db, "4111 11") == set()
    assert await shop.verdicts(chat.id) == ["cards REASONING REWRITE", "cards REPLY REWRITE"]


async def test_arguments_results_and_errors_are_redacted(shop, model):
    chat = await shop.chat("cards")
    model.reply(
        ToolCall("refund", {"amount": 5, "note": CARD}),
        ToolCall("look_up", {"what": "card"}),
        ToolCall("look_up", {"what": "broken"}),
    )
    run = await chat.ask("Go")
    assert calls(run) == [("SUCCEEDED", "paid"), ("SUCCEEDED", {"found": MARK}), ("FAILED", f"No account has {MARK}")]
    assert house.refunded == [(5, MARK)]
    assert CARD not in str(model.requests[-1].body)
    assert await places_with(shop.db, CARD) == set()


async def test_an_outside_agent_is_guarded_too(shop):
    chat = await shop.chat("cards", "words", model="outside", tools=[], showReasoning=True)
    run = await chat.ask("Go")
    assert calls(run) == [("SUCCEEDED", {"charged": MARK})]
    assert await chat.contents() == ["Go", f"it took {MARK}"]
    assert await places_with(shop.db, "4111 11|Kite") == set()


async def test_a_function_holds_the_whole_reply_and_can_rewrite_it(shop, model):
    chat, gate = await shop.chat("words"), Gate()
    model.reply(Reasoning("A forbidden thought"), "Hello. ", "Ki", gate, "te is ready.")
    run = await chat.send("Well?")
    await gate.reached()
    gate.release()
    parts = (await run_when(shop.admin, run, "COMPLETED"))["messages"]["nodes"][-1]["parts"]
    assert [part["text"] for part in parts] == ["Hello. it is ready."]
    assert await places_with(shop.db, "Hello. Ki|forbidden thought") == set()
    assert await shop.verdicts() == ["words REASONING BLOCK", "words REPLY REWRITE"]


@pytest.mark.parametrize(
    ("reply", "verdicts"),
    [("forbidden", ["BLOCK"]), ("unusual", ["BLOCK"]), ("crash", ["FAIL"]), ("guarantee", ["RETRY"] * 3)],
)
async def test_a_refused_reply_fails_the_run_and_is_stored_nowhere(shop, model, database_url, reply, verdicts):
    chat = await shop.chat("words")
    model.script = lambda request: ["Zebra ", reply, ToolCall("refund", {"amount": 1})]
    run = await chat.ask("Well?", "FAILED")
    assert run["error"]["code"] == "GUARD_BLOCKED"
    assert await places_with(shop.db, "Zebra") == set()
    assert house.refunded == []
    assert await shop.verdicts() == [f"words REPLY {action}" for action in verdicts]
    assert len(await sql(database_url, "SELECT FROM model_calls WHERE output_tokens > 0")) == len(verdicts)


async def test_the_model_can_try_again(shop, model):
    chat = await shop.chat("words")
    model.reply("I guarantee it.")
    model.reply("It may work.")
    await chat.ask("Will it work?")
    assert await chat.contents() == ["Will it work?", "It may work."]
    assert "Promise nothing." in model.requests[1].last_user_text
    assert await places_with(shop.db, "guarantee") == set()


async def test_a_function_refuses_a_call_and_withholds_a_result(shop, model):
    chat = await shop.chat("words")
    model.reply(ToolCall("refund", {"amount": 5, "note": "forbidden"}), ToolCall("look_up", {"what": "internal"}))
    assert calls(await chat.ask("Go")) == [
        ("DENIED", "A guard refused this call, so it was not made. Not here."),
        ("SUCCEEDED", "The call was made, but a guard withheld its result. Not here."),
    ]
    assert house.refunded == []
    assert await places_with(shop.db, "forbidden") == set()


@pytest.mark.parametrize("amount", [50, "90"])
async def test_refunds_from_50_wait_for_staff(shop, model, amount):
    chat = await shop.chat("large")
    model.reply(ToolCall("refund", {"amount": 49}), ToolCall("refund", {"amount": amount}))
    run = await chat.send("Pay")
    id = (await waiting(chat))["id"]
    assert house.refunded == [(49, "")]
    assert await attempt(shop.ada, "resolveInterrupt", id=id, approved=True) == "FORBIDDEN"
    await mutate(shop.admin, "resolveInterrupt", id=id, approved=True)
    await run_when(shop.ada, run, "COMPLETED")
    assert house.refunded == [(49, ""), (float(amount), "")]
    assert await shop.verdicts() == ["large ARGUMENTS ASK_STAFF"]


async def test_an_owner_cannot_edit_a_call_past_a_rule(shop, model):
    chat = await shop.chat("large", "words")
    model.reply(ToolCall("refund", {"amount": 5, "note": "unusual"}))
    run = await chat.send("Pay")
    id = (await waiting(chat))["id"]
    assert await attempt(shop.ada, "resolveInterrupt", id=id, approved=True, arguments={"amount": 500}) == "FORBIDDEN"
    await mutate(shop.ada, "resolveInterrupt", id=id, approved=True)
    await run_when(shop.ada, run, "COMPLETED")
    assert house.refunded == [(5, "unusual")]


async def test_a_rule_holds_back_a_client_tool_and_its_result_is_redacted(shop, model):
    chat = await shop.chat("sure", "cards")
    model.reply(ToolCall("navigate", {"to": "/pay"}))
    run = await chat.send("Go", clientTools=[{"name": "navigate"}])
    approval = await waiting(chat)
    assert approval["kind"] == "APPROVAL"
    await mutate(shop.ada, "resolveInterrupt", id=approval["id"], approved=True)
    call = await waiting(chat)
    assert call["kind"] == "CLIENT_TOOL"
    await mutate(shop.ada, "resolveInterrupt", id=call["id"], response={"page": CARD})
    assert calls(await run_when(shop.ada, run, "COMPLETED")) == [("SUCCEEDED", {"page": MARK})]


@pytest.mark.parametrize("way", ["subagent", "hand-off"])
async def test_guards_bind_those_who_are_passed_the_work(shop, model, way):
    helper = await create_agent(shop.admin, "helper", tools=["refund", "set_reminder"])
    front = await create_agent(shop.admin, "front", guards=["cards", "never"], subagentIds=[helper])
    chat = await Conversation.start(shop.ada, agentIds=[front, helper], title="Help")
    model.reply(ToolCall("helper", {"task": "Pay"}) if way == "subagent" else "[@helper: Pay]")
    model.reply(ToolCall("refund", {"amount": 1}))
    model.reply(f"Not to {CARD}")
    run = await chat.ask("Pay")
    await chat.when("COMPLETED")
    assert (await read_run(shop.admin, run["id"]))["chainFinished"]
    assert model.requests[1].tool_names == ["refund"]
    assert house.refunded == []
    assert await places_with(shop.db, CARD) == set()
    assert await shop.verdicts() == ["never ARGUMENTS BLOCK", "cards REPLY REWRITE"]


@pytest.mark.parametrize("shop", [{"runs": {"listed_tools": 1}}], indirect=True)
async def test_a_rule_sees_through_the_relay_of_a_long_tool_list(shop, model):
    chat, call = await shop.chat("never"), {"name": "refund", "arguments": {"amount": 1}}
    model.reply(ToolCall("use_tool", call), ToolCall("use_tool", {"name": "use_tool", "arguments": call}))
    assert [status for status, _ in calls(await chat.ask("Pay"))] == ["DENIED", "DENIED"]
    assert house.refunded == []


async def test_an_attachment_is_judged_on_its_way_to_the_model(shop, model):
    chat = await shop.chat("cards", "words")
    files = [
        await upload_file(shop.ada, f"{text}.txt", text.encode()) for text in (f"Pay with {CARD}", "A forbidden plan")
    ]
    await chat.ask("Read these", fileIds=files)
    await chat.ask("Again")
    prompt = str(model.requests[-1].body)
    assert f"Pay with {MARK}" in prompt
    assert "A guard has refused it. Not here." in prompt
    assert "forbidden" not in prompt and CARD not in prompt
    assert sorted(await shop.verdicts()) == ["cards MESSAGE REWRITE", "words MESSAGE BLOCK"]


async def test_the_function_in_the_manual_works(start_server, model, tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/guards.md").read_text()
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL))
    (tmp_path / "rules.py").write_text(blocks["python"])
    monkeypatch.syspath_prepend(tmp_path)
    server = await start_server(tomllib.loads(blocks["toml"]))
    agent = await create_agent(server, "clerk", guards=["cards", "large-refunds", "house-rules"])
    chat = await Conversation.start(server, agentIds=[agent])
    assert await attempt(server, "enqueueMessage", sessionId=chat.id, content="The lottery") == "GUARD_BLOCKED"
    await chat.ask("Project Kite")
    assert await chat.contents() == ["Project Kite", "Reply to: a new product"]
    verdicts = (await server.data(blocks["graphql"]))["guardVerdicts"]["nodes"]
    assert [verdict["action"] for verdict in verdicts] == ["REWRITE", "BLOCK"]
