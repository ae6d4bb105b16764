"""A page cursor is the tag of its list, then the sort keys of a row."""

import zlib
from collections.abc import Callable, Hashable, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from gql_server.base.errors import BadInput, CursorInvalid
from gql_server.base.values import parse_id

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


class SortKey(NamedTuple):
    sql: str
    sql_type: str
    encode: Callable[[Any], str]
    decode: Callable[[str], Hashable]
    # `encode` in SQL, with `{}` for the value.
    encode_sql: str = "({})::text"


def _integer(text: str) -> int:
    number = int(text)
    if not 0 <= number < 2**31:
        raise OverflowError
    return number


def by_number(sql: str) -> SortKey:
    return SortKey(sql, "integer", str, _integer)


def by_id(sql: str) -> SortKey:
    return SortKey(sql, "uuid", str, parse_id)


def by_time(sql: str) -> SortKey:
    return SortKey(
        sql,
        "timestamptz",
        lambda time: str((time - _EPOCH) // _MICROSECOND),
        lambda text: _EPOCH + int(text) * _MICROSECOND,
        "(extract(epoch FROM {}) * 1000000)::bigint::text",
    )


def list_tag(name: str, parent: str) -> str:
    return f"{zlib.crc32(f'{name}{parent}'.encode()):08x}_"


def make_cursors(tag: str, keys: Sequence[SortKey], records: Sequence[Any]) -> list[str]:
    """The records end in the keys' values."""
    if len(keys) == 1:
        encode = keys[0].encode
        return [tag + encode(record[-1]) for record in records]
    columns = [[key.encode(record[index]) for record in records] for index, key in enumerate(keys, -len(keys))]
    return [tag + "_".join(texts) for texts in zip(*columns, strict=True)]


def cursor_sql(tag: str, keys: Sequence[SortKey], values: Sequence[str]) -> str:
    """What `make_cursors` gives, from the SQL of a tag and of the keys' values."""
    texts = (key.encode_sql.format(value) for key, value in zip(keys, values, strict=True))
    return f"{tag}::text || " + " || '_' || ".join(texts)


def read_cursor(tag: str, keys: Sequence[SortKey], cursor: str, field: str) -> tuple[Hashable, ...]:
    try:
        if cursor.startswith(tag):
            texts = cursor.removeprefix(tag).split("_")
            return tuple(key.decode(text) for key, text in zip(keys, texts, strict=True))
    except (ValueError, OverflowError, BadInput):
        pass
    raise CursorInvalid(f"{field} is no cursor of this list. Take one from its edges or its pageInfo.", field=field)
