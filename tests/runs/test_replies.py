"""What an app needs from a reply: why it ended, retries, fallbacks, structured output and titles."""

import json
from datetime import UTC, datetime

import pytest

from gql_server.testing.model import Drop, Finish, Gate, HttpError, Reasoning, ToolCall
from gql_server.testing.postgres import sql
from gql_server.testing.waiting import eventually
from tests.support.conversation import Conversation, Mirror, attempt, create_agent, mutate, run_when

SCHEMA = {"type": "object", "properties": {"stars": {"type": "integer"}}, "required": ["stars"]}


async def read(server, run_id, selection):
    return (await server.data(f"query($id: ID!) {{ run(id: $id) {{ {selection} }} }}", id=run_id))["run"]


async def with_agent(server, **settings):
    return await Conversation.start(server, agentIds=[await create_agent(server, "main", **settings)])


def models_asked(model):
    return [request.body["model"] for request in model.requests]


async def test_a_cut_reply_says_so(chat, server, model):
    model.reply("Once upon a", Finish("length"))
    reasons = []
    for run in [await chat.ask("a story"), await chat.ask("go on")]:
        found = await read(server, run["id"], "messages { nodes { finishReason } }")
        reasons += [message["finishReason"] for message in found["messages"]["nodes"]]
    assert reasons == [None, "LENGTH", None, "STOP"]


@pytest.mark.parametrize("arguments", ['{"question": "wh', ""])
async def test_a_call_that_is_always_cut_fails_soon(server, model, arguments):
    chat = await with_agent(server, tools=["ask_user"])
    model.script = lambda _: [ToolCall("ask_user", arguments), Finish("length")]
    error = (await chat.ask("hi", "FAILED"))["error"]
    assert error["code"] == "TOKEN_LIMIT" and "max_tokens" in error["message"]
    assert len(model.requests) == 3 and "token limit" in model.requests[1].turns[-1][1]


async def test_reasoning_that_is_cut_after_a_call_fails(chat, model):
    model.reply(ToolCall("missing"))
    model.reply(Reasoning("hm"), Finish("length"))
    assert (await chat.ask("hi", "FAILED"))["error"]["code"] == "TOKEN_LIMIT"


async def test_a_run_that_waits_to_retry_says_why_and_until_when(chat, server, model):
    model.reply(HttpError(429, "slow down", retry_after=600))
    run = await chat.send("hi")
    selection = "status error { code } lastError { code message } nextAttemptAt"

    async def waiting():
        found = await read(server, run, selection)
        return found["lastError"] and found

    found = await eventually(waiting)
    assert (found["status"], found["error"], found["lastError"]["code"]) == ("QUEUED", None, "RATE_LIMITED")
    assert 500 < (datetime.fromisoformat(found["nextAttemptAt"]) - datetime.now(UTC)).total_seconds() <= 600
    await mutate(server, "cancelRun", run)
    assert await read(server, run, "lastError { code } nextAttemptAt") == {"lastError": None, "nextAttemptAt": None}


async def test_a_fallback_answers_at_once_and_no_failed_text_stays(server, model):
    chat = await with_agent(server, fallbackModels=["lab:second", "lab:third"])
    mirror = Mirror(state := await chat.state())
    events = await chat.events(state["eventCursor"])
    model.reply("Kept. ", ToolCall("missing"))
    model.reply("Failed text", gate := Gate(), Drop())
    model.reply(HttpError(429, retry_after=600))
    model.reply("Third. ", ToolCall("missing"))
    model.reply("Done.")
    run = await chat.send("hi")
    await chat.shows("hi", "Kept. Failed text")
    gate.release()
    assert (await run_when(server, run, "COMPLETED"))["attempt"] == 1
    assert await chat.contents() == ["hi", "Kept. Third. Done."]
    assert models_asked(model) == ["main", "main", "second", "third", "third"]
    assert "Failed text" not in json.dumps(model.requests[-1].body)
    assert await read(server, run, "fallbackModel") == {"fallbackModel": "lab:third"}
    await mirror.follow(events, chat, (state := await chat.state())["eventCursor"])
    mirror.assert_equals(state)
    assert await read(server, (await chat.ask("again"))["id"], "fallbackModel") == {"fallbackModel": None}


async def test_fallbacks_cover_outages_and_no_other_failure(start_server, model):
    server = await start_server({"runs": {"attempts": 2}})
    chat = await with_agent(server, fallbackModels=["lab:second"])
    model.script = lambda request: [HttpError(503 if request.body["model"] == "main" else 401)]
    error = (await chat.ask("hi", "FAILED"))["error"]
    assert error["code"] == "PROVIDER_UNAVAILABLE" and "lab:second failed with PROVIDER_AUTH" in error["message"]
    assert models_asked(model) == ["main", "second"] * 2
    model.requests.clear()
    model.reply(HttpError(401))
    assert (await chat.ask("hi", "FAILED"))["error"]["code"] == "PROVIDER_AUTH"
    assert models_asked(model) == ["main"]


async def test_output_is_validated_and_retried_with_the_error(server, model):
    chat = await with_agent(server, outputSchema=SCHEMA)
    model.reply("Five stars!")
    model.reply('{"stars": "five"}')
    model.reply('```json\n{"stars": 5}\n```')
    run = await chat.ask("rate it")
    assert await read(server, run["id"], "output") == {"output": {"stars": 5}}
    assert await chat.contents() == ["rate it", '```json\n{"stars": 5}\n```']
    misfit, advice = model.requests[-1].turns[-2:]
    assert misfit == ("assistant", '{"stars": "five"}') and "$.stars, 'five' is not of type 'integer'" in advice[1]
    await mutate(server, "deleteMessage", run["messages"]["nodes"][-1]["id"])
    assert await read(server, run["id"], "output") == {"output": None}

    model.script = lambda _: ["{}"]
    error = (await chat.ask("again", "FAILED"))["error"]
    assert error["code"] == "OUTPUT_INVALID" and "'stars' is a required property" in error["message"]
    assert len(model.requests) == 6


async def test_a_schema_is_checked_and_never_fetched(server, model):
    new = {"handle": "a", "name": "A", "model": "echo"}
    for wrong in [{"outputSchema": {"type": "objekt"}}, {"outputSchema": []}, {"fallbackModels": ["nowhere:x"]}]:
        assert await attempt(server, "createAgent", **new, **wrong) == "BAD_USER_INPUT"
    chat = await with_agent(server, outputSchema={"$ref": f"{model.base_url}/schema.json"})
    model.script = lambda _: ["{}"]
    assert "points outside the schema" in (await chat.ask("hi", "FAILED"))["error"]["message"]
    assert {request.path for request in model.requests} == {"/v1/chat/completions"}


async def test_a_model_writes_titles_but_never_over_a_persons(start_server, model):
    server = await start_server({"runs": {"title_model": "lab:namer"}})
    gate = Gate()
    model.script = lambda request: [gate, '"A late parcel."\n'] if request.body["model"] == "namer" else ["ok"]
    named, renamed, plain = [await Conversation.start(server, title=title) for title in ("Mine", None, None)]
    for chat in (named, renamed, plain):
        run = await chat.ask("where is my parcel")
    await eventually(lambda: gate.arrivals == 2)
    await mutate(server, "updateSession", id=renamed.id, title="where is my parcel")
    gate.release()

    async def jobs_are_done():
        return not await sql(server.settings.database_url, "SELECT FROM jobs")

    await eventually(jobs_are_done)
    titles = [(await chat.state())["title"] for chat in (named, renamed, plain)]
    assert titles == ["Mine", "where is my parcel", "A late parcel"]
    await plain.ask("thanks")
    assert models_asked(model).count("namer") == 2
    await mutate(server, "deleteMessage", run["messages"]["nodes"][0]["id"])
    assert (await plain.state())["title"] is None
