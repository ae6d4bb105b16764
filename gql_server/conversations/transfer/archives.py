"""Takes the files that hold conversations out of a zip archive."""

import lzma
import os
import re
import shutil
import zipfile
import zlib
from typing import IO

from gql_server.conversations.transfer.lines import KINDS, BadLine, JsonDocument

# What an export calls them. Its other files are about the account, projects and the like.
_CONVERSATIONS = re.compile(r"(^|/)conversations(-\d+)?\.json$|(^|/)conversations/.*\.jsonl$", re.IGNORECASE)
_JSON = re.compile(r"\.(json|jsonl|ndjson)$", re.IGNORECASE)
# An encrypted member is a RuntimeError.
_ZIP_FAULTS = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, ValueError)


def is_archive(file: IO[bytes]) -> bool:
    file.seek(0)
    return file.read(4) in (b"PK\x03\x04", b"PK\x05\x06")


def unpack(file: IO[bytes], into: IO[bytes], limit: int) -> list[JsonDocument]:
    """Writes them into one file, each after the other."""
    documents = []
    try:
        with zipfile.ZipFile(file) as archive:
            members = _chosen(archive.infolist())
            # zipfile gives no more of a member than its stated size.
            if sum(member.file_size for member in members) > limit:
                raise BadLine(1, f"Unpacked, the conversations are larger than limits.import_bytes ({limit:,}).")
            for member in members:
                start = into.seek(0, os.SEEK_END)
                with archive.open(member.filename) as source:
                    shutil.copyfileobj(source, into)
                documents.append(JsonDocument(member.filename, start, into.tell()))
    except _ZIP_FAULTS as error:
        raise BadLine(1, f"The zip archive is damaged, cut short or encrypted: {str(error)[:200]!r}.") from None
    return documents


def _chosen(members: list[zipfile.ZipInfo]) -> list[zipfile.ZipInfo]:
    # macOS adds a file "._NAME" for each file.
    members = [member for member in members if not member.filename.rpartition("/")[2].startswith("._")]
    for pattern in (_CONVERSATIONS, _JSON):
        if chosen := [member for member in members if pattern.search(member.filename)]:
            return sorted(chosen, key=lambda member: member.filename)
    raise BadLine(1, f"The zip archive holds no JSON or JSONL file. {KINDS}")
