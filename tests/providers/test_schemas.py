"""Any schema of a tool or an answer, as each vendor is sent it: it is taken, and allows what it allowed."""

import random

import pytest
from jsonschema import Draft202012Validator
from starlette.responses import JSONResponse

from gql_server.engine.providers.interface import ToolSpec
from gql_server.engine.providers.schemas import portable_schema
from gql_server.testing.rules import check_chat_completions, check_tool_schema
from tests.providers.streams import collect, failure_of, request
from tests.support import rules

# Whether a model is deprecated depends on the date.
pytestmark = pytest.mark.filterwarnings("ignore::pydantic_ai.exceptions.DeprecatedModelWarning")

DEFINITIONS = {
    "definitions": {"Place": {"type": "object", "properties": {"city": {"type": "string"}}}},
    "$defs": {"a/b": {"type": "integer"}},
}
PLAIN = [
    ({"type": "string", "minLength": 1}, "a"),
    ({"type": ["integer", "null"], "exclusiveMinimum": 0}, None),
    ({"type": "integer", "enum": [1, 2]}, 2),
    ({"const": "on"}, "on"),
    ({"$ref": "#/definitions/Place", "description": "Where."}, {"city": "Oslo"}),
    ({"$ref": "#/$defs/a~1b"}, 3),
]
OPEN = [
    ({}, {"any": [1]}),
    (True, 1),
    ({"description": "No type."}, "a"),
    ({"type": "object"}, {"free": 1}),
    ({"type": "object", "properties": {}}, {"free": 1}),
    ({"type": "object", "properties": {"a": {"type": "string"}}, "required": ["b"]}, {"b": 1}),
    ({"type": "object", "patternProperties": {"^x": {}}, "additionalProperties": False}, {"x1": 1}),
    ({"type": "array"}, [1, "a"]),
    ({"type": "array", "items": {}}, [{"a": 1}]),
    ({"type": "array", "prefixItems": [{"type": "string"}], "items": {"type": "integer"}}, ["a", 1]),
    ({"type": "array", "items": {"$ref": "#"}}, []),
    ({"not": {"type": "string"}}, 1),
]


def some_value(rng, depth):
    """A schema, and a value that fits it."""
    if not depth or rng.random() < 0.5:
        return rng.choice(PLAIN if rng.random() < 0.7 else OPEN)
    schema, value = some_value(rng, depth - 1)
    return rng.choice(
        [
            ({"type": "array", "items": schema}, [value]),
            ({"type": ["array", "null"], "items": schema}, [value]),
            ({"type": "object", "additionalProperties": schema}, {"key": value}),
            ({"properties": {"key": schema}}, {"key": value}),
            ({"anyOf": [{"type": "null"}, schema]}, value),
            ({"allOf": [schema]}, value),
            some_object(rng, depth - 1, "abc"),
        ]
    )


def some_object(rng, depth, names):
    fields = {name: some_value(rng, depth) for name in rng.sample(names, rng.randint(1, 2))}
    schema = {"type": "object", "properties": {name: field[0] for name, field in fields.items()}}
    schema["required"] = rng.sample(list(fields), rng.randint(0, len(fields)))
    return schema, {name: field[1] for name, field in fields.items()}


def some_root(seed):
    rng = random.Random(seed)
    (one, value), (two, _), (three, more) = (some_object(rng, 2, names) for names in ("abc", "abc", "xyz"))
    closed = [schema | {"additionalProperties": False} for schema in (one, three)]
    schema, value = rng.choice(
        [
            *[(one, value)] * 4,
            ({"anyOf": [two, one]}, value),
            ({"type": "object", "oneOf": closed}, more),
            ({"type": "object", "allOf": [one, three]}, value | more),
            (one | {"anyOf": [{"required": ["none"]}, three]}, value | more),
            ({"$ref": "#/components/Root", "components": {"Root": one}}, value),
            ({"type": "object"}, value),
        ]
    )
    Draft202012Validator(schema | DEFINITIONS).validate(value)
    return schema | DEFINITIONS, value


def sent_schemas(body):
    """Those of the tools, and that of the answer if the vendor is to enforce one."""
    match body:
        case {"parametersJsonSchema": schema} | {"parameters_json_schema": schema}:
            yield schema
        case {"parameters": schema} | {"input_schema": schema} | {"schema": schema} | {"responseJsonSchema": schema}:
            yield schema
        case dict() | list():
            for inner in body.values() if isinstance(body, dict) else body:
                yield from sent_schemas(inner)


def as_json_schema(schema):
    """Gemini's dialect says `nullable`."""
    if isinstance(schema, list):
        return list(map(as_json_schema, schema))
    if not isinstance(schema, dict):
        return schema
    inner = {key: as_json_schema(value) for key, value in schema.items()}
    return {"anyOf": [inner, {"type": "null"}]} if schema.get("nullable") else inner


@pytest.mark.parametrize(
    ("name", "model", "check"),
    [
        ("anthropic", "claude-sonnet-4-5", rules.check_anthropic),
        ("openai", "gpt-5", rules.check_openai_responses),
        ("google", "gemini-3-pro-preview", rules.check_gemini),
        ("groq", "meta-llama/llama-4-scout-17b-16e-instruct", rules.check_groq),
        ("groq", "openai/gpt-oss-120b", rules.check_groq),
        ("mistral", "mistral-large-latest", rules.check_mistral),
        ("deepseek", "deepseek-chat", check_chat_completions),
        ("openrouter", "google/gemini-2.5-pro", check_chat_completions),
    ],
)
async def test_a_vendor_takes_any_schema_and_allows_what_it_allowed(vendor, name, model, check):
    fake = await vendor(name, model)
    fake.reply = JSONResponse({"error": {"code": 429, "message": "Seen."}}, 429)
    enforced = 0
    for seed in range(80):
        schema, value = some_root(seed)
        asked = {"output_schema": schema} if seed % 2 else {"tools": [ToolSpec("find", "Finds.", schema)]}
        assert (failure := await failure_of(fake.stream("hi", **asked))).code == "RATE_LIMITED", (seed, failure.message)
        check(fake.bodies[-1])
        sent = list(sent_schemas(fake.bodies[-1]))
        assert sent or seed % 2, seed
        enforced += seed % 2 * len(sent)
        assert all(Draft202012Validator(as_json_schema(one)).is_valid(value) for one in sent), (seed, sent, value)
    assert enforced or name not in ("anthropic", "openai", "google")


async def test_a_compatible_server_takes_any_tool(load, model):
    lab = await load(model.provider)
    for schema, value in map(some_root, range(100)):
        await collect(lab.stream(request("hi", tools=[ToolSpec("find", "Finds.", schema)])))
        [sent] = sent_schemas(model.requests[-1].body)
        Draft202012Validator(sent).validate(value)


@pytest.mark.parametrize(
    "schema",
    [
        {},
        {"properties": {"type": "object", "a": {"type": "text", "required": True, "minimum": "1"}}, "required": None},
        {
            "properties": {
                "a": {"$ref": "other.json#/a"},
                "b": {"$ref": "#/none"},
                "c": {"type": "array", "items": [{}]},
            }
        },
        {"anyOf": [{"$ref": "#"}, {"$ref": "#"}, {"type": "null"}], "enum": [], "not": {}},
    ],
)
def test_a_malformed_schema_is_mended(schema):
    check_tool_schema(portable_schema(schema))


def test_an_ordinary_schema_is_left_as_it_is():
    count = {"type": "integer", "description": "How many.", "minimum": 1, "default": 1}
    schema = {"type": "object", "properties": {"count": count}, "required": ["count"], "additionalProperties": False}
    assert portable_schema(schema) == schema
