"""Where a file's bytes lie: in Postgres, or in an S3-compatible bucket. Both move them a piece at a time."""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import IO, Protocol

from gql_server.base.errors import NotFound, StartupError, Unavailable
from gql_server.catalog.files.rows import File
from gql_server.storage.db.database import Database

logger = logging.getLogger(__name__)

CHUNK_BYTES = 256 * 1024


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
        try:
            self._store = S3Store.from_url(url, retry_config={"max_retries": 3, "retry_timeout": timedelta(seconds=15)})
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
            await self._store.delete_async(_key(file))

    @contextmanager
    def _faults(self) -> Iterator[None]:
        try:
            yield
        except (self._store_error, OSError) as error:
            logger.warning("A request to uploads.bucket failed: %s", str(error).partition("\n")[0])
            raise Unavailable("The store that holds files failed. The server's log says why.") from error


def _key(file: File) -> str:
    return f"{file.tenant_id.encode().hex()}/{file.id}"


async def _numbered(content: IO[bytes]) -> AsyncIterator[tuple[int, bytes]]:
    """Each chunk with its offset."""
    start = content.seek(0)
    while chunk := await asyncio.to_thread(content.read, CHUNK_BYTES):
        yield start, chunk
        start += len(chunk)
