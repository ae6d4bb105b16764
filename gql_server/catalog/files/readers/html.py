"""Reads a web page as a browser shows it, without its navigation and its images."""

import re

from bs4 import BeautifulSoup, Tag
from markdownify import MarkdownConverter

from gql_server.catalog.files.readers.markdown import LEVEL, LOWERED, RAISED, table, with_scripts
from gql_server.catalog.files.readers.reading import Reading
from gql_server.catalog.files.readers.text import read_text

_NOT_CONTENT = {"head", "title", "script", "style", "noscript", "template", "nav", "svg", "iframe"}
_HIDING = re.compile(r"(?<![\w-])(display\s*:\s*none|visibility\s*:\s*hidden)", re.IGNORECASE)
# A rule for a class or an id. The first branch passes over @media and its like, which hold only on some screens.
_STYLE_RULE = re.compile(r"@[^{};]*+(?:;|\{(?:[^{}]++|\{[^{}]*+\})*+\})|([^{}@]++)\{([^{}]*+)\}|[^{}@]++")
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
    for tag in page.find_all(_NOT_CONTENT):
        tag.extract()
    # Tabs and folded answers are hidden too, until a click, so their loss must not be silent.
    warnings = ["Its hidden text was left out."] if any(tag.get_text().strip() for tag in hidden) else []
    for tag in hidden:
        tag.extract()
    for tag in page.find_all("input", type=["checkbox", "radio"]):
        tag.replace_with("☒ " if tag.has_attr("checked") else "☐ ")
    return Reading(with_scripts(_Converter().convert_soup(page)).strip(), title, warnings)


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
        rows = el.find_all("tr")
        if el.find("table") or el.get("role") == "presentation" or len(el.find_all(["td", "th"], limit=2)) < 2:
            return f"\n\n{text.strip()}\n\n"  # it only lays out the page
        grid: list[dict[int, str]] = [{} for _ in rows]
        for number, row in enumerate(rows):
            column = 0
            for cell in row.find_all(["td", "th"]):
                while column in grid[number]:
                    column += 1
                columns = range(column, column + min(_span(cell, "colspan") or 1, _WIDEST_CELL))
                for covered in grid[number : number + (_span(cell, "rowspan") or len(rows))]:
                    covered.update(dict.fromkeys(columns, self._cells.get(id(cell), "")))
        header_rows = next((n for n, row in enumerate(rows) if row.find("td") and not row.find_parent("thead")), 1)
        cells = [[row.get(column, "") for column in range(max(row, default=0) + 1)] for row in grid]
        caption = el.caption.get_text().strip() if el.caption else ""
        return f"\n\n{caption}\n\n{table(cells, header_rows)}\n\n"


def _span(cell: Tag, name: str) -> int:
    digits = re.match(r"\s*(\d{1,5})", str(cell.get(name, "")))
    return int(digits[1]) if digits else 1
