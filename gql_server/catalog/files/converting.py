"""Turns a file into text or a scaled image, in a process of its own under caps on time and memory."""

import asyncio
import os
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from typing import IO, Literal

import orjson

from gql_server.base.config import Config
from gql_server.base.errors import BadInput
from gql_server.base.extras import missing_extra
from gql_server.catalog.files.media_types import DOCUMENT_TYPES, IMAGE_TYPES

Form = Literal["text", "image"]

# What the child needs in order to start. It parses strangers' files, so it gets none of the server's secrets.
_INHERITED = ("PYTHONPATH", "PYTHONHOME", "LD_LIBRARY_PATH", "HOME")
# Each thread reserves memory that counts against the cap, so a machine with many cores would reach it sooner.
_ONE_THREAD = {"RAYON_NUM_THREADS": "1", "MALLOC_ARENA_MAX": "1"}
# Raise it when files are read in another way. An attachment is then read again when it is next needed.
_READERS_VERSION = 3


class UnreadableFile(BadInput):
    """The message says why, and holds nothing of the file. It is `lasting` if only other caps could help."""

    def __init__(self, message: str, *, lasting: bool = False) -> None:
        super().__init__(message, field="fileId")
        self.lasting = lasting


@dataclass(frozen=True, slots=True)
class Rendition:
    media_type: str
    content: bytes
    # What the document calls itself.
    title: str | None = None
    # What could not be read.
    warnings: list[str] = field(default_factory=list)

    @property
    def text(self) -> str:
        """Each page of a PDF ends with a form feed."""
        return self.content.decode()


class Converter:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._slots = asyncio.Semaphore(config.uploads.extraction_concurrency)
        self._caps = {
            "seconds": config.uploads.extraction_seconds,
            "memory_bytes": config.uploads.extraction_memory_bytes,
            "text_bytes": config.limits.document_bytes,
            "image_pixels": config.uploads.image_pixels,
        }
        # All that an outcome depends on, but for the file.
        self.conditions = " ".join(f"{float(value):.12g}" for value in [_READERS_VERSION, *self._caps.values()])

    async def convert(self, form: Form, media_type: str, content: IO[bytes]) -> Rendition:
        """Makes the text or the scaled image of `content`, which is a file on disk. Raises `UnreadableFile`."""
        _check_kind(form, media_type)
        uploads = self._config.uploads
        task = {"form": form, "media_type": media_type, **self._caps}
        content.seek(0)
        async with self._slots:
            child = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", "gql_server.catalog.files.child", orjson.dumps(task)),
                stdin=content,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env={name: os.environ[name] for name in _INHERITED if name in os.environ} | _ONE_THREAD,
            )
            try:
                async with asyncio.timeout(uploads.extraction_seconds):
                    output, _ = await child.communicate()
            except TimeoutError:
                raise UnreadableFile(
                    f"Reading the file took longer than uploads.extraction_seconds ({uploads.extraction_seconds:g}).",
                    lasting=True,
                ) from None
            finally:
                with suppress(ProcessLookupError):
                    child.kill()
                await child.communicate()
        if child.returncode in (-signal.SIGINT, -signal.SIGTERM):  # sent to the whole group as the server stops
            raise UnreadableFile("Reading the file was interrupted. Try again.")
        if child.returncode:  # a library in C that is refused memory ends the process
            raise UnreadableFile(
                "Reading the file needs more than uploads.extraction_memory_bytes "
                f"({uploads.extraction_memory_bytes:,}), or it is too damaged to read.",
                lasting=True,
            )
        first_line, _, body = output.partition(b"\n")
        answer = orjson.loads(first_line)
        if "error" in answer:
            raise UnreadableFile(answer["error"], lasting=True)
        return Rendition(answer["media_type"], body, answer["title"], answer["warnings"])


def _check_kind(form: Form, media_type: str) -> None:
    if form == "text" and media_type in IMAGE_TYPES:
        raise UnreadableFile("The file is an image. Run it through OCR first.")
    if form == "image" and media_type not in IMAGE_TYPES:
        raise UnreadableFile(f"An image must be PNG, JPEG, GIF, WebP, AVIF, HEIC, TIFF or BMP, not {media_type}.")
    if media_type in DOCUMENT_TYPES and (advice := missing_extra("documents")):
        raise UnreadableFile(f"Reading {media_type} {advice}")
