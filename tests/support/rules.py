"""What each model API refuses in a request. Each function raises AssertionError with the broken rule."""

import json
import re
from functools import cache
from itertools import pairwise

from jsonschema import Draft202012Validator

NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


def _subschemas(schema):
    """The schema and all that it holds."""
    if isinstance(schema, dict):
        yield schema
        inner = [*schema.get("properties", {}).values(), *schema.get("$defs", {}).values()]
        inner += [one for keyword in ("anyOf", "oneOf", "allOf") for one in schema.get(keyword, ())]
        for one in (*inner, schema.get("items"), schema.get("additionalProperties")):
            yield from _subschemas(one)


@cache
def _is_json_schema(written):
    return Draft202012Validator(Draft202012Validator.META_SCHEMA).is_valid(json.loads(written))


def check_tool_schema(schema, *, strict=False):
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
        _check_strict_schema(schema)
        for one in _subschemas(schema):
            assert set(one.get("required", ())) == set(one.get("properties", ())), "'required' must include every key"


def _check_strict_schema(schema):
    for one in _subschemas(schema):
        assert one.keys() & {"type", "anyOf", "allOf", "$ref", "enum", "const"}, "schema must have a 'type' key"
        assert one.get("type") != "object" or one.get("additionalProperties") is False, (
            "'additionalProperties' is required to be supplied and to be false"
        )


def _images_in(body):
    lists = [message["content"] for message in body["messages"] if isinstance(message.get("content"), list)]
    return sum(block["type"] == "image_url" for blocks in lists for block in blocks)


def check_groq(body):
    check_chat_completions(body)
    assert _images_in(body) <= 5, "Too many images provided"


def check_mistral(body):
    check_chat_completions(body)
    assert _images_in(body) <= 8, "Total number of images exceeds the maximum allowed"


def check_chat_completions(body):
    """OpenAI's rules, and those that the Gemma, Mistral and Qwen templates add to them."""
    for tool in body.get("tools") or ():
        check_tool_schema(tool["function"]["parameters"], strict=tool["function"].get("strict"))
    messages = body["messages"]
    assert all(message["role"] != "system" for message in messages[1:]), "System message must be at the beginning"
    assert messages and messages[-1]["role"] in ("user", "tool"), "Expected last role User or Tool"
    speaker, owed, ids = "user", [], []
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


def check_openai_responses(body):
    for tool in body.get("tools", ()):
        check_tool_schema(tool["parameters"], strict=tool.get("strict", True))
    if (output := body.get("text", {}).get("format", {})).get("schema"):
        check_tool_schema(output["schema"], strict=output.get("strict"))
    items, owed, ids = body["input"], [], []
    for item, following in pairwise([*items, {}]):
        match item.get("type", "message"):
            case "function_call":
                assert NAME.fullmatch(item["name"]), "Invalid function name"
                assert 0 < len(item["call_id"]) <= 64 and item["call_id"] not in ids, "Invalid or repeated call_id"
                owed.append(item["call_id"])
                ids.append(item["call_id"])
            case "function_call_output":
                assert item["call_id"] in owed, "No tool call found for function call output"
                owed.remove(item["call_id"])
            case "reasoning":
                assert item["id"].startswith("rs_"), "Expected an id that begins with 'rs'"
                assert body.get("store", True) or item.get("encrypted_content"), "Item not found: it was not persisted"
                is_output = following.get("role") == "assistant" or following.get("type") in (
                    "function_call",
                    "reasoning",
                )
                assert is_output, "Item of type 'reasoning' was provided without its required following item"
            case _:
                assert item["role"] == "assistant" or not owed, "No tool output found for function call"
    assert items and not owed, "No tool output found for function call"


def check_anthropic(body):
    for tool in body.get("tools", ()):
        check_tool_schema(tool["input_schema"])
    if output := body.get("output_config", {}).get("format"):
        _check_strict_schema(output["schema"])
    messages, owed, ids = body["messages"], [], []
    assert messages[0]["role"] == "user" and messages[-1]["role"] == "user", (
        "The conversation must begin and end with a user"
    )
    assert json.dumps(body).count('"cache_control"') <= 4, "A maximum of 4 blocks with cache_control may be provided"
    for message in messages:
        blocks = message["content"]
        assert message["role"] in ("user", "assistant") and blocks, "All messages must have non-empty content"
        results = [block["tool_use_id"] for block in blocks[: len(owed)] if block["type"] == "tool_result"]
        assert sorted(results) == sorted(owed), "tool_use ids were found without tool_result blocks immediately after"
        assert all(block["type"] != "tool_result" for block in blocks[len(owed) :]), "Unexpected tool_use_id"
        assert blocks[-1]["type"] != "thinking", "The final block in an assistant message cannot be thinking"
        owed = [block["id"] for block in blocks if block["type"] == "tool_use"]
        for block in blocks:
            if block["type"] == "tool_use":
                assert re.fullmatch(r"[a-zA-Z0-9_-]+", block["id"]), "tool_use.id: String should match pattern"
                assert block["id"] not in ids, "tool_use ids must be unique"
                assert NAME.fullmatch(block["name"]) and isinstance(block["input"], dict), "Invalid tool_use"
                ids.append(block["id"])
            if block["type"] == "thinking":
                assert block["signature"].startswith("claude"), "Invalid signature in thinking block"
            inner = block["content"] if block["type"] == "tool_result" and isinstance(block["content"], list) else []
            for text in (one["text"] for one in (block, *inner) if one["type"] == "text"):
                assert text.strip(), "Text content blocks must contain non-whitespace text"


def check_gemini(body):
    for function in (function for tool in body.get("tools", ()) for function in tool["functionDeclarations"]):
        check_tool_schema(function.get("parametersJsonSchema") or function["parameters_json_schema"])
    contents, owed = body["contents"], []
    assert contents[0]["role"] == "user" and contents[-1]["role"] == "user", (
        "The contents must begin and end with a user"
    )
    last_question = max(
        place for place, one in enumerate(contents) if one["role"] == "user" and "text" in one["parts"][-1]
    )
    for place, (before, content) in enumerate(pairwise([{}, *contents])):
        parts = content["parts"]
        assert parts and all(part.get("text") != "" for part in parts), "Unable to submit an empty text parameter"
        responses = [part["functionResponse"]["name"] for part in parts if "functionResponse" in part]
        assert responses == owed, "The number of function response parts must equal the number of function call parts"
        calls = [part for part in parts if "functionCall" in part]
        owed = [call["functionCall"]["name"] for call in calls]
        assert all(re.fullmatch(r"[A-Za-z_][\w.:-]{0,63}", name, re.ASCII) for name in owed), "Invalid function name"
        if calls:
            assert before.get("role") == "user", "A function call turn must come after a user or function response turn"
            assert place < last_question or calls[0].get("thoughtSignature"), (
                "Function call is missing a thought_signature"
            )
