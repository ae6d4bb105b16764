"""Tells the prose of a Markdown text from its code and quotations. Linear in its length."""

import re
from collections import defaultdict, deque

from markdown_it import MarkdownIt

_BLOCKS = MarkdownIt("commonmark").disable(["inline", "reference", "html_block"])


def _without_code_spans(paragraph: str) -> str:
    runs = [match.span() for match in re.finditer("`+", paragraph)]
    ends_by_length: dict[int, deque[int]] = defaultdict(deque)
    for start, end in runs:
        ends_by_length[end - start].append(end)
    pieces, copied = [], 0
    for start, end in runs:
        later = ends_by_length[end - start]
        later.popleft()
        if start >= copied and later:
            pieces += [paragraph[copied:start], " " * (later[0] - start)]
            copied = later[0]
    return "".join(pieces) + paragraph[copied:]


def prose_of(text: str, *, keep_quotes: bool) -> str:
    """The text at the same length, with code blanked out, and block quotes too unless they are kept."""
    blanked_types = {"fence", "code_block", "inline", *(() if keep_quotes else ["blockquote_open"])}
    lines = [f"{line}\n" for line in text.split("\n")]
    end = 0
    for token in _BLOCKS.parse(text):
        if token.map and token.map[0] >= end and token.type in blanked_types:
            first, end = token.map
            block = "".join(lines[first:end])
            blanked = _without_code_spans(block) if token.type == "inline" else " " * len(block)
            lines[first:end] = [blanked] + [""] * (end - first - 1)
    return "".join(lines)
