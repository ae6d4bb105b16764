"""A ShareGPT conversation: turns of `from` and `value`, with the tool turns that training sets have added."""

from collections.abc import Callable

import orjson
from pydantic import AliasChoices, BaseModel, ConfigDict, Field

from gql_server.base.values import Json, storable_json
from gql_server.conversations.sessions.rows import Role
from gql_server.conversations.transfer.chats.tree import Block, Call, Chat, ChatEntry, Result, Text
from gql_server.conversations.transfer.lines import BadLine, quoted, validated

_RESULTS = ("observation", "tool", "function", "function_response")
_ROLES: dict[str, Role] = {
    "system": "SYSTEM",
    **dict.fromkeys(("human", "user"), "USER"),
    **dict.fromkeys(("gpt", "assistant", "chatgpt", "bing", "bard", "model", "function_call", *_RESULTS), "ASSISTANT"),
}


class _Turn(BaseModel):
    model_config = ConfigDict(extra="allow")

    speaker: str = Field(validation_alias=AliasChoices("from", "role"))
    value: str = Field(validation_alias=AliasChoices("value", "content"))


class _Conversation(BaseModel):
    model_config = ConfigDict(extra="allow", coerce_numbers_to_str=True)

    turns: list[_Turn] = Field(validation_alias=AliasChoices("conversations", "items"))
    id: str | None = None
    title: str | None = None
    system: str | None = None


def read_sharegpt(value: Json, line: int, warn: Callable[[str], None]) -> Chat:
    chat = validated(_Conversation, value, line)
    for holder, shape in [("The conversation", chat), *(("A message", turn) for turn in chat.turns)]:
        for key, extra in (shape.model_extra or {}).items():
            if extra not in (None, [], {}, "", "[]"):
                warn(f"{holder}'s {quoted(key)} was not kept")
    entries = [ChatEntry("0", None, "SYSTEM", [Text(chat.system)] if chat.system else [])]
    for number, turn in enumerate(chat.turns, 1):
        speaker = turn.speaker.strip().lower()
        if speaker not in _ROLES:
            raise BadLine(line, f"Turn {number} is from {quoted(speaker)}, which is none of: {', '.join(_ROLES)}.")
        blocks: list[Block]
        if speaker == "function_call":
            blocks = [*_calls(turn.value, line, number)]
        else:
            blocks = [Result(turn.value)] if speaker in _RESULTS else [Text(turn.value)] if turn.value else []
        entries.append(ChatEntry(str(number), str(number - 1), _ROLES[speaker], blocks))
    return Chat("sharegpt", chat.id, entries, title=chat.title)


def _calls(text: str, line: int, number: int) -> list[Call]:
    try:
        value = storable_json(orjson.loads(text))
        calls = value if isinstance(value, list) else [value]
        return [Call(str(call["name"]), call.get("arguments")) for call in calls]
    except (orjson.JSONDecodeError, KeyError, TypeError):
        raise BadLine(line, f'Turn {number} is a function_call, so its value must be JSON with a "name".') from None
