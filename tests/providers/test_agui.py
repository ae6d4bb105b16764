"""Agents written with AG-UI's official SDK, behind the real server."""

import asyncio
from collections import deque
from types import SimpleNamespace

import pytest
from ag_ui import core as ag
from ag_ui.encoder import EventEncoder
from pydantic_ai.ui.ag_ui import AGUIAdapter
from starlette.applications import Starlette
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

from gql_server.conversations.runs.replies import NOT_MADE, UNKNOWN_OUTCOME
from gql_server.testing.waiting import eventually
from tests.providers.agents.functions import cashier, payments
from tests.support.conversation import Conversation, mutate, parts_of, read_run, reply_of


class Agent:
    """Each reply is a list of events, a function from the request to one, or the status of a refusal."""

    def __init__(self):
        self.inputs = []
        self.replies = deque()
        self.hung_up = False

    async def answer(self, http):
        sent = ag.RunAgentInput.model_validate(await http.json())
        self.inputs.append(sent)
        reply = self.replies.popleft()
        if isinstance(reply, int):
            return Response(status_code=reply)
        return StreamingResponse(
            self._encode(reply(sent) if callable(reply) else reply), media_type="text/event-stream"
        )

    async def _encode(self, events):
        for event in [ag.RunStartedEvent(thread_id="t", run_id="r"), *events]:
            if event == "stall":
                try:
                    await asyncio.Future()
                finally:
                    self.hung_up = True
            yield event if isinstance(event, str) else EventEncoder().encode(event)


@pytest.fixture
def agent():
    return Agent()


@pytest.fixture
async def chat(agent, serve, start_server, tmp_path):
    url = await serve(Starlette(routes=[Route("/", agent.answer, methods=["POST"])]))
    server = await start_server(
        {"providers": {"it": {"kind": "agui", "url": url}}, "files": {"roots": [str(tmp_path)]}}
    )
    return await Conversation.with_model(
        server, "it", [tmp_path], instructions="Be brief.", tools=["write_file"], configuration={"a": 1}
    )


def text(message_id, *deltas, by=None, role="assistant"):
    return [
        ag.TextMessageStartEvent(message_id=message_id, role=role, subagent_run_id=by),
        *(ag.TextMessageContentEvent(message_id=message_id, delta=delta, subagent_run_id=by) for delta in deltas),
        ag.TextMessageEndEvent(message_id=message_id, subagent_run_id=by),
    ]


def call(call_id, name, arguments="{}", by=None):
    return [
        ag.ToolCallStartEvent(tool_call_id=call_id, tool_call_name=name, subagent_run_id=by),
        *(ag.ToolCallArgsEvent(tool_call_id=call_id, delta=delta) for delta in (arguments[:1], arguments[1:])),
        ag.ToolCallEndEvent(tool_call_id=call_id),
    ]


def result(call_id, content):
    return ag.ToolCallResultEvent(message_id=f"{call_id}-result", tool_call_id=call_id, content=content)


def finished(*interrupts, **fields):
    outcome = ag.RunFinishedInterruptOutcome(interrupts=list(interrupts)) if interrupts else None
    return ag.RunFinishedEvent(thread_id="t", run_id="r", outcome=outcome, **fields)


async def test_text_reasoning_calls_and_usage(agent, chat):
    agent.replies.append(
        [
            ag.ReasoningMessageContentEvent(message_id="r1", delta="Hm."),
            *text("m1", "Let me ", "look."),
            *call("c1", "find", '{"q":"x"}'),
            result("c1", "found"),
            'data: {"type": "OF_A_LATER_VERSION"}\n\n',
            ag.ToolCallChunkEvent(tool_call_id="c2", tool_call_name="count", delta='{"n"'),
            ag.ToolCallChunkEvent(delta=":1}"),
            result("c2", "1"),
            ag.TextMessageChunkEvent(message_id="m2", delta="Done "),
            *(f'data: {{"type": "TEXT_MESSAGE_CHUNK", "delta": "{half}"}}\n\n' for half in (r"\ud83d", r"\ude00")),
            finished(usage=[ag.TokenUsage(input_tokens=5, output_tokens=2)]),
        ]
    )
    run = await chat.ask("hi")
    assert parts_of(run) == [
        ("reasoning", "Hm."),
        "Let me look.",
        ("find", {"q": "x"}, "SUCCEEDED", "found"),
        ("count", {"n": 1}, "SUCCEEDED", "1"),
        "Done 😀",
    ]
    assert run["usage"] == {"inputTokens": 5, "outputTokens": 2}
    [sent] = agent.inputs
    assert (sent.thread_id, sent.forwarded_props["a"]) == (chat.id, 1)
    assert [(message.role, message.content) for message in sent.messages] == [("system", "Be brief."), ("user", "hi")]


async def test_echoed_history_is_not_stored_twice(agent, chat):
    def echoing(sent):
        events = [ag.MessagesSnapshotEvent(messages=sent.messages)]
        for message in sent.messages:
            if message.role in ("user", "assistant"):
                events += text(message.id, message.content[:2], message.content[2:], role=message.role)
        new = [
            ag.AssistantMessage(id="other-id", content="Second."),
            ag.AssistantMessage(id="m3", content="Only here."),
        ]
        return [
            *events,
            result("c1", "again"),
            *text("m2", "Second."),
            ag.MessagesSnapshotEvent(messages=[*sent.messages, *new]),
            finished(),
        ]

    agent.replies += [[*text("m1", "First."), *call("c1", "find"), result("c1", "found"), finished()], echoing]
    await chat.ask("one!")
    assert parts_of(await chat.ask("two!")) == ["Second.", "Only here."]
    _, _, earlier, found, _ = agent.inputs[1].messages
    assert (earlier.id, earlier.tool_calls[0].id, found.tool_call_id, found.content) == ("m1", "c1", "c1", "found")


async def test_an_agent_that_uses_the_same_ids_in_each_turn(agent, chat):
    for deltas in (["Same"], ["Same"], ["Same", " and more"]):
        agent.replies.append([*call("c", "find"), result("c", "found"), *text("m", *deltas), finished()])
        assert parts_of(await chat.ask("hi")) == [("find", {}, "SUCCEEDED", "found"), "".join(deltas)]


async def test_the_server_makes_a_call_to_an_offered_tool(agent, chat, tmp_path):
    agent.replies.append([*call("c1", "write_file", '{"path":"a","content":"b"}'), finished()])
    agent.replies.append(lambda sent: [*text("m", sent.messages[-1].content), finished()])
    assert parts_of(await chat.ask("hi"))[1:] == ["Wrote 1 bytes to a."]
    assert (tmp_path / "a").read_text() == "b"
    assert [tool.name for tool in agent.inputs[0].tools] == ["write_file"]


async def test_nested_subagents_park_on_interrupts_and_go_on(agent, chat):
    outer = ag.SubagentStartedEvent(subagent_run_id="s1", name="outer", parent_tool_call_id="c1")
    inner = ag.SubagentStartedEvent(subagent_run_id="s2", name="inner", parent_subagent_run_id="s1")
    suspended = ag.SubagentFinishedSuspendedOutcome()
    agent.replies += [
        [
            ag.StateSnapshotEvent(snapshot={"n": 1}),
            ag.StateDeltaEvent(delta=[{"op": "replace", "path": "/n", "value": 2}]),
            *call("c1", "delegate"),
            outer,
            *text("m1", "Outer.", by="s1"),
            inner,
            *call("c2", "pay", '{"sum":9}', by="s2"),
            *(ag.SubagentFinishedEvent(subagent_run_id=key, outcome=suspended) for key in ("s2", "s1")),
            finished(
                ag.Interrupt(id="i1", reason="tool_call", tool_call_id="c2", subagent_run_id="s2"),
                ag.Interrupt(id="i2", reason="input_required", message="Which card?"),
            ),
        ],
        [
            outer,
            inner,
            result("c2", "paid"),
            ag.SubagentFinishedEvent(subagent_run_id="s2"),
            ag.SubagentErrorEvent(subagent_run_id="s1", message="No receipt."),
            result("c1", "half done"),
            *text("m2", "Paid."),
            finished(),
        ],
    ]
    await chat.send("pay")
    approval, question = sorted(await chat.interrupts(), key=lambda interrupt: interrupt["kind"])
    assert (approval["run"]["name"], approval["request"]["arguments"]) == ("inner", {"sum": 9})
    assert question["request"]["question"] == "Which card?"
    await chat.resolve(approval, approved=True, arguments={"sum": 5})
    await chat.resolve(question, response="Visa")

    run = await chat.finish()
    assert parts_of(run) == [("delegate", {}, "SUCCEEDED", "half done"), "Paid."]
    child = await read_run(chat.client, reply_of(run)["parts"][0]["subrun"]["id"])
    assert (child["name"], child["error"]["message"], parts_of(child)) == (
        "outer",
        "No receipt.",
        ["Outer.", ("subagent",)],
    )
    grandchild = await read_run(chat.client, reply_of(child)["parts"][1]["run"]["id"])
    assert (grandchild["status"], parts_of(grandchild)) == ("COMPLETED", [("pay", {"sum": 5}, "SUCCEEDED", "paid")])
    _, resumed = agent.inputs
    assert {entry.interrupt_id: entry.payload for entry in resumed.resume} == {
        "i1": {"approved": True, "editedArgs": {"sum": 5}},
        "i2": "Visa",
    }
    assert (resumed.state, resumed.messages[-1].tool_calls[0].id) == ({"n": 2}, "c1")


async def test_a_denial_reaches_the_agent_as_the_answer_not_as_a_result(agent, chat):
    agent.replies.append([*call("c", "pay"), finished(ag.Interrupt(id="i", reason="tool_call", tool_call_id="c"))])
    agent.replies.append([result("c", "Not paid."), *text("m", "Fine."), finished()])
    await chat.send("pay")
    await chat.resolve(*await chat.interrupts(), approved=False, response="Too much.")
    assert parts_of(await chat.finish()) == [("pay", {}, "DENIED", "Not paid."), "Fine."]
    assert agent.inputs[1].resume[0].payload == {"approved": False, "reason": "Too much."}
    assert agent.inputs[1].messages[-1].role == "assistant"


async def test_a_cancelled_interrupt_resumes_as_cancelled_and_its_call_did_not_succeed(agent, chat):
    agent.replies.append([*call("c", "pay"), finished(ag.Interrupt(id="i", reason="tool_call", tool_call_id="c"))])
    agent.replies.append([result("c", "Not paid."), finished()])
    await chat.send("pay")
    [interrupt] = await chat.interrupts()
    await chat.client.data("mutation($id: ID!) { cancelInterrupt(id: $id) { __typename } }", id=interrupt["id"])
    assert parts_of(await chat.finish()) == [("pay", {}, "ABORTED", "Not paid.")]
    assert agent.inputs[1].resume[0].status == "cancelled"


@pytest.mark.parametrize(
    ("statuses", "outcome"),
    [([503, 429, 401], ("ABORTED", NOT_MADE)), ([504, 503, 401], ("FAILED", UNKNOWN_OUTCOME))],
)
async def test_an_approved_call_is_in_doubt_only_if_the_agent_may_have_got_the_answer(agent, chat, statuses, outcome):
    agent.replies.append([*call("c", "pay"), finished(ag.Interrupt(id="i", reason="tool_call", tool_call_id="c"))])
    agent.replies.extend([*statuses, [result("c", "Paid."), finished()]])
    await chat.send("pay")
    await chat.resolve(*await chat.interrupts(), approved=True)
    assert parts_of(await chat.finish("FAILED")) == [("pay", {}, *outcome)]
    await chat.client.data("mutation($id: ID!) { retryRun(id: $id) { __typename } }", id=chat.run_id)
    assert parts_of(await chat.finish()) == [("pay", {}, "SUCCEEDED", "Paid.")]
    assert agent.inputs[-1].resume[0].payload == {"approved": True}


async def test_a_dropped_stream_is_retried_from_the_last_finished_call(agent, chat):
    agent.replies.append([*call("c", "pay"), result("c", "paid"), *text("m1", "Lost")])
    agent.replies.append([*text("m2", "Paid."), finished()])
    run = await chat.ask("pay")
    assert (run["attempt"], parts_of(run)) == (2, [("pay", {}, "SUCCEEDED", "paid"), "Paid."])
    assert agent.inputs[1].messages[-1].content == "paid"


async def test_a_stream_dropped_in_a_call_goes_to_no_fallback_that_would_not_know_of_it(agent, chat, model):
    chat = await Conversation.with_model(chat.client, "it", fallbackModels=["lab:spare"])
    agent.replies += [call("c", "pay"), [*text("m", "I will check."), finished()]]
    run = await chat.ask("pay")
    assert (parts_of(run), model.requests) == ([("pay", {}, "FAILED", UNKNOWN_OUTCOME), "I will check."], [])
    assert agent.inputs[0].thread_id != agent.inputs[1].thread_id


async def test_pydantic_ais_own_endpoint_with_an_approval(serve, start_server):
    async def answer(http):
        return await AGUIAdapter.dispatch_request(http, agent=cashier, deps=SimpleNamespace(session_id="agui"))

    url = await serve(Starlette(routes=[Route("/", answer, methods=["POST"])]))
    chat = await Conversation.with_model(await start_server({"providers": {"it": {"kind": "agui", "url": url}}}), "it")
    for amount in (5, 6):
        await chat.send("pay")
        await chat.resolve(*await chat.interrupts(), approved=True, arguments={"amount": amount})
        assert parts_of(await chat.finish()) == [
            "Paying.",
            ("pay", {"amount": amount}, "SUCCEEDED", "paid"),
            "Result: paid",
        ]
    assert payments["agui"] == [5, 6]


async def test_errors_and_cancel(agent, chat):
    agent.replies += [[ag.RunErrorEvent(message="No credit.")], ['data: {"type": "TEXT_MESSAGE_CONTENT"}\n\n']]
    for cause in ("No credit.", "messageId: Field required"):
        run = await chat.ask("hi", "FAILED")
        assert (run["attempt"], run["error"]["code"]) == (1, "AGENT_ERROR")
        assert cause in run["error"]["message"]
    agent.replies.append(["stall"])
    await chat.send("hi")
    await eventually(lambda: len(agent.inputs) == 3)
    await mutate(chat.client, "cancelRun", chat.run_id)
    await eventually(lambda: agent.hung_up)


async def test_langgraphs_custom_event_is_a_question(agent, chat):
    asking = ag.CustomEvent(name="on_interrupt", value='{"question": "Which card?"}', raw_event={"id": "i1"})
    agent.replies += [[asking, finished()], [*text("m", "Paid."), finished()]]
    await chat.send("pay")
    [question] = await chat.interrupts()
    assert (question["kind"], question["request"]["question"]) == ("QUESTION", "Which card?")
    await chat.resolve(question, response="Visa")
    assert parts_of(await chat.finish()) == ["Paid."]
    resumed = agent.inputs[1]
    assert (resumed.resume[0].interrupt_id, resumed.resume[0].payload) == ("i1", "Visa")
    assert resumed.forwarded_props["command"] == {"resume": "Visa"}


async def test_encrypted_reasoning_is_sent_back(agent, chat):
    def sealed(subtype, id):
        return ag.ReasoningEncryptedValueEvent(subtype=subtype, entity_id=id, encrypted_value=f"sealed {id}")

    thought = ag.ReasoningMessageContentEvent(message_id="r1", delta="Hm.")
    calling = [*call("c1", "find"), sealed("tool-call", "c1"), result("c1", "found")]
    agent.replies += [[thought, sealed("message", "r1"), *calling, *text("m1", "Done."), finished()]]
    agent.replies += [[*text("m2", "Again."), finished()]]
    await chat.ask("one")
    await chat.ask("two")
    _, _, reasoning, calls, *_ = agent.inputs[1].messages
    assert (reasoning.role, reasoning.id, reasoning.content, reasoning.encrypted_value) == (
        "reasoning",
        "r1",
        "Hm.",
        "sealed r1",
    )
    assert calls.tool_calls[0].encrypted_value == "sealed c1"


@pytest.mark.parametrize(
    ("keys", "sent", "stored"),
    [
        ([], {}, {"steps": ["mine", "later"]}),
        (["steps"], {"steps": ["mine"]}, {"steps": ["mine", "later", "its"]}),
        (["*"], {"steps": ["mine"]}, {"steps": ["mine", "later", "its"], "draft": 1}),
    ],
)
async def test_an_agent_shares_the_listed_keys_of_its_state(agent, serve, start_server, keys, sent, stored):
    async def patch(path, value):
        mutation = "mutation($id: ID!, $patch: JSON!) { patchSessionState(id: $id, patch: $patch) { session { id } } }"
        await server.data(mutation, id=chat.id, patch=[{"op": "add", "path": path, "value": value}])

    async def answer_after_an_edit(http):
        await patch("/steps/-", "later")
        return await agent.answer(http)

    url = await serve(Starlette(routes=[Route("/", answer_after_an_edit, methods=["POST"])]))
    server = await start_server({"providers": {"it": {"kind": "agui", "url": url, "shared_state": keys}}})
    chat = await Conversation.with_model(server, "it")
    await patch("/steps", ["mine"])
    snapshot = ag.StateSnapshotEvent(snapshot={"steps": ["mine"], "draft": 1, "messages": ["workings"]})
    delta = ag.StateDeltaEvent(delta=[{"op": "add", "path": "/steps/-", "value": "its"}])
    agent.replies.append([snapshot, delta, *text("m", "Done."), ag.RunFinishedEvent(thread_id="t", run_id="r")])
    await chat.ask("go")
    assert agent.inputs[0].state == sent
    read = await server.data("query($id: ID!) { session(id: $id) { state } }", id=chat.id)
    assert read["session"]["state"] == stored
