"""What strict model APIs refuse in a request. Each function raises AssertionError with the broken rule."""

import json
import re
from collections.abc import Iterator
from functools import cache
from typing import Any

from jsonschema import Draft202012Validator

NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


def _subschemas(schema: object) -> Iterator[dict[str, Any]]:
    """The schema and all that it holds."""
    if isinstance(schema, dict):
        yield schema
        inner = [*schema.get("properties", {}).values(), *schema.get("$defs", {}).values()]
        inner += [one for keyword in ("anyOf", "oneOf", "allOf") for one in schema.get(keyword, ())]
        for one in (*inner, schema.get("items"), schema.get("additionalProperties")):
            yield from _subschemas(one)


@cache
def _is_json_schema(written: str) -> bool:
    return Draft202012Validator(Draft202012Validator.META_SCHEMA).is_valid(json.loads(written))


def check_tool_schema(schema: dict[str, Any], *, strict: bool | None = False) -> None:
    """OpenAI's rules, which include Anthropic's."""
    assert _is_json_schema(json.dumps(schema)), "JSON schema is invalid. It must match JSON Schema draft 2020-12"
    assert schema.get("type") == "object" and not schema.keys() & {"oneOf", "anyOf", "allOf", "enum", "not"}, (
        "schema must have type 'object' and not have 'oneOf'/'anyOf'/'allOf'/'enum'/'not' at the top level"
    )
    assert "properties" in schema, "object schema missing properties"
    for one in _subschemas(schema):
        assert one.get("type") != "array" or "items" in one, "array schema missing items"
        if (ref := one.get("$ref", "#")) != "#":
            assert ref.removeprefix("#/$defs/") in schema.get("$defs", ()), (
                "reference to a component that is not defined"
            )
    if strict:
        check_strict_schema(schema)
        for one in _subschemas(schema):
            assert set(one.get("required", ())) == set(one.get("properties", ())), "'required' must include every key"


def check_strict_schema(schema: dict[str, Any]) -> None:
    for one in _subschemas(schema):
        assert one.keys() & {"type", "anyOf", "allOf", "$ref", "enum", "const"}, "schema must have a 'type' key"
        assert one.get("type") != "object" or one.get("additionalProperties") is False, (
            "'additionalProperties' is required to be supplied and to be false"
        )


def check_chat_completions(body: dict[str, Any]) -> None:
    """OpenAI's rules, and those that the Gemma, Mistral and Qwen templates add to them."""
    for tool in body.get("tools") or ():
        check_tool_schema(tool["function"]["parameters"], strict=tool["function"].get("strict"))
    messages = body["messages"]
    assert all(message["role"] != "system" for message in messages[1:]), "System message must be at the beginning"
    assert messages and messages[-1]["role"] in ("user", "tool"), "Expected last role User or Tool"
    speaker, owed, ids = "user", list[str](), list[str]()
    for message in messages[messages[0]["role"] == "system" :]:
        if message["role"] == "tool":
            assert message["tool_call_id"] in owed, "A tool message must answer a preceding tool call"
            owed.remove(message["tool_call_id"])
            continue
        assert not owed, "Each tool call must be followed by a tool message"
        assert message["role"] == speaker, "Conversation roles must alternate user/assistant/user/assistant"
        assert message["content"] or message.get("tool_calls"), "A message needs content or tool calls"
        for call in message.get("tool_calls", ()):
            assert NAME.fullmatch(call["function"]["name"]), "Invalid function name"
            assert isinstance(json.loads(call["function"]["arguments"]), dict), "Arguments must be a JSON object"
            assert 0 < len(call["id"]) <= 40 and call["id"] not in ids, "Invalid or repeated tool call id"
            owed.append(call["id"])
            ids.append(call["id"])
        if not owed:
            speaker = "assistant" if speaker == "user" else "user"
    assert not owed, "Each tool call must be followed by a tool message"
