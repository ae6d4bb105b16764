"""Saves files within their limits, reads their bytes, text and scaled image, and purges those that nothing uses."""

import asyncio
import os
import secrets
from collections.abc import AsyncIterator
from datetime import timedelta
from tempfile import TemporaryFile
from typing import IO
from weakref import WeakValueDictionary

from gql_server.base.clock import database_time
from gql_server.base.config import Config, Limits
from gql_server.base.errors import PASSING_FAULTS, BadInput, BucketFailed, LimitExceeded, NotFound
from gql_server.base.extras import require_extra
from gql_server.base.scope import is_guest
from gql_server.base.values import new_id, storable_text
from gql_server.catalog.files.converting import Converter, Form, Rendition, UnreadableFile
from gql_server.catalog.files.media_types import media_type_of
from gql_server.catalog.files.rows import FILES, File
from gql_server.catalog.files.storage import BucketStorage, PostgresStorage, Storage
from gql_server.storage.db.away import is_here_sql
from gql_server.storage.db.database import Database, Transaction

NAME_CHARACTERS = 255
_PURGE_BATCH = 100
# An upload that is still being written must outlive even a very short uploads.unused_seconds.
_WRITING_TIME = timedelta(hours=1)

# What a moved tenant has in the bucket belongs to its new database.
_DUE = f"""SELECT id FROM files WHERE purge_at <= now() AND {is_here_sql("tenant_id")}
ORDER BY purge_at LIMIT {_PURGE_BATCH} FOR UPDATE SKIP LOCKED"""
# A statement of its own, so that it sees the references that were committed before the locks were taken.
_HIDE_UNUSED = f"""
UPDATE files SET (readable, purge_at) = (
    SELECT kept, CASE WHEN NOT kept THEN now() + interval '1 minute' END FROM (
        SELECT readable AND EXISTS (
            SELECT FROM file_references WHERE file_id = files.id AND tenant_id = files.tenant_id
        ) AS kept
    ) verdict
) WHERE id = ANY ($1) AND purge_at <= now() RETURNING {FILES.columns}
"""


def too_large(limits: Limits) -> LimitExceeded:
    return LimitExceeded(f"The file is larger than limits.file_bytes ({limits.file_bytes:,}).", field="file")


class FileStore:
    def __init__(self, db: Database, config: Config) -> None:
        self._db = db
        self._config = config
        self._converter = Converter(config)
        self._owners_reading: WeakValueDictionary[tuple[str, str], asyncio.Lock] = WeakValueDictionary()
        self._postgres = PostgresStorage(db)
        self._bucket: BucketStorage | None = None
        if config.uploads.bucket:
            require_extra("uploads.bucket", "s3")
            self._bucket = BucketStorage(config.uploads.bucket)

    async def save(self, tenant: str, owner: str, name: str, declared_type: str | None, content: IO[bytes]) -> File:
        """Stores all of `content`. The file is purged unless a message refers to it in time."""
        name, size, now = _plain_name(name), content.seek(0, os.SEEK_END), database_time()
        if not size:
            raise BadInput("The file is empty.", field="file")
        if size > self._config.limits.file_bytes:
            raise too_large(self._config.limits)
        file = File(
            tenant_id=tenant,
            id=new_id(),
            owner=owner,
            name=name,
            media_type=media_type_of(name, declared_type),
            size=size,
            url_key=secrets.token_hex(32),
            in_bucket=self._bucket is not None,
            created_at=now,
            purge_at=now + _WRITING_TIME,
        )
        # The row comes first. It reserves the room, and leads the purge to the bytes if this process dies.
        async with self._db.transaction() as tx:
            await _check_room(tx, file, self._config.limits)
            tx.put(FILES, file)
        try:
            await self._storage_of(file).write(file, content)
        except (BucketFailed, *PASSING_FAULTS):
            await self._db.fetch("UPDATE files SET purge_at = now() WHERE tenant_id = $1 AND id = $2", tenant, file.id)
            raise
        records = await self._db.fetch(
            f"""UPDATE files SET readable = true, purge_at = now() + make_interval(secs => $4)
            WHERE tenant_id = $1 AND id = $2 AND purge_at = $3 RETURNING {FILES.columns}""",
            tenant,
            file.id,
            file.purge_at,
            self._config.uploads.unused_seconds,
        )
        if not records:  # its owner was erased meanwhile
            raise NotFound("file")
        return FILES.load(records)[0]

    def chunks(self, file: File) -> AsyncIterator[bytes]:
        return self._storage_of(file).read(file)

    async def text(self, file: File) -> Rendition:
        """The file as Markdown or plain text. Raises `UnreadableFile`."""
        return await self._rendition(file, "text")

    async def image(self, file: File) -> Rendition:
        """A PNG or JPEG that is upright and within uploads.image_pixels. Raises `UnreadableFile`."""
        return await self._rendition(file, "image")

    async def purge(self) -> None:
        """Deletes unused files. Each is hidden first and loses its row last, so a cut purge is taken up again."""
        while True:
            async with self._db.transaction() as tx:
                if not (due := [id for (id,) in await tx.fetch(_DUE)]):
                    return
                looked_at = FILES.load(await tx.fetch(_HIDE_UNUSED, due))
            unused = [file for file in looked_at if not file.readable]
            for file in unused:
                if not file.in_bucket:
                    await self._delete_row(file)
            await self._purge_from_bucket([file for file in unused if file.in_bucket])

    async def _purge_from_bucket(self, files: list[File]) -> None:
        """Deletes them all at once, so that a silent store costs one wait. Those that fail are due again later."""
        deletions = [self._configured_bucket().delete(file) for file in files]
        failures = await asyncio.gather(*deletions, return_exceptions=True)
        for file, failure in zip(files, failures, strict=True):
            if not failure:
                await self._delete_row(file)
        if failure := next(filter(None, failures), None):
            raise failure

    async def _delete_row(self, file: File) -> None:
        await self._db.fetch("DELETE FROM files WHERE tenant_id = $1 AND id = $2", file.tenant_id, file.id)

    def _storage_of(self, file: File) -> Storage:
        return self._configured_bucket() if file.in_bucket else self._postgres

    def _configured_bucket(self) -> BucketStorage:
        if not self._bucket:
            raise BucketFailed("This file lies in a bucket, and the server has no uploads.bucket.")
        return self._bucket

    async def _rendition(self, file: File, form: Form) -> Rendition:
        """Made once and kept, as is a failure, because each later prompt of a conversation asks for it again."""
        key = file.tenant_id, file.id, form, self._converter.conditions
        if kept := await self._kept_rendition(key):
            return kept
        # An owner waits for a reader with one file at a time, so that owners take turns.
        async with self._owners_reading.setdefault((file.tenant_id, file.owner), asyncio.Lock()):
            if kept := await self._kept_rendition(key):
                return kept
            with TemporaryFile() as copy:
                async for chunk in self.chunks(file):
                    copy.write(chunk)
                try:
                    made = await self._converter.convert(form, file.media_type, copy)
                except UnreadableFile as error:
                    if error.lasting:
                        await self._db.fetch(_KEEP_RENDITION, *key, None, None, None, [], error.message)
                    raise
            await self._db.fetch(_KEEP_RENDITION, *key, made.media_type, made.content, made.title, made.warnings, None)
        return made

    async def _kept_rendition(self, key: tuple[str, str, Form, str]) -> Rendition | None:
        for media_type, content, title, warnings, error in await self._db.fetch(
            """SELECT media_type, content, title, warnings, error FROM file_renditions
            WHERE tenant_id = $1 AND file_id = $2 AND form = $3 AND read_under = $4""",
            *key,
        ):
            if error:
                raise UnreadableFile(error)
            return Rendition(media_type, content, title, warnings)
        return None


_KEEP_RENDITION = """
INSERT INTO file_renditions (tenant_id, file_id, form, read_under, media_type, content, title, warnings, error)
SELECT tenant_id, id, $3, $4, $5, $6, $7, $8, $9 FROM files WHERE tenant_id = $1 AND id = $2 FOR KEY SHARE
ON CONFLICT (file_id, tenant_id, form) DO UPDATE
SET (read_under, media_type, content, title, warnings, error) = ($4, $5, $6, $7, $8, $9)
"""


def _plain_name(name: str) -> str:
    """Gives a file's name on one line, and without the folders that some clients send."""
    name = " ".join(storable_text(name).replace("\\", "/").rpartition("/")[2].split()) or "file"
    if len(name) > NAME_CHARACTERS:
        raise LimitExceeded(f"A file's name can hold at most {NAME_CHARACTERS} characters.", field="file")
    return name


async def _check_room(tx: Transaction, file: File, limits: Limits) -> None:
    await tx.lock("files", file.tenant_id, file.owner)
    [(count, size)] = await tx.fetch(
        "SELECT count(*), coalesce(sum(size), 0) FROM files WHERE tenant_id = $1 AND owner = $2",
        file.tenant_id,
        file.owner,
    )
    whom = "guest" if is_guest(file.owner) else "owner"
    for key, used in ((f"files_per_{whom}", count + 1), (f"file_bytes_per_{whom}", size + file.size)):
        if used > (limit := getattr(limits, key)):
            raise LimitExceeded(
                f"This file would pass limits.{key} ({limit:,}). Delete messages that hold files.", field="file"
            )
