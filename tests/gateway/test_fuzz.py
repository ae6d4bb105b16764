"""Operations drawn from the schema, with real ids and cursors among the nonsense. None may give INTERNAL."""

import asyncio
import json
import os
from collections import Counter

import graphql
import pytest
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st
from hypothesis_graphql import Mode, from_schema, nodes

from gql_server.api.schema import schema as strawberry_schema
from tests.support.world import Tenant, User, script

SEED = int(os.environ.get("FUZZ_SEED", 1))
EXAMPLES_PER_FIELD = int(os.environ.get("FUZZ_EXAMPLES", 15))

schema = graphql.build_schema(strawberry_schema.as_str())
ROOTS = (schema.query_type, schema.subscription_type, schema.mutation_type)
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


def operations(root, name, things, mode):
    """Requests for one root field. hypothesis-graphql draws the document; then values are swapped for likelier ones."""
    cursors = [value for key, value in things.items() if key.endswith("Cursor")]
    any_thing = st.sampled_from(list(things.values()))
    # It knows no subscriptions, so their root is given to it as the query root.
    source = (
        graphql.GraphQLSchema(root, types=list(schema.type_map.values()))
        if root is schema.subscription_type
        else schema
    )
    documents = from_schema(
        source, fields=[name], custom_scalars={"JSON": st.just(nodes.Int(0))}, mode=mode, print_ast=lambda node: node
    )

    @st.composite
    def requests(draw):
        document, types, variables, definitions = draw(documents), graphql.TypeInfo(source), {}, []
        random = draw(st.randoms(use_true_random=True))

        def likely(type_name, input_name):
            if type_name == "ID":
                kinds = (KINDS[word] for place in (input_name, name) for word in KINDS if word in place.lower())
                return things[random.choice(next(kinds, list(things)))] if random.random() < 0.8 else draw(any_thing)
            if input_name in ("after", "before"):
                cursor = random.choice(cursors)
                return random.choice([cursor, cursor, cursor[:-2], cursor[1:], cursor + "AA", cursor.swapcase()])
            if type_name == "JSON":
                return draw(JSON_VALUES)
            tame = {"model": "echo", "handle": f"h{random.getrandbits(30)}"}.get(input_name, "new")
            usual, odd = (2, NUMBERS) if type_name == "Int" else (tame, TEXTS)
            return usual if random.random() < 0.7 else random.choice(odd)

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
                variables[variable := f"v{random.getrandbits(32)}"] = likely(type_name, holder.name.value)
                definitions.append(f"${variable}: {type_}")
                return graphql.VariableNode(name=graphql.NameNode(value=variable))

        swapped = graphql.visit(document, graphql.TypeInfoVisitor(types, Swap()))
        body = graphql.print_ast(swapped.definitions[0].selection_set)
        used = " ".join(definition for definition in definitions if definition.partition(":")[0] in body)
        return {"query": f"{root.name.lower()} {f'({used})' if used else ''} {body}", "variables": variables}

    return requests()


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


@pytest.mark.timeout(20 * EXAMPLES_PER_FIELD)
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
        requests = await asyncio.to_thread(draw_all, operations(root, name, things, Mode.POSITIVE), EXAMPLES_PER_FIELD)
        if root.fields[name].args:
            requests += await asyncio.to_thread(draw_all, operations(root, name, things, Mode.NEGATIVE), 2)
        for number, request in enumerate(requests):
            for result in await results_of(tenant.admin if number % 3 else user.client, request):
                found = [error["extensions"]["code"] for error in result.get("errors", [])]
                codes.update(found)
                succeeded |= set() if found else {name}
                faults += [json.dumps(request)] if {"INTERNAL", "UNAVAILABLE"} & set(found) else []

    assert faults == []
    assert [record.getMessage() for record in caplog.records if record.levelname == "ERROR"] == []
    # A run that is refused at the door would prove nothing.
    assert len(succeeded) > 0.8 * len(fields), {name for _, name in fields} - succeeded
    assert {"BAD_USER_INPUT", "NOT_FOUND", "FORBIDDEN", "LIMIT_EXCEEDED", "CURSOR_INVALID"} <= codes.keys()
