"""Edits an Office file before anydoc parses it, for what anydoc does not know of.

Hidden text is taken out, raised and lowered text is marked, and a Word file's headers and footers join its body.
"""

import io
import re
import zipfile
from collections.abc import Iterable, Iterator
from copy import deepcopy
from itertools import chain

from lxml import etree

from gql_server.catalog.files.readers.markdown import LEVEL, LOWERED, RAISED

Element = etree._Element
# A Word file's styles, by their ids.
Styles = dict[str | None, Element]

_HIDDEN_TEXT = "Its hidden text was left out."
_SHIFTS = {"superscript": RAISED, "subscript": LOWERED}
_OFF = ("0", "false", "off")
_ON = ("1", "true")
# A sheet can be very large, so it is searched and not parsed.
_HIDDEN_CELLS = re.compile(rb"""<(?:\w+:)?(?:row|col|sheet)\s[^<>]*\b(?:hidden=.(?:1|true)|state=.(?:hidden|veryH))""")
_FORMULA_WITHOUT_VALUE = re.compile(rb"<c(?![^<>]*t=.str)[^<>]*><f[^<>]*(?:/>|>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>")
_RTF_TOKEN = re.compile(
    rb"(?P<text>(?:\\u-?\d+ ?|\\'..|\\[\\{}~_]|[^\\{}])++)|\\(?P<word>[a-z]+)(?P<value>-?\d+)? ?|\\.|[{}]", re.DOTALL
)


def prepare_package(content: bytes) -> tuple[bytes, list[str]]:
    """A DOCX, XLSX or PPTX file as anydoc should see it, and warnings of what is left out."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        # Pictures are not read, so they need not be unpacked.
        parts = {name: b"" if "/media/" in name else archive.read(name) for name in archive.namelist()}
    warnings = [*_prepare_word(parts), *_prepare_slides(parts), *_prepare_sheets(parts)]
    with zipfile.ZipFile(prepared := io.BytesIO(), "w") as archive:
        for name, part in parts.items():
            archive.writestr(name, part)
    return prepared.getvalue(), list(dict.fromkeys(warnings))


def _parsed(parts: dict[str, bytes], pattern: str) -> list[Element]:
    parser = etree.XMLParser(resolve_entities=False, no_network=True, huge_tree=True)
    return [etree.fromstring(part, parser) for name, part in sorted(parts.items()) if re.fullmatch(pattern, name)]


def _edited(parts: dict[str, bytes], pattern: str) -> Iterator[Element]:
    """Each part with such a name. What the caller does to it is stored."""
    for name in [name for name in parts if re.fullmatch(pattern, name)]:
        [root] = _parsed({name: parts[name]}, pattern)
        yield root
        parts[name] = etree.tostring(root, encoding="utf-8")


def _attribute(element: Element | None, name: str = "val") -> str | None:
    """In whichever namespace, because Office has two sets of them."""
    attributes = [] if element is None else element.items()
    return next((str(value) for key, value in attributes if str(key).rpartition("}")[2] == name), None)


def _mark(run: Element, shift: str | None) -> None:
    for text in run.iterfind("{*}t"):
        if shift and text.text:
            text.text = f"{shift}{text.text}{LEVEL}"


def _text_of(element: Element) -> str:
    return "".join(text.text or "" for text in element.iter("{*}t")).strip()


def _prepare_word(parts: dict[str, bytes]) -> Iterator[str]:
    sheets = _parsed(parts, r"word/styles\d*\.xml")
    styles = {_attribute(style, "styleId"): style for sheet in sheets for style in sheet.iter("{*}style")}
    for root in _edited(parts, r"word/(document\d*|footnotes|endnotes)\.xml"):
        if (body := root.find("{*}body")) is not None:
            body[:0] = _margin_blocks(parts, "header")
            body.extend(_margin_blocks(parts, "footer"))
            if body.find(".//{*}altChunk") is not None:
                yield "A file that is embedded in it was not read. Open it in Word, and save it again."
        for properties in list(root.iter("{*}pPr")):
            _state_list_level(properties, styles)
        for run in list(root.iter("{*}r")):
            vanish = _run_property(run, "vanish", styles)
            if vanish is not None and _attribute(vanish) not in _OFF:
                if _text_of(run):
                    yield _HIDDEN_TEXT
                run[:] = run.findall("{*}fldChar")  # a field that began must still end
            _mark(run, _SHIFTS.get(_attribute(_run_property(run, "vertAlign", styles)) or ""))


def _margin_blocks(parts: dict[str, bytes], kind: str) -> list[Element]:
    """The paragraphs and tables of all headers, or of all footers, each once. A bare page number says nothing."""
    blocks = {_text_of(block): block for root in _parsed(parts, rf"word/{kind}\d*\.xml") for block in root}
    kept = [deepcopy(block) for text, block in blocks.items() if text and not re.fullmatch(r"\d{1,3}", text)]
    for block in kept:
        for link in block.iter("{*}hyperlink"):  # its target is listed with the part that it came from
            link.attrib.clear()
    return kept


def _run_property(run: Element, name: str, styles: Styles) -> Element | None:
    """From the run itself, or else from its style, or else from its paragraph's."""
    path = f"{{*}}rPr/{{*}}{name}"
    paragraph = next(run.iterancestors("{*}p"), run)
    holders = chain(
        [run], _lineage(run.find("{*}rPr/{*}rStyle"), styles), _lineage(paragraph.find("{*}pPr/{*}pStyle"), styles)
    )
    return _first(holders, path)


def _lineage(reference: Element | None, styles: Styles) -> Iterator[Element]:
    """The style that is referred to, and those that it is based on."""
    seen = set()
    while reference is not None and (id := _attribute(reference)) in styles and id not in seen:
        seen.add(id)
        yield styles[id]
        reference = styles[id].find("{*}basedOn")


def _first(holders: Iterable[Element], path: str) -> Element | None:
    return next((found for holder in holders for found in holder.iterfind(path)), None)


def _state_list_level(properties: Element, styles: Styles) -> None:
    """anydoc misses a level that only a paragraph's style gives, and would number clause 1.1 as 2."""
    lineage = list(_lineage(properties.find("{*}pStyle"), styles))
    level, list_id = (_first(lineage, f"{{*}}pPr/{{*}}numPr/{{*}}{name}") for name in ("ilvl", "numId"))
    if level is not None and list_id is not None and properties.find("{*}numPr") is None:
        numbering = etree.SubElement(properties, properties.tag.removesuffix("pPr") + "numPr")
        numbering.extend([deepcopy(level), deepcopy(list_id)])


def _prepare_slides(parts: dict[str, bytes]) -> Iterator[str]:
    for slide in _edited(parts, r"ppt/slides/[^/]+\.xml"):
        for shapes in slide.iterfind("{*}cSld/{*}spTree"):
            if slide.get("show") in _OFF:
                shapes.clear()
                yield "Its hidden slides were left out."
        for shape in [shape for shape in slide.iterfind(".//{*}cNvPr/../..") if _is_hidden_shape(shape)]:
            if _text_of(shape):
                yield _HIDDEN_TEXT
            shape.clear()
        for run in slide.iter("{*}r"):
            if (baseline := _attribute(run.find("{*}rPr"), "baseline") or "0").strip("0%"):
                _mark(run, LOWERED if baseline.startswith("-") else RAISED)
    for notes in _edited(parts, r"ppt/notesSlides/[^/]+\.xml"):
        if any(map(_text_of, notes.iter("{*}r"))):
            yield "Its speaker notes were left out."
        notes.clear()


def _is_hidden_shape(shape: Element) -> bool:
    return _attribute(shape.find("*/{*}cNvPr"), "hidden") in _ON


def _prepare_sheets(parts: dict[str, bytes]) -> Iterator[str]:
    sheets = [name for name in parts if re.fullmatch(r"xl/(workbook|sharedStrings|worksheets/[^/]+)\.xml", name)]
    for name in sheets:
        if _HIDDEN_CELLS.search(parts[name]):
            yield "Its hidden sheets, rows and columns were left out, as were rows that a filter hides."
        if _FORMULA_WITHOUT_VALUE.search(parts[name]):
            yield "Some formulas have no stored result, so their cells are empty. Open it in Excel, and save it again."
        if b"vertAlign" in parts[name]:
            for root in _edited(parts, re.escape(name)):
                for run in root.iter("{*}r"):
                    _mark(run, _SHIFTS.get(_attribute(run.find("{*}rPr/{*}vertAlign")) or ""))
    if any(name.startswith(("xl/media/", "xl/charts/")) for name in parts):
        yield "Its pictures and charts were not read."


def prepare_rtf(content: bytes) -> tuple[bytes, list[str]]:
    """An RTF file as anydoc should see it, and warnings of what is left out."""
    # For each open group: whether its text is hidden, and how it is shifted.
    groups, warnings = [(False, "")], []

    def edited(token: re.Match[bytes]) -> bytes:
        hidden, shift = groups[-1]
        if token[0] == b"{":
            groups.append(groups[-1])
        elif token[0] == b"}" and len(groups) > 1:
            groups.pop()
        elif token["word"] == b"plain":
            groups[-1] = False, ""
        elif token["word"] in (b"v", b"deleted"):
            groups[-1] = token["value"] != b"0", shift
        elif token["word"] in (b"super", b"sub", b"nosupersub"):
            is_on = token["word"] != b"nosupersub" and token["value"] != b"0"
            groups[-1] = hidden, (RAISED if token["word"] == b"super" else LOWERED) * is_on
        elif token["word"] and re.fullmatch(rb"(head|foot)er[lrf]?", token["word"]):
            warnings.append("Its headers and footers were not read.")
        elif token["text"] and hidden:
            warnings.append(_HIDDEN_TEXT)
            return b"{}"
        elif token["text"] and shift and token["text"].strip():
            return b"{\\uc0\\u%d }%b{\\uc0\\u%d }" % (ord(shift) - 65536, token["text"], ord(LEVEL) - 65536)
        return token[0]

    return _RTF_TOKEN.sub(edited, content), list(dict.fromkeys(warnings))
