"""Uploaded files as they are stored, and who may read them."""

from dataclasses import dataclass
from datetime import datetime

from gql_server.base.scope import Scope
from gql_server.storage.db.database import Reader
from gql_server.storage.db.tables import Table
from gql_server.storage.db.where import in_scope_by_key


@dataclass(slots=True)
class File:
    tenant_id: str
    id: str
    owner: str
    name: str
    media_type: str
    size: int
    # Signs the file's URLs. Each file has its own, so replicas need no shared secret.
    url_key: str
    in_bucket: bool
    created_at: datetime
    # When the purge next asks whether anything refers to the file.
    purge_at: datetime | None
    # False while its bytes are being written or deleted.
    readable: bool = False


FILES = Table("files", File)


async def files_by_id(db: Reader, scope: Scope, ids: list[str]) -> dict[str, File]:
    return await FILES.by_id(db, in_scope_by_key("files", scope).among("id", ids).also("readable"))
