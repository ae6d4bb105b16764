"""A conversation of Claude's export. Newer exports name each message's parent; older ones are plain lists."""

from collections.abc import Callable, Iterator
from typing import Literal

from pydantic import BaseModel

from gql_server.base.values import Json
from gql_server.conversations.transfer.chats.tree import Block, Call, Chat, ChatEntry, Reasoning, Result, Text, Time
from gql_server.conversations.transfer.lines import quoted, validated


class _Block(BaseModel):
    type: str
    text: str | None = None
    thinking: str | None = None
    transcript: str | None = None
    id: str | None = None
    name: str | None = None
    input: Json = None
    tool_use_id: str | None = None
    content: Json = None
    is_error: bool | None = None


class _Attachment(BaseModel):
    file_name: str | None = None
    extracted_content: str | None = None


class _Message(BaseModel):
    uuid: str
    sender: Literal["human", "assistant"]
    parent_message_uuid: str | None = None
    text: str | None = None
    content: list[_Block] | None = None
    attachments: list[_Attachment] | None = None
    files: list[_Attachment | str] | None = None
    created_at: Time | None = None


class _Conversation(BaseModel):
    chat_messages: list[_Message]
    uuid: str | None = None
    name: str | None = None
    created_at: Time | None = None
    current_leaf_message_uuid: str | None = None


def read_claude(value: Json, line: int, warn: Callable[[str], None]) -> Chat:
    chat = validated(_Conversation, value, line)
    entries: list[ChatEntry] = []
    for message in chat.chat_messages:
        parent_id = message.parent_message_uuid or (entries[-1].id if entries else None)
        blocks = [*_blocks(message, warn), *_attached_texts(message, warn)]
        if message.sender == "assistant":
            entries.append(ChatEntry(message.uuid, parent_id, "ASSISTANT", blocks, message.created_at))
            continue
        # Results that were sent in the user's name belong to the answer before.
        if results := [block for block in blocks if not isinstance(block, Text)]:
            entries.append(ChatEntry(f"{message.uuid} results", parent_id, "ASSISTANT", [*results], message.created_at))
            parent_id = entries[-1].id
        texts: list[Block] = [block for block in blocks if isinstance(block, Text)]
        entries.append(ChatEntry(message.uuid, parent_id, "USER", texts, message.created_at))
    return Chat("claude", chat.uuid, entries, chat.current_leaf_message_uuid, chat.name, chat.created_at)


def _blocks(message: _Message, warn: Callable[[str], None]) -> Iterator[Block]:
    # `text` repeats the blocks, with a placeholder for each that is no text.
    for block in message.content or [_Block(type="text", text=message.text)]:
        match block.type:
            case "text":
                if block.text:
                    yield Text(block.text)
            case "voice_note" if spoken := block.text or block.transcript:
                yield Text(spoken)
            case "thinking":
                if block.thinking:
                    yield Reasoning(block.thinking)
            case "tool_use":
                yield Call(block.name or "", block.input, block.id)
            case "tool_result":
                yield Result(_result(block.content), block.name, block.tool_use_id, bool(block.is_error))
            case "token_budget":  # holds nothing but times
                pass
            case _:
                warn(f"Content of type {quoted(block.type)} was not kept")


def _result(content: Json) -> Json:
    match content:
        case [{"type": "text", "text": str(text)}]:
            return text
    return content


def _attached_texts(message: _Message, warn: Callable[[str], None]) -> Iterator[Text]:
    """The export has the text that Claude read from a document, and no file."""
    read = {attachment.file_name for attachment in message.attachments or [] if attachment.extracted_content}
    for attachment in [*(message.attachments or []), *(message.files or [])]:
        if isinstance(attachment, str):
            attachment = _Attachment(file_name=attachment)
        if attachment.extracted_content:
            yield Text(f"\n\n[Attached: {attachment.file_name or 'text'}]\n{attachment.extracted_content}")
        elif attachment.file_name not in read:
            warn("An attached file was not kept")
