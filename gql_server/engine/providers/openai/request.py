"""Writes a request for OpenAI's chat completions."""

import re
from collections.abc import Iterator

from pydantic.alias_generators import to_snake
from yarl import URL

from gql_server.base.values import Json, as_text
from gql_server.conversations.sessions.parts import Part, ToolCallPart, joined_text
from gql_server.engine.providers.conversation import Conversation, UserTurn, conversation_of, with_calls_as_text
from gql_server.engine.providers.history import Step, arguments_of, result_text
from gql_server.engine.providers.interface import NativeFile, Request, ToolSpec
from gql_server.engine.providers.model_settings import model_settings
from gql_server.engine.providers.openai.stream import BLOCK_FIELDS, REASONING_FIELDS
from gql_server.engine.providers.schemas import portable_schema

_FIELD_NAMES = {"stop_sequences": "stop", "thinking": "reasoning_effort"}


def usual_fields(base_url: str) -> Json:
    """OpenAI is asked to keep no copy. Other servers have no such field, and some refuse it."""
    return {"store": False} if f".{URL(base_url).host}".endswith(".api.openai.com") else {}


def request_body(request: Request, source: str, id_rule: re.Pattern[str], *, calls_as_text: bool) -> Json:
    """Builds the request. `source` names this provider and model: reasoning goes back only to its maker."""
    settings = model_settings(request.settings)
    extra_body = settings.pop("extra_body", {})
    settings.pop("cache", None)
    body = {_FIELD_NAMES.get(name, name): value for name, value in settings.items()}
    if "max_tokens" in body and "max_completion_tokens" in map(to_snake, request.settings):
        body["max_completion_tokens"] = body.pop("max_tokens")
    conversation = conversation_of(request.instructions, request.history, id_rule)
    body |= {
        "model": request.model,
        "messages": list(_messages(with_calls_as_text(conversation) if calls_as_text else conversation, source)),
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    if request.tools:
        body["tools"] = list(map(_tool, request.tools))
    else:
        body.pop("parallel_tool_calls", None)
    # Only without tools: llama.cpp and Ollama enforce the schema on every answer, so that no tool could be called.
    if request.output_schema is not None and not request.tools:
        schema = {"name": "output", "schema": request.output_schema}
        body["response_format"] = {"type": "json_schema", "json_schema": schema}
    return body | extra_body


def _tool(spec: ToolSpec) -> Json:
    function = {"name": spec.name, "description": spec.description, "parameters": portable_schema(spec.parameters)}
    return {"type": "function", "function": function}


def _messages(conversation: Conversation, source: str) -> Iterator[Json]:
    if conversation.system:
        yield {"role": "system", "content": conversation.system}
    for turn in conversation.turns:
        if isinstance(turn, UserTurn):
            yield {"role": "user", "content": _user_content(turn)}
            continue
        # A model that reasons between calls needs the reasoning of that whole turn back, its last answer's too.
        with_reasoning = bool(turn.steps[0].calls)
        for step in turn.steps:
            message: dict[str, Json] = {"role": "assistant", "content": joined_text(step.said)}
            if step.calls:
                message["tool_calls"] = [_tool_call(call, source) for call in step.calls]
            yield message | _reasoning(step, source) if with_reasoning else message
            for call in step.calls:
                yield {"role": "tool", "tool_call_id": call.call_id, "content": result_text(call)}


def _user_content(turn: UserTurn) -> Json:
    return [{"type": "text", "text": turn.text}, *map(_file_block, turn.files)] if turn.files else turn.text


def _file_block(file: NativeFile) -> Json:
    url = f"data:{file.media_type};base64,{file.as_base64}"
    if file.is_image:
        return {"type": "image_url", "image_url": {"url": url}}
    return {"type": "file", "file": {"filename": file.name, "file_data": url}}


def _kept(part: Part, source: str) -> dict[str, Json]:
    """What the same source wanted back with this part. Parts from before sources were noted name none."""
    data = part.provider_data
    return data if isinstance(data, dict) and data.get("source", source) == source else {}


def _reasoning(step: Step, source: str) -> dict[str, Json]:
    fields: dict[str, Json] = {}
    for part in step.said:
        if (name := _kept(part, source).get("field")) in REASONING_FIELDS:
            fields[name] = fields.get(name, "") + part.text
    parts: list[Part] = [*step.said, *step.calls]
    return fields | {
        name: blocks for part in parts for name in BLOCK_FIELDS if (blocks := _kept(part, source).get(name))
    }


def _tool_call(call: ToolCallPart, source: str) -> Json:
    function = {"name": call.name, "arguments": as_text(arguments_of(call))}
    sent = {"id": call.call_id, "type": "function", "function": function}
    if extra_content := _kept(call, source).get("extra_content"):
        sent["extra_content"] = extra_content
    return sent
