"""The vendors' own SDKs against local servers that speak their protocols."""

import asyncio
import json
import warnings
from contextlib import aclosing

import pytest
from starlette.responses import JSONResponse

from gql_server.base.config import HOSTED_PROVIDERS
from gql_server.base.errors import RunFailure
from gql_server.engine.providers.hosted.limits import dropped_settings
from gql_server.engine.providers.interface import EndPart, Reasoning, Text, ToolCall, ToolSpec, Truncated, Usage
from gql_server.testing.model import Drop
from tests.providers.streams import call, collect, failure_of, only, part, request, said, text_of
from tests.providers.vendors import MODELS
from tests.support.conversation import Conversation

# Whether a model is deprecated depends on the date.
pytestmark = pytest.mark.filterwarnings("ignore::pydantic_ai.exceptions.DeprecatedModelWarning")

FIND = ToolSpec("find", "Finds.", {"type": "object", "properties": {"q": {"type": "string"}}})


def claude(*blocks):
    message = {"id": "m", "type": "message", "role": "assistant", "model": MODELS["anthropic"], "content": []}
    events = [{"type": "message_start", "message": message | {"usage": {"input_tokens": 11, "output_tokens": 1}}}]
    for index, (block, *deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    end = {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 4}}
    return [*events, end, {"type": "message_stop"}]


def claude_text(*texts):
    return [{"type": "text", "text": ""}, *({"type": "text_delta", "text": text} for text in texts)]


@pytest.mark.parametrize("name", HOSTED_PROVIDERS)
async def test_needs_its_key_and_nothing_else(load, monkeypatch, name):
    monkeypatch.delenv(HOSTED_PROVIDERS[name], raising=False)
    with pytest.raises(RunFailure, match=f"Set {HOSTED_PROVIDERS[name]}") as raised:
        await collect((await load(None, name)).stream(request("hi", model="vendor/some-model")))
    assert not raised.value.transient
    monkeypatch.setenv(HOSTED_PROVIDERS[name], "key")
    assert (await (await load(None, name))._model("vendor/some-model")).system == name


async def test_anthropic_gets_its_signed_reasoning_back(vendor):
    fake = await vendor("anthropic")
    fake.reply = claude(
        [
            {"type": "thinking", "thinking": "", "signature": ""},
            {"type": "thinking_delta", "thinking": "Hm."},
            {"type": "signature_delta", "signature": "signed"},
        ],
        [{"type": "redacted_thinking", "data": "sealed"}],
        claude_text("a\ud83d", "\ude00"),
        [
            {"type": "tool_use", "id": "c1", "name": "find", "input": {}},
            {"type": "input_json_delta", "partial_json": '{"q":"x"}'},
        ],
    )
    events = await collect(fake.stream("hi", tools=[FIND], instructions="Be brief.", settings={"max_tokens": 99}))
    assert (text_of(events, Reasoning), text_of(events)) == ("Hm.", "a\ud83d\ude00")
    assert only(events, Usage, ToolCall) == [Usage(11, 4), ToolCall("c1", "find", {"q": "x"})]
    assert (fake.bodies[0]["max_tokens"], fake.bodies[0]["tools"][0]["name"]) == (99, "find")
    assert "Be brief." in json.dumps(fake.bodies[0]["system"])

    signed, sealed, _ = (end.provider_data for end in only(events, EndPart))
    reply = said(
        "ASSISTANT",
        part("REASONING", text="Another model's.", provider_data={"provider_name": "openai", "signature": "other"}),
        part("REASONING", text="Hm.", provider_data=signed),
        part("REASONING", provider_data=sealed),
        call("find", "found"),
    )
    await collect(fake.stream("hi", reply, tools=[FIND]))
    _, answer, result = fake.bodies[1]["messages"]
    assert answer["content"] == [
        {"type": "thinking", "thinking": "Hm.", "signature": "signed"},
        {"type": "redacted_thinking", "data": "sealed"},
        {"type": "tool_use", "id": "id-find", "name": "find", "input": {}},
    ]
    assert result["content"][0]["tool_use_id"] == "id-find"


async def test_openai_keeps_the_signature_that_follows_several_summaries(vendor):
    fake = await vendor("openai")
    response = {"id": "r", "object": "response", "created_at": 1, "model": "gpt-5-scripted", "output": []}
    item = {"type": "reasoning", "id": "rs_1", "summary": []}
    summary = {"type": "response.reasoning_summary_part.added", "item_id": "rs_1", "output_index": 0}
    usage = {"input_tokens": 5, "output_tokens": 2, "total_tokens": 7}
    fake.reply = [
        {"type": "response.created", "response": response | {"status": "in_progress"}},
        {"type": "response.output_item.added", "output_index": 0, "item": item},
        summary | {"summary_index": 0, "part": {"type": "summary_text", "text": "One."}},
        summary | {"summary_index": 1, "part": {"type": "summary_text", "text": "Two."}},
        {"type": "response.output_item.done", "output_index": 0, "item": item | {"encrypted_content": "sealed"}},
        {
            "type": "response.output_text.delta",
            "item_id": "msg_1",
            "output_index": 1,
            "content_index": 0,
            "delta": "Hi",
        },
        {"type": "response.completed", "response": response | {"status": "completed", "usage": usage}},
    ]
    events = await collect(fake.stream("hi"))
    assert (text_of(events, Reasoning), text_of(events), only(events, Usage)) == ("One.\n\nTwo.", "Hi", [Usage(5, 2)])
    thought, text = (end.provider_data for end in only(events, EndPart))
    reply = said(
        "ASSISTANT", part("REASONING", text="x", provider_data=thought), part("TEXT", text="Hi", provider_data=text)
    )
    await collect(fake.stream("hi", reply, "more"))
    assert fake.bodies[1]["input"][1]["encrypted_content"] == "sealed"
    fake.reply.pop()
    assert (await failure_of(fake.stream("hi"))).transient


async def test_google_gets_the_signature_of_its_call_back(vendor):
    fake = await vendor("google")
    parts = [
        {"text": "Looking."},
        {"functionCall": {"name": "find", "args": {"q": "x"}}, "thoughtSignature": "c2lnbmVk"},
    ]
    candidate = {"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}
    fake.reply = [{"candidates": [candidate], "usageMetadata": {"promptTokenCount": 3, "candidatesTokenCount": 2}}]
    events = await collect(fake.stream("hi", tools=[FIND]))
    [made] = only(events, ToolCall)
    assert (text_of(events), made.arguments, only(events, Usage)) == ("Looking.", {"q": "x"}, [Usage(3, 2)])
    await collect(
        fake.stream("hi", said("ASSISTANT", call("find", "ok", provider_data=made.provider_data)), tools=[FIND])
    )
    assert fake.bodies[1]["contents"][1]["parts"][0]["thoughtSignature"] == "c2lnbmVk"
    del candidate["finishReason"]
    assert (await failure_of(fake.stream("hi"))).transient


@pytest.mark.parametrize("name", MODELS)
async def test_failures_are_classified_and_not_retried_by_the_sdk(vendor, name):
    fake = await vendor(name)
    cases = [
        (429, "Slow down", "RATE_LIMITED", True),
        (503, "Overloaded", "PROVIDER_UNAVAILABLE", True),
        (401, "Bad key sk-secret", "PROVIDER_AUTH", False),
        (400, "No such thing", "PROVIDER_REJECTED", False),
        (400, "prompt is too long: 9 tokens > 8 maximum", "CONTEXT_OVERFLOW", False),
    ]
    for status, words, code, transient in cases:
        fake.reply = JSONResponse({"error": {"code": status, "message": words}}, status, {"Retry-After": "7"})
        failure = await failure_of(fake.stream("hi"))
        assert (failure.code, failure.transient, failure.retry_after) == (code, transient, 7 if transient else None)
        assert failure.message == f"Provider '{name}' answered HTTP {status}: {words.replace('sk-secret', '***')}"
    assert len(fake.bodies) == len(cases)


async def test_a_stream_without_its_end_and_a_refused_connection_are_transient(
    vendor, load, monkeypatch, refusing_port
):
    fake = await vendor("anthropic")
    for events in (claude(claude_text("half"))[:3], []):
        fake.reply = events
        assert (await failure_of(fake.stream("hi"))).transient
    monkeypatch.setenv("ANTHROPIC_BASE_URL", f"http://ada:hunter2@127.0.0.1:{refusing_port}")
    fake.provider = await load(None, "anthropic")
    failure = await failure_of(fake.stream("hi"))
    assert failure.transient
    assert "hunter2" not in failure.message


@pytest.mark.parametrize("name", ["deepseek", "openrouter", "groq"])
async def test_a_chat_completion_needs_its_finish(load, model, monkeypatch, name):
    monkeypatch.setenv(HOSTED_PROVIDERS[name], "key")
    provider = await load(None, name)
    (await provider._model("vendor/some-model", "key")).client.base_url = model.base_url
    assert text_of(await collect(provider.stream(request("hi", model="vendor/some-model")))) == "Reply to: hi"
    model.reply("half", b"", Drop())
    assert (await failure_of(provider.stream(request("hi", model="vendor/some-model")))).transient


async def test_closing_the_stream_ends_the_request(vendor):
    fake = await vendor("anthropic")
    fake.reply = [*claude(claude_text("one"))[:3], "stall"]
    async with aclosing(fake.stream("hi")) as stream:
        while await anext(stream) != Text("one"):
            pass
    await asyncio.wait_for(fake.hung_up.wait(), 30)


async def test_claude_gets_thinking_and_calls_back_in_their_order_and_is_asked_to_cache(vendor):
    fake = await vendor("anthropic", "claude-sonnet-4-5")

    def thinking(signature):
        start = {"type": "thinking", "thinking": "", "signature": ""}
        return [
            start,
            {"type": "thinking_delta", "thinking": "Hm."},
            {"type": "signature_delta", "signature": signature},
        ]

    def use(id):
        return [{"type": "tool_use", "id": id, "name": "find", "input": {}}]

    fake.reply = claude(thinking("one"), use("c1"), thinking("two"), use("c2"))
    fake.reply[0]["message"]["usage"]["cache_read_input_tokens"] = 100
    events = await collect(fake.stream("hi", tools=[FIND]))
    assert only(events, Usage) == [Usage(111, 4, 100)]
    stored = [part("REASONING", text="Hm.", provider_data=end.provider_data) for end in only(events, EndPart)]
    stored += [call("find", "ok", call_id=made.call_id) for made in only(events, ToolCall)]
    await collect(fake.stream("hi", said("ASSISTANT", *stored), tools=[FIND], instructions="Be brief."))
    blocks = fake.bodies[1]["messages"][1]["content"]
    assert [block.get("signature") or block["id"] for block in blocks] == ["one", "c1", "two", "c2"]
    assert fake.bodies[1]["cache_control"]["type"] == "ephemeral"
    await collect(fake.stream("hi", settings={"cache": False}))
    assert "cache_control" not in json.dumps(fake.bodies[2])
    assert await fake.provider.context_window(fake.model) >= 200_000


async def test_claude_says_that_it_was_cut_and_is_given_the_schema(vendor):
    fake = await vendor("anthropic", "claude-sonnet-4-5")
    fake.reply = claude(claude_text("{"))
    fake.reply[-2]["delta"]["stop_reason"] = "max_tokens"
    schema = {"type": "object", "properties": {"stars": {"type": "integer"}}, "required": ["stars"]}
    assert (await collect(fake.stream("hi", output_schema=schema)))[-1] == Truncated()
    assert fake.bodies[0]["output_config"]["format"]["schema"]["required"] == ["stars"]


async def test_pings_are_no_stall(vendor, start_server):
    fake = await vendor("anthropic")
    start, *rest = claude(claude_text("Done."))
    server = await start_server({"runs": {"stall_seconds": 1.5}})
    chat = await Conversation.with_model(server, f"anthropic:{fake.model}")
    fake.reply = [start, *rest]
    await chat.ask("warm up")
    fake.reply = [start, *[0.05, {"type": "ping"}] * 40, *rest]
    assert (await chat.ask("hi"))["attempt"] == 1


@pytest.mark.parametrize(
    ("name", "models"),
    [
        ("anthropic", ["claude-sonnet-4-5", "claude-opus-4-7"]),
        ("openai", ["gpt-4.1", "gpt-5", "gpt-5.1"]),
        ("google", ["gemini-2.5-flash"]),
    ],
)
async def test_a_setting_is_sent_or_warned_of(vendor, name, models):
    fake = await vendor(name)
    fake.reply = JSONResponse({"error": {"code": 429, "message": "Seen."}}, 429)
    values = {"temperature": 0.31, "top_p": 0.32, "top_k": 3333, "seed": 3434, "presence_penalty": 0.35}
    values |= {"frequency_penalty": 0.36, "stop_sequences": ["HALT"], "max_tokens": 37373}
    singles = [{key: value} for key, value in values.items()]
    for fake.model in models:
        for settings in [*singles, values, values | {"thinking": "low"}]:
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                await failure_of(fake.stream("hi", settings=settings))
            sent = json.dumps(fake.bodies[-1])
            missing = {key for key in settings.keys() & values if json.dumps(values[key]) not in sent}
            assert missing == dropped_settings(name, fake.model, settings), (fake.model, settings)
