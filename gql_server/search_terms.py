"""Splits text into the terms that search indexes hold. Done here, so that no Postgres locale changes the result."""

import re
import threading
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import chain
from operator import add, itemgetter

import regex
import Stemmer  # type: ignore[import-not-found]

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\u30fc"
_RUNS = regex.compile(rf"(?V1)([{_UNSPACED}]+|\p{{Emoji_Presentation}})|([[\p{{L}}\p{{N}}\p{{M}}]--[{_UNSPACED}]]+)")
_ACCENTS = regex.compile(r"[\u0300-\u036f\ufe0f]")
_LONGEST_TERM = 64
_ASCII_WORDS = re.compile(rf"([a-z0-9]{{1,{_LONGEST_TERM}}})[a-z0-9]*")
# Long text is taken in pieces that end between words, so that no one call keeps other threads waiting.
_PIECE_CHARACTERS = 65_536
_PIECES = regex.compile(rf"(?s).{{1,{_PIECE_CHARACTERS}}}[\p{{L}}\p{{N}}\p{{M}}]*")


class _Stemmers(threading.local):
    """A stemmer must not be shared between threads."""

    def __init__(self) -> None:
        self.english = Stemmer.Stemmer("english", 0)  # its cache costs more than stemming does


_STEMMERS = _Stemmers()


def _terms_by_run(text: str, *, single_characters: bool) -> Iterator[Iterable[str]]:
    """In batches, so that no Python runs for each character."""
    if text.isascii():  # the same terms, several times sooner
        yield _STEMMERS.english.stemWords(_ASCII_WORDS.findall(text.lower()))
        return
    folded = unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFKD", text).casefold()))
    runs = _RUNS.findall(folded)
    yield _STEMMERS.english.stemWords([word[:_LONGEST_TERM] for _, word in runs if word])
    for unspaced in filter(None, map(itemgetter(0), runs)):
        # These scripts don't mark where words end, so any two neighbours make a term.
        yield map(add, unspaced, unspaced[1:])
        if single_characters or len(unspaced) == 1:
            yield unspaced


def indexed_terms(text: str) -> Iterator[str]:
    """The terms under which a text is found, with repeats."""
    pieces = _PIECES.findall(text) if len(text) > _PIECE_CHARACTERS else [text]
    return chain.from_iterable(terms for piece in pieces for terms in _terms_by_run(piece, single_characters=True))


def query_terms(text: str) -> list[str]:
    """The distinct terms that a search for this text asks for."""
    return list(dict.fromkeys(chain.from_iterable(_terms_by_run(text, single_characters=False))))
