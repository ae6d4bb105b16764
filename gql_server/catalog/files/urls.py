"""Signed, short-lived URLs, with which a browser loads a file without a credential."""

import hmac
import math

from gql_server.base.clock import database_time
from gql_server.base.config import Uploads
from gql_server.base.errors import Forbidden, NotFound
from gql_server.catalog.files.rows import FILES, File
from gql_server.storage.db.database import Reader


def signed_url(file: File, uploads: Uploads) -> str:
    # The URL changes only twice in its lifetime, so that a browser's cache and a rendered <img> can keep it.
    step = uploads.url_seconds / 2
    expires = str(math.ceil((database_time().timestamp() // step + 2) * step))
    origin = (uploads.public_url or "").rstrip("/")
    return f"{origin}/files/{file.id}?expires={expires}&signature={_signature(file, expires)}"


async def file_at_url(db: Reader, id: str, expires: str, signature: str) -> File:
    """Finds the file of a signed URL. A wrong signature looks like a file that does not exist."""
    for file in await FILES.read(db, "id = $1 AND readable", id):
        if hmac.compare_digest(_signature(file, expires).encode(), signature.encode()):
            if int(expires) < database_time().timestamp():
                raise Forbidden("This URL has expired. Query the file's url again.")
            return file
    raise NotFound("file")


def _signature(file: File, expires: str) -> str:
    return hmac.new(file.url_key.encode(), f"{file.id}\n{expires}".encode(), "sha256").hexdigest()
