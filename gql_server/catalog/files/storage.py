"""Where a file's bytes lie: in Postgres, or in an S3-compatible bucket. Both move them a piece at a time."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import IO, Any, Protocol

from gql_server.base.errors import BucketFailed, NotFound, StartupError
from gql_server.catalog.files.rows import File
from gql_server.storage.db.database import Database

logger = logging.getLogger(__name__)

CHUNK_BYTES = 256 * 1024
_SILENT_SECONDS = 30
_CLIENT_OPTIONS = """ALLOW_HTTP ALLOW_INVALID_CERTIFICATES CONNECT_TIMEOUT READ_TIMEOUT TIMEOUT
HTTP1_ONLY HTTP2_ONLY USER_AGENT POOL_IDLE_TIMEOUT POOL_MAX_IDLE_PER_HOST
PROXY_URL PROXY_CA_CERTIFICATE PROXY_EXCLUDES"""


class Storage(Protocol):
    async def write(self, file: File, content: IO[bytes]) -> None: ...

    def read(self, file: File) -> AsyncIterator[bytes]: ...


class PostgresStorage:
    """One statement for each chunk, so that a slow client holds no connection. Chunks go with their file's row."""

    def __init__(self, db: Database) -> None:
        self._db = db

    async def write(self, file: File, content: IO[bytes]) -> None:
        async for start, chunk in _numbered(content):
            await self._db.fetch(
                "INSERT INTO file_chunks (tenant_id, file_id, start, bytes) VALUES ($1, $2, $3, $4)",
                file.tenant_id,
                file.id,
                start,
                chunk,
            )

    async def read(self, file: File) -> AsyncIterator[bytes]:
        sql = "SELECT bytes FROM file_chunks WHERE tenant_id = $1 AND file_id = $2 AND start = $3"
        start = 0
        while start < file.size:
            if (chunk := await self._db.fetchval(sql, file.tenant_id, file.id, start)) is None:
                raise NotFound("file")
            start += len(chunk)
            yield chunk


class BucketStorage:
    """The endpoint, region and credentials come from the usual AWS_ variables."""

    def __init__(self, url: str) -> None:
        from obstore.exceptions import BaseError
        from obstore.store import S3Store

        self._store_error = BaseError
        # `timeout` is for a whole request. A download goes at its reader's pace, so silence is what ends it.
        options: Any = {"timeout": timedelta(days=1), "read_timeout": timedelta(seconds=_SILENT_SECONDS)}
        # Given any option, the library drops all that it read from the environment.
        for name in _CLIENT_OPTIONS.split():
            if value := os.environ.get(f"AWS_{name}"):
                options[name.lower()] = value
        try:
            self._store = S3Store.from_url(
                url,
                # Objects are deleted one at a time, which Google's and Alibaba's stores also take.
                config={"disable_bulk_delete": True},
                client_options=options,
                retry_config={"max_retries": 3, "retry_timeout": timedelta(seconds=_SILENT_SECONDS / 2)},
            )
        except (BaseError, ValueError) as error:
            raise StartupError(f"uploads.bucket: {str(error).splitlines()[0]}") from None

    async def write(self, file: File, content: IO[bytes]) -> None:
        with self._faults():
            chunks = (chunk async for _, chunk in _numbered(content))
            await self._store.put_async(_key(file), chunks, max_concurrency=2)

    async def read(self, file: File) -> AsyncIterator[bytes]:
        with self._faults():
            async for chunk in (await self._store.get_async(_key(file))).stream(min_chunk_size=CHUNK_BYTES):
                yield bytes(chunk)

    async def delete(self, file: File) -> None:
        with self._faults():
            try:
                await self._store.delete_async(_key(file))
            except FileNotFoundError as error:  # as some stores say of an object that is gone already
                if "NoSuchBucket" in str(error):
                    raise

    @contextmanager
    def _faults(self) -> Iterator[None]:
        try:
            yield
        except (self._store_error, OSError) as error:
            logger.warning("A request to uploads.bucket failed: %s", str(error).partition("\n")[0])
            if isinstance(error, FileNotFoundError):
                raise BucketFailed("The file's content is missing from the store, or the bucket is.") from error
            raise BucketFailed("The store that holds files failed. The server's log says why.") from error


def _key(file: File) -> str:
    return f"{file.tenant_id.encode().hex()}/{file.id}"


async def _numbered(content: IO[bytes]) -> AsyncIterator[tuple[int, bytes]]:
    """Each chunk with its offset."""
    start = content.seek(0)
    while chunk := await asyncio.to_thread(content.read, CHUNK_BYTES):
        yield start, chunk
        start += len(chunk)
