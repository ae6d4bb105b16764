"""Vendors cache a prompt by its beginning, so JSON must be spelt the same before and after Postgres has held it."""

import json
import random

from gql_server.base.values import as_stored, as_text
from gql_server.testing.model import ToolCall
from tests.support.conversation import Conversation, create_agent

UNORDERED = {"zebra": 1e16, "a": [{"long key": -0.0, "é": 1.0, "ab": 1e-7}], "mm": None}


async def mirror(zebra: float, a: list, mm: None) -> dict:
    return UNORDERED


async def test_a_later_turn_spells_arguments_results_and_tools_as_the_first_did(start_server, model):
    server = await start_server({"tools": {"mirror": {"target": f"{__name__}:mirror"}}})
    chat = await Conversation.start(server, agentIds=[await create_agent(server, "clerk", tools=["mirror"])])
    schema = {"type": "object", "properties": {"zebra": {"type": "string"}, "a": {"type": "string"}}}
    tools = [{"name": "locate", "parameters": schema}]
    model.reply(ToolCall("mirror", UNORDERED))
    await chat.ask("one", clientTools=tools)
    await chat.ask("two", clientTools=tools)

    *_, earlier, later = (request.body for request in model.requests)
    assert json.loads(earlier["messages"][-1]["content"]) == UNORDERED
    assert list(json.loads(earlier["messages"][-1]["content"])) == list(UNORDERED)
    assert later["messages"][: len(earlier["messages"])] == earlier["messages"]
    assert json.dumps(later["tools"]) == json.dumps(earlier["tools"])


async def test_as_stored_is_what_postgres_gives_back(backend):
    rng = random.Random(1)

    def value(depth):
        match rng.randrange(4 if depth else 2):
            case 0:
                return rng.choice([0.0, -0.0, 1.0, -1.5, 1.2345678901234567]) * 10.0 ** rng.randint(-25, 25)
            case 1:
                return rng.choice([None, True, 7, "text"])
            case 2:
                return [value(depth - 1) for _ in range(3)]
        return {"".join(rng.choices("abZ_é語😀", k=rng.randint(0, 3))): value(depth - 1) for _ in range(5)}

    values = [value(3) for _ in range(300)]
    stored = await backend.db.fetchval("SELECT $1::jsonb", values)
    assert [as_text(as_stored(each)) for each in values] == list(map(as_text, stored))
