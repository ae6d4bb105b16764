"""Hands a file to the reader of its format. Only the child process imports this."""

import re
from pkgutil import resolve_name

from gql_server.catalog.files import media_types
from gql_server.catalog.files.readers.reading import Reading, Refused

# By name, so that a file loads only the libraries that it needs. A file of any other type is read as text.
_READERS = {
    media_types.PDF: "pdf:read_pdf",
    media_types.HTML: "html:read_html",
    media_types.EMAIL: "mail:read_mail",
    media_types.CSV: "text:read_csv",
    media_types.TSV: "text:read_csv",
    media_types.MARKDOWN: "text:read_markdown",
    media_types.JSON: "text:read_json",
    **dict.fromkeys(media_types.OFFICE_TYPES, "office:read_office"),
}
_TITLED_BY_HEADING = (media_types.DOCX, media_types.HTML, media_types.MARKDOWN)
# What programs call a document that its author has not named.
_NO_TITLE = re.compile(
    r"""\(?(untitled|unnamed|unknown|anonymous|no\ title)([ -](document|page|presentation|spreadsheet))?[ -]?\d*\)?
    | (document|dokument|presentation|book|slide|scan|title|unbenannt|sans\ titre|sin\ título)\ ?\d*
    | microsoft\ (word|excel|powerpoint)\ -\ .* | powerpoint\ presentation | about:blank
    | .*\.(docx?|xlsx?|pptx?|odt|rtf|pdf|indd|dvi|tex|html?)""",
    re.IGNORECASE | re.VERBOSE,
)


def extract_text(content: bytes, media_type: str) -> Reading:
    """Reads a file's text. Raises `Refused`, or whatever a damaged file leads its parser into."""
    reader = _READERS.get(media_type, "text:read_text")
    reading: Reading = resolve_name(f"gql_server.catalog.files.readers.{reader}")(content)
    if not reading.text.strip():
        raise Refused(" ".join(["The file holds no text.", *reading.warnings]))
    if media_type != media_types.EMAIL and _NO_TITLE.fullmatch(reading.title.strip()):
        reading.title = ""
    if not reading.title and media_type in _TITLED_BY_HEADING:
        # A Word file's page header may stand above its title.
        above = r"(?:[^#\n].*\n\n){0,3}" if media_type == media_types.DOCX else r"\s*"
        if heading := re.match(rf"{above}# +(.+)", reading.text):
            reading.title = heading[1]
    return reading
