import gc
import tracemalloc

import graphql
import pytest

from gql_server.base.errors import LimitExceeded
from gql_server.server.api.execution.errors import RequestErrors
from gql_server.server.api.execution.operation import OperationCache


def chain(count, body):
    fragments = (f"fragment F{n} on Item {{ {body.replace('NEXT', f'...F{n + 1}')} }}" for n in range(count))
    return "\n".join(["{ item { ...F0 } }", *fragments, f"fragment F{count} on Item {{ n }}"])


def assert_past_limit(response, cause):
    (error,) = response["errors"]
    assert error["extensions"]["code"] == "LIMIT_EXCEEDED"
    assert cause in error["message"]


@pytest.mark.parametrize(
    ("limit", "enough", "query"),
    [
        ("query_depth", 4, chain(2, "copies { ... { NEXT } }")),
        ("query_aliases", 4, "{ a: item { ...F } b: item { ...F } } fragment F on Item { c: n }"),
        ("query_tokens", 6, "{ item { n } }"),
        ("query_characters", 14, "{ item { n } }"),
        ("query_cost", 2 + 50, "{ item { page { nodes { n } } } }"),
        ("query_cost", 2 + 3 * (2 + 4), "{ item { page(first: 3) { nodes { page(last: 4) { nodes { n } } } } } }"),
        ("query_cost", 2 + 7 * 2, "{ item { page(first: 7) { ...F } } } fragment F on Page { nodes { a: n } }"),
        ("query_cost", 2 + 9, "query ($n: Int = 9) { item { page(first: $n) { nodes { n } } } }"),
        ("query_cost", 1 + 5 + 25, "{ item { copies { copies { n } } } }"),
        ("query_cost", 2 + 2, "{ item { shortPage(first: 9) { nodes { n } } } }"),
        ("query_cost", 40, "{ item(n: 40) { copies { n } } }"),
        ("response_characters", 6, "{ item(n: 3) { copies { loaded } } }"),
    ],
)
async def test_each_limit_at_its_edge(ask, limit, enough, query):
    assert "errors" not in await ask(query, **{limit: enough})
    assert_past_limit(await ask(query, **{limit: enough - 1}), f"limits.{limit}")


async def test_list_items_in_variables_are_bounded_but_json_is_one_value(ask):
    query, variables = "query ($note: Note!) { echo(note: $note) }", {"note": {"tags": ["a"] * 3, "data": [0] * 9}}
    assert "errors" not in await ask(query, variables, list_items=3)
    assert_past_limit(await ask(query, variables, list_items=2), "limits.list_items")


async def test_cost_follows_the_variables_of_each_request(world):
    query = "query ($n: Int) { item { page(first: $n) { nodes { page(last: $n) { nodes { n } } } } } }"
    operation = await world.engine().prepare(query)
    for variables in [{"n": 10}, {}, {"n": -500}]:
        operation.admit(variables)
        with pytest.raises(LimitExceeded, match="could return 251002 objects"):
            operation.admit({"n": 500})


SPREADS = " ".join(f"...F{n}" for n in range(400))
BOMBS = {
    "deep selections": ("{ item " + "{ copies " * 3000, "query_depth"),
    "deep literal": ("{ echo(note: {data: " + "[" * 5000, "query_depth"),
    "deep fragments": (chain(1000, "NEXT"), "query_depth"),
    "doubling fragments": (chain(60, "NEXT NEXT"), "fragments written out"),
    "branching fragments": (chain(18, "copies { NEXT } copies { NEXT }"), "fragments written out"),
    "repeated field": ("{ " + "item { n } " * 2000 + "}", "repeats"),
    "operations times fragments": (
        "".join(f"query Q{n} {{ ...All }}" for n in range(400))
        + f"fragment All on Query {{ {SPREADS} }}"
        + "".join(f"fragment F{n} on Query {{ secret }}" for n in range(400)),
        "fragments written out",
    ),
    "comments": ("#\n" * 100_000 + "{ secret }", "query_tokens"),
    "recursive introspection": (
        "{ __schema { types { fields { type { fields { type { fields { name } } } } } } } }",
        "introspection",
    ),
    "aliased introspection": (
        "{"
        + "".join(
            f"a{n}: __schema {{ types {{ fields {{ type {{ fields {{ args {{ name }} }} }} }} }} }}" for n in range(50)
        )
        + "}",
        "query_cost",
    ),
}


@pytest.mark.parametrize("name", BOMBS)
async def test_a_bomb_is_refused(ask, name):
    query, cause = BOMBS[name]
    assert_past_limit(await ask(query), cause)


async def test_introspection_unwraps_types_past_the_depth_limit(ask):
    assert "errors" not in await ask(graphql.get_introspection_query(), query_depth=6)


async def test_the_cache_drops_the_least_recently_used(world):
    engine = world.engine()
    engine.cache = OperationCache(max_count=2)
    first, second = await engine.prepare("{ a: secret }"), await engine.prepare("{ b: secret }")
    assert await engine.prepare("{ a: secret }") is first
    await engine.prepare("{ c: secret }")
    assert await engine.prepare("{ a: secret }") is first
    assert await engine.prepare("{ b: secret }") is not second


@pytest.mark.parametrize(
    "body",
    ["copies { " * 5 + "n loaded reader" + " }" * 5, "n " * 60, 'loaded(suffix: "' + "\U0001f600" * 5000 + '")'],
    ids=["compiled code", "syntax tree", "text"],
)
async def test_the_cache_holds_no_more_memory_than_its_bound(world, body):
    engine = world.engine()
    engine.cache = OperationCache(max_bytes=300_000)
    tracemalloc.start()
    try:
        for n in range(8):
            await engine.execute(await engine.prepare(f"{{ a{n}: item {{ {body} }} }}"), None, world.context())
        assert 0 < len(engine.cache) < 8
        # The thread that read the last operation, and the loop's callback, hold it until they have another job.
        with pytest.raises(RequestErrors):
            await engine.prepare("{")
        gc.collect()
        held, _ = tracemalloc.get_traced_memory()
        del engine.cache
        gc.collect()
        held -= tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert 30_000 < held < 300_000


async def test_an_alias_has_a_longest_length(ask):
    assert "errors" not in await ask(f"{{ {'a' * 256}: item {{ n }} }}")
    assert_past_limit(await ask(f"{{ {'a' * 257}: item {{ n }} }}"), "alias is longer than 256")
