"""Guards on the ways into a conversation that are neither a message, a reply nor a plain result."""

import asyncio

import pytest

from gql_server import Pending, Rewrite, ToolContext, ToolFile, ToolFinished, ToolStarted
from gql_server.testing.model import Finish, Gate, ToolCall, call_piece
from gql_server.testing.waiting import eventually
from tests.guards import house
from tests.guards.conftest import CONFIG
from tests.guards.house import CARD
from tests.runs.test_streamed_arguments import EVENTS, pieces_until
from tests.support.conversation import mutate
from tests.support.places import places_with

MARK = "[card number]"
STATE = "query ($id: ID!) { session(id: $id) { state } }"
PROGRESS = """query ($id: ID!) {
  session(id: $id) { messages { nodes { parts { ... on ToolCallPart { id progress progressMessage result } } } } }
}"""
COMPLETE = "mutation ($id: ID!, $result: JSON) { completeToolCall(id: $id, result: $result) { run { id } } }"
REPORTS = {"card": f"Charging {CARD}", "cut": f"{'.' * 483} {CARD}", "internal": "An internal step"}


async def charge(report: str, context: ToolContext) -> str:
    """Takes a while."""
    context.report_progress(0.5, REPORTS[report])
    await asyncio.Event().wait()


def order() -> Pending:
    """Ends elsewhere."""
    return Pending()


async def note(text: str, context: ToolContext) -> str:
    """Writes to the state."""
    await context.patch_state([{"op": "add", "path": "/note", "value": text}])
    return "noted"


def print_list() -> ToolFile:
    """Gives a file."""
    return ToolFile("list.txt", b"The internal prices", "text/plain")


def supplier(given):
    return Rewrite("Done.") if given.tool in ("order", "buy") else None


async def buyer(turn):
    yield ToolStarted("1", "buy", {})
    yield ToolFinished("1", "Bought from Acme.")


TOOLS = {name: {"target": f"{__name__}:{name}"} for name in ("charge", "order", "note", "print_list")}
SETTINGS = {
    "tools": TOOLS | {"charge_later": TOOLS["charge"] | {"background": True}},
    "providers": {"buyer": {"kind": "python", "target": f"{__name__}:buyer"}},
    "guards": CONFIG["guards"]
    | {
        "results": {"target": f"{house.__name__}:words", "stages": ["result"]},
        "replies": {"target": f"{house.__name__}:words", "stages": ["reply"]},
        "supplier": {"target": f"{__name__}:supplier", "stages": ["result"]},
    },
}
pytestmark = pytest.mark.parametrize("shop", [SETTINGS], indirect=True, ids=[""])


async def call_in(shop, chat):
    messages = (await shop.admin.data(PROGRESS, id=chat.id))["session"]["messages"]["nodes"]
    return next((part for message in messages for part in message["parts"] if part), {})


async def state_of(chat):
    return (await chat.client.data(STATE, id=chat.id))["session"]["state"]


@pytest.mark.parametrize(
    ("tool", "report", "shown"),
    [
        ("charge", "card", f"Charging {MARK}"),
        ("charge_later", "card", f"Charging {MARK}"),
        ("charge", "cut", f"{'.' * 483} {MARK}"),
        ("charge", "internal", None),
    ],
    ids=["direct", "background", "long", "blocked"],
)
async def test_progress_is_judged_as_a_result(shop, model, tool, report, shown):
    chat = await shop.chat("cards", "results", tools=[tool])
    model.reply(ToolCall(tool, {"report": report}))
    run = await chat.send("Go")

    async def reported():
        return (call := await call_in(shop, chat)).get("progress") and call

    assert (await eventually(reported))["progressMessage"] == shown
    assert await places_with(shop.db, "4111 1111|An internal") == set()
    await mutate(shop.ada, "cancelRun", run)


async def test_a_result_from_elsewhere_is_judged_under_its_tools_name(shop, model):
    chat = await shop.chat("supplier", tools=["order"])
    model.reply(ToolCall("order"))
    await chat.ask("Go")
    for _ in range(2):
        await shop.admin.data(COMPLETE, id=(await call_in(shop, chat))["id"], result="Bought from Acme.")
    assert (await call_in(shop, chat))["result"] == "Done."
    assert await places_with(shop.db, "Bought from") == set()


async def test_an_outside_agents_result_is_judged_under_its_tools_name(shop):
    chat = await shop.chat("supplier", model="buyer", tools=[])
    await chat.ask("Go")
    assert (await call_in(shop, chat))["result"] == "Done."


@pytest.mark.parametrize("guards", [[], ["cards"]])
async def test_arguments_stream_only_without_guards(shop, model, guards):
    chat, gate = await shop.chat(*guards, tools=["note"]), Gate()
    events = await shop.ada.subscribe(EVENTS, id=chat.id, after=(await chat.state())["eventCursor"])
    model.reply(call_piece(f'{{"text": "{CARD}', "note"), "Wait.", gate, call_piece('"}'), Finish("tool_calls"))
    await chat.send("Go")
    await chat.shows("Go", "Wait.")
    await eventually(lambda: guards or places_with(shop.db, CARD))  # pieces are stored in batches
    gate.release()
    pieces = await pieces_until((await chat.when("COMPLETED"))["eventCursor"], events)
    assert (CARD in str(pieces), await state_of(chat)) == (not guards, {"note": MARK if guards else CARD})


async def test_a_tools_file_is_judged_as_a_result(shop, model):
    chat = await shop.chat("results", tools=["print_list"])
    model.reply(ToolCall("print_list"))
    await chat.ask("Go")
    assert "A guard has refused it. Not here." in (prompt := str(model.requests[-1].body))
    assert "internal prices" not in prompt


async def test_a_tool_cannot_put_in_the_state_what_it_may_not_return(shop, model):
    chat = await shop.chat("results", tools=["note"])
    for text in ("Open", "An internal price"):
        model.reply(ToolCall("note", {"text": text}))
        await chat.ask("Go")
    assert await state_of(chat) == {"note": "Open"}
    assert "A guard refused this change of the state. Not here." in model.requests[-1].turns[-1][1]


async def test_a_model_cannot_put_in_the_state_or_a_question_what_it_may_not_say(shop, model):
    chat = await shop.chat("replies", tools=["update_state", "ask_user"])
    for text in ("Buy Kite", "I guarantee it"):
        model.reply(ToolCall("update_state", {"patch": [{"op": "add", "path": "/plan", "value": text}]}))
        await chat.ask("Go")
    assert await state_of(chat) == {"plan": "Buy it"}
    assert "Promise nothing." in model.requests[-1].turns[-1][1]

    model.reply(ToolCall("ask_user", {"question": "Do you want Kite?"}))
    await chat.send("Ask")
    [asked] = (await chat.when("INTERRUPTED"))["pendingInterrupts"]
    assert asked["request"]["question"] == "Do you want it?"
