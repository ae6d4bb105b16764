import asyncio
import itertools
from types import SimpleNamespace

import graphql
import pytest
from strawberry.dataloader import DataLoader

from gql_plan import Attribute, Bindings, Call, Plan, ResultTooLarge, codegen

SCHEMA = graphql.build_schema("""
type Item { n: Int!, text(suffix: String): String, next: Item, other: Item, items: [Item!], where: String }
type Query { item: Item, items: [Item!] }
type Mutation { step(n: Int!): Item! }
type Subscription { ticks(count: Int!): Item! }
""")


def plan_of(query, max_size=2000, schema=SCHEMA, **resolvers):
    fields = {("Item", "n"): Attribute("n")}
    for type_, (name, resolver) in itertools.product(["Item", "Query", "Mutation", "Subscription"], resolvers.items()):
        fields[type_, name] = Call(resolver, ("source",))
    document = graphql.parse(query)
    assert graphql.validate(schema, document) == []
    return Plan(schema, document, document.definitions[0], Bindings(fields), max_size=max_size)


def values(plan, **variables):
    return graphql.get_variable_values(plan.schema, plan.operation.variable_definitions or (), variables)


def item(n):
    return SimpleNamespace(n=n)


async def test_a_level_is_one_batch_across_items_siblings_and_kinds_of_resolver():
    batches = []

    async def load(keys):
        batches.append(sorted(keys))
        return list(map(item, keys))

    async def other(source):
        return await loader.load(source.n + 100)

    loader = DataLoader(load, cache=False)
    plan = plan_of(
        "{ items { next { next { n } } other { next { n } } } }",
        items=lambda _: [item(1), item(2)],
        next=lambda source: loader.load(source.n + 10),
        other=other,
    )
    result = await plan.execute(values(plan))
    assert result.data["items"][1] == {"next": {"next": {"n": 22}}, "other": {"next": {"n": 112}}}
    assert batches == [[11, 12, 101, 102], [21, 22, 111, 112]]


def test_synchronous_resolvers_need_no_event_loop():
    plan = plan_of("{ items { n next { n } } }", items=lambda _: [item(1)], next=lambda source: item(source.n + 1))
    with pytest.raises(StopIteration) as finished:
        plan.execute(values(plan)).send(None)
    assert finished.value.value.data == {"items": [{"n": 1, "next": {"n": 2}}]}


async def test_a_mutation_ends_with_all_below_it_before_the_next_starts_and_a_null_root_stops_the_rest():
    log = []

    async def step(_, n):
        log.append(f"step {n}")
        return item(n) if n < 2 else None

    async def below(source):
        await asyncio.sleep(0)
        log.append(f"below {source.n}")

    query = "mutation { a: step(n: 1) { next { n } } b: step(n: 2) { n } c: step(n: 3) { n } }"
    plan = plan_of(query, step=step, next=below)
    result = await plan.execute(values(plan))
    assert (result.data, log) == (None, ["step 1", "below 1", "step 2"])


async def test_cancelling_an_execution_cancels_its_resolvers():
    waiting, cancelled = asyncio.Barrier(3), asyncio.Queue()

    async def never(source):
        try:
            await waiting.wait()
            await asyncio.Event().wait()
        finally:
            cancelled.put_nowait(source.n)

    plan = plan_of("{ items { next { n } } }", items=lambda _: [item(1), item(2)], next=never)
    task = asyncio.create_task(plan.execute(values(plan)))
    await waiting.wait()
    task.cancel()
    await asyncio.wait([task])
    assert {await cancelled.get(), await cancelled.get()} == {1, 2}


async def test_the_documents_text_never_reaches_generated_code(monkeypatch):
    sources = []
    monkeypatch.setattr(codegen, "compile", lambda text, *rest: sources.append(text) or compile(text, *rest), False)
    plan = plan_of(
        """{ item { __import__: n  lambda: text(suffix: "'); raise SystemExit #") marker: __typename } }""",
        item=lambda _: item(1),
        text=lambda _, suffix: suffix,
    )
    result = await plan.execute(values(plan))
    assert result.data == {"item": {"__import__": 1, "lambda": "'); raise SystemExit #", "marker": "Item"}}
    (source,) = sources
    assert not any(word in source for word in ["__import__", "lambda", "SystemExit", "marker"])


async def test_fragments_that_double_at_each_level_compile_once_each():
    levels = [f"fragment F{n} on Item {{ next {{ ...F{n + 1} }} other {{ ...F{n + 1} }} }}" for n in range(12)]
    query = "\n".join(["{ item { ...F0 } }", *levels, "fragment F12 on Item { n }"])
    plan = plan_of(query, item=lambda _: item(1), next=lambda source: source, other=lambda source: source)
    assert str((await plan.execute(values(plan))).data).count("'n': 1") == 2**12
    assert plan.size < 100


async def test_a_large_query_is_compiled_over_several_executions(monkeypatch):
    compiled = []
    monkeypatch.setattr("gql_plan.plan.generate", lambda fields: compiled.append(fields) or codegen.generate(fields))
    query = " ".join(f"a{n}: item {{ n again: n }}" for n in range(120))
    plan, counts = plan_of(f"{{ {query} }}", item=lambda _: item(1)), []
    for _ in range(4):
        assert (await plan.execute(values(plan))).data == {f"a{n}": {"n": 1, "again": 1} for n in range(120)}
        counts.append(len(compiled))
    assert counts == [50, 100, 120, 120]


async def test_combinations_of_directives_stop_growing_a_plan_and_are_still_right():
    names = "abcdefg"
    declared = ", ".join(f"${name}: Boolean!" for name in names)
    selected = " ".join(f"{name}: n @include(if: ${name})" for name in names)
    plan = plan_of(f"query ({declared}) {{ item {{ {selected} }} }}", max_size=50, item=lambda _: item(1))
    for switches in itertools.product([True, False], repeat=len(names)):
        result = await plan.execute(values(plan, **dict(zip(names, switches, strict=True))))
        assert result.data == {"item": dict.fromkeys(itertools.compress(names, switches), 1)}
    assert 50 <= plan.size < 60


@pytest.mark.parametrize("max_size", [0, 2000])
@pytest.mark.parametrize(("limit", "enough"), [("max_items", 12), ("max_characters", 36)])
async def test_a_result_past_a_bound_ends_the_execution(limit, enough, max_size):
    async def later(_):
        return None

    query = "{ items { next { n } items { text } } }"
    plan = plan_of(query, max_size, items=lambda _: [item(1)] * 3, text=lambda _: "four", next=later)
    assert (await plan.execute(values(plan), **{limit: enough})).errors is None
    with pytest.raises(ResultTooLarge) as passed:
        await plan.execute(values(plan), **{limit: enough - 1})
    assert passed.value.limit == limit


async def test_an_unbound_resolver_sees_the_info_that_graphql_core_gives():
    def where(info):
        shared = (info.field_name, info.field_nodes, info.return_type, info.parent_type, info.schema, info.fragments)
        return repr((*shared, info.path.as_list(), info.path.typename, info.operation, info.context, info.root_value))

    document = graphql.parse("{ items { ...F } } fragment F on Item { here: where }")
    plan, root = Plan(SCHEMA, document, document.definitions[0]), {"items": [{"where": where}] * 2}
    assert await plan.execute(values(plan), "context", root) == graphql.execute(SCHEMA, document, root, "context")


@pytest.mark.parametrize("bound", [True, False])
async def test_a_subscription_opens_its_stream_and_executes_each_event(bound):
    async def ticks(*_, count):
        for n in range(count):
            yield item(n)

    schema = graphql.build_schema(graphql.print_schema(SCHEMA))
    field = schema.subscription_type.fields["ticks"]
    field.subscribe, field.resolve = ticks, lambda event, *_, **__: event
    plan = plan_of("subscription { t: ticks(count: 2) { n } }", schema=schema, **{"ticks": ticks} if bound else {})
    results = [await plan.execute(values(plan), root_value=event) async for event in await plan.subscribe(values(plan))]
    assert [result.data for result in results] == [{"t": {"n": 0}}, {"t": {"n": 1}}]


async def test_one_execution_never_sees_the_arguments_of_another():
    def tag(_, tags, name):
        tags.append(name)
        return " ".join(tags)

    schema = graphql.build_schema("""type Query {
        tag(tags: [String!], name: String): String, echo(name: String): String
    }""")
    query = 'query ($name: String) { tag(tags: "a", name: "b") echo(name: $name) fixed: echo(name: "c") }'
    plan = plan_of(query, schema=schema, tag=tag, echo=lambda _, name: name)
    for name in "xy":
        assert (await plan.execute(values(plan, name=name))).data == {"tag": "a b", "echo": name, "fixed": "c"}
