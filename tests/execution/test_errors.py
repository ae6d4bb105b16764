import pytest
import strawberry

from gql_server.base.config import Limits
from gql_server.base.errors import Conflict
from gql_server.base.scope import Scope
from gql_server.server.api.execution import Engine

ECHO = "query ($note: Note!) { echo(note: $note) }"


def nested(depth):
    value = []
    for _ in range(depth - 1):
        value = {"k": value}
    return value


async def test_an_api_error_keeps_its_message_code_and_field(ask, world):
    world.outcomes = [Conflict("Taken.", field="handle")]
    assert await ask("{\r\n item {\n  loaded } }") == {
        "data": {"item": None},
        "errors": [
            {
                "message": "Taken.",
                "locations": [{"line": 3, "column": 3}],
                "path": ["item", "loaded"],
                "extensions": {"code": "CONFLICT", "field": "handle"},
            }
        ],
    }


async def test_anything_unexpected_is_logged_and_masked(ask, world, caplog):
    world.outcomes = [KeyError("password")]
    response = await ask("{ item { loaded } }")
    assert response["errors"][0]["extensions"] == {"code": "INTERNAL"}
    assert "password" not in str(response)
    assert "KeyError: 'password'" in caplog.text


async def test_an_admins_root_field_is_refused_to_a_user(ask):
    assert await ask("{ secret }") == {"data": {"secret": "secret"}}
    response = await ask("{ ...F item { n } } fragment F on Query { s: secret }", scope=Scope("acme", "ann", False))
    assert response["data"] == {"s": None, "item": {"n": 1}}
    assert response["errors"][0]["extensions"] == {"code": "FORBIDDEN"}


def test_a_root_field_without_a_permission_stops_the_start():
    @strawberry.type
    class Query:
        open: int = strawberry.field(resolver=lambda: 1)

    with pytest.raises(TypeError, match="open must state"):
        Engine(strawberry.Schema(Query), Limits())


@pytest.mark.parametrize(
    ("query", "variables", "field"),
    [
        ("", None, None),
        ("{ item {", None, None),
        ("{ \ud800 }", None, None),
        ("{ nothing }", None, None),
        ("{ item { } }", None, None),
        ("mutation { item { n } }", None, None),
        ("subscription { items { n } }", None, None),
        ("type T { n: Int }", None, None),
        ("{ ...F } fragment F on Query { ...F }", None, None),
        ("{ ...Missing }", None, None),
        ("query A { secret } query B { secret }", None, "operationName"),
        ("query ($n: Int = 1) { item(n: $n) { n } }", {"n": None}, "n"),
        ("query ($if: Boolean = true) { item { n @skip(if: $if) } }", {"if": None}, "if"),
        ("query ($n: Int!) { item(n: $n) { n } }", {"n": 2**31}, "n"),
        ("{ item(n: " + "9" * 5000 + ") { n } }", None, None),
        ("{ echo(note: {data: " + "9" * 5000 + "}) }", None, "data"),
        (ECHO, {}, "note"),
        (ECHO, {"note": {"text": 1}}, "text"),
        (ECHO, {"note": {"\ud800" * 9000: 1}}, "note"),
        (ECHO, {"note": {"limit": None}}, None),
        (ECHO, {"note": {"text": "a\x00"}}, "text"),
        (ECHO, {"note": {"tags": ["a", "\udc00"]}}, "tags"),
        (ECHO, {"note": {"data": [{"\x00": 1}]}}, "data"),
        (ECHO, {"note": {"data": {"k": float("nan")}}}, "data"),
        (ECHO, {"note": {"data": 2**64}}, "data"),
        ('{ echo(note: {text: "\\u0000"}) }', None, "text"),
        ("{ echo(note: {data: [1e999]}) }", None, "data"),
        ("{ echo(note: {data: {k: -9223372036854775809}}) }", None, "data"),
        ("query ($s: String) { echo(note: {data: {k: $s}}) }", {"s": "\x00"}, "data"),
    ],
    ids=lambda value: ascii(value)[:40],
)
async def test_bad_input_is_named_as_such(ask, caplog, query, variables, field):
    error = (await ask(query, variables))["errors"][0]
    assert error["extensions"] == {"code": "BAD_USER_INPUT"} | ({"field": field} if field else {})
    assert len(error["message"]) <= 2000
    assert not caplog.records


async def test_the_edges_of_good_input_pass(ask):
    data = [2**64 - 1, -(2**63), 1.5, "\U0001f600", nested(63)]
    assert await ask(ECHO, {"note": {"text": "", "data": data}}) == {"data": {"echo": ["", data, "acme"]}}


@pytest.mark.parametrize("depth", [65, 1024])
async def test_json_past_the_nesting_limit(ask, depth):
    (error,) = (await ask(ECHO, {"note": {"data": nested(depth)}}))["errors"]
    assert error["extensions"] == {"code": "LIMIT_EXCEEDED", "field": "data"}
