"""Finds hand-off tags, `[@a: text]` and `[@a,b: text]`, in a reply. Linear in its length."""

import re
from collections.abc import Collection, Iterable

from gql_server.base.markdown import prose_of
from gql_server.base.values import Json
from gql_server.catalog.agents.handles import HANDLE

_OPENING = re.compile(rf"\[@({HANDLE.pattern}(?: *, *@?{HANDLE.pattern})*) *:")
_QUOTATION = re.compile(r'(?<!\w)"[^"\n]*"|“[^“”\n]*”|„[^„“”\n]*[“”]|«[^«»\n]*»|「[^「」\n]*」')
# A tag is a copy of one that names the same agent and begins with the same words, so a trimmed copy is one too.
_WORDS_COMPARED = 3
_CHARACTERS_COMPARED = 200


def _closing_brackets(text: str) -> dict[int, int]:
    closing, opened = {}, []
    for match in re.finditer(r"[\[\]]", text):
        if match[0] == "[":
            opened.append(match.start())
        elif opened:
            closing[opened.pop()] = match.start()
    return closing


def _quoted_tags(prose: str, closing: dict[int, int]) -> set[int]:
    """Where the tags begin that stand wholly between quotation marks."""
    if prose.lstrip().startswith("{"):  # in an answer in JSON, all text does
        return set()
    return {
        tag.start()
        for quotation in _QUOTATION.finditer(prose)
        for tag in _OPENING.finditer(prose, *quotation.span())
        if closing.get(tag.start(), len(prose)) < quotation.end()
    }


def _handles(opening: re.Match[str]) -> list[str]:
    return list(dict.fromkeys(name.strip(" @").lower() for name in opening[1].split(",")))


def _first_words(opening: re.Match[str]) -> tuple[str, ...]:
    text = opening.string[opening.end() : opening.end() + _CHARACTERS_COMPARED].partition("]")[0]
    # A tool's result may be JSON, in which a line break is two characters.
    return tuple(re.findall(r"\w+", re.sub(r"\\[nrt]", " ", text).casefold())[:_WORDS_COMPARED])


def find_handoffs(reply: str, handles: Collection[str], sources: Iterable[str] = ()) -> list[tuple[str, str]]:
    """(handle, text) for each tag that names one of these lower-case handles.

    Any other tag is plain text. So is one that the reply quotes, or has copied from one of `sources`.
    """
    seen = {
        (handle, _first_words(tag)) for text in sources for tag in _OPENING.finditer(text) for handle in _handles(tag)
    }
    reply = re.sub(r"\r\n?", "\n", reply)
    prose = prose_of(reply, keep_quotes=False)
    closing = _closing_brackets(prose)
    quoted = _quoted_tags(prose, closing)
    found, read_to = [], 0
    for match in _OPENING.finditer(prose):
        end = closing.get(match.start())
        known = [handle for handle in _handles(match) if handle in handles]
        if end is not None and match.start() >= read_to and known and (text := reply[match.end() : end].strip()):
            words = _first_words(_OPENING.match(reply, match.start()) or match)
            if match.start() not in quoted:
                found += [(handle, text) for handle in known if (handle, words) not in seen]
            read_to = end
    return found


def may_hand_off(text: str) -> bool:
    """Whether a tag has begun in a text that may still grow."""
    return "[@" in text


def before_handoff_text(text: str) -> str:
    """Cuts a growing text at its first tag's colon. `without_handoff_texts` will begin the same."""
    opening = _OPENING.search(text)
    return text[: opening.end() - 1] if opening else text


def without_handoff_texts(text: str) -> str:
    """Each `[@a: text]` outside code and block quotes becomes `[@a]`. One that is never closed runs to the end."""
    if not _OPENING.search(text):
        return text
    prose = prose_of(text.replace("\r", " "), keep_quotes=False)
    closing = _closing_brackets(prose)
    pieces, read_to = [], 0
    for match in _OPENING.finditer(prose):
        if match.start() >= read_to:
            pieces.append(text[read_to : match.end() - 1])
            read_to = closing.get(match.start(), len(text))
    return "".join(pieces) + text[read_to:]


def without_handoff_texts_in(value: Json) -> Json:
    """`without_handoff_texts` for each text in a JSON value."""
    if isinstance(value, dict):
        return {without_handoff_texts(key): without_handoff_texts_in(item) for key, item in value.items()}
    if isinstance(value, list):
        return [without_handoff_texts_in(item) for item in value]
    return without_handoff_texts(value) if isinstance(value, str) else value
