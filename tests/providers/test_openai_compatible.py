import asyncio
import itertools
import json
from contextlib import aclosing

import pytest

from gql_server.base.errors import RunFailure
from gql_server.base.values import storable_text
from gql_server.engine.providers import interface as ours
from gql_server.engine.providers.endpoint import _EventDecoder
from gql_server.engine.providers.openai.think_tags import ThinkTags
from gql_server.testing.model import Drop, Finish, Gate, HttpError, Reasoning, ToolCall, Usage
from gql_server.testing.waiting import eventually
from tests.providers.streams import call, collect, failure_of, only, part, request, said, text_of
from tests.support.conversation import Conversation, mutate, parts_of


@pytest.fixture
async def lab(load, model):
    return await load(model.provider)


def delta(**fields):
    return {"choices": [{"delta": fields}]}


async def test_echo_says_the_last_user_text_word_by_word(load):
    echo = await load(None, "echo")
    events = await collect(echo.stream(request("old", said("ASSISTANT", "old"), " two  words\n")))
    assert events == [ours.Text(" "), ours.Text("two  "), ours.Text("words\n"), ours.Usage(2, 2)]
    long = "word " * 5_000
    assert text_of(await collect(echo.stream(request(long)))) == long


async def test_unknown_provider_is_a_permanent_failure(load):
    with pytest.raises(RunFailure, match="no provider 'gone'") as raised:
        await load(None, "gone")
    assert not raised.value.transient


async def test_streams_reasoning_text_calls_and_usage(lab, model):
    model.reply(Reasoning("Hm."), "Hello", ToolCall("a", {"x": 1}, "c1"), ToolCall("b", "{oops", "c2"), Usage(7, 3))
    assert await collect(lab.stream(request("hi"))) == [
        ours.Reasoning("Hm."),
        ours.EndPart({"source": "it:small", "field": "reasoning_content"}),
        ours.Text("Hello"),
        ours.Usage(7, 3),
        ours.ToolCall("c1", "a", {"x": 1}),
        ours.ToolCall("c2", "b", "{oops"),
    ]


async def test_reads_the_reasoning_field_and_calls_that_share_an_index(lab, model):
    calls = [{"index": 0, "id": name, "function": {"name": name, "arguments": {"n": 1}}} for name in "ab"]
    model.reply(delta(reasoning="Hm."), delta(tool_calls=calls[:1]), delta(tool_calls=calls[1:]))
    events = await collect(lab.stream(request("hi")))
    assert text_of(events, ours.Reasoning) == "Hm."
    assert only(events, ours.ToolCall) == [ours.ToolCall("a", "a", {"n": 1}), ours.ToolCall("b", "b", {"n": 1})]


@pytest.mark.parametrize(
    ("whole", "reasoning", "text"),
    [
        ("\n<think>a < b</think>\n\nIt is <think>.", "a < b", "It is <think>."),
        ("<thing> stays", "", "<thing> stays"),
        ("<thi", "", "<thi"),
        ("<think>cut </th", "cut </th", ""),
    ],
)
def test_think_tags_wherever_deltas_cut_them(whole, reasoning, text):
    for first, second in itertools.combinations(range(len(whole) + 1), 2):
        tags, events = ThinkTags(), []
        for piece in (whole[:first], whole[first:second], whole[second:]):
            events += [ours.Text(piece)] if tags.passed else tags.feed(piece)
        events += tags.flush()
        assert (text_of(events, ours.Reasoning), text_of(events)) == (reasoning, text)


def test_events_wherever_the_network_cuts_them():
    stream = b': ping\r\n\r\nevent: x\r\ndata: {"a":\r\ndata: 1}\r\n\r\ndata:2\n\n'
    for cut in range(len(stream)):
        decoder = _EventDecoder()
        assert decoder.feed(stream[:cut]) + decoder.feed(stream[cut:]) == [b'{"a":\n1}', b"2"]


async def test_halves_of_an_emoji_and_nul_pass_intact(lab, model):
    model.reply("a\ud83d", "\ude00\x00")
    events = await collect(lab.stream(request("hi")))
    assert text_of(events) == "a\ud83d\ude00\x00"
    assert storable_text(text_of(events)) == "a😀\ufffd"


async def test_prompt_holds_whole_steps_only(lab, model):
    reply = said(
        "ASSISTANT",
        part("COMMAND", name="setup", text="noise", status="SUCCEEDED"),
        part("REASONING", text="Look.", provider_data={"field": "reasoning"}),
        call("find", {"n": 1}, arguments={"q": "x"}),
        call("send", "No.", status="DENIED", arguments="{oops"),
        part("TEXT", text="Found.", step=1),
        call("slow", None, status="RUNNING", step=1),
        part("REASONING", text="Cut off", step=2),
    )
    spec = ours.ToolSpec("find", "Finds.", {"type": "object"})
    await collect(lab.stream(request("hi", reply, "more", instructions="Be brief.", tools=[spec])))
    [sent] = model.requests
    assert sent.turns == [
        ("system", "Be brief."),
        ("user", "hi"),
        ("assistant", ""),
        ("tool", '{"n":1}'),
        ("tool", "Error: No."),
        ("assistant", "Found."),
        ("user", "more"),
    ]
    assert sent.messages[2]["reasoning"] == "Look."
    calls = [(one["id"], json.loads(one["function"]["arguments"])) for one in sent.messages[2]["tool_calls"]]
    assert calls == [("id-find", {"q": "x"}), ("id-send", {})]
    assert "tool_calls" not in sent.messages[5]
    parameters = {"type": "object", "properties": {}, "additionalProperties": True}
    assert sent.body["tools"][0]["function"] == {"name": "find", "description": "Finds.", "parameters": parameters}


async def test_configuration_sets_sampling_but_no_header_or_key(load, model, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-hosted")
    lab = await load(model.provider)
    settings = {"temperature": 0, "maxTokens": 9, "stop_sequences": ["x"], "extra_headers": {"a": "b"}, "model": "big"}
    await collect(lab.stream(request("hi", settings=settings)))
    [sent] = model.requests
    del sent.body["messages"], sent.body["stream_options"]
    assert sent.body == {"temperature": 0, "max_tokens": 9, "stop": ["x"], "model": "small", "stream": True}
    assert not {"a", "authorization"} & set(sent.headers)
    failure = await failure_of(lab.stream(request("hi", settings={"temperature": "hot"})))
    assert (failure.code, "configuration.temperature" in failure.message) == ("MISCONFIGURED", True)


@pytest.mark.parametrize(
    ("steps", "code", "transient"),
    [
        ([HttpError(429)], "RATE_LIMITED", True),
        ([HttpError(429, code="insufficient_quota")], "PROVIDER_REJECTED", False),
        ([HttpError(503)], "PROVIDER_UNAVAILABLE", True),
        ([HttpError(401)], "PROVIDER_AUTH", False),
        ([HttpError(400)], "PROVIDER_REJECTED", False),
        ([HttpError(200)], "PROVIDER_REJECTED", False),
        ([Drop()], "PROVIDER_UNAVAILABLE", True),
        (["half", Drop()], "PROVIDER_UNAVAILABLE", True),
        (["half", b"", Drop()], "PROVIDER_UNAVAILABLE", True),
        (["half", b"data: {no\n\n"], "PROVIDER_UNAVAILABLE", True),
        (["half", delta(content=7)], "PROVIDER_UNAVAILABLE", True),
        (["half", {"error": {"message": "Out of memory"}}], "PROVIDER_UNAVAILABLE", True),
        (["half", Finish("content_filter")], "PROVIDER_REJECTED", False),
    ],
)
async def test_failures_are_classified_and_not_retried_here(lab, model, steps, code, transient):
    model.reply(*steps)
    failure = await failure_of(lab.stream(request("hi")))
    assert (failure.code, failure.transient, len(model.requests)) == (code, transient, 1)


@pytest.mark.parametrize(
    ("header", "seconds"), [("7", 7), ("Wed, 21 Oct 2015 07:28:00 GMT", 0), ("soon", None), ("inf", None)]
)
async def test_retry_after(lab, model, header, seconds):
    model.reply(HttpError(429, retry_after=header))
    assert (await failure_of(lab.stream(request("hi")))).retry_after == seconds


@pytest.mark.parametrize(
    "words",
    [
        "request (5000 tokens) exceeds the available context size (4096 tokens), try increasing it",
        "Context size has been exceeded.",
        "This model's maximum context length is 4096 tokens. However, you requested 5000 tokens",
        "The decoder prompt (length 5000) is longer than the maximum model length of 4096.",
        "Your input exceeds the context window of this model.",
        "prompt is too long: 210000 tokens > 200000 maximum",
        "The input token count (1200000) exceeds the maximum number of tokens allowed (1048576).",
    ],
)
async def test_context_overflow_is_a_refusal_and_never_a_server_error(lab, model, words):
    model.reply(HttpError(400, words))
    model.reply({"error": {"code": 500, "message": words}})
    assert isinstance(await failure_of(lab.stream(request("hi"))), ours.ContextOverflow)
    assert (await failure_of(lab.stream(request("hi")))).transient


async def test_failures_name_the_cause_and_no_secret(load, model, monkeypatch, refusing_port):
    monkeypatch.setenv("LAB_KEY", "sk-secret\n")
    lab = await load(model.provider | {"api_key_env": "LAB_KEY"})
    model.reply(HttpError(401, "Bad key sk-secret for https://ada:hunter2@lab.test/v1?key=abc"))
    failure = await failure_of(lab.stream(request("hi")))
    assert model.requests[0].headers["authorization"] == "Bearer sk-secret"
    assert failure.message == "Provider 'it' answered HTTP 401: Bad key *** for https://lab.test/v1?"
    down = await load({"kind": "openai", "base_url": f"http://ada:hunter2@127.0.0.1:{refusing_port}/v1"})
    failure = await failure_of(down.stream(request("hi")))
    assert (failure.message, failure.transient) == ("Provider 'it' could not be reached: Connection refused.", True)


async def test_closing_the_stream_ends_the_request(lab, model):
    model.reply("one", Gate())
    async with aclosing(lab.stream(request("hi"))) as stream:
        assert await anext(stream) == ours.Text("one")
    await eventually(model.requests[0].disconnected.is_set)


async def test_a_kept_connection_that_the_server_drops_costs_no_attempt(load, closing):
    dropped = []

    async def answer_once(reader, writer):
        await reader.readuntil(b"}}")
        body = f"data: {json.dumps(delta(content='Hi'))}\n\ndata: [DONE]\n\n".encode()
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))
        dropped.append(await reader.read(4))
        writer.close()

    server = await closing.enter_async_context(await asyncio.start_server(answer_once, "127.0.0.1", 0))
    lab = await load({"kind": "openai", "base_url": f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"})
    assert [text_of(await collect(lab.stream(request("hi")))) for _ in range(2)] == ["Hi", "Hi"]
    await lab.close()
    await eventually(lambda: dropped == [b"POST", b""])


async def test_many_streams_at_once(lab, model):
    gate = Gate()
    model.script = lambda sent: [gate, sent.last_user_text]
    replies = asyncio.gather(*(collect(lab.stream(request(str(number)))) for number in range(501)))
    await eventually(lambda: gate.arrivals == 501)
    gate.release()
    assert [text_of(events) for events in await replies] == [str(number) for number in range(501)]


async def test_the_usual_names_of_settings_and_any_field_of_the_server(lab, model):
    settings = {"stop": "x", "reasoning_effort": "none", "maxCompletionTokens": 9, "extra_body": {"min_p": 0.1}}
    await collect(lab.stream(request("hi", settings=settings, output_schema={"type": "object"})))
    body = model.requests[0].body
    assert body.pop("response_format")["json_schema"]["schema"] == {"type": "object"}
    del body["messages"], body["stream_options"], body["model"], body["stream"]
    assert body == {"stop": ["x"], "reasoning_effort": "none", "max_completion_tokens": 9, "min_p": 0.1}


async def test_a_server_that_refuses_a_schema_is_asked_without_it(server, model):
    model.script = lambda sent: [HttpError(400, "Unavailable now")] if "response_format" in sent.body else ["{}"]
    chat = await Conversation.with_model(server, "lab:small", outputSchema={"type": "object"})
    assert parts_of(await chat.ask("hi")) == ["{}"]


async def test_content_as_a_list_and_cached_tokens(lab, model):
    thought = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}
    usage = {"prompt_tokens": 9, "completion_tokens": 2, "prompt_tokens_details": {"cached_tokens": 8}}
    model.reply(
        delta(content=[thought]), delta(content=[{"type": "text", "text": "Hi"}]), {"usage": usage}, b"data: [DONE]\n\n"
    )
    assert await collect(lab.stream(request("hi"))) == [ours.Reasoning("Hm."), ours.Text("Hi"), ours.Usage(9, 2, 8)]


@pytest.mark.parametrize(
    ("deltas", "sent_back"),
    [
        ([{"reasoning_content": "H"}, {"reasoning_content": "m."}], {"reasoning_content": "Hm."}),
        (
            [
                {"reasoning": "H", "reasoning_details": [{"type": "reasoning.text", "index": 0, "text": "H"}]},
                {"reasoning": "m.", "reasoning_details": [{"type": "reasoning.text", "index": 0, "text": "m."}]},
                {"reasoning_details": [{"type": "reasoning.text", "index": 0, "signature": "signed"}]},
                {"reasoning_details": [{"type": "reasoning.encrypted", "index": 1, "data": "sealed"}]},
            ],
            {
                "reasoning": "Hm.",
                "reasoning_details": [
                    {"type": "reasoning.text", "index": 0, "text": "Hm.", "signature": "signed"},
                    {"type": "reasoning.encrypted", "index": 1, "data": "sealed"},
                ],
            },
        ),
        (
            [
                {"thinking_blocks": [{"type": "thinking", "thinking": "H", "signature": ""}]},
                {"thinking_blocks": [{"type": "thinking", "thinking": "m.", "signature": ""}]},
                {"thinking_blocks": [{"type": "thinking", "thinking": "", "signature": "signed"}]},
            ],
            {"thinking_blocks": [{"type": "thinking", "thinking": "Hm.", "signature": "signed"}]},
        ),
    ],
    ids=["DeepSeek", "OpenRouter", "LiteLLM"],
)
async def test_a_tool_turns_reasoning_goes_back_whole_to_its_own_model(server, model, deltas, sent_back):
    chat = await Conversation.with_model(server, "lab:small")
    reasoning = [delta(**fields) for fields in deltas]
    model.reply(*reasoning, ToolCall("find"))
    model.reply(*reasoning, "Found.")
    await chat.ask("one")
    await chat.ask("two")
    agent = (await server.data("query($id: ID!) { session(id: $id) { agents { id } } }", id=chat.id))["session"][
        "agents"
    ][0]
    await mutate(server, "updateAgent", id=agent["id"], model="lab:other")
    await chat.ask("three")

    def extras(sent):
        replies = [message for message in sent.messages if message["role"] == "assistant"][:2]
        return [{key: one[key] for key in one.keys() - {"role", "content", "tool_calls"}} for one in replies]

    assert extras(model.requests[2]) == [sent_back, sent_back]
    assert extras(model.requests[3]) == [{}, {}]


async def test_pings_and_empty_deltas_are_no_stall(start_server, model):
    chat = await Conversation.start(await start_server({"runs": {"stall_seconds": 1}}))
    model.reply(*[0.05, b": ping\n\n"] * 24, *[0.05, delta(content="")] * 24, "Done.")
    assert (await chat.ask("hi"))["attempt"] == 1


async def test_a_loop_inside_one_call_ends_at_the_size_limit(start_server, model):
    chat = await Conversation.start(await start_server({"runs": {"reply_bytes": 100_000}}))
    piece = delta(tool_calls=[{"index": 0, "function": {"name": "", "arguments": "x" * 10_000}}])
    model.reply(*[piece] * 11, Gate())
    assert (await chat.ask("hi", "FAILED"))["error"]["code"] == "REPLY_TOO_LARGE"
