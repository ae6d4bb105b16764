"""What each vendor's API refuses in a request. Each function raises AssertionError with the broken rule."""

import json
import re
from itertools import pairwise

from gql_server.testing.rules import NAME, check_chat_completions, check_strict_schema, check_tool_schema


def _images_in(body):
    lists = [message["content"] for message in body["messages"] if isinstance(message.get("content"), list)]
    return sum(block["type"] == "image_url" for blocks in lists for block in blocks)


def check_groq(body):
    check_chat_completions(body)
    assert _images_in(body) <= 5, "Too many images provided"


def check_mistral(body):
    check_chat_completions(body)
    assert _images_in(body) <= 8, "Total number of images exceeds the maximum allowed"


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
        check_strict_schema(output["schema"])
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
