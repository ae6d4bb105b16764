"""The kinds of file that the server can read, and how it tells which one a file is."""

import re
from pathlib import PurePosixPath

PDF = "application/pdf"
DOCX = "application/vnd.openxmlformats-officedocument.wordprocessingml.document"
XLSX = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"
PPTX = "application/vnd.openxmlformats-officedocument.presentationml.presentation"
RTF = "application/rtf"
# Often RTF under another name. If it is not, its reader says what to do.
DOC = "application/msword"
EMAIL = "message/rfc822"
HTML = "text/html"
CSV = "text/csv"
TSV = "text/tab-separated-values"
MARKDOWN = "text/markdown"
JSON = "application/json"
UNKNOWN = "application/octet-stream"

OFFICE_TYPES = frozenset({DOCX, XLSX, PPTX, RTF, "text/rtf", DOC})
# They need the extra "documents".
DOCUMENT_TYPES = OFFICE_TYPES | {PDF, HTML, EMAIL}

DOCUMENT_SUFFIXES = {
    ".pdf": PDF,
    ".docx": DOCX,
    ".xlsx": XLSX,
    ".pptx": PPTX,
    ".rtf": RTF,
    ".eml": EMAIL,
    ".html": HTML,
    ".htm": HTML,
    ".xhtml": HTML,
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
    ".avif": "image/avif",
    ".heic": "image/heic",
    ".heif": "image/heif",
    ".tif": "image/tiff",
    ".tiff": "image/tiff",
    ".bmp": "image/bmp",
}
IMAGE_TYPES = frozenset(_IMAGE_SUFFIXES.values())
# Those that every browser shows.
WEB_IMAGE_TYPES = frozenset({"image/png", "image/jpeg", "image/gif", "image/webp"})


def media_type_of(name: str, declared: str | None = None) -> str:
    """A known suffix beats the declared type: Windows declares a CSV as Excel's, and curl declares next to nothing."""
    if known := (DOCUMENT_SUFFIXES | _IMAGE_SUFFIXES | {".doc": DOC}).get(PurePosixPath(name).suffix.lower()):
        return known
    declared = (declared or "").partition(";")[0].strip().lower()
    return declared if re.fullmatch(r"[a-z0-9.+-]{1,100}/[a-z0-9.+_-]{1,100}", declared) else UNKNOWN
