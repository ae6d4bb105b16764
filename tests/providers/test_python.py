import asyncio
import json

import pytest

import gql_server
from gql_server.base.errors import RunFailure
from tests.providers.agents import functions
from tests.providers.streams import call, collect, failure_of, request, said, text_of
from tests.support.conversation import Conversation, mutate, parts_of


def section(name):
    return {"kind": "python", "target": f"{functions.__name__}:{name}"}


@pytest.fixture
def chat_with(start_server):
    async def chat_with(name, **agent):
        return await Conversation.with_model(await start_server({"providers": {"it": section(name)}}), "it", **agent)

    return chat_with


def test_every_public_name_resolves():
    assert [getattr(gql_server, name).__name__ for name in gql_server.__all__] == gql_server.__all__


async def test_a_function_gets_its_turn(load):
    asked = request(said("SYSTEM", "Rules"), "one", said("ASSISTANT", "1"), "two", settings={"a": 1})
    turn = json.loads(text_of(await collect((await load(section("describe"))).stream(asked))))
    assert (turn["text"], turn["history"]) == ("two", [["system", "Rules"], ["user", "one"], ["assistant", "1"]])
    assert (turn["configuration"], turn["owner"], turn["run_id"]) == ({"a": 1}, "ada", asked.run_id)


async def test_a_function_gets_the_history_with_its_calls(load):
    reply = said("ASSISTANT", "Looking.", call("find", {"n": 1}), call("pay", "No.", status="DENIED"), "Found.")
    asked = request("one", reply, "two")
    turn = json.loads(text_of(await collect((await load(section("describe"))).stream(asked))))
    found = {"id": "id-find", "name": "find", "arguments": {}, "result": {"n": 1}, "failed": False}
    denied = {"id": "id-pay", "name": "pay", "arguments": {}, "result": "No.", "failed": True}
    assert [tuple(message.values()) for message in turn["messages"]] == [
        ("user", "one", []),
        ("assistant", "Looking.", [found, denied]),
        ("assistant", "Found.", []),
        ("user", "two", []),
    ]


async def test_a_retry_is_told_the_finished_calls(chat_with):
    run = await (await chat_with("flaky")).ask("hi")
    assert parts_of(run) == [("pay", {"sum": "1.50"}, "SUCCEEDED", "receipt"), "receipt"]
    assert (run["attempt"], run["usage"]) == (2, {"inputTokens": 1, "outputTokens": 2})


async def test_regenerating_keeps_the_calls_that_an_outside_agent_made(chat_with):
    chat = await chat_with("flaky")
    first = await chat.ask("hi")
    reply = (await chat.client.data("{ messages(role: ASSISTANT) { nodes { id } } }"))["messages"]["nodes"][0]["id"]
    chat.run_id = (await mutate(chat.client, "regenerateMessage", reply))["id"]
    again = await chat.finish()
    assert (parts_of(again), again["attempt"]) == (parts_of(first), 1), "a second payment would have cost an attempt"
    effects = await chat.client.data("query($id: ID!) { session(id: $id) { effects { name } } }", id=chat.id)
    assert effects["session"]["effects"] == [{"name": "pay"}]


@pytest.mark.parametrize(
    ("text", "cause"), [("key", "KeyError: 'key'"), ("wrong", "not 7"), ("stray cancel", "CancelledError")]
)
async def test_an_exception_fails_the_run_with_its_cause(load, text, cause):
    failure = await failure_of((await load(section("broken"))).stream(request(text)))
    assert (failure.code, failure.transient) == ("AGENT_ERROR", False)
    assert cause in failure.message


async def test_a_cancel_is_no_failure(load):
    stream = (await load(section("broken"))).stream(request("wait"))
    await anext(stream)
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(0):
            await anext(stream)


@pytest.mark.parametrize(
    ("name", "cause"), [("missing", "could not import"), ("blocking", "neither an async function")]
)
async def test_a_wrong_target(load, name, cause):
    with pytest.raises(RunFailure, match=cause):
        await load(section(name))


async def test_structured_output_is_the_reply(load):
    assert text_of(await collect((await load(section("structured"))).stream(request("hi")))) == '{"name":"Oslo"}'


async def test_a_pydantic_ai_approval_runs_once_though_the_model_then_fails(chat_with):
    chat = await chat_with("cashier", instructions="Be brief.")
    await chat.send("first")
    [approval] = await chat.interrupts()
    assert (approval["kind"], approval["request"]) == ("APPROVAL", {"tool": "pay", "arguments": {"amount": 9}})
    functions.outages.append(503)
    await chat.resolve(approval, approved=True, arguments={"amount": 5})
    run = await chat.finish()
    assert (run["attempt"], parts_of(run)) == (
        2,
        ["Paying.", ("pay", {"amount": 5}, "SUCCEEDED", "paid"), "Result: paid"],
    )

    await chat.send("second")
    denial = await chat.interrupts()
    assert functions.prompts[-1] == ("Be brief.", ["You pay.", "first", "Paying.", "paid", "Result: paid", "second"])
    await chat.resolve(*denial, approved=False, response="No.")
    assert parts_of(await chat.finish()) == ["Paying.", ("pay", {"amount": 9}, "DENIED", "No."), "Result: No."]
    assert functions.payments[chat.id] == [5]


async def test_a_pydantic_ai_agent_gets_the_servers_tools_and_approvals(start_server, tmp_path):
    server = await start_server({"providers": {"it": section("clerk")}, "files": {"roots": [str(tmp_path)]}})
    chat = await Conversation.with_model(server, "it", [tmp_path], tools=["write_file"], approvalTools=["shred"])
    written = ("write_file", {"path": "a", "content": "b"}, "SUCCEEDED", "Wrote 1 bytes to a.")
    assert parts_of(await chat.ask("write_file")) == [written, "Wrote 1 bytes to a."]
    assert (tmp_path / "a").read_text() == "b"

    await chat.send("shred write_file")
    [approval] = await chat.interrupts()
    assert approval["request"]["tool"] == "shred" and not functions.payments[chat.id]
    await chat.resolve(approval, approved=True)
    shredded = ("shred", {}, "SUCCEEDED", "Shredded.")
    assert parts_of(await chat.finish()) == [shredded, written, "Shredded. Wrote 1 bytes to a."]
    assert functions.payments[chat.id] == ["shredded"]
