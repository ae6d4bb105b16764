"""The engine on the product's schema: against stock Strawberry, and with the operations that real clients send."""

from functools import partial
from pathlib import Path

import graphql
import orjson
import pytest

from gql_server.base.config import Limits
from gql_server.base.errors import ApiError
from gql_server.base.scope import Scope
from gql_server.catalog.auth.caller import Caller
from gql_server.server.api.context import Context
from gql_server.server.api.execution import Engine
from gql_server.server.api.schema import schema
from tests.support.operations import OperationWriter, assert_same_result
from tests.support.world import Tenant, User, script

CONSOLE = Path(__file__).parents[2] / "web/console/src"


async def stock(query, variables, context):
    result = await graphql.graphql(schema._schema, query, context_value=context, variable_values=variables)
    errors = []
    for error in result.errors or ():
        assert isinstance(error.original_error, ApiError), error
        errors.append({**error.formatted, "extensions": {"code": error.original_error.code}})
    return {"data": result.data, "errors": errors}


def arguments_from(things):
    def value_for(parent, field, name, rng):
        if name == "id":
            fitting = [thing for label, thing in things.items() if field in ("node", label)]
            return rng.choice(fitting) if fitting and rng.random() < 0.9 else "no id"
        if name in ("first", "last"):
            return rng.choice([graphql.Undefined] * 20 + [2] * 8 + [0, -1])
        given = {"knowledgeBaseIds": [things["knowledgeBase"]], "query": "lore"}
        if field in ("experiments", "cases", "agentReport"):
            given["agentId"] = things["agent"]
        sometimes = {"sessionId": things["session"], "role": "ASSISTANT", "orderBy": "ACTIVITY", "types": ["ACTION"]}
        if field == "results":
            sometimes["orderBy"] = "WORSE_FIRST"
        return given.get(name) or (sometimes.get(name) if rng.random() < 0.3 else None) or graphql.Undefined

    return value_for


# graphql-core drops coroutines of its own when a sibling fails.
@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
@pytest.mark.usefixtures("garbage_collected_last")
@pytest.mark.slow
async def test_same_data_and_errors_as_stock_strawberry(server, model):
    model.script = script
    tenant = await Tenant().build(server, "acme")
    user = await User().join(tenant, "ann")
    await user.converse()
    things = {"knowledgeBase": tenant.admin_things["base"], **tenant.admin_things, **tenant.things, **user.things}
    writer = OperationWriter(schema._schema, arguments_from(things), seed=8, depth=5)
    engine = Engine(schema, Limits(query_cost=10**12, query_aliases=10**4))
    context = partial(Context, server.backend, Caller(Scope.admin("acme")))
    bodies = b""
    every_part = "{ messages { nodes { parts { __typename id } } } }"
    for query, variables in [(every_part, {}), *(writer.write() for _ in range(150))]:
        body = await engine.execute(await engine.prepare(query), variables, context())
        assert_same_result(
            orjson.loads(body),
            await stock(query, variables, context()),
            lambda error: (error["message"], error["locations"], error["extensions"]["code"]),
            (query, variables),
        )
        bodies += body
    for reached in (user.mark, tenant.admin_mark, "BAD_USER_INPUT", "ASSISTANT", "+00:00", "TextPart"):
        assert reached.encode() in bodies


@pytest.mark.parametrize(("type", "listed"), [("Message", "messages"), ("Session", "sessions")])
async def test_a_page_fetches_all_that_each_field_needs(server, model, type, listed):
    model.script = script
    user = await User().join(await Tenant().build(server, "acme"), "ann")
    await user.converse()
    engine, context = Engine(schema, Limits()), partial(Context, server.backend, Caller(Scope.admin("acme")))
    for name, field in schema._schema.type_map[type].fields.items():
        selection = name if graphql.is_leaf_type(graphql.get_named_type(field.type)) else f"{name} {{ __typename }}"
        query = f"{{ {listed} {{ nodes {{ {selection} }} }} }}"
        expected = await stock(query, None, context())
        assert expected["data"][listed]["nodes"]
        assert orjson.loads(await engine.execute(await engine.prepare(query), None, context())) == {
            "data": expected["data"]
        }


async def test_full_introspection_is_within_the_limits_and_right(backend):
    options = {"specified_by_url": True, "directive_is_repeatable": True, "input_value_deprecation": True}
    query, engine = graphql.get_introspection_query(**options, one_of=True), Engine(schema, Limits())
    body = await engine.execute(await engine.prepare(query), None, Context(backend, Caller(Scope.admin("acme"))))
    assert orjson.loads(body) == graphql.graphql_sync(schema._schema, query).formatted


async def test_the_consoles_operations_fit_half_of_each_limit():
    source = "\n".join(path.read_text() for path in sorted(CONSOLE.rglob("*.graphql")))
    documents = graphql.separate_operations(graphql.parse(source))
    usual = Limits()
    halves = {name: getattr(usual, name) // 2 for name in ("query_tokens", "query_aliases", "query_cost")}
    engine = Engine(schema, Limits(**halves))
    assert len(documents) > 10
    for name, document in documents.items():
        assert (await engine.prepare(graphql.print_ast(document))).cost.estimate({}) < halves["query_cost"], name
