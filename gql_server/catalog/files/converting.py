"""Turns a file into text or a scaled image, in a process of its own under caps on time and memory."""

import asyncio
import os
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Literal

import orjson

from gql_server.base.config import Config
from gql_server.base.errors import BadInput
from gql_server.base.extras import missing_extra
from gql_server.catalog.files.media_types import DOCX, HTML, IMAGE_TYPES, PDF, holds_text

Form = Literal["text", "image"]

# What the child needs in order to start. It parses strangers' files, so it gets none of the server's secrets.
_INHERITED = ("PYTHONPATH", "PYTHONHOME", "LD_LIBRARY_PATH", "HOME")


class UnreadableFile(BadInput):
    """The message says why, and holds nothing of the file. It is `lasting` if no setting or retry would help."""

    def __init__(self, message: str, *, lasting: bool = False) -> None:
        super().__init__(message, field="fileId")
        self.lasting = lasting


@dataclass(frozen=True, slots=True)
class Rendition:
    media_type: str
    content: bytes
    # What the document calls itself.
    title: str | None = None

    @property
    def text(self) -> str:
        """Each page of a PDF ends with a form feed."""
        return self.content.decode()


class Converter:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._slots = asyncio.Semaphore(config.uploads.extraction_concurrency)

    async def convert(self, form: Form, media_type: str, content: IO[bytes]) -> Rendition:
        """`content` is a file on disk. Raises `UnreadableFile`."""
        _check_kind(form, media_type)
        uploads = self._config.uploads
        task = {
            "form": form,
            "media_type": media_type,
            "seconds": uploads.extraction_seconds,
            "memory_bytes": uploads.extraction_memory_bytes,
            "text_bytes": self._config.limits.document_bytes,
            "image_pixels": uploads.image_pixels,
        }
        content.seek(0)
        async with self._slots:
            child = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", "gql_server.catalog.files.child", orjson.dumps(task)),
                stdin=content,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env={name: os.environ[name] for name in _INHERITED if name in os.environ},
            )
            try:
                async with asyncio.timeout(uploads.extraction_seconds):
                    output, _ = await child.communicate()
            except TimeoutError:
                raise UnreadableFile(
                    f"Reading the file took longer than uploads.extraction_seconds ({uploads.extraction_seconds:g})."
                ) from None
            finally:
                with suppress(ProcessLookupError):
                    child.kill()
                await child.communicate()
        if child.returncode:  # a library in C that is refused memory ends the process
            raise UnreadableFile(
                "Reading the file needs more than uploads.extraction_memory_bytes "
                f"({uploads.extraction_memory_bytes:,}), or it is too damaged to read."
            )
        first_line, _, body = output.partition(b"\n")
        answer = orjson.loads(first_line)
        if "error" in answer:
            raise UnreadableFile(answer["error"], lasting=answer["lasting"])
        return Rendition(answer["media_type"], body, answer["title"])


def _check_kind(form: Form, media_type: str) -> None:
    if form == "text" and not holds_text(media_type):
        raise UnreadableFile(f"Text can be read from PDF, DOCX, HTML, Markdown, CSV and text, not from {media_type}.")
    if form == "image" and media_type not in IMAGE_TYPES:
        raise UnreadableFile(f"An image must be PNG, JPEG, GIF or WebP, not {media_type}.")
    if media_type in {PDF, DOCX, HTML, *IMAGE_TYPES} and (advice := missing_extra("documents")):
        raise UnreadableFile(f"Reading {media_type} {advice}")
