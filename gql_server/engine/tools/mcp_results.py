"""Reads the result of an MCP call: the value for clients, the text for the model, and the files."""

import base64
import binascii
from contextlib import suppress
from urllib.parse import unquote

import orjson
from mcp import types

from gql_server.base.values import Json, as_text
from gql_server.catalog.files.store import NAME_CHARACTERS
from gql_server.engine.providers.history import parse_json
from gql_server.engine.tools.interface import ToolResult
from gql_server.engine.tools.tool_files import ToolFile


def read_result(result: types.CallToolResult) -> ToolResult:
    """The model reads the content and the structured content, and what both hold only once."""
    texts, files = [], []
    data = as_text(value := _unwrapped(result.structured_content))
    for block in result.content:
        if not (binary := _binary_in(block)):
            texts.append(_block_text(block))
            continue
        name, encoded, media_type = binary
        noun = "image" if isinstance(block, types.ImageContent) else "file"
        gave = "[The tool gave an image" if noun == "image" else "[The tool gave a file"
        try:
            files.append(ToolFile(name, base64.b64decode(encoded), media_type))
        except (binascii.Error, ValueError):
            texts.append(f"{gave} that is not valid base64, so it is left out.]")
        else:
            texts.append(f"{gave}. If you can see images, it follows this result.]" if noun == "image" else f"{gave}.]")
            data = data.replace(f'"{encoded}"', f'"[the {noun}]"') if encoded else data
    text = "\n".join(texts)
    if result.structured_content is None:
        return ToolResult(text, files=tuple(files))
    if not text or _spells(text, value):
        return ToolResult(value, files=tuple(files))
    if value != {} and not _is_told(value, texts):
        text += f"\n{data}"
    return ToolResult(value, text, tuple(files))


def _binary_in(block: types.ContentBlock) -> tuple[str, str, str | None] | None:
    """Its name if it has one, its bytes in base64, and its media type."""
    match block:
        case types.ImageContent() | types.AudioContent():
            return "", block.data, block.mime_type
        case types.EmbeddedResource(resource=types.BlobResourceContents() as blob):
            name = unquote(str(blob.uri).partition("?")[0].rpartition("/")[2])
            return name[-NAME_CHARACTERS:], blob.blob, blob.mime_type
    return None


def _block_text(block: types.ContentBlock) -> str:
    match block:
        case types.TextContent(text=text) | types.EmbeddedResource(resource=types.TextResourceContents(text=text)):
            return text
        case types.ResourceLink():
            return f"[{block.name}]({block.uri})"
    return f"[The tool gave {block.type} content, which is left out.]"


def _unwrapped(structured: Json) -> Json:
    """The official SDKs put a value that is no object under the key `result`."""
    return structured["result"] if isinstance(structured, dict) and list(structured) == ["result"] else structured


def _spells(text: str, value: Json) -> bool:
    with suppress(ValueError):
        return bool(text == value or parse_json(text) == value)
    return False


def _is_told(value: Json, texts: list[str]) -> bool:
    """Whether the texts hold the value: in one of them, or as a list's items in one each, as the SDKs send it."""
    if isinstance(value, list) and len(value) == len(texts) and all(map(_spells, texts, value)):
        return True
    if isinstance(value, dict) and len(value) == 1 and "\n".join(texts) in value.values():
        return True
    is_quoted = isinstance(value, dict | list) and orjson.dumps(value).decode() in "".join(texts)
    return is_quoted or any(_spells(text, value) or _spells(text, {"result": value}) for text in texts)
