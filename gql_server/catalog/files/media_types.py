"""The kinds of file that the server can read, and how it tells which one a file is."""

import re
from pathlib import PurePosixPath

PDF = "application/pdf"
DOCX = "application/vnd.openxmlformats-officedocument.wordprocessingml.document"
HTML = "text/html"
CSV = "text/csv"
TSV = "text/tab-separated-values"
MARKDOWN = "text/markdown"
JSON = "application/json"
UNKNOWN = "application/octet-stream"

DOCUMENT_SUFFIXES = {
    ".pdf": PDF,
    ".docx": DOCX,
    ".html": HTML,
    ".htm": HTML,
    ".csv": CSV,
    ".tsv": TSV,
    ".md": MARKDOWN,
    ".markdown": MARKDOWN,
    ".txt": "text/plain",
    ".json": JSON,
}
_IMAGE_SUFFIXES = {
    ".png": "image/png",
    ".jpg": "image/jpeg",
    ".jpeg": "image/jpeg",
    ".gif": "image/gif",
    ".webp": "image/webp",
}
IMAGE_TYPES = frozenset(_IMAGE_SUFFIXES.values())


def media_type_of(name: str, declared: str | None = None) -> str:
    """A known suffix beats the declared type: Windows declares a CSV as Excel's, and curl declares next to nothing."""
    if known := (DOCUMENT_SUFFIXES | _IMAGE_SUFFIXES).get(PurePosixPath(name).suffix.lower()):
        return known
    declared = (declared or "").partition(";")[0].strip().lower()
    return declared if re.fullmatch(r"[a-z0-9.+-]{1,100}/[a-z0-9.+_-]{1,100}", declared) else UNKNOWN


def holds_text(media_type: str) -> bool:
    """Whether text can be extracted from such a file."""
    return media_type in (PDF, DOCX, JSON) or media_type.startswith("text/")
