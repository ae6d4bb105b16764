"""Splits text into the terms that search indexes hold. Done here, so that no Postgres locale changes the result.

Each match passes `concurrent=False`. Otherwise `regex` gives up the interpreter's lock for every word that it finds,
and beside a busy thread the event loop waits so often to get it back that this work takes a hundred times as long.
"""

import re
import threading
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import chain, combinations, pairwise
from operator import add, itemgetter

import regex
import Stemmer  # type: ignore[import-not-found]

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\u30fc"
# A name such as C++ or F#, which is another word than its letter.
_LETTER_WITH_SYMBOL = r"[a-z](?:\+\+|[+#](?![a-z0-9+#]))"
_RUNS = regex.compile(
    rf"(?V1)([{_UNSPACED}]+|\p{{Emoji_Presentation}})"
    rf"|({_LETTER_WITH_SYMBOL}|[[\p{{L}}\p{{N}}\p{{M}}]--[{_UNSPACED}]]+)"
)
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
_HYPHEN = re.compile(r"[-\u2010\u2011]")
# Words with hyphens between them, such as Wi-Fi or E-4711, but not a range or a date, such as 10-20.
_SPACED_LETTER = rf"[[\p{{L}}\p{{N}}\p{{M}}]--[{_UNSPACED}]]"
_HYPHENATED = regex.compile(
    rf"(?V1)(?<!{_SPACED_LETTER})(?:\d++(?:{_HYPHEN.pattern}\d++)++(?!{_HYPHEN.pattern}?{_SPACED_LETTER})(*SKIP)(*FAIL)"
    rf"|{_SPACED_LETTER}++(?:{_HYPHEN.pattern}{_SPACED_LETTER}++)++)"
)
_LITERAL = re.compile(
    r"(?<![0-9.])[0-9]{1,9}(?:\.[0-9]{1,9}){1,5}"
    r"|(?<![a-z0-9])[a-z][a-z0-9]{1,30}(?:\+\+?|#)(?![a-z0-9+#])"
    r"|(?<![^\s(])\.[a-z]{2,30}(?![a-z0-9])"
)
_LONGEST_TERM = 64
_ASCII_WORDS = re.compile(rf"({_LETTER_WITH_SYMBOL}|[a-z0-9]{{1,{_LONGEST_TERM}}})(?:(?<![+#])[a-z0-9]+)?")
# Long text is taken in pieces that end between words, so that the work can pause between them.
_PIECE_CHARACTERS = 4_096
_OVERLAP = 256
_REST_OF_WORD = regex.compile(
    rf"([\p{{L}}\p{{N}}\p{{M}}]{{0,{_OVERLAP}}})"
    rf"(?:{_HYPHEN.pattern}[\p{{L}}\p{{N}}\p{{M}}]{{1,{_LONGEST_TERM}}}\b){{0,{_MOST_PARTS}}}[+#]{{0,2}}"
)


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
    folded = unicodedata.normalize("NFKD", text).casefold()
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
        start = cut if len(rest[1]) == _OVERLAP else rest.end()
    yield text[start:]


def word_terms(text: str) -> Iterator[str]:
    """A term for each word of the text."""
    return chain.from_iterable(_terms_by_run(text, single_characters=True))


def inner_terms(text: str) -> Iterator[str]:
    """More terms for the words that have parts, under which they are found however a query spells them."""
    return word_terms(" ".join([*_parts_of_names(text), *_without_hyphens(text)]))


def _without_hyphens(text: str) -> Iterator[str]:
    """Each hyphenated word as one, and each pair of its parts, so that "wifi" finds "Wi-Fi-enabled"."""
    for word in _HYPHENATED.findall(text, concurrent=False) if _HYPHEN.search(text) else ():
        yield "".join(parts := _HYPHEN.split(word))
        if 2 < len(parts) <= _MOST_PARTS:
            yield from map("".join, pairwise(parts))


def _parts_of_names(text: str) -> list[str]:
    """Every run of parts in a compound name, so that a query finds "UserProfile" in it however that is capitalised."""
    if text.isascii() and not _MAY_HOLD_COMPOUND.search(text):
        return []
    inner: list[str] = []
    for name in _COMPOUND.findall(text, concurrent=False):
        if len(name) <= _LONGEST_TERM and len(parts := _PART.findall(name, concurrent=False)) <= _MOST_PARTS:
            runs = ("".join(parts[start:end]) for start, end in combinations(range(len(parts) + 1), 2))
            inner += (run for run in runs if run != name and (len(run) > 1 or run.isdigit()))
    return inner


def literal_terms(text: str) -> list[str]:
    """Versions and names with their symbols, which tell 2.10.3 from 3.10.2, .NET from net and Disney+ from Disney."""
    return _LITERAL.findall(text.lower())


def indexed_terms(text: str) -> Iterator[str]:
    """The terms under which a message is found, with some repeats."""
    pieces = (" ".join(set(piece.split())) for piece in _pieces(text))
    return chain.from_iterable(terms(piece) for piece in pieces for terms in (word_terms, inner_terms))


def query_terms(text: str) -> list[str]:
    """The distinct terms that a search for this text asks for."""
    return list(dict.fromkeys(chain.from_iterable(_terms_by_run(text, single_characters=False))))


def query_spellings(text: str) -> list[list[str]]:
    """The query's terms as it is written and, if it has hyphenated words, with each of those as one word."""
    joined = _HYPHENATED.sub(lambda word: _HYPHEN.sub("", word[0]), text, concurrent=False)
    return [query_terms(spelling) for spelling in dict.fromkeys([text, joined])]
