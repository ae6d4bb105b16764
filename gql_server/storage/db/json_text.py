"""SQL that writes JSON as text, exactly as orjson would write the values that asyncpg reads.

It concatenates, which costs Postgres a fraction of `json_build_object`. Where it can't write a value so, or the value
is long, it gives NULL, and with that all the text around it is NULL.

JSON escapes every control character. So those in the text are marks of our own, which the reader takes out.
"""

from collections.abc import Iterable
from itertools import groupby

import orjson

# Before each item of a list, so that they can be counted.
ITEM = "\x1e"
# For an item that is NULL, which `string_agg` would skip.
_NULL_ITEM = "\x1d"
# Postgres copies the text several times, so longer values are better read as they are stored.
_LONG_TEXT, _LONG_JSONB = 64 * 1024, 16 * 1024


class Fixed(str):
    """Text as it shall be written. Any other string here is SQL."""

    __slots__ = ()


class Token(str):
    """SQL for a short text that needs no escapes, such as a UUID."""

    __slots__ = ()


# To be concatenated.
Pieces = list[str]


def fixed(value: object) -> Fixed:
    return Fixed(orjson.dumps(value).decode())


def quoted(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def joined(pieces: Pieces) -> str:
    operands: list[str] = []
    for is_fixed, run in groupby(pieces, lambda piece: isinstance(piece, Fixed)):
        texts = list(run)
        operands += [quoted("".join(texts))] if is_fixed else texts
    return _balanced(operands)


def _balanced(operands: list[str]) -> str:
    """Each `||` copies both its sides, so a chain would copy the first operand once for each of the others."""
    half = len(operands) // 2
    return f"({_balanced(operands[:half])} || {_balanced(operands[half:])})" if half else operands[0]


def only_if(conditions: Iterable[str], pieces: Pieces) -> Pieces:
    condition = " AND ".join(f"({each})" for each in dict.fromkeys(conditions) if each != "true")
    return [f"CASE WHEN {condition} THEN {joined(pieces)} END"] if condition else pieces


def null_if(condition: str, pieces: Pieces) -> Pieces:
    return [f"CASE WHEN {condition} THEN 'null' ELSE {joined(pieces)} END"]


def of_string(sql: str) -> Pieces:
    if isinstance(sql, Token):
        return [Fixed('"'), f"({sql})::text", Fixed('"')]
    return only_if([f"octet_length(({sql})::text) < {_LONG_TEXT}"], [f"to_json({sql})::text"])


def of_strings(sql: str) -> Pieces:
    return only_if(
        [f"pg_column_size({sql}) < {_LONG_JSONB}"], [f"repeat('{ITEM}', cardinality({sql}))", f"to_json({sql})::text"]
    )


def of_integer_or_boolean(sql: str) -> Pieces:
    return [f"({sql})::text"]


def of_float(sql: str) -> Pieces:
    """Outside this range, the two write an exponent in different ways."""
    digits = [f"({sql})::text", f"CASE WHEN ({sql}) = trunc({sql}) THEN '.0' ELSE '' END"]
    return only_if([f"({sql}) = 0 OR abs({sql}) BETWEEN 1e-4 AND 1e14"], digits)


def of_time(sql: str) -> Pieces:
    text = f"""to_char(({sql}) AT TIME ZONE INTERVAL '0', 'YYYY-MM-DD"T"HH24:MI:SS.US')"""
    return [Fixed('"'), f"replace({text}, '.000000', '')", Fixed('+00:00"')]


def of_jsonb(sql: str, *, nullable: bool) -> Pieces:
    """The same value, with its keys in the same order. Postgres puts spaces in it, and spells exponents out."""
    text = f"({sql})::text" if nullable else f"nullif(({sql})::text, 'null')"
    return only_if([f"pg_column_size({sql}) < {_LONG_JSONB}"], [text])


def of_choice(sql: str, choices: dict[str, Pieces]) -> Pieces:
    cases = " ".join(f"WHEN {quoted(value)} THEN {joined(pieces)}" for value, pieces in choices.items())
    return [f"CASE ({sql})::text {cases} END"] if choices else ["NULL::text"]


def of_rows(item: Pieces, condition: str = "true") -> Pieces:
    """An aggregate: the list of the rows that meet the condition, in the order in which they come. No item is NULL."""
    items = f"string_agg({joined(item)}, ',{ITEM}') FILTER (WHERE {condition})"
    return [Fixed("["), f"coalesce('{ITEM}' || {items}, '')", Fixed("]")]


def of_few_rows(item: Pieces, source: str) -> Pieces:
    """The list of all rows of that source. It is NULL if an item is, or if it is long."""
    items = joined(of_rows([f"coalesce({joined(item)}, '{_NULL_ITEM}')"]))
    checked = only_if([f"octet_length(json) < {4 * _LONG_TEXT}", f"strpos(json, '{_NULL_ITEM}') = 0"], ["json"])
    return [f"(SELECT {joined(checked)} FROM (SELECT {items} FROM {source}) written (json))"]
