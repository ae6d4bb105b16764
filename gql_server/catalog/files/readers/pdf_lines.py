"""Gives the lines of a PDF's page with their superscripts marked, which a PDF shows only by place and size."""

import ctypes

import pypdfium2
from pypdfium2 import raw

from gql_server.catalog.files.readers.markdown import LEVEL, RAISED


def page_lines(page: pypdfium2.PdfPage) -> str:
    """Text that lies outside the page is left out."""
    characters = page.get_textpage()
    left, bottom, right, top = page.get_bbox()
    x, y = ctypes.c_double(), ctypes.c_double()
    text: list[str] = []
    # The last character that is not a space, its origin, and the length of the text up to it.
    last, last_x, last_y, last_end = -1, 0.0, 0.0, 0
    is_raised = False
    for index in range(characters.count_chars()):
        character = chr(min(raw.FPDFText_GetUnicode(characters.raw, index), 0x10FFFF))
        if character.isspace():
            text.append(character)
            continue
        raw.FPDFText_GetCharOrigin(characters.raw, index, x, y)
        if not (left - 1 <= x.value <= right and bottom - 1 <= y.value <= top):
            continue
        rise, advance = y.value - last_y, x.value - last_x
        if is_raised and abs(rise) > 0.5:
            # PDFium takes the step back down for a new line.
            is_same_line = advance > 0 and -rise < 2 * _height(characters, last)
            gap = "".join(text[last_end:])
            text[last_end:], is_raised = [LEVEL, gap.replace("\r\n", "") if is_same_line else gap], False
        elif last >= 0 and rise > 0.5 and advance > 0 and " " not in text[last_end:]:
            height = _height(characters, last)
            if 0.15 * height < rise < 0.7 * height and advance < height and _height(characters, index) < 0.9 * height:
                text[last_end:], is_raised = [RAISED], True
        text.append(character)
        last, last_x, last_y, last_end = index, x.value, y.value, len(text)
    text.insert(last_end, LEVEL * is_raised)
    # Some characters come as the two halves that UTF-16 has for them.
    return "".join(text).encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def _height(characters: pypdfium2.PdfTextPage, index: int) -> float:
    _, bottom, _, top = characters.get_charbox(index, loose=True)
    return float(top - bottom)
