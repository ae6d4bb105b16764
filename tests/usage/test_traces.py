"""One trace follows a message. The receiver speaks OTLP over HTTP, and decodes with the protocol's own definitions."""

import json
import sys

import pytest
from aiohttp import web
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from gql_server.base.errors import StartupError
from gql_server.base.tracing import exporting_traces, is_tracing
from gql_server.testing.model import ToolCall
from tests.providers.test_hosted import claude, claude_text
from tests.support import ledger
from tests.support.conversation import Conversation, create_agent, run_when

TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"


@pytest.fixture
async def collector(stack):
    """Its URL, and the spans that it has received."""
    spans = []

    async def receive(request):
        assert (request.path, request.content_type) == ("/v1/traces", "application/x-protobuf")
        for resource in ExportTraceServiceRequest.FromString(await request.read()).resource_spans:
            spans.extend(span for scope in resource.scope_spans for span in scope.spans)
        return web.Response(content_type="application/x-protobuf")

    return await serving(stack, receive), spans


async def serving(stack, handler):
    runner = web.ServerRunner(web.Server(handler), shutdown_timeout=0.1)
    await runner.setup()
    stack.push_async_callback(runner.cleanup)
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    return f"http://127.0.0.1:{runner.addresses[0][1]}"


def attributes(span):
    return {item.key: getattr(item.value, item.value.WhichOneof("value")) for item in span.attributes}


@pytest.mark.parametrize("with_text", [False, pytest.param(True, marks=pytest.mark.slow)])
async def test_one_trace_leads_from_the_mutation_to_a_subagents_tool(spawn, model, collector, tmp_path, with_text):
    url, spans = collector
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": url, "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": str(with_text)}
    server = await spawn("serve", env=env, config={"tool_servers": {"ledger": ledger.tool_server(tmp_path / "ledger")}})
    helper = await create_agent(server, "helper", tools=["ledger"])
    lead = await create_agent(server, "lead", subagentIds=[helper])
    model.reply(ToolCall("helper", {"task": "Note the kumquat"}))
    model.reply(ToolCall("record", {"entry": "kumquat"}))
    query = f'mutation {{ enqueueMessage(input: {{agentId: "{lead}", content: "A kumquat"}}) {{ run {{ id }} }} }}'
    sent = await server.http.post("/graphql", json={"query": query}, headers={"traceparent": f"00-{TRACE}-{PARENT}-01"})
    await run_when(server, sent.json()["data"]["enqueueMessage"]["run"]["id"], "COMPLETED")
    await server.stop()

    by_id = {span.span_id.hex(): span for span in spans if span.trace_id.hex() == TRACE}

    def path(id):
        return [] if id == PARENT else [*path(by_id[id].parent_span_id.hex()), by_id[id].name]

    to_lead = ["POST", "enqueueMessage", "invoke_agent Lead"]
    to_helper = [*to_lead, "invoke_agent Helper"]
    parents = [request.headers["traceparent"].split("-")[2] for request in model.requests]
    assert [path(id) for id in parents] == [
        [*to_lead, "chat lead"],
        *[[*to_helper, "chat helper"]] * 2,
        [*to_lead, "chat lead"],
    ]
    # The MCP client's own span, whose context it sends along.
    assert [*to_helper, "execute_tool record"] in [path(id)[:-1] for id in by_id]
    chat = attributes(by_id[parents[0]])
    assert (chat["gen_ai.request.model"], chat["gen_ai.usage.input_tokens"]) == ("lead", 10)
    assert any(b"kumquat" in span.SerializeToString() for span in spans) == with_text
    if with_text:
        asked = {"role": "user", "parts": [{"type": "text", "content": "A kumquat"}]}
        assert json.loads(chat["gen_ai.input.messages"]) == [asked]


async def test_nothing_is_traced_unless_asked_for_and_what_cannot_work_is_refused(chat, model, monkeypatch):
    await chat.ask("Hi")
    assert not is_tracing()
    assert "traceparent" not in model.requests[0].headers
    monkeypatch.setenv("OTEL_TRACES_EXPORTER", "otlp")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")
    with pytest.raises(StartupError, match="only http/protobuf"):
        async with exporting_traces():
            pass


FAILING_SERVER = """
from mcp import MCPError
from mcp.server import MCPServer

server = MCPServer("crm", log_level="CRITICAL")

@server.tool()
def look_up() -> str:
    raise MCPError(-32602, "No customer is called Kumquat")

server.run()
"""


@pytest.mark.slow
async def test_the_spans_of_libraries_hold_no_text_and_repeat_no_tokens(spawn, collector, stack):
    use = [{"type": "tool_use", "id": "c1", "name": "look_up", "input": {}}]
    answers = [claude(use), claude(claude_text("Sorry."))]
    for answer in answers:
        answer[0]["message"]["usage"] |= {"cache_creation_input_tokens": 100_000, "input_tokens": 0}
        answer[-2]["usage"] = {"output_tokens": 0}

    async def anthropic(request):
        events = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in answers.pop(0))
        return web.Response(text=events, content_type="text/event-stream")

    url, spans = collector
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": url, "ANTHROPIC_API_KEY": "key"}
    server = await spawn(
        "serve",
        env=env | {"ANTHROPIC_BASE_URL": await serving(stack, anthropic)},
        config={
            "tool_servers": {"crm": {"command": [sys.executable, "-c", FAILING_SERVER]}},
            "prices": {"anthropic:claude-scripted": {"input": 3, "output": 15}},
        },
    )
    agent = await create_agent(server, "clerk", model="anthropic:claude-scripted", tools=["crm"])
    run = await (await Conversation.start(server, agentIds=[agent])).ask("Find her")
    query = "query($id: ID!) { run(id: $id) { usage { inputTokens cacheWriteTokens cost } } }"
    usage = (await server.data(query, id=run["id"]))["run"]["usage"]
    assert usage == {"inputTokens": 200_000, "cacheWriteTokens": 200_000, "cost": 0.75}
    await server.stop()

    [sent] = [span for span in spans if span.name.startswith("MCP send tools/call")]
    assert sent.status.code == sent.status.STATUS_CODE_ERROR
    assert not [span.name for span in spans if b"Kumquat" in span.SerializeToString()]
    assert sum(attributes(span).get("gen_ai.usage.input_tokens", 0) for span in spans) == 200_000
