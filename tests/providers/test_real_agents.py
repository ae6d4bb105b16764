"""A LangGraph graph behind stock ag-ui-langgraph, and a pydantic-ai agent, as their own manuals build them.

What their model is shown through the server is compared with what it is shown when they run by themselves.
"""

import asyncio
import json
import signal
import sys
from contextlib import asynccontextmanager
from types import ModuleType, SimpleNamespace

import pytest

from gql_server import RunFailure
from gql_server.base.tasks import cancel_all
from gql_server.conversations.runs.replies import NOT_MADE, UNKNOWN_OUTCOME
from gql_server.testing.model import ToolCall
from gql_server.testing.waiting import eventually
from tests.providers.agents import invoicing
from tests.support.conversation import Conversation, create_agent, mutate, run_when

pytestmark = [
    # ag-ui-langgraph calls methods that LangGraph has deprecated.
    pytest.mark.filterwarnings("ignore::DeprecationWarning"),
]


def script(request):
    """`bill a b` calls send_invoice for both, and `ask a` calls ask_and_send. Anything else is answered in words."""
    role, text = request.turns[-1]
    verb, *customers = text.split()
    if role != "user" or verb not in ("bill", "ask"):
        return ["Done." if role == "tool" else f"You said {text}."]
    tool = "send_invoice" if verb == "bill" else "ask_and_send"
    calls = [ToolCall(tool, {"customer": name}, f"call_{name}") for name in customers]
    return ["Both. ", *calls] if len(calls) > 1 else calls


def shown(request):
    """The prompt, without the differences of white space in its JSON."""

    def parsed(text):
        return json.loads(text) if text.startswith("{") else text

    def calls(message):
        made = message.get("tool_calls") or ()
        return [(call["id"], call["function"]["name"], parsed(call["function"]["arguments"])) for call in made]

    pairs = zip(request.turns, request.messages, strict=True)
    return [(role, parsed(text), calls(message), message.get("tool_call_id")) for (role, text), message in pairs]


async def langgraph_agent(model, books, serve, monkeypatch):
    async def alone(texts):
        graph = invoicing.graph(model.base_url, invoicing.Books())
        for text in texts:
            await graph.ainvoke({"messages": [("user", text)]}, {"configurable": {"thread_id": "alone"}})

    graph = invoicing.graph(model.base_url, books)
    section = {"kind": "agui", "url": await serve(invoicing.graph_app(graph))}
    return SimpleNamespace(section=section, alone=alone, threads=graph.checkpointer.storage)


async def pydantic_agent(model, books, serve, monkeypatch):
    async def alone(texts):
        history = []
        for text in texts:
            deps = invoicing.Office(invoicing.Books(), "")
            async with module.agent.run_stream_events(text, message_history=history, deps=deps) as events:
                history = [event async for event in events][-1].result.all_messages()

    module = ModuleType("billing")
    module.agent = invoicing.pydantic_agent(model.base_url)
    module.office = lambda turn: invoicing.Office(books, turn.owner)
    monkeypatch.setitem(sys.modules, "billing", module)
    section = {"kind": "python", "target": "billing:agent", "deps": "billing:office"}
    return SimpleNamespace(section=section, alone=alone, module=module)


@pytest.fixture(params=[langgraph_agent, pydantic_agent])
async def agent(request, model, serve, monkeypatch):
    model.script, books = script, invoicing.Books()
    agent = await request.param(model, books, serve, monkeypatch)
    agent.books, agent.config = books, {"providers": {"it": agent.section}}
    yield agent
    # A graph goes on with its tool when its client has gone.
    await cancel_all(books.stuck_tasks)


def only(kind):
    return pytest.mark.parametrize("agent", [kind], indirect=True)


async def chat_on(server, **fields):
    return await Conversation.start(server, agentIds=[await create_agent(server, "billing", model="it", **fields)])


def parts(run):
    return [part.get("text") or (part["status"], part["result"]) for part in run["messages"]["nodes"][-1]["parts"]]


async def test_the_model_is_shown_what_it_is_shown_without_the_server(agent, model, start_server):
    server = await start_server(agent.config)
    chat = await chat_on(server)

    async def is_as_alone(*texts):
        ours = shown(model.requests[-1])
        await agent.alone(texts)
        assert ours == shown(model.requests[-1])

    texts = ["one", "bill a", "bill b c", "two"]
    for count, text in enumerate(texts, 1):
        await chat.ask(text)
        await is_as_alone(*texts[:count])
    assert agent.books.sent == ["a", "b", "c"]
    assert list(getattr(agent, "threads", [chat.id])) == [chat.id]

    one, first_reply, *_, two, last_reply = await chat.messages()
    await run_when(server, (await mutate(server, "regenerateMessage", last_reply["id"]))["id"], "COMPLETED")
    await is_as_alone(*texts)
    await chat.ask("three")
    await is_as_alone(*texts, "three")

    await mutate(server, "selectMessage", last_reply["id"])
    await chat.ask("four")
    await is_as_alone(*texts, "four")

    await mutate(server, "updateMessage", id=two["id"], content="TWO")
    await mutate(server, "updateMessage", id=last_reply["id"], content="You said TWO.")
    await chat.ask("five")
    await is_as_alone("one", "bill a", "bill b c", "TWO", "four", "five")

    for message in (one, first_reply):
        await mutate(server, "deleteMessage", message["id"])
    await chat.ask("six")
    await is_as_alone("bill a", "bill b c", "TWO", "four", "five", "six")

    await chat.ask("2", replacesId=two["id"])
    await is_as_alone("bill a", "bill b c", "2")
    threads = len(getattr(agent, "threads", ()))
    await chat.ask("seven")
    await is_as_alone("bill a", "bill b c", "2", "seven")
    assert (len(getattr(agent, "threads", ())), agent.books.sent) == (threads, ["a", "b", "c"])


async def cut_off(agent, server, start_server):
    """Stops the worker as SIGTERM does, once the agent is inside its call, and starts another."""
    await eventually(lambda: agent.books.sent)
    await server.worker.drain()
    agent.books.is_stuck = False
    await start_server(agent.config)


async def test_a_call_that_a_restart_cuts_off_is_not_made_again(agent, model, start_server):
    server = await start_server(agent.config)
    chat = await chat_on(server)
    await chat.ask("one")
    agent.books.is_stuck = True
    run = await chat.send("bill a")
    await eventually(lambda: agent.books.sent)
    await chat.shows("one", "You said one.", "bill a", "")
    await cut_off(agent, server, start_server)
    assert parts(await run_when(server, run, "COMPLETED")) == [("FAILED", UNKNOWN_OUTCOME), "Done."]
    assert model.requests[-1].turns[-1] == ("tool", f"Error: {UNKNOWN_OUTCOME}")
    assert shown(model.requests[-1])[-2][2] == [("call_a", "send_invoice", {"customer": "a"})]
    await chat.ask("two")
    assert [role for role, _ in model.requests[-1].turns[3:]] == ["user", "assistant", "tool", "assistant", "user"]
    assert agent.books.sent == ["a"]


@only(langgraph_agent)
async def test_nor_after_a_kill(agent, spawn):
    server = await spawn("serve", config=agent.config | {"runs": {"lease_seconds": 2}})
    chat = await chat_on(server)
    agent.books.is_stuck = True
    run = await chat.send("bill a")
    await eventually(lambda: agent.books.sent, 60)
    await chat.shows("bill a", "")
    await server.restart(signal.SIGKILL)
    assert parts(await run_when(server, run, "COMPLETED")) == [("FAILED", UNKNOWN_OUTCOME), "Done."]
    assert agent.books.sent == ["a"]


async def test_nor_is_one_that_was_answered_first(agent, start_server):
    server = await start_server(agent.config)
    is_graph = agent.section["kind"] == "agui"
    chat = await chat_on(server, approvalTools=[] if is_graph else ["send_invoice"])
    agent.books.is_stuck = True
    run = await chat.send("ask a" if is_graph else "bill a")
    [asked] = (await chat.when("INTERRUPTED"))["pendingInterrupts"]
    await mutate(server, "resolveInterrupt", id=asked["id"], **{"response": "post"} if is_graph else {"approved": True})
    await cut_off(agent, server, start_server)
    assert parts(await run_when(server, run, "COMPLETED")) == [("FAILED", UNKNOWN_OUTCOME), "Done."]
    assert len(agent.books.sent) == 1


@only(pydantic_agent)
@pytest.mark.parametrize("transient", [True, False])
async def test_a_failure_between_an_approval_and_its_call_leaves_no_doubt(agent, start_server, transient):
    failures = []

    def office(turn):
        if failures:
            raise failures.pop()
        return invoicing.Office(agent.books, turn.owner)

    agent.module.office = office
    server = await start_server(agent.config)
    chat = await chat_on(server, approvalTools=["send_invoice"])
    run = await chat.send("bill a")
    [asked] = (await chat.when("INTERRUPTED"))["pendingInterrupts"]
    failures.append(RunFailure("OFFICE_CLOSED", "The office is closed.", transient=transient))
    await mutate(server, "resolveInterrupt", id=asked["id"], approved=True)
    if not transient:
        assert parts(await run_when(server, run, "FAILED")) == [("ABORTED", NOT_MADE)]
        await mutate(server, "retryRun", run)
    assert parts(await run_when(server, run, "COMPLETED")) == [("SUCCEEDED", {"customer": "a", "number": 7}), "Done."]
    assert (agent.books.sent, failures) == (["a"], [])


@only(langgraph_agent)
async def test_a_graphs_question_is_answered_on_its_thread_or_left_behind(agent, model, start_server):
    server = await start_server(agent.config)
    chat = await chat_on(server)
    run = await chat.send("ask a")
    [asked] = (await chat.when("INTERRUPTED"))["pendingInterrupts"]
    await mutate(server, "resolveInterrupt", id=asked["id"], response="post")
    assert parts(await run_when(server, run, "COMPLETED"))[0][0] == "SUCCEEDED"
    run = await chat.send("ask b")
    await chat.when("INTERRUPTED")
    assert [role for role, _ in model.requests[-1].turns[1:]] == ["user", "assistant", "tool", "assistant", "user"]
    assert (agent.books.sent, list(agent.threads)) == (["a by post"], [chat.id])
    await mutate(server, "cancelRun", run)
    assert parts(await chat.ask("never mind")) == ["You said never mind."]


@only(pydantic_agent)
async def test_deps_are_made_for_each_request_after_which_they_are_closed(agent, start_server):
    seen = []

    @asynccontextmanager
    async def office(turn):
        async def send(customer):
            # The call is on record before it is made.
            seen.append((await chat.messages())[-1]["parts"][0]["status"])
            return "sent"

        yield invoicing.Office(SimpleNamespace(send=send), turn.owner)
        seen.append("closed")

    async def awaited(turn):
        return await asyncio.sleep(0, invoicing.Office(agent.books, turn.owner))

    agent.module.office, agent.module.awaited = office, awaited
    others = {"awaited": agent.section | {"deps": "billing:awaited"}, "bare": agent.section | {"deps": None}}
    server = await start_server({"providers": {"it": agent.section, **others}})
    chat = await chat_on(server)
    await chat.ask("bill a")
    assert seen == ["RUNNING", "closed"]
    chat = await Conversation.start(server, agentIds=[await create_agent(server, "awaited", model="awaited")])
    await chat.ask("bill b")
    assert agent.books.sent == ["b"]
    chat = await Conversation.start(server, agentIds=[await create_agent(server, "bare", model="bare")])
    error = (await chat.ask("bill c", "FAILED"))["error"]
    assert error["code"] == "MISCONFIGURED" and 'has no `books`. Set deps = "module:function"' in error["message"]
