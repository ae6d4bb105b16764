"""A user's message and a user's answer as every protocol sends them, and the files in a message."""

import base64
import mimetypes
import re
from dataclasses import dataclass, field
from io import BytesIO

from gql_server.base.errors import BadInput
from gql_server.base.pacing import paced
from gql_server.base.values import Json, parse_id
from gql_server.conversations.backend import Backend
from gql_server.conversations.sessions.attachments import check_file_count

_BASE64_PIECE = 4 * 65_536
_DATA_URL = re.compile(r"data:([^,;]*)(?:;[^,;]*)*?;base64,")
_OWN_FILE_URL = re.compile(r"(?:https?://[^?#]*)?/files/([0-9a-f-]{36})(?:\?|$)")


@dataclass(frozen=True, slots=True)
class Attachment:
    """A file of a user's message. `url` is a base64 data URL, or `/files/ID`. The server fetches nothing."""

    url: str
    name: str | None = None


@dataclass(frozen=True, slots=True)
class UserMessage:
    text: str
    files: list[Attachment] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class ClientAnswer:
    # An interrupt, or the tool call that waits for one.
    id: str
    approved: bool | None = None
    response: Json = None
    arguments: Json = None
    cancels: bool = False


async def store_files(backend: Backend, tenant: str, owner: str, files: list[Attachment]) -> list[str]:
    """Their ids. If the message is then refused, they are purged like any unused upload."""
    check_file_count(backend.config.limits, [file.url for file in files])
    return [await _store(backend, tenant, owner, file) for file in files]


async def _store(backend: Backend, tenant: str, owner: str, file: Attachment) -> str:
    if uploaded := _OWN_FILE_URL.match(file.url):
        return parse_id(uploaded[1], "A file's id")
    if not (header := _DATA_URL.match(file.url)):
        raise BadInput("The server fetches no URLs. Send a file as a base64 data URL, or as /files/ID of an upload.")
    content = BytesIO()
    try:
        async for start in paced(range(header.end(), len(file.url), _BASE64_PIECE)):
            content.write(base64.b64decode(file.url[start : start + _BASE64_PIECE], validate=True))
    except ValueError:
        raise BadInput("A file's data is not valid base64.") from None
    name = file.name or f"file{mimetypes.guess_extension(header[1]) or ''}"
    return (await backend.files.save(tenant, owner, name, header[1] or None, content)).id
