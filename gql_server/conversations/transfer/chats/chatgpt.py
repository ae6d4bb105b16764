"""A conversation of ChatGPT's export: a tree of nodes in `mapping`. OpenAI publishes no schema for it."""

import re
from collections.abc import Callable
from typing import Literal

from pydantic import BaseModel

from gql_server.base.values import Json
from gql_server.conversations.sessions.rows import Role
from gql_server.conversations.transfer.chats.tree import Block, Call, Chat, ChatEntry, Reasoning, Result, Text, Time
from gql_server.conversations.transfer.lines import quoted, validated

_ROLES: dict[str, Role] = {"system": "SYSTEM", "user": "USER", "assistant": "ASSISTANT", "tool": "ASSISTANT"}
# Citations and widgets stand in the text between characters of a private range.
_MARKUP = re.compile("\ue200[^\ue200\ue201]*\ue201|[\ue200-\ue206]")


class _Author(BaseModel):
    role: Literal["system", "user", "assistant", "tool"]
    name: str | None = None


class _Thought(BaseModel):
    summary: str | None = None
    content: str | None = None


class _Part(BaseModel):
    content_type: str = "unknown"
    # What was said, in a voice chat.
    text: str | None = None


class _Content(BaseModel):
    content_type: str = "text"
    parts: list[str | _Part | None] | None = None
    text: str | None = None
    result: str | None = None
    thoughts: list[_Thought] | None = None


class _Reference(BaseModel):
    matched_text: str | None = None
    # The same as Markdown.
    alt: str | None = None


class _Metadata(BaseModel):
    is_visually_hidden_from_conversation: bool | None = None
    content_references: list[_Reference] | None = None
    attachments: list[Json] | None = None


class _Message(BaseModel):
    author: _Author
    content: _Content
    create_time: Time | None = None
    recipient: str | None = None
    metadata: _Metadata | None = None


class _Node(BaseModel):
    message: _Message | None = None
    parent: str | None = None


class _Conversation(BaseModel):
    mapping: dict[str, _Node]
    id: str | None = None
    conversation_id: str | None = None
    title: str | None = None
    create_time: Time | None = None
    current_node: str | None = None


def read_chatgpt(value: Json, line: int, warn: Callable[[str], None]) -> Chat:
    chat = validated(_Conversation, value, line)
    entries = [
        ChatEntry(id, node.parent, _ROLES[message.author.role], _blocks(message, warn), message.create_time)
        if (message := node.message)
        else ChatEntry(id, node.parent, "SYSTEM", [])
        for id, node in chat.mapping.items()
    ]
    return Chat("chatgpt", chat.conversation_id or chat.id, entries, chat.current_node, chat.title, chat.create_time)


def _blocks(message: _Message, warn: Callable[[str], None]) -> list[Block]:
    role, content, metadata = message.author.role, message.content, message.metadata or _Metadata()
    if content.content_type in ("user_editable_context", "model_editable_context"):
        warn("Custom instructions and memories were not kept")
        return []
    if content.content_type == "reasoning_recap":  # "Thought for 5 seconds"
        return []
    if content.thoughts is not None and role == "assistant":
        thoughts = [text for thought in content.thoughts for text in (thought.summary, thought.content) if text]
        return [Reasoning("\n\n".join(thoughts))] if thoughts else []

    text = _text(content, warn)
    if metadata.attachments:
        warn("An attached file was not kept")
    if role == "tool":
        return [Result(text, message.author.name)]
    if role == "assistant" and message.recipient and message.recipient != "all":
        return [Call(message.recipient, text)]
    if text and metadata.is_visually_hidden_from_conversation:
        warn("A message that ChatGPT hides was not kept")
        return []
    if role == "assistant":
        links = {reference.matched_text: reference.alt for reference in metadata.content_references or []}
        text = _MARKUP.sub(lambda markup: links.get(markup[0]) or "", text)
    return [Text(text)] if text else []


def _text(content: _Content, warn: Callable[[str], None]) -> str:
    if content.parts is None and content.text is None and content.result is None:
        warn(f"Content of type {quoted(content.content_type)} was not kept")
    texts = [content.text, content.result]
    for part in content.parts or []:
        if isinstance(part, _Part) and part.text is None:
            warn(f"Content of type {quoted(part.content_type)} was not kept")
        texts.append(part.text if isinstance(part, _Part) else part)
    return "\n".join(filter(None, texts))
