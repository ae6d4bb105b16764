"""A plan and graphql-core run the same generated operations, on resolvers that fail and wait at random."""

import asyncio
import inspect
import zlib
from functools import partial

import graphql
import pytest

from gql_plan import Attribute, Bindings, Call, Plan
from tests.support.operations import OperationWriter, assert_same_result

SDL = """
scalar Blob
enum Colour { RED GREEN }
input Filter { text: String! = "any", colours: [Colour!], nested: Filter }
interface Named { id: ID!, name: String, friend: Named }
interface Pet implements Named { id: ID!, name: String, friend: Named, owner: Person }
type Dog implements Pet & Named { id: ID!, name: String, friend: Named, owner: Person, tricks: [String!], age: Int! }
type Cat implements Pet & Named { id: ID!, name: String, friend: Named, owner: Person!, lives: Int, colour: Colour! }
type Person implements Named {
  id: ID!, name: String!, friend: Named, height: Float, awake: Boolean!, colour: Colour, blob: Blob
  pets(first: Int = 2): [Pet!]!, grid: [[Int!]], family: [Person], best: Found!
  echo(filter: Filter, text: String): String
  old: Boolean @deprecated
}
union Found = Dog | Cat | Person
type Query { me: Person, sure: Person!, named(id: ID!): Named, search(filter: Filter): [Found], people: [Person!] }
type Mutation { rename(text: String): Person, adopt(id: ID!): Pet!, count: Int }
"""
GOOD = {
    "ID": ["a", 7],
    "String": ["text", "", 3, True],
    "Int": [0, -(2**31), 2**31 - 1, 2.0, True],
    "Float": [1.5, 2],
    "Boolean": [True, False, 1],
    "Colour": ["RED", "GREEN"],
    "Blob": [{"a": [1]}, "text", 0],
}
BAD = {"Int": 2**31, "Float": float("nan"), "Colour": "BLUE", "Boolean": "yes", "Blob": None}
ARGUMENTS = {
    "id": ["a", "b"],
    "first": [graphql.Undefined, None, 1],
    "text": [graphql.Undefined, None, 'quote " and \\ and \n and {braces}'],
    "filter": [graphql.Undefined, {}, {"colours": ["RED"], "nested": {"text": "x"}}],
}


class Thing:
    """All that is resolved from it follows from its seed."""

    def __init__(self, world, type_, seed):
        self._world, self._type, self._seed = world, type_, seed

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        return self._world.resolve(name, self)


class World:
    def __init__(self, waits):
        self.waits = waits
        self.schema = graphql.build_schema(SDL)
        bound = {}
        for type_ in map(self.schema.type_map.get, ["Query", "Mutation", "Person", "Dog", "Cat"]):
            type_.is_type_of = None if "Named" not in map(str, type_.interfaces) else partial(self._is_a, type_)
            for name, field in type_.fields.items():
                resolve = partial(self.resolve, name)
                field.resolve = lambda thing, _info, resolve=resolve, **arguments: resolve(thing, **arguments)
                call = Call(resolve, ("source",)) if len(name) % 2 else Call(resolve, keywords={"thing": "source"})
                bound[type_.name, name] = call if field.args or name < "g" else Attribute(name)
        self.schema.type_map["Named"].resolve_type = lambda thing, *_: thing._type.name
        self.bindings = Bindings(bound)

    @staticmethod
    def _is_a(type_, thing, _info):
        return thing._type is type_

    def resolve(self, name, thing, **arguments):
        seed = zlib.crc32(repr((thing._seed, name, arguments)).encode())
        if seed % 41 == 0:
            raise ValueError(f"raised {seed}")
        return self._value(thing._type.fields[name].type, seed)

    def _value(self, type_, seed):
        roll = zlib.crc32(b"%d" % seed)
        if self.waits and roll % 4 == 0:
            return Later(self, type_, roll)
        return self.settled(type_, roll // 4)

    def settled(self, type_, seed):
        if seed % (43 if graphql.is_non_null_type(type_) else 9) == 0:
            return None
        if seed % 47 == 0:
            return ValueError(f"returned {seed}")
        type_ = graphql.get_nullable_type(type_)
        if graphql.is_list_type(type_):
            items = [self._value(type_.of_type, seed + n) for n in range(seed % 4)]
            return "no list" if seed % 53 == 0 else tuple(items) if seed % 5 == 0 else items
        if graphql.is_leaf_type(type_):
            return BAD.get(type_.name, []) if seed % 37 == 0 else GOOD[type_.name][seed % len(GOOD[type_.name])]
        possible = self.schema.get_possible_types(type_) if graphql.is_abstract_type(type_) else [type_]
        return Thing(self, possible[seed % len(possible)], seed)


class Later:
    def __init__(self, world, type_, seed):
        self.world, self.type, self.seed = world, type_, seed

    def __await__(self):
        for _ in range(self.seed % 3):
            yield from asyncio.sleep(0).__await__()
        if self.seed % 31 == 0:
            raise ValueError(f"raised later {self.seed}")
        return self.world.settled(self.type, self.seed // 4)


async def both(world, plan, document, variables, seed):
    root = Thing(world, plan.root_type, seed)
    expected = graphql.execute(world.schema, document, root, variable_values=variables)
    expected = await expected if inspect.isawaitable(expected) else expected
    values = graphql.get_variable_values(world.schema, plan.operation.variable_definitions or (), variables)
    return (await plan.execute(values, root_value=root)).formatted, expected.formatted


# graphql-core drops coroutines of its own when a sibling fails.
@pytest.mark.filterwarnings("ignore:coroutine 'Executor.* was never awaited")
@pytest.mark.usefixtures("garbage_collected_last")
@pytest.mark.parametrize("waits", [False, True], ids=["sync", "async"])
@pytest.mark.parametrize("mode", ["unbound", "bound", "interpreted"])
async def test_same_data_and_errors_as_graphql_core(mode, waits):
    world = World(waits)
    writer = OperationWriter(
        world.schema, lambda _t, _f, name, rng: rng.choice(ARGUMENTS[name]), f"{mode}{waits}", depth=3
    )
    clean = failed = 0
    for n in range(60):
        query, variables = writer.write("mutation" if n % 5 == 0 else "query")
        document = graphql.parse(query)
        if n < 10:
            assert graphql.validate(world.schema, document) == []
        bindings = None if mode == "unbound" else world.bindings
        plan = Plan(
            world.schema, document, document.definitions[0], bindings, max_size=5 if mode == "interpreted" else 2000
        )
        for seed, values in enumerate([variables, variables, writer.flipped(), writer.flipped()]):
            ours, theirs = await both(world, plan, document, values, (n, seed))
            if waits:
                assert_same_result(ours, theirs, dict, (query, values))
            else:
                assert repr(ours) == repr(theirs), (query, values)
            clean, failed = clean + ("errors" not in ours), failed + ("errors" in ours)
    assert clean > 30
    assert failed > 30


@pytest.mark.parametrize(
    ("query", "variables"),
    [
        (graphql.get_introspection_query(specified_by_url=True, input_value_deprecation=True, one_of=True), {}),
        ("query ($if: Boolean = true) { me @skip(if: $if) { id } }", {"if": None}),
        ("query ($if: Boolean = true) { people { id @include(if: $if) } me { id @skip(if: $if) } }", {"if": None}),
        ('query ($id: ID = "a") { named(id: $id) { id } }', {"id": None}),
    ],
)
async def test_introspection_and_null_in_place_of_a_default(query, variables):
    world, document = World(waits=False), graphql.parse(query)
    plan = Plan(world.schema, document, document.definitions[0], world.bindings)
    for seed in range(5):
        ours, theirs = await both(world, plan, document, variables, seed)
        assert ours == theirs
