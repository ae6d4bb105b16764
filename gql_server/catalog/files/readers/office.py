"""Reads DOCX, XLSX, PPTX and RTF. anydoc parses them, and this writes its blocks as Markdown.

anydoc's own Markdown leaves the rest of a merged cell empty, so a later passage would not say whose row it is.
"""

from collections.abc import Iterable

import anydoc

from gql_server.catalog.files.readers.markdown import has_columns, holds_table, table, with_scripts
from gql_server.catalog.files.readers.office_markup import prepare_package, prepare_rtf
from gql_server.catalog.files.readers.reading import ENCRYPTED, Reading, Refused
from gql_server.catalog.files.readers.symbol_fonts import UNKNOWN

# How Office begins both an encrypted file and one in its format of before 2007.
_COMPOUND_FILE = b"\xd0\xcf\x11\xe0"
_ROMAN = {"m": 1000, "cm": 900, "d": 500, "cd": 400, "c": 100, "xc": 90, "l": 50, "xl": 40}
_ROMAN |= {"x": 10, "ix": 9, "v": 5, "iv": 4, "i": 1}


def read_office(content: bytes) -> Reading:
    if content.startswith(_COMPOUND_FILE):
        if "EncryptedPackage".encode("utf-16-le") in content:
            raise Refused(ENCRYPTED)
        raise Refused("The file is in an old format of Office, such as .doc or .xls. Save it as DOCX, XLSX or PPTX.")
    content, warnings = prepare_rtf(content) if anydoc.format_from_bytes(content) == "rtf" else prepare_package(content)
    try:
        document = anydoc.to_document(content)
    except anydoc.ResourceLimitError:
        raise Refused("The file is too large or too deeply nested to read. Split the file.") from None
    writer = _Writer(document.notes)
    notes = (f"[^{writer.note_numbers[note.id]}]: {writer.blocks(note.blocks)}" for note in document.notes)
    text = "\n\n".join([writer.blocks(document.blocks), *notes])
    if writer.has_pictures:
        warnings.append("Its pictures were not read.")
    if UNKNOWN in text:
        warnings.append(f"Some symbols could not be read, and are shown as {UNKNOWN}.")
    return Reading(with_scripts(text).strip(), warnings=warnings)


class _Writer:
    def __init__(self, notes: list[anydoc.Note]) -> None:
        self.note_numbers = {note.id: number for number, note in enumerate(notes, 1)}
        self.has_pictures = False

    def blocks(self, blocks: Iterable[anydoc.Block]) -> str:
        return "\n\n".join(filter(str.strip, map(self._block, blocks)))

    def _block(self, block: anydoc.Block) -> str:
        if block.table:
            return self._table(block.table)
        if block.list:
            return self._list(block.list)
        match block.kind:
            case "heading":
                words = " ".join(self._inlines(block.content).split())
                return words and f"{'#' * (block.level or 1)} {words}"
            case "block_quote":
                return "> " + self.blocks(block.blocks or []).replace("\n", "\n> ")
            case "code_block":
                return f"```\n{block.text}\n```"
            case "math":
                return f"$${block.text}$$"
        return self._inlines(block.content).strip()

    def _inlines(self, inlines: list[anydoc.Inline] | None) -> str:
        return "".join(map(self._inline, inlines or [])).replace("~~~~", "")

    def _inline(self, inline: anydoc.Inline) -> str:
        match inline.kind:
            case "link":
                words, target = self._inlines(inline.content), inline.target
                return f"[{words}]({target.value})" if target and target.kind == "external" else words
            case "image":
                self.has_pictures = True
                return f" [Picture: {' '.join(inline.alt.split())}] " if inline.alt else ""
            case "note_ref":
                return f"[^{self.note_numbers.get(inline.note_id or '', '')}]"
            case "line_break":
                return "\n"
            case "math":
                return f"${inline.text}$"
            case "checkbox":
                return "☒ " if inline.checked else "☐ "
        # Of the styles, only this one changes what a text says.
        return f"~~{inline.text}~~" if inline.style and inline.style.strike else inline.text or ""

    def _list(self, items: anydoc.List) -> str:
        lines = []
        for number, item in enumerate(items.items, items.start):
            label = item.marker_label or _label(items.marker, number)
            lines.append(f"{label} " + self.blocks(item.blocks).replace("\n\n", "\n").replace("\n", "\n   "))
        return "\n".join(lines)

    def _table(self, source: anydoc.Table) -> str:
        grid: list[list[str]] = []
        for slots in source.grid:
            grid.append(row := [])
            for slot in slots:
                cell = slot.cell
                row.append(self.blocks(cell.blocks) if cell else grid[slot.origin_row or 0][slot.origin_col or 0])
        if source.kind == "layout" or (holds_table(grid) and not has_columns(grid)):
            return "\n\n".join(cell for row in grid for cell in dict.fromkeys(row) if cell)
        return table(grid, source.header_rows)


def _label(marker: str, number: int) -> str:
    if marker == "bullet":
        return "-"
    label = str(number)
    if marker.endswith("alpha") and number > 0:
        label = chr(ord("a") + (number - 1) % 26) * ((number - 1) // 26 + 1)
    elif marker.endswith("roman") and number > 0:
        label = ""
        for letters, value in _ROMAN.items():
            times, number = divmod(number, value)
            label += letters * times
    return f"{label.upper() if marker.startswith('upper') else label}."
