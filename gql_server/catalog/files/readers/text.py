"""Reads text files: plain ones, Markdown, JSON and CSV."""

import csv
import io
import json
import re
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from itertools import islice

import chardet

from gql_server.catalog.files.readers.markdown import table
from gql_server.catalog.files.readers.reading import COMMENTS, Reading, Refused

# What Windows, spreadsheets and websites write. Among all that it knows, chardet takes a short file for one of DOS's.
_ENCODINGS = [
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp874", "cp932", "cp949", "cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257"),
    *("big5", "euc-jp", "euc-kr", "gb18030", "iso-8859-1", "iso-8859-2", "koi8-r", "shift_jis"),
]
# A terminal's colours, which would join the word after them in a log.
_COLOUR_CODE = re.compile(r"\x1b\[[\d;]*m")
# The first two branches pass over code, in which a comment is shown.
_MARKDOWN_COMMENT = re.compile(
    r"^[ \t>]*+(`{3,}+(?![^\n]*`)|~{3,}+).*?(?:^[ \t>]*+\1|\Z)|(?<!`)(`++)[^\n]*?\2|<!--.*?(?:(?P<comment>-->)|\Z)",
    re.DOTALL | re.MULTILINE,
)
_NOT_TEXT = "The file is not text, and its name does not end in .pdf, .docx, .xlsx, .pptx, .rtf or .eml."


def read_text(content: bytes) -> Reading:
    found = chardet.detect(content, max_bytes=len(content) + 1, prefer_superset=True, include_encodings=_ENCODINGS)
    encoding = found["encoding"] or "utf-8"
    try:
        reading = Reading(io.TextIOWrapper(io.BytesIO(content), encoding).read())
    except UnicodeError:
        raise Refused(_NOT_TEXT) from None
    if reading.text.count("\x00") > len(reading.text) / 10:  # logs and fixed-width exports hold a few
        raise Refused(_NOT_TEXT)
    reading.text = _COLOUR_CODE.sub("", reading.text.replace("\x00", ""))
    if found["confidence"] < 0.9 and not encoding.lower().startswith("utf") and not reading.text.isascii():
        reading.warnings.append(f"Its encoding was taken to be {encoding}. If letters look wrong, save it as UTF-8.")
    return reading


def read_markdown(content: bytes) -> Reading:
    """Reads Markdown without its comments, which no reader of the page sees."""
    reading = read_text(content)
    shown = _MARKDOWN_COMMENT.sub(lambda found: "" if found["comment"] else found[0], reading.text)
    return Reading(shown, warnings=reading.warnings + [COMMENTS] * (shown != reading.text))


def read_json(content: bytes) -> Reading:
    """As it is written, but with letters in place of their escapes, so that a search finds them."""

    def unescaped(string: re.Match[str]) -> str:
        with suppress(ValueError):
            if "\\u" in string[0]:
                return json.dumps(json.loads(string[0]), ensure_ascii=False)
        return string[0]

    reading = read_text(content)
    return replace(reading, text=re.sub(r'"(?:[^"\\\n]++|\\.)*+"', unescaped, reading.text))


def read_csv(content: bytes) -> Reading:
    """As a Markdown table, so that each passage gets the header."""
    reading = read_text(content)
    lines = io.StringIO(reading.text).readlines()
    csv.field_size_limit(len(reading.text) + 1)
    if stated := re.match(r'"?sep=(.)"?\n', reading.text):
        delimiter, lines[0] = stated[1], "\n"
    else:
        delimiter = _delimiter(lines)
    rows, start = [], 0
    for row in (reader := csv.reader(lines, delimiter=delimiter, skipinitialspace=True)):
        if "\n" in "".join(row):
            _check_quotes(lines[start : reader.line_num], delimiter, start + 1)
        rows.append(row)
        start = reader.line_num
    return replace(reading, text=f"{table(rows)}\n")


def _delimiter(lines: list[str]) -> str:
    """The one that gives most rows of one width. `csv.Sniffer` gives up on a title, or on a cell of two lines."""

    def fit(delimiter: str) -> tuple[int, int]:
        rows = [row for row in islice(csv.reader(lines, delimiter=delimiter), 100) if row]
        split = [row for row in rows if len(row) > 1]
        # Under a header of one cell, a comma before a space is part of a sentence.
        if not split or (len(rows[0]) == 1 and delimiter in ",;" and all(map(_is_sentence, split))):
            return 0, 0
        return max((count, delimiter != ",") for count in Counter(map(len, split)).values())

    best = max("\t;,|", key=fit)
    return best if fit(best)[0] else "\x00"  # no text holds that, so each line is one cell


def _is_sentence(row: list[str]) -> bool:
    return all(cell.startswith(" ") for cell in row[1:])


def _check_quotes(lines: list[str], delimiter: str, number: int) -> None:
    """A cell may hold several lines, but not because its quote was left open."""
    try:
        list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        raise Refused(f"A quote on line {number} of the file is not closed. Close it, or remove it.") from None
