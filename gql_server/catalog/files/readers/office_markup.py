"""Edits an Office file before anydoc parses it, for what anydoc does not know of.

Hidden text is taken out, raised and lowered text is marked, symbols become their characters, and a Word file's
headers and footers join its body.
"""

import io
import re
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from copy import deepcopy
from datetime import date, timedelta
from itertools import chain

from lxml import etree

from gql_server.catalog.files.readers.markdown import LEVEL, LOWERED, RAISED
from gql_server.catalog.files.readers.reading import COMMENTS
from gql_server.catalog.files.readers.symbol_fonts import as_drawn, is_symbol_font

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
_BUILT_IN_FORMATS = {"0": "General", "1": "0", "2": "0.00", "3": "#,##0", "4": "#,##0.00"}
_BUILT_IN_FORMATS |= {"9": "0%", "10": "0.00%", "49": "@"}
_COMMENT_PART = r"(word|xl|ppt)/(comments|threadedComments)[^.]*\.xml"
_RTF_TOKEN = re.compile(
    rb"(?P<text>(?:\\u-?\d+ ?|\\'..|\\[\\{}~_]|[^\\{}])++)|\\(?P<word>[a-z]+)(?P<value>-?\d+)? ?|\\.|[{}]", re.DOTALL
)


def prepare_package(content: bytes) -> tuple[bytes, list[str]]:
    """A DOCX, XLSX or PPTX file as anydoc should see it, and warnings of what is left out."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        # Pictures are not read, so they need not be unpacked.
        parts = {name: b"" if "/media/" in name else archive.read(name) for name in archive.namelist()}
    warnings = [*_prepare_word(parts), *_prepare_slides(parts), *_prepare_sheets(parts)]
    _format_chart_values(parts)
    if any("".join(map(str, root.itertext())).strip() for root in _parsed(parts, _COMMENT_PART)):
        warnings.append(COMMENTS)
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
            _spell_symbols(run, _attribute(_run_property(run, "rFonts", styles), "ascii") or "")
            _mark(run, _SHIFTS.get(_attribute(_run_property(run, "vertAlign", styles)) or ""))


def _spell_symbols(run: Element, font: str) -> None:
    """anydoc drops a symbol and a hyphen that does not break, so that 5 μm would be 5 m, and 10-20 be 1020."""
    for child in run.iterchildren("{*}t", "{*}sym", "{*}noBreakHyphen"):
        match etree.QName(child).localname:
            case "t":
                child.text = as_drawn(child.text or "", font)
            case "sym":
                symbol = chr(int(_attribute(child, "char") or "FFFD", 16))
                child.text = as_drawn(symbol, _attribute(child, "font") or "")
            case _:
                child.text = "-"
        child.tag = run.tag.removesuffix("r") + "t"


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
    size = _first(_parsed(parts, r"ppt/presentation\.xml"), "{*}sldSz")
    for slide in _edited(parts, r"ppt/slides/[^/]+\.xml"):
        for shapes in slide.iterfind("{*}cSld/{*}spTree"):
            if slide.get("show") in _OFF:
                shapes.clear()
                yield "Its hidden slides were left out."
        for shape in [shape for shape in slide.iterfind(".//{*}cNvPr/../..") if _is_hidden_shape(shape, size)]:
            if _text_of(shape):
                yield _HIDDEN_TEXT
            shape.clear()
        for run in slide.iter("{*}r"):
            letters, symbols = (_attribute(run.find(f"{{*}}rPr/{{*}}{name}"), "typeface") for name in ("latin", "sym"))
            for text in run.iterfind("{*}t"):
                spelled = as_drawn(text.text or "", symbols or letters or "", only_private=True)
                text.text = as_drawn(spelled, letters or "")
            if (baseline := _attribute(run.find("{*}rPr"), "baseline") or "0").strip("0%"):
                _mark(run, LOWERED if baseline.startswith("-") else RAISED)
    for notes in _edited(parts, r"ppt/notesSlides/[^/]+\.xml"):
        if any(map(_text_of, notes.iter("{*}r"))):
            yield "Its speaker notes were left out."
        notes.clear()


def _is_hidden_shape(shape: Element, slide_size: Element | None) -> bool:
    """Whether it is marked as hidden, or was put aside beyond the slide's edge."""
    if _attribute(shape.find("*/{*}cNvPr"), "hidden") in _ON:
        return True
    frame = next((found for path in ("{*}xfrm", "*/{*}xfrm") for found in shape.iterfind(path)), None)
    # Within a group, places are measured in the group's own units.
    is_grouped = next(shape.iterancestors("{*}grpSp"), None) is not None
    if frame is None or slide_size is None or is_grouped or frame.get("rot", "0") != "0":
        return False
    for axis in "xy":
        start, length = _attribute(frame.find("{*}off"), axis), _attribute(frame.find("{*}ext"), f"c{axis}")
        if start and length and not -int(length) <= int(start) <= int(slide_size.get(f"c{axis}", start)):
            return True
    return False


def _format_chart_values(parts: dict[str, bytes]) -> None:
    """anydoc gives a chart's bare numbers: 0.05 for 5%, and 46388 for a day."""
    for chart in _edited(parts, r"(ppt|word)/charts/chart[^/]*\.xml"):
        from_1904 = any(flag.get("val", "1") in _ON for flag in chart.iter("{*}date1904"))
        first_day = date(1904, 1, 1) if from_1904 else date(1899, 12, 30)
        for numbers in chart.iter("{*}numCache"):
            code = _bare_format(numbers.findtext("{*}formatCode") or "")
            for value in numbers.iter("{*}v"):
                with suppress(ValueError, OverflowError):  # such as #N/A
                    if "%" in code:
                        value.text = f"{float(value.text or '') * 100:.10g}%"
                    elif re.search("[dy]|mmm", code):
                        value.text = str(first_day + timedelta(float(value.text or "")))


def _prepare_sheets(parts: dict[str, bytes]) -> Iterator[str]:
    sheets = [name for name in parts if re.fullmatch(r"xl/(workbook|sharedStrings|worksheets/[^/]+)\.xml", name)]
    for name in sheets:
        if _HIDDEN_CELLS.search(parts[name]):
            yield "Its hidden sheets, rows and columns were left out, as were rows that a filter hides."
        if _FORMULA_WITHOUT_VALUE.search(parts[name]):
            yield "Some formulas have no stored result, so their cells are empty. Open it in Excel, and save it again."
        if re.search(rb"vertAlign|<(\w+:)?strike", parts[name]):
            for root in _edited(parts, re.escape(name)):
                for run in root.iter("{*}r"):
                    _mark(run, _SHIFTS.get(_attribute(run.find("{*}rPr/{*}vertAlign")) or ""))
                    if any(map(_is_struck, run.iterfind("{*}rPr"))):
                        for text in run.iterfind("{*}t"):
                            text.text = text.text and f"~~{text.text}~~"
    if any(name.startswith(("xl/media/", "xl/charts/")) for name in parts):
        yield "Its pictures and charts were not read."
    if any(map(_text_of, _parsed(parts, r"xl/drawings/[^/]+\.xml"))):
        yield "Its text boxes were not read."
    for styles in _edited(parts, r"xl/styles\.xml"):
        fonts = {str(number): font for number, font in enumerate(styles.iterfind("{*}fonts/{*}font"))}
        for style in styles.iterfind("{*}cellXfs/{*}xf"):
            if (font := fonts.get(style.get("fontId", "0"))) is None:
                continue
            if _is_struck(font) and not _strike_format(style, styles):
                yield "Some cells that are struck through, such as dates, are read as if they were not."
            if is_symbol_font(_attribute(font.find("{*}name")) or ""):
                yield "Cells in a symbol font are read as letters, such as ü for a tick."


def _is_struck(font: Element) -> bool:
    return any(_attribute(strike) not in _OFF for strike in font.iterfind("{*}strike"))


def _strike_format(style: Element, styles: Element) -> bool:
    """Has a cell style's number format write ~~ around the value, since anydoc ignores its font. False if it can't."""
    namespace = styles.tag.removesuffix("styleSheet")
    if (formats := styles.find("{*}numFmts")) is None:
        styles.insert(0, formats := etree.Element(f"{namespace}numFmts"))
    codes = _BUILT_IN_FORMATS | {each.get("numFmtId", ""): each.get("formatCode", "") for each in formats}
    code = codes.get(style.get("numFmtId", "0"), "")
    if not code or re.search("[dyhms]", _bare_format(code)) or re.search(r"\[[<>=]", code):
        return False
    # A format has up to four sections: for positive numbers, negative ones, zero and text.
    sections = ("General" if code == "@" else code).split(";")
    sections += [f"-{sections[0]}", sections[0], "@"][len(sections) - 1 :]
    style.set("numFmtId", id := str(max(1000, *map(int, codes)) + 1))
    struck = ";".join(section and f'"~~"{section}"~~"' for section in sections)
    etree.SubElement(formats, f"{namespace}numFmt", numFmtId=id, formatCode=struck)
    return True


def _bare_format(code: str) -> str:
    """A number format without its literal text, colours and currency."""
    return re.sub(r'"[^"]*"|\[[^]]*]|[\\_*].|standard', "", code.lower())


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
        elif token["word"] == b"annotation":
            warnings.append(COMMENTS)
        elif token["text"] and hidden:
            warnings.append(_HIDDEN_TEXT)
            return b"{}"
        elif token["text"] and shift and token["text"].strip():
            return b"{\\uc0\\u%d }%b{\\uc0\\u%d }" % (ord(shift) - 65536, token["text"], ord(LEVEL) - 65536)
        return token[0]

    return _RTF_TOKEN.sub(edited, content), list(dict.fromkeys(warnings))
