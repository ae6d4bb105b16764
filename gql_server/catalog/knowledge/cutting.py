"""Cuts a document into passages, each of which knows its headings, its table's header and its page."""

from collections.abc import Iterator
from typing import NamedTuple

import regex

PASSAGE_CHARACTERS = 1200
_HEADING_CHARACTERS = 200
# Where to cut, best first: after a paragraph, a table's row, a sentence, a line, a word. Each finds its last match.
_BREAKS = [
    regex.compile(pattern, regex.REVERSE)
    for pattern in (r"\n[ \t\r]*\n", r"\| *\r?\n", r"\p{Sentence_Terminal}\s|[\u3002\uff01\uff1f]", r"\n", r"\s")
]
_VISIBLE = regex.compile(r"[^\s\ufeff]")
_PAGE = regex.compile(r"[^\f]*\f|[^\f]+")
# Fenced code is matched so that a comment in it is not taken for a heading.
_HEADING_OR_CODE = regex.compile(
    r"""^\ufeff?(?:
        [ ]{0,3}(?P<fence>`{3,}+(?![^\n]*`)|~{3,}+) (?s:.*?) (?:\n[ ]{0,3}(?P=fence)|\Z)
      | (?P<level>\#{1,6})[ \t]++(?P<title>[^\n]++)
      | (?<=\A\ufeff?|\n\r?\n) (?P<title>\w[^\n]*+) \n (?:={3,}+|(?P<second_level>-{3,}+)) [ \r]*+$
    )""",
    regex.MULTILINE | regex.VERBOSE,
)
_TABLE = regex.compile(
    r"^(?P<header>[^\n|]*+\|[^\n]*+\n(?=[^\n]*-)(?=[^\n]*\|)[ :|\r-]++\n)(?:[^\n|]*+\|[^\n]*+\n?)*+", regex.MULTILINE
)


class Cut(NamedTuple):
    start: int
    text: str
    # The headings above it, outermost first, joined by " > ".
    heading: str | None
    # For a passage that begins inside a table.
    table_header: str | None
    page: int | None


def cut_passages(text: str) -> Iterator[Cut]:
    """Together they hold all of the text but the space between them. None spans two sections or two pages.

    A scan of the whole text lets go of the interpreter's lock, so this can run in a thread.
    """
    tables = _TABLE.finditer(text, concurrent=True)
    table = next(tables, None)
    for end, stop, heading, page in _pages(text) if "\f" in text else _sections(text):
        while visible := _VISIBLE.search(text, end, stop):
            start = visible.start()
            end = min(start + PASSAGE_CHARACTERS, stop)
            if end < stop:
                cuts = (pattern.search(text, start + PASSAGE_CHARACTERS // 3, end) for pattern in _BREAKS)
                end = next((cut.end() for cut in cuts if cut), end)
            while table and table.end() <= start:
                table = next(tables, None)
            header = table["header"][:PASSAGE_CHARACTERS].rstrip() if table and table.end("header") <= start else None
            yield Cut(start, text[start:end].rstrip(), heading, header, page)


# Its start, its end, its heading and its page.
_Span = tuple[int, int, str | None, int | None]


def _pages(text: str) -> Iterator[_Span]:
    return ((*page.span(), None, number) for number, page in enumerate(_PAGE.finditer(text), 1))


def _sections(text: str) -> Iterator[_Span]:
    """A heading with nothing under it joins the next section."""
    start = body = 0
    titles: dict[int, str] = {}
    for found in _HEADING_OR_CODE.finditer(text, concurrent=True):
        if found["fence"]:
            continue
        if _VISIBLE.search(text, body, found.start()):
            yield start, found.start(), " > ".join(titles.values()) or None, None
            start = found.start()
        level = len(found["level"] or "") or (2 if found["second_level"] else 1)
        titles = {above: title for above, title in titles.items() if above < level}
        titles[level] = found["title"].strip()[:_HEADING_CHARACTERS]
        body = found.end()
    yield start, len(text), " > ".join(titles.values()) or None, None
