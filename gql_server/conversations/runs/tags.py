"""Finds hand-off tags, `[@a: text]` and `[@a,b: text]`, in a reply. Linear in its length."""

import re
from collections import defaultdict, deque
from collections.abc import Collection

from markdown_it import MarkdownIt

from gql_server.catalog.agents.handles import HANDLE

_OPENING = re.compile(rf"\[@({HANDLE.pattern}(?: *, *@?{HANDLE.pattern})*) *:")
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


def _without_code(text: str) -> str:
    """The text at the same length, with code blanked out."""
    lines = [f"{line}\n" for line in text.split("\n")]
    for token in _BLOCKS.parse(text):
        if token.map and token.type in ("fence", "code_block", "inline"):
            first, end = token.map
            block = "".join(lines[first:end])
            blanked = _without_code_spans(block) if token.type == "inline" else " " * len(block)
            lines[first:end] = [blanked] + [""] * (end - first - 1)
    return "".join(lines)


def _closing_brackets(text: str) -> dict[int, int]:
    closing, opened = {}, []
    for match in re.finditer(r"[\[\]]", text):
        if match[0] == "[":
            opened.append(match.start())
        elif opened:
            closing[opened.pop()] = match.start()
    return closing


def find_handoffs(reply: str, handles: Collection[str]) -> list[tuple[str, str]]:
    """(handle, text) for each tag that names one of these lower-case handles. Any other tag is plain text."""
    reply = re.sub(r"\r\n?", "\n", reply)
    prose = _without_code(reply)
    closing = _closing_brackets(prose)
    found, read_to = [], 0
    for match in _OPENING.finditer(prose):
        end = closing.get(match.start())
        named = dict.fromkeys(name.strip(" @").lower() for name in match[1].split(","))
        known = [handle for handle in named if handle in handles]
        if end is not None and match.start() >= read_to and known and (text := reply[match.end() : end].strip()):
            found += [(handle, text) for handle in known]
            read_to = end
    return found
