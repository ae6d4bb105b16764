"""Every request to a model is on record, and can be shown again."""

import json

import pytest

from gql_server.testing.model import Gate, HttpError, ToolCall, Usage
from gql_server.testing.postgres import sql
from gql_server.testing.waiting import eventually
from tests.support.conversation import Conversation, create_agent, mutate, run_when
from tests.support.upkeep import purge
from tests.support.usage import PRICES, calls_of, count_now, usage

FROM_A_RATING = """{ messages(rating: DOWN) { nodes {
  feedback { comment } run { agentSnapshot { version } modelCalls { request } }
} } }"""


def texts(request):
    return [part.get("text", part.get("result")) for message in request["messages"] for part in message["parts"]]


def sent_texts(request):
    """Messages of one role that follow each other arrive as the paragraphs of one."""
    return [piece for role, text in request.turns if role != "system" and text for piece in text.split("\n\n")]


async def test_one_query_leads_from_a_thumbs_down_to_the_prompt(server, model):
    agent = await create_agent(server, "guide", instructions="Be brief.", configuration={"temperature": 0.5})
    chat = await Conversation.start(server, agentIds=[agent])
    first = await chat.ask("Where?")
    question, reply = (message["id"] for message in (await chat.ask("When?"))["messages"]["nodes"])
    rate = 'mutation($id: ID!) { rateMessage(input: {id: $id, rating: DOWN, comment: "Wrong"}) { __typename } }'
    await server.data(rate, id=reply)
    # Neither a later agent nor another branch changes what was sent.
    await mutate(server, "updateAgent", id=agent, instructions="Be long.")
    await chat.ask("How?", replacesId=question)
    await mutate(server, "selectMessage", question)

    async def request():
        [rated] = (await server.data(FROM_A_RATING))["messages"]["nodes"]
        assert (rated["feedback"]["comment"], rated["run"]["agentSnapshot"]["version"]) == ("Wrong", 1)
        [call] = rated["run"]["modelCalls"]
        return call["request"]

    shown = await request()
    assert (shown["instructions"], shown["settings"]) == ("Be brief.", {"temperature": 0.5})
    assert texts(shown) == sent_texts(model.requests[1]) == ["Where?", "Reply to: Where?", "When?"]
    assert not shown["changedSince"]

    first_question = first["messages"]["nodes"][0]["id"]
    await mutate(server, "updateMessage", id=first_question, metadata={"seen": True})
    assert not (await request())["changedSince"]
    await mutate(server, "updateMessage", id=first_question, content="Whither?")
    shown = await request()
    assert (texts(shown)[0], shown["changedSince"]) == ("Whither?", True)


async def test_failures_fallbacks_and_cancels_are_on_record(start_server, model):
    server = await start_server(PRICES)
    agent = await create_agent(server, "main", fallbackModels=["lab:scripted"])
    chat = await Conversation.start(server, agentIds=[agent])
    cached = {"prompt_tokens": 100, "completion_tokens": 10, "prompt_tokens_details": {"cached_tokens": 40}}
    model.reply(HttpError(503, "busy"))
    model.reply(
        "Hello",
        {"choices": [{"index": 0, "delta": {}, "finish_reason": "length"}], "usage": cached},
        b"data: [DONE]\n\n",
    )
    run = await chat.ask("Hi")
    failed, answered = await calls_of(server, run["id"])
    assert (failed["model"], failed["error"]["code"], failed["finishReason"]) == (
        "lab:main",
        "PROVIDER_UNAVAILABLE",
        None,
    )
    assert "busy" in failed["error"]["message"]
    assert failed["usage"] == {"inputTokens": 0, "outputTokens": 0, "cachedInputTokens": 0, "cost": None}
    assert answered["usage"] == {"inputTokens": 100, "outputTokens": 10, "cachedInputTokens": 40, "cost": 84}
    assert (answered["finishReason"], answered["usageEstimated"]) == ("LENGTH", False)
    assert answered["startedAt"] < answered["firstOutputAt"] <= answered["finishedAt"]
    totals = await server.data(
        "query($s: ID!, $r: ID!) { session(id: $s) { usage { cost } } run(id: $r) { usage { cachedInputTokens } } }",
        s=chat.id,
        r=run["id"],
    )
    assert totals == {"session": {"usage": {"cost": 84}}, "run": {"usage": {"cachedInputTokens": 40}}}

    model.reply("x" * 400, Gate())
    run_id = await chat.send("y" * 800)
    await eventually(lambda: _has_output(chat))
    await mutate(server, "cancelRun", run_id)

    async def stopped():
        [call] = await calls_of(server, run_id)
        return call if call["finishedAt"] else None

    call = await eventually(stopped)
    assert (call["error"]["code"], call["usageEstimated"], call["usage"]["outputTokens"]) == ("ABORTED", True, 100)
    assert 200 < call["usage"]["inputTokens"] < 250
    fields = "calls failedCalls estimatedCalls unpricedCalls cost knownCost"
    expected = {"calls": 3, "failedCalls": 1, "estimatedCalls": 2, "unpricedCalls": 1, "cost": None, "knownCost": 84}
    assert await usage(server, fields=fields) == [expected]
    await count_now(server)
    assert await usage(server, fields=fields) == [expected]
    metrics = (await server.http.get("/metrics")).text
    assert 'gql_model_first_output_seconds_count{provider="lab"}' in metrics
    assert 'gql_run_duration_seconds_count{status="completed"}' in metrics


async def _has_output(chat):
    return "x" * 400 in await chat.contents()


async def test_summaries_and_shortened_results_are_shown_as_they_were_sent(start_server, model):
    server = await start_server({"runs": {"context_tokens": 2_000}})
    chat = await Conversation.start(server, goal="Sort it out")
    model.script = lambda request: ["kumquat"] if not request.tool_names else [ToolCall("look"), Usage(0, 0)]
    await chat.append("USER", "My secret is kumquat.")
    for number in range(12):
        await chat.append("ASSISTANT", f"answer {number}")
        await chat.append("USER", f"question {number} ".ljust(600, "."))
    run_id = await chat.send("Look", clientTools=[{"name": "look"}])
    for step in range(3):
        [interrupt] = (await chat.when("INTERRUPTED"))["pendingInterrupts"]
        if step == 2:
            model.script = lambda request: ["Done" if request.tool_names else "kumquat", Usage(0, 0)]
        await mutate(server, "resolveInterrupt", id=interrupt["id"], response=str(step) * 2_500)
    await run_when(server, run_id, "COMPLETED")

    calls = await calls_of(server, run_id)
    assert {call["purpose"] for call in calls} == {"SUMMARY", "STEP"}
    for call, sent in zip(calls, model.requests, strict=True):
        assert "\n\n".join(texts(call["request"])) == "\n\n".join(sent_texts(sent))
        assert not call["request"]["changedSince"]
    left_out = calls[-1]["request"]["leftOut"]
    assert left_out["summarizedMessages"] > 10
    assert left_out["shortenedResults"] >= 1

    await mutate(server, "deleteMessage", (await chat.messages())[0]["id"])
    calls = await calls_of(server, run_id)
    assert "kumquat" not in json.dumps(calls)
    assert [call["request"] and call["request"]["changedSince"] for call in calls] == [
        True if call["purpose"] == "STEP" else None for call in calls
    ]
    assert await sql(server.settings.database_url, "SELECT FROM model_requests r WHERE r::text LIKE '%kumquat%'") == []


async def test_requests_expire_and_usage_outlives_its_session(start_server):
    server = await start_server({"runs": {"title_model": "lab:namer"}, "retention": {"request_days": 1}})
    url, chat = server.settings.database_url, await Conversation.start(server)
    run = await chat.ask("Hi")

    async def titled():
        return (await usage(server))[0]["calls"] == 2

    await eventually(titled)
    await sql(url, "UPDATE model_requests SET created_at = now() - interval '25 hours' WHERE copies_messages")
    await purge(server.backend)
    calls = await calls_of(server, run["id"])
    assert [(call["purpose"], bool(call["request"])) for call in calls] == [("STEP", True), ("TITLE", False)]
    await count_now(server)
    await chat.ask("Again")
    await mutate(server, "deleteSession", chat.id)
    expected = [{"calls": 3, "inputTokens": 30, "outputTokens": 15}]
    assert await usage(server) == expected
    await count_now(server)
    assert await usage(server) == expected
    assert await sql(url, "SELECT FROM model_calls UNION ALL SELECT FROM model_requests") == []


@pytest.mark.parametrize("turns", [100, 1_000])
async def test_a_stored_request_does_not_grow_with_its_conversation(start_server, turns):
    server = await start_server({"runs": {"context_tokens": 1_000_000}})
    url, chat = server.settings.database_url, await Conversation.start(server)
    await chat.ask("Hi")
    await sql(
        url,
        """WITH copies AS (
            INSERT INTO messages SELECT copy.* FROM messages, generate_series(3, $1 * 2) n,
            jsonb_populate_record(messages, jsonb_build_object('id', md5(n::text), 'sequence', n, 'run_id', null,
                'parent_id', CASE WHEN n = 3 THEN (SELECT leaf_id FROM sessions) ELSE md5((n - 1)::text)::uuid END
            )) copy
            WHERE messages.sequence = 2 - n % 2
        ) UPDATE sessions SET leaf_id = md5(($1 * 2)::text)::uuid, last_sequence = $1 * 2""",
        turns,
    )
    [call] = await calls_of(server, (await chat.ask("Bye"))["id"])
    assert (len(call["request"]["messages"]), call["request"]["changedSince"]) == (2 * turns + 1, False)
    sizes = """SELECT pg_column_size(calls.*) + pg_column_size(requests.*)
    FROM model_calls calls JOIN model_requests requests ON call_id = id ORDER BY started_at"""
    (first,), (last,) = await sql(url, sizes)
    print(f"{last} bytes for a call after {turns} turns")
    assert last == first
