"""Writes tables, superscripts and subscripts in one way, whatever format they come from."""

import re
from itertools import pairwise

# Readers put these around raised and lowered text. Unicode sets them aside for a program's own use.
RAISED, LOWERED, LEVEL = "\ufdd0", "\ufdd1", "\ufdd2"
_SHIFTED = re.compile(f"([{RAISED}{LOWERED}])((?:[^{RAISED}{LOWERED}{LEVEL}]|{LEVEL}\\1)*+){LEVEL}")
_MARKS = re.compile(f"[{RAISED}{LOWERED}{LEVEL}]")
_CLEAR_AS_IT_IS = re.compile(r"st|nd|rd|th|[®™©*†‡°]*|\[.*")
_MOST_ROWS_ABOVE_HEADER = 10
_MOST_HEADER_ROWS = 3
_INNER_TABLE = re.compile(r"^\| .* \|\n\| --- \|.*(?:\n\| .* \|$)*", re.MULTILINE)
# Past these lengths, a cell of a table that holds another is taken for a part of the page.
_LONGEST_HEADER_CELL, _LONGEST_DATA_CELL = 80, 600


def with_scripts(text: str) -> str:
    """Writes what is marked as raised or lowered so that it can't pass for more digits: 10^6, 101_2, but H2O."""

    def written(found: re.Match[str]) -> str:
        whole = _MARKS.sub("", found[2])
        script, before, after = (
            whole.strip(),
            text[found.start() - 1 : found.start()],
            text[found.end() : found.end() + 1],
        )
        if _CLEAR_AS_IT_IS.fullmatch(script) or ((found[1] == LOWERED or script.isupper()) and not before.isdigit()):
            return whole
        if not re.fullmatch(r"[-+\u2212]?[\w.,]+", script) or (after.isalnum() and whole == whole.rstrip()):
            script = f"({script})"
        return ("^" if found[1] == RAISED else "_") + script + whole[len(whole.rstrip()) :]

    return _MARKS.sub("", _SHIFTED.sub(written, text))


def table(grid: list[list[str]], header_rows: int = 1) -> str:
    """A Markdown table, under the lines that stand above its header. A merged cell is in each place that it covers."""
    rows = [[" ".join(_INNER_TABLE.sub(_on_one_line, cell).split()) for cell in row] for row in grid]
    start = _header_row(rows)
    titles = [" ".join(dict.fromkeys(filter(None, row))) for row in rows[:start] if any(row)]
    if not (body := [row for row in rows[start:] if any(row)]):
        return ""
    width = max(place for row in body for place, cell in enumerate(row, 1) if cell)
    body = [(row + [""] * width)[:width] for row in body]
    # Markdown has one header row, and that is the one that each passage gets.
    depth = header_rows - start
    if not 1 < depth < min(len(body), _MOST_HEADER_ROWS + 1):
        depth = 2 if _has_groups_above_header(body) else 1
    header = [" ".join(dict.fromkeys(filter(None, column))) for column in zip(*body[:depth], strict=True)]
    lines = (" | ".join(cell.replace("|", "\\|") for cell in row) for row in [header, ["---"] * width, *body[depth:]])
    return "\n\n".join([*titles, "\n".join(f"| {line} |" for line in lines)])


def holds_table(grid: list[list[str]]) -> bool:
    return any(_INNER_TABLE.search(cell) for row in grid for cell in row)


def has_columns(grid: list[list[str]]) -> bool:
    """Whether a table that holds another has a header and rows of its own, and does not only lay out the page."""
    return (
        len(grid) > 1
        and len({cell.strip() for cell in grid[0]} - {""}) > 1
        and not holds_table(grid[:1])
        and all(len(cell) <= _LONGEST_HEADER_CELL for cell in grid[0])
        and all(len(cell) <= _LONGEST_DATA_CELL for row in grid for cell in row)
    )


def _on_one_line(inner: re.Match[str]) -> str:
    """A table within a cell, as "(EU; 50) (US; 70)"."""
    header, _, *rows = inner[0].split("\n")
    return " ".join(f"({row[2:-2].replace(' | ', '; ')})" for row in [header, *rows])


def _has_groups_above_header(rows: list[list[str]]) -> bool:
    """Whether the first row names groups of columns, the second the columns, and only the third has figures."""
    if len(rows) < 3:
        return False
    groups, names, figures = rows[:3]
    last = max(place for place, cell in enumerate(groups) if cell)
    spans = any(left and right in ("", left) for left, right in pairwise(groups[: last + 1]))
    return spans and all(names) and not re.search(r"\d", "".join(names)) and bool(re.search(r"\d", "".join(figures)))


def _header_row(rows: list[list[str]]) -> int:
    """Above a header there may be titles, each of one value, and narrower notes that an empty row sets apart."""
    top = rows[: _MOST_ROWS_ABOVE_HEADER + 1]
    values = [len(set(row) - {""}) for row in top]
    for number in range(len(top) - 1, 1, -1):
        if not values[number - 1] and max(values[:number]) <= 2 < values[number]:
            return number
    first = next((number for number, count in enumerate(values) if count > 1), 0)
    # A header over two columns may name only the second.
    if first and values[first - 1] and not top[first - 1][0] and top[first][0] and values[first] == 2:
        return first - 1
    return first
