"""Files in messages."""

from gql_server.base.config import Limits
from gql_server.base.errors import LimitExceeded, NotFound
from gql_server.base.scope import Scope
from gql_server.base.values import new_id
from gql_server.catalog.files.references import keep_files
from gql_server.conversations.sessions.change import SessionChange
from gql_server.conversations.sessions.parts import FilePart, Part
from gql_server.conversations.sessions.rows import Message


def file_ids_in(parts: list[Part]) -> list[str]:
    return [part.file_id for part in parts if isinstance(part, FilePart)]


def check_file_count(limits: Limits, file_ids: list[str] | None) -> None:
    if len(file_ids or ()) > limits.files_per_message:
        raise LimitExceeded(
            f"A message can have {limits.files_per_message} files (limits.files_per_message).", field="fileIds"
        )


async def attach_files(change: SessionChange, message: Message, file_ids: list[str]) -> None:
    """Adds a part for each file. The files must belong to the session's owner, who will be shown them."""
    if not file_ids:
        return
    assert message.parts is not None
    owner = Scope(message.tenant_id, message.owner)
    try:
        files = await keep_files(change.tx, owner, message.id, file_ids)
    except NotFound:
        raise NotFound("file of this session's owner", field="fileIds") from None
    for file in files:
        place = message.tenant_id, message.id, len(message.parts), new_id()
        message.parts.append(FilePart(*place, file_id=file.id, name=file.name))
