"""Operations drawn from the schema, with real ids and cursors among the nonsense. None may give INTERNAL."""

import asyncio
import json
import os
from collections import Counter
from functools import cache
from random import Random

import graphql
import pytest
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st
from hypothesis_graphql import Mode, from_schema, nodes

from gql_server.server.api.schema import schema as strawberry_schema
from tests.support.world import Tenant, User, script

SEED = int(os.environ.get("FUZZ_SEED", 1))
DRAWS_PER_FIELD = int(os.environ.get("FUZZ_DRAWS", 3))
VARIATIONS = 4

schema = graphql.build_schema(strawberry_schema.as_str())
ROOTS = (schema.query_type, schema.subscription_type, schema.mutation_type)
# hypothesis-graphql knows no subscriptions, so it gets their root as a query root.
SOURCES = dict.fromkeys(ROOTS, schema) | {
    schema.subscription_type: graphql.GraphQLSchema(schema.subscription_type, types=list(schema.type_map.values()))
}
TEXTS = ["", " ", "\x00", "a\ud800", "\udc00😀", "%_\\'\"", "a & !b:*", "@team hi", "../..", "echo", "é" * 3000, "new"]
NUMBERS = [-(2**31), -1, 0, 1, 2, 500, 501, 2**31 - 1]
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from([*TEXTS, 2**64]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(TEXTS), inner, max_size=3),
    max_leaves=5,
)
# The things of the world that an argument is likely to want, by a word in its name or else in its field's.
KINDS = {
    "agent": ["agent", "helper"],
    "leader": ["agent"],
    "member": ["helper"],
    "base": ["base"],
    "document": ["document"],
    "team": ["team"],
    "interrupt": ["interrupt", "spareInterrupt"],
    "run": ["run", "subrun", "failedRun", "queuedRun"],
    "message": ["message", "reply", "lastReply", "note", "queuedMessage", "systemMessage"],
    "alternative": ["message", "reply"],
    "replaces": ["message", "reply"],
    "session": ["session", "busySession", "failedSession", "senderSession"],
    "key": ["key"],
}


def likely_value(random, things, field_name, type_name, input_name):
    if type_name == "ID":
        kinds = (KINDS[word] for place in (input_name, field_name) for word in KINDS if word in place.lower())
        return things[random.choice(next(kinds, list(things)) if random.random() < 0.8 else list(things))]
    if input_name in ("after", "before"):
        cursor = random.choice([value for key, value in things.items() if key.endswith("Cursor")])
        return random.choice([cursor, cursor, cursor[:-2], cursor[1:], cursor + "AA", cursor.swapcase()])
    if type_name == "JSON":
        return random.choice(json_values())
    tame = {"model": "echo", "handle": f"h{random.getrandbits(30)}"}.get(input_name, "new")
    usual, odd = (2, NUMBERS) if type_name == "Int" else (tame, TEXTS)
    return usual if random.random() < 0.7 else random.choice(odd)


def variation(random, things, root, name, document):
    """The drawn operation as a request, with most of its values swapped for variables that reach further."""
    types, variables, definitions = graphql.TypeInfo(SOURCES[root]), {}, []

    class Swap(graphql.Visitor):
        def leave(self, node, key, parent, path, ancestors):
            if isinstance(node, graphql.ArgumentNode | graphql.ObjectFieldNode):
                # Nearly every draw gives all four paging arguments, which is refused before anything is read.
                is_optional = not graphql.is_non_null_type(types.get_input_type())
                return graphql.REMOVE if is_optional and random.random() < 0.7 else None
            type_ = isinstance(node, graphql.IntValueNode | graphql.StringValueNode) and types.get_input_type()
            type_name = type_ and graphql.get_named_type(type_).name
            if type_name not in ("ID", "String", "Int", "JSON") or random.random() < 0.1:
                return None
            holder = next(above for above in reversed([*ancestors, parent]) if hasattr(above, "name"))
            variable = f"v{len(variables):04}"
            variables[variable] = likely_value(random, things, name, type_name, holder.name.value)
            definitions.append(f"${variable}: {type_}")
            return graphql.VariableNode(name=graphql.NameNode(value=variable))

    swapped = graphql.visit(document, graphql.TypeInfoVisitor(types, Swap()))
    body = graphql.print_ast(swapped.definitions[0].selection_set)
    used = " ".join(definition for definition in definitions if definition.partition(":")[0] in body)
    return {"query": f"{root.name.lower()} {used and f'({used})'} {body}", "variables": variables}


def requests_for(root, name, things):
    def documents(mode, count):
        scalars = {"JSON": st.just(nodes.Int(0))}
        strategy = from_schema(
            SOURCES[root], fields=[name], custom_scalars=scalars, mode=mode, print_ast=lambda node: node
        )
        return draw_all(strategy, count)

    # Drawing is slow and varying is quick.
    drawn = documents(Mode.POSITIVE, DRAWS_PER_FIELD) * VARIATIONS
    if root.fields[name].args:
        drawn += documents(Mode.NEGATIVE, DRAWS_PER_FIELD // 3)
    random = Random(f"{SEED} {name}")
    return [variation(random, things, root, name, document) for document in drawn]


@cache
def json_values():
    return draw_all(JSON_VALUES, 60)


def draw_all(strategy, count):
    drawn = []

    @seed(SEED)
    @settings(
        max_examples=count,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(strategy)
    def collect(example):
        drawn.append(example)

    collect()
    return drawn


async def results_of(client, request):
    if not request["query"].startswith("subscription"):
        return [await client.execute(request["query"], **request["variables"])]
    subscription = await client.subscribe(request["query"], **request["variables"])
    assert subscription.socket.connection.close_code is None, request
    await subscription.socket.close()
    frames = [subscription.frames.get_nowait() for _ in range(subscription.frames.qsize())]
    return [{"errors": frame["payload"]} if frame["type"] == "error" else frame.get("payload", {}) for frame in frames]


@pytest.mark.timeout(100 * DRAWS_PER_FIELD)
@pytest.mark.slow
async def test_no_generated_operation_gives_internal(start_server, model, caplog):
    model.script = script
    server = await start_server(worker=True, require_auth=True)
    tenant = await Tenant().build(server, "acme")
    user = await User().join(tenant, "ada")
    await user.converse()
    things = user.things | user.admin_things | tenant.things | tenant.admin_things

    codes, succeeded, faults = Counter(), set(), []
    fields = [(root, name) for root in ROOTS for name in root.fields]
    for root, name in sorted(fields, key=lambda field: field[1].startswith("delete")):
        requests = await asyncio.to_thread(requests_for, root, name, things)
        for number, request in enumerate(requests):
            for result in await results_of(tenant.admin if number % 3 else user.client, request):
                found = [error["extensions"]["code"] for error in result.get("errors", [])]
                codes.update(found)
                succeeded |= set() if found else {name}
                faults += [json.dumps(request)] if {"INTERNAL", "UNAVAILABLE"} & set(found) else []

    print(f"{len(succeeded)} of {len(fields)} root fields succeeded; errors: {codes}")
    assert faults == []
    assert [record.getMessage() for record in caplog.records if record.levelname == "ERROR"] == []
    # A run that is refused at the door would prove nothing.
    assert len(succeeded) > 0.7 * len(fields), {name for _, name in fields} - succeeded
    assert {"BAD_USER_INPUT", "NOT_FOUND", "FORBIDDEN", "CURSOR_INVALID"} <= codes.keys()
