"""Reads a PDF page by page, with the values of its form.

PDFium gives all of a page's words, but as bare lines. pdf-inspector knows tables, and writing from right to left,
but drops words. So its Markdown is taken only for a page that has one of those, and is checked against PDFium.
"""

import ctypes
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from itertools import groupby, pairwise

import pdf_inspector
import pypdfium2
from pypdfium2 import raw

from gql_server.catalog.files.readers.markdown import LEVEL, LOWERED, RAISED, with_scripts
from gql_server.catalog.files.readers.pdf_lines import page_lines
from gql_server.catalog.files.readers.reading import ENCRYPTED, Reading, Refused

# PDFium marks a hyphen at the end of a line, and has already joined the two lines.
_BROKEN_WORD = re.compile("(?<!\\w)(\\w*+)[\x02\ufffe](\\w*)")
_TABLE = re.compile(r"^\|(?:---\|)+$", re.MULTILINE)
_SUPERSCRIPT = re.compile(f"(?<!\\w)(\\w++){RAISED}([^{LEVEL}]*+){LEVEL}(?=([^\\w\\n]*+\\w*+))")
_RIGHT_TO_LEFT = re.compile("[\u0590-\u08ff\ufb1d-\ufdcf\ufe70-\ufefc]")
_FINAL_LETTER = "[\u0629\u0649\u05da\u05dd\u05df\u05e3\u05e5]"
# A row without a first cell is a sign of merged cells, and a header with a bare amount a sign that it is no header.
_DOUBTFUL_ROW = re.compile(r"^(?:\|\|.*$(?!\n\|---)|(?=.*\|\d{1,3}(?:[.,]\d+)*\|).*\n\|---)", re.MULTILINE)
_TAGS = {"<sup>": RAISED, "<sub>": LOWERED, "</sup>": LEVEL, "</sub>": LEVEL, "<u>": "", "</u>": "", "**": ""}
_TAGS |= {"<s>": "~~", "</s>": "~~"}
# The share of a page that pictures must cover to be more than a logo, and the most that a scanner's stamp says.
_PICTURE_SHARE = 0.15
_STAMP_CHARACTERS = 100
# A page without text and with this many shapes probably has its letters drawn as outlines.
_OUTLINE_SHAPES = 20
_MOST_LOST_SHARE = 0.2

_SCANNED = "No text could be read from {}, which may be scanned. Run the file through OCR first."
_PICTURES = "The pictures on {} were not read."
_COLUMNS_LOST = "A table on {} may have cells in the wrong row or column."
_COMMENTS = "The comments and typed notes on {} were left out."
_GARBLED = "Some letters on {} could not be read."
_REVERSED = "Words on {} that run from right to left may be in the wrong order."


def read_pdf(content: bytes) -> Reading:
    try:
        document = pypdfium2.PdfDocument(content)
    except pypdfium2.PdfiumError as error:
        if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
            raise Refused(ENCRYPTED) from None
        raise
    document.init_forms()
    pages, warnings = [], []
    faults: dict[str, list[int]] = defaultdict(list)
    try:
        laid_out = {page.page: page.markdown for page in pdf_inspector.extract_pages_markdown_bytes(content).pages}
    except ValueError:  # PDFium mends more damage than it does
        laid_out = {}
        warnings.append("Its layout could not be read, so tables have lost their columns.")
    for index, page in enumerate(document):
        text, fault = _page_text(page_lines(page), laid_out.get(index, ""))
        text = "\n".join([text, *_form_values(document, page)])
        garbled = _GARBLED if "\ufffd" in text else None
        for found in filter(None, [fault, _picture_fault(page, text), garbled, _comment_fault(page)]):
            faults[found].append(index + 1)
        pages.append(text)
        page.close()
    if not any(map(str.strip, pages)):
        raise Refused("The PDF holds no text, so it is probably scanned. Run it through OCR first.")
    warnings += [fault.format(_named(numbers)) for fault, numbers in faults.items()]
    if document.count_attachments():
        warnings.append("The files that are attached to it were not read.")
    if document.get_formtype() == raw.FORMTYPE_XFA_FULL:
        warnings.append("Its XFA form was not read. Print it to a new PDF.")
    return Reading("".join(f"{page}\n\f" for page in pages), document.get_metadata_value("Title"), warnings)


def _page_text(lines: str, markdown: str) -> tuple[str, str | None]:
    """The better of a page's two readings, and what is wrong with it."""
    broken = {(start, end): _joined(start, end) for start, end in _BROKEN_WORD.findall(lines)}
    lines = re.sub("[\f\r]", "", _BROKEN_WORD.sub(lambda word: broken[word[1], word[2]], lines))
    has_table, runs_leftward = _TABLE.search(markdown), _RIGHT_TO_LEFT.search(lines)
    superscripts, lines = _SUPERSCRIPT.findall(lines), with_scripts(lines)
    if not (has_table or runs_leftward):
        return lines, None
    if _is_backwards(markdown):
        return lines, _REVERSED
    markdown = re.sub(r"(?<!\w)(\w++)-\s+(\w+)", lambda word: broken.get((word[1], word[2]), word[0]), markdown)
    markdown = re.sub(r"</?(su[pb]|u|s)>|\*\*", lambda tag: _TAGS[tag[0]], markdown).replace("\f", "")
    markdown = _without_false_spaces(markdown, lines)
    for base, script, after in dict.fromkeys(superscripts):
        # pdf-inspector runs most of them into their base, and drops some.
        misreadings = [rf"(?<!\w){re.escape(base + script)}(?!\w)"]
        if after[-1:].isalnum():
            misreadings.append(rf"(?<!\w){re.escape(base)}(?={re.escape(after)}(?!\w))")
        for misread in misreadings:
            if not re.search(misread, lines):
                markdown = re.sub(misread, f"{base}{RAISED}{script}{LEVEL}".replace("\\", "\\\\"), markdown)
    markdown = with_scripts(markdown).strip()
    if _has_torn_rows(lines, markdown):
        return lines, _COLUMNS_LOST
    lost = _lost_lines(lines, markdown)
    if sum(map(len, lost)) > max(_MOST_LOST_SHARE * len(lines), _STAMP_CHARACTERS) or not markdown:
        return lines, _COLUMNS_LOST if has_table else _REVERSED if runs_leftward else None
    return "\n\n".join([markdown, *lost]), _COLUMNS_LOST if _DOUBTFUL_ROW.search(markdown) else None


def _is_backwards(text: str) -> bool:
    """Whether the letters that only end words of Arabic and Hebrew mostly begin them."""
    return len(re.findall(rf"\b{_FINAL_LETTER}", text)) > len(re.findall(rf"{_FINAL_LETTER}\b", text))


def _joined(start: str, end: str) -> str:
    """A hyphen that only broke a word goes. One that is part of a name, as in E-4711 or Wi-Fi, stays."""
    return start + end if start[-1:].islower() and end[:1].islower() else f"{start}-{end}"


def _without_false_spaces(markdown: str, lines: str) -> str:
    """pdf-inspector takes wide kerning for a space, as in "p erform"."""
    words = re.findall(r"\w+", lines)
    known, neighbours = set(words), set(pairwise(words))

    def mended(gap: re.Match[str]) -> str:
        return gap[1] if gap[1] + gap[2] in known and (gap[1], gap[2]) not in neighbours else gap[0]

    return re.sub(r"\b([^\W\d]++) (?=(\w+))", mended, markdown)


def _has_torn_rows(lines: str, markdown: str) -> bool:
    """Whether most rows are only a part of their line, as when a table was taken for two columns of the page."""
    whole = {_letters(line) for line in lines.splitlines()}
    rows = [letters for row in markdown.splitlines() if row.startswith("|") and (letters := _letters(row))]
    torn = [row for row in rows if row not in whole and any(row in line for line in whole)]
    return len(torn) > max(2, len(rows) / 2)


def _lost_lines(lines: str, markdown: str) -> list[str]:
    """The lines that have a word which the Markdown lacks."""
    unused, letters = _words(markdown), _letters(markdown)
    lost = set()
    # The longest first, so that a page number can't use up a number of the text.
    for line in sorted(lines.splitlines(), key=len, reverse=True):
        words = _words(line)
        if all(unused[word] >= count for word, count in words.items()):
            unused.subtract(words)
        elif len(_letters(line)) < 8 or _letters(line) not in letters:  # the two may only differ on where words end
            lost.add(line)
    return [line for line in lines.splitlines() if line in lost]


def _letters(text: str) -> str:
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", text))


def _words(text: str) -> Counter[str]:
    """Arabic and Hebrew count letter by letter, because PDFium may give them backwards and without their spaces."""
    text = unicodedata.normalize("NFKC", re.sub("[⁰¹²³⁴-⁹]+", r" \g<0> ", text))
    return Counter(re.findall(r"[^\W\d_]+|\d+", _RIGHT_TO_LEFT.sub(r" \g<0> ", text)))


def _form_values(document: pypdfium2.PdfDocument, page: pypdfium2.PdfPage) -> Iterator[str]:
    """A line for each field that is filled in, and for each box."""
    for index in range(raw.FPDFPage_GetAnnotCount(page) if (form := document.formenv) else 0):
        field = raw.FPDFPage_GetAnnot(page, index)
        kind = raw.FPDFAnnot_GetFormFieldType(form, field)
        name = _string(raw.FPDFAnnot_GetFormFieldAlternateName, form, field)
        name = name or _string(raw.FPDFAnnot_GetFormFieldName, form, field)
        value = _string(raw.FPDFAnnot_GetFormFieldValue, form, field)
        is_checked = raw.FPDFAnnot_IsChecked(form, field)
        is_hidden = raw.FPDFAnnot_GetFlags(field) & (raw.FPDF_ANNOT_FLAG_HIDDEN | raw.FPDF_ANNOT_FLAG_NOVIEW)
        raw.FPDFPage_CloseAnnot(field)
        if is_hidden or kind == raw.FPDF_FORMFIELD_PUSHBUTTON:
            continue
        if kind == raw.FPDF_FORMFIELD_CHECKBOX:
            yield f"{'☒' if is_checked else '☐'} {name}"
        elif value and (is_checked or kind != raw.FPDF_FORMFIELD_RADIOBUTTON):
            yield f"{name}: {' '.join(value.split())}"


def _string(getter: Callable[..., int], *handles: object) -> str:
    """PDFium first says how long a string is, and then writes it."""
    buffer = ctypes.create_string_buffer(size := getter(*handles, None, 0))
    getter(*handles, ctypes.cast(buffer, ctypes.POINTER(raw.FPDF_WCHAR)), size)
    return buffer.raw[:-2].decode("utf-16-le", "replace")


def _comment_fault(page: pypdfium2.PdfPage) -> str | None:
    for index in range(raw.FPDFPage_GetAnnotCount(page)):
        note = raw.FPDFPage_GetAnnot(page, index)
        is_comment = raw.FPDFAnnot_GetSubtype(note) not in (raw.FPDF_ANNOT_LINK, raw.FPDF_ANNOT_WIDGET)
        words = _string(raw.FPDFAnnot_GetStringValue, note, b"Contents")
        raw.FPDFPage_CloseAnnot(note)
        if is_comment and words.strip():
            return _COMMENTS
    return None


def _picture_fault(page: pypdfium2.PdfPage, text: str) -> str | None:
    area, shapes = 0.0, 0
    for drawn in page.get_objects([raw.FPDF_PAGEOBJ_IMAGE, raw.FPDF_PAGEOBJ_PATH]):
        shapes += 1
        if drawn.type == raw.FPDF_PAGEOBJ_IMAGE:
            left, bottom, right, top = drawn.get_bounds()
            area += (right - left) * (top - bottom)
    if area >= _PICTURE_SHARE * page.get_width() * page.get_height():
        return _SCANNED if len(text.strip()) < _STAMP_CHARACTERS else _PICTURES
    return _SCANNED if not text.strip() and (area or shapes >= _OUTLINE_SHAPES) else None


def _named(pages: list[int]) -> str:
    """Such as "page 2" or "pages 1-3, 7"."""
    runs = [[page for _, page in run] for _, run in groupby(enumerate(pages), lambda pair: pair[1] - pair[0])]
    ranges = ", ".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)
    return f"{'pages' if pages[1:] else 'page'} {ranges}"
