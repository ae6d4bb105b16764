"""Splits text into the terms that search indexes hold. Done here, so that no Postgres locale changes the result.

Each match passes `concurrent=False`. Otherwise `regex` gives up the interpreter's lock for every word that it finds,
and beside a busy thread the event loop waits so often to get it back that this work takes a hundred times as long.
"""

import re
import threading
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import chain, combinations
from operator import add, itemgetter

import regex
import Stemmer  # type: ignore[import-not-found]

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\u30fc"
_RUNS = regex.compile(rf"(?V1)([{_UNSPACED}]+|\p{{Emoji_Presentation}})|([[\p{{L}}\p{{N}}\p{{M}}]--[{_UNSPACED}]]+)")
_FIRST_RELEASE_ACCENTS = regex.compile(r"[\u0300-\u036f\ufe0f]")
# The marks that writers may leave out, with the soft hyphen and Arabic's stretching line. Those that make another
# letter stay: the vowel signs and viramas of Indic scripts, tones in Thai, and voicing in kana.
_MARKS = regex.compile(
    r"(?V1)[[[\p{Mn}&&[\p{Diacritic}\p{Inherited}\p{Arabic}\p{Hebrew}\p{Syriac}\p{Cyrillic}]]\u00ad\u0640]"
    rf"--[\p{{ccc=Virama}}{_UNSPACED}\u3099\u309a]]"
)
# Letters whose mark Unicode does not take apart, and what people type for them.
_PLAIN_LETTERS = str.maketrans(
    dict(zip("łøđħŧðƀɨƶǥ\u0131\u0671", "lodhtdbizgi\u0627", strict=True)) | {"æ": "ae", "œ": "oe", "þ": "th"}
)
# A name such as fetchUserProfile, HTTPServer or v2, and its parts.
_COMPOUND = regex.compile(
    r"(?<![\p{L}\p{N}])(?=\p{L}*?(?:\p{Ll}\p{Lu}|\p{Lu}{2}\p{Ll}{2}|\p{L}\d))\p{L}++\d*+(?!\p{L})"
)
_PART = regex.compile(r"\p{Lu}+(?!\p{Ll})|\p{Lu}?\p{Ll}+|\d+")
_MAY_HOLD_COMPOUND = re.compile(r"[a-z][A-Z0-9]|[A-Z][0-9]|[A-Z][A-Z][a-z]")
_MOST_PARTS = 8
_VERSION = re.compile(r"(?<![0-9.])[0-9]{1,9}(?:\.[0-9]{1,9}){1,5}")
_LONGEST_TERM = 64
_ASCII_WORDS = re.compile(rf"([a-z0-9]{{1,{_LONGEST_TERM}}})[a-z0-9]*")
# Long text is taken in pieces that end between words, so that the work can pause between them.
_PIECE_CHARACTERS = 4_096
_OVERLAP = 256
_REST_OF_WORD = regex.compile(rf"[\p{{L}}\p{{N}}\p{{M}}]{{0,{_OVERLAP}}}")


class _Stemmers(threading.local):
    """A stemmer must not be shared between threads."""

    def __init__(self) -> None:
        self.english = Stemmer.Stemmer("english", 0)  # its cache costs more than stemming does


_STEMMERS = _Stemmers()


def _terms_by_run(text: str, *, single_characters: bool, first_release: bool = False) -> Iterator[Iterable[str]]:
    """In batches, so that no Python runs for each character."""
    if text.isascii():  # the same terms, several times sooner
        yield _STEMMERS.english.stemWords(_ASCII_WORDS.findall(text.lower()))
        return
    folded = unicodedata.normalize("NFKD", text).casefold()
    if first_release:
        folded = _FIRST_RELEASE_ACCENTS.sub("", folded, concurrent=False)
    else:
        folded = _MARKS.sub("", folded, concurrent=False).translate(_PLAIN_LETTERS)
    folded = unicodedata.normalize("NFC", folded)
    runs = _RUNS.findall(folded, concurrent=False)
    yield _STEMMERS.english.stemWords([word[:_LONGEST_TERM] for _, word in runs if word])
    for unspaced in filter(None, map(itemgetter(0), runs)):
        # These scripts don't mark where words end, so any two neighbours make a term.
        yield map(add, unspaced, unspaced[1:])
        if single_characters or len(unspaced) == 1:
            yield unspaced


def _pieces(text: str) -> Iterator[str]:
    """Where no word ends, as in Chinese, they overlap, so that no pair of neighbours is lost."""
    start = 0
    while (cut := start + _PIECE_CHARACTERS) < len(text):
        rest = _REST_OF_WORD.match(text, cut, concurrent=False)
        assert rest
        yield text[start : rest.end()]
        start = cut if len(rest[0]) == _OVERLAP else rest.end()
    yield text[start:]


def word_terms(text: str) -> Iterator[str]:
    """A term for each word of the text."""
    return chain.from_iterable(_terms_by_run(text, single_characters=True))


def inner_terms(text: str) -> Iterator[str]:
    """Every run of parts in a compound name, so that a query finds "UserProfile" in it however that is capitalised."""
    if text.isascii() and not _MAY_HOLD_COMPOUND.search(text):
        return iter(())
    inner: list[str] = []
    for name in _COMPOUND.findall(text, concurrent=False):
        if len(name) <= _LONGEST_TERM and len(parts := _PART.findall(name, concurrent=False)) <= _MOST_PARTS:
            runs = ("".join(parts[start:end]) for start, end in combinations(range(len(parts) + 1), 2))
            inner += (run for run in runs if run != name and (len(run) > 1 or run.isdigit()))
    return word_terms(" ".join(inner))


def version_terms(text: str) -> list[str]:
    """Dotted numbers as a whole, which tell 2.10.3 from 3.10.2."""
    return _VERSION.findall(text)


def indexed_terms(text: str) -> Iterator[str]:
    """The terms under which a message is found, with some repeats."""
    pieces = (" ".join(set(piece.split())) for piece in _pieces(text))
    return chain.from_iterable(terms(piece) for piece in pieces for terms in (word_terms, inner_terms))


def query_terms(text: str, *, first_release: bool = False) -> list[str]:
    """The distinct terms that a search for this text asks for.

    With `first_release`, they are those of rows that have not been indexed anew since. A search asks for both.
    """
    batches = _terms_by_run(text, single_characters=False, first_release=first_release)
    return list(dict.fromkeys(chain.from_iterable(batches)))
