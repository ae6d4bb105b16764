"""Reads a web page as a browser shows it, without its navigation and its images."""

import re

from bs4 import BeautifulSoup, Tag
from markdownify import MarkdownConverter

from gql_server.catalog.files.readers.markdown import LEVEL, LOWERED, RAISED, has_columns, table, with_scripts
from gql_server.catalog.files.readers.reading import Reading
from gql_server.catalog.files.readers.text import read_text

_NOT_CONTENT = {"head", "title", "script", "style", "noscript", "template", "nav", "svg", "iframe"}
_HIDING = re.compile(r"(?<![\w-])(display\s*:\s*none|visibility\s*:\s*hidden)", re.IGNORECASE)
# A rule for a class or an id. The first branch passes over @media and its like, which hold only on some screens.
_STYLE_RULE = re.compile(r"@[^{};]*+(?:;|\{(?:[^{}]++|\{[^{}]*+\})*+\})|([^{}@]++)\{([^{}]*+)\}|[^{}@]++")
# A browser sets these apart from their neighbours, and markdownify does not.
_BLOCKS = re.compile("^(address|aside|center|details|fieldset|footer|header|legend|main|option|summary)$")
_WIDEST_CELL = 1000  # as in a browser


def read_html(content: bytes) -> Reading:
    decoded = read_text(content)
    reading = read_markup(decoded.text)
    reading.warnings += decoded.warnings
    return reading


def read_markup(markup: str) -> Reading:
    page = BeautifulSoup(markup, "lxml")
    title = page.head.title.get_text() if page.head and page.head.title else ""
    hiding = _hiding_selectors(page)
    hidden = [tag for tag in page.find_all() if _is_hidden(tag, hiding)]
    unnamed_icons = [cell for cell in page.find_all(["td", "th"]) if not _name_icons(cell, hiding)]
    for tag in page.find_all(_NOT_CONTENT):
        tag.extract()
    # Tabs and folded answers are hidden too, until a click, so their loss must not be silent.
    warnings = ["Its hidden text was left out."] if any(tag.get_text().strip() for tag in hidden) else []
    for tag in hidden:
        tag.extract()
    if any(page in cell.parents for cell in unnamed_icons):
        warnings.append("Some cells of its tables hold only a picture or an icon, which was not read.")
    for tag in page.find_all(_BLOCKS):
        tag.name = "div"
    for tag in page.find_all("input", type=["checkbox", "radio"]):
        tag.replace_with("☒ " if tag.has_attr("checked") else "☐ ")
    return Reading(with_scripts(_Converter().convert_soup(page)).strip(), title, warnings)


def _name_icons(cell: Tag, hiding: set[str]) -> bool:
    """Writes out the labels of a cell that has only icons, such as a plan's ticks. False if they have none."""
    if any(text.strip() and not text.find_parent("svg") for text in cell.find_all(string=True)) or cell.find("table"):
        return True
    if not (row := cell.find_parent("tr")) or not any(row.stripped_strings):
        return True
    icons = [tag for tag in cell.find_all(["img", "svg", "i", "span"]) if not _is_hidden(tag, hiding)]
    for icon in icons:
        if label := icon.get("alt") or icon.get("aria-label") or icon.get("title") or icon.get_text().strip():
            icon.insert_after(str(label))
            return True
    # Without a header it probably lays out the page, and its pictures are ornaments.
    outer = row.find_parent("table")
    return not (any(icon.name != "span" or icon.get("class") for icon in icons) and outer and outer.find("th"))


def _hiding_selectors(page: BeautifulSoup) -> set[str]:
    """Those such as `.internal` and `#draft` that the page's own style sheets hide."""
    sheets = re.sub(r"(?s)/\*.*?(\*/|\Z)", "", "\n".join(style.get_text() for style in page.find_all("style")))
    rules = _STYLE_RULE.findall(sheets)
    return {
        selector.strip() for selectors, style in rules if _HIDING.search(style) for selector in selectors.split(",")
    }


def _is_hidden(tag: Tag, hiding: set[str]) -> bool:
    if tag.name in ("html", "body"):  # hidden only until the page's script has started
        return False
    selectors = {f"#{tag.get('id')}", *(f".{name}" for name in tag.get_attribute_list("class"))}
    is_styled_so = _HIDING.search(str(tag.get("style", ""))) or selectors & hiding
    return bool(is_styled_so) or tag.get("hidden") not in (None, "until-found")


class _Converter(MarkdownConverter):
    """Puts each cell of a table into its column, which markdownify does not do beside a merged cell."""

    def __init__(self) -> None:
        super().__init__(heading_style="ATX", strip=["img"], escape_underscores=False, escape_asterisks=False)
        self._cells: dict[int, str] = {}

    def convert_sup(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        return f"{RAISED}{text}{LEVEL}"

    def convert_sub(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        return f"{LOWERED}{text}{LEVEL}"

    def convert_td(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        self._cells[id(el)] = text
        return f"\n\n{text.strip()}\n\n"

    convert_th = convert_td

    def convert_tr(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        return text

    def convert_table(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        rows = [row for row in el.find_all("tr") if row.find_parent("table") is el]
        as_layout = f"\n\n{text.strip()}\n\n"
        if el.get("role") == "presentation" or len(el.find_all(["td", "th"], limit=2)) < 2:
            return as_layout
        grid: list[dict[int, str]] = [{} for _ in rows]
        for number, row in enumerate(rows):
            column = 0
            for cell in (cell for cell in row.find_all(["td", "th"]) if cell.find_parent("table") is el):
                while column in grid[number]:
                    column += 1
                columns = range(column, column + min(_span(cell, "colspan") or 1, _WIDEST_CELL))
                for covered in grid[number : number + (_span(cell, "rowspan") or len(rows))]:
                    covered.update(dict.fromkeys(columns, self._cells.get(id(cell), "")))
        header_rows = next((n for n, row in enumerate(rows) if row.find("td") and not row.find_parent("thead")), 1)
        cells = [[row.get(column, "") for column in range(max(row, default=0) + 1)] for row in grid]
        if el.find("table") and not has_columns(cells):
            return as_layout
        caption = el.caption.get_text().strip() if el.caption else ""
        return f"\n\n{caption}\n\n{table(cells, header_rows)}\n\n"


def _span(cell: Tag, name: str) -> int:
    digits = re.match(r"\s*(\d{1,5})", str(cell.get(name, "")))
    return int(digits[1]) if digits else 1
