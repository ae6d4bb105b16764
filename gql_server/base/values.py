"""Ids, and the text and JSON that Postgres can store."""

import hashlib
import os
import re
import time
from dataclasses import MISSING, fields
from decimal import Decimal
from functools import cache
from typing import Any

import orjson

from gql_server.base.errors import BadInput

Json = Any

UNSTORABLE = re.compile("[\x00\ud800-\udfff]")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def new_id() -> str:
    """A version 7 UUID: ordered by time, so that new rows land side by side in an index."""
    clock, noise = f"{time.time_ns() // 1_000_000:012x}", os.urandom(9).hex()
    return f"{clock[:8]}-{clock[8:]}-7{noise[:3]}-8{noise[3:6]}-{noise[6:]}"


def parse_id(text: str, field: str = "id") -> str:
    lowered = text.lower()
    if not _UUID.fullmatch(lowered):
        raise BadInput(f"{field} must be a UUID, such as crypto.randomUUID() gives.", field=field)
    return lowered


def fingerprint(value: Json) -> str:
    """Recognises a repeated input, also after the object that it made was edited.

    Fingerprints are stored, so they must stay the same when an input's dataclass gains a field. A field therefore
    counts only if it differs from its default, or is among the class's `ALWAYS_HASHED`.
    """
    return fingerprint_of_json(_canonical_json(value))


def fingerprint_of_json(text: bytes) -> str:
    """The same, for a value that is already encoded with sorted keys."""
    return hashlib.blake2b(text, digest_size=16).hexdigest()


def _canonical_json(value: Json) -> bytes:
    return orjson.dumps(value, default=_hashed_fields, option=orjson.OPT_SORT_KEYS | orjson.OPT_PASSTHROUGH_DATACLASS)


@cache
def _fields_to_hash(input_class: Any) -> tuple[list[str], dict[str, Any]]:
    """The names of those that always count, and the defaults of the others."""
    always = getattr(input_class, "ALWAYS_HASHED", "").split()
    return always, {
        field.name: field.default if field.default_factory is MISSING else field.default_factory()
        for field in fields(input_class)
        if field.name not in always
    }


def _hashed_fields(given: Any) -> orjson.Fragment:
    always, defaults = _fields_to_hash(given.__class__)
    others = sorted(name for name, default in defaults.items() if getattr(given, name) != default)
    values = {name: getattr(given, name) for name in always + others}
    # These names keep their order, while the keys inside a value are sorted.
    for name, value in values.items():
        if value is not None and not isinstance(value, str):
            values[name] = orjson.Fragment(_canonical_json(value))
    return orjson.Fragment(orjson.dumps(values))


def is_storable(text: str) -> bool:
    return "\x00" not in text and (text.isascii() or not UNSTORABLE.search(text))


def storable_text(text: str) -> str:
    """Text from a model or a tool: surrogate pairs joined, and what Postgres refuses replaced by U+FFFD."""
    if is_storable(text):
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace").replace("\x00", "\ufffd")


def storable_json(value: Json, depth: int = 100) -> Json:
    """JSON from a model or a tool. What lies deeper than any encoder follows is replaced by U+FFFD."""
    match value:
        case str():
            return storable_text(value)
        case dict() | list() | tuple() if depth == 0:
            return "\ufffd"
        case dict():
            return {storable_text(str(key)): storable_json(item, depth - 1) for key, item in value.items()}
        case list() | tuple():
            return [storable_json(item, depth - 1) for item in value]
        case int() if not -(2**63) <= value < 2**64:
            return str(value)
        case _:
            return value


def as_stored(value: Json) -> Json:
    """The value as it comes back from a `jsonb` column, which orders keys by length and spells numbers out."""
    match value:
        case dict():
            return {key: as_stored(value[key]) for key in sorted(value, key=lambda key: (len(key.encode()), key))}
        case list():
            return [as_stored(item) for item in value]
        case float() if abs(value) >= 1e16 and -(2**63) <= (whole := int(Decimal(repr(value)))) < 2**64:
            return whole
        case float():
            return value + 0.0  # there is no negative zero
    return value


def as_text(value: Json) -> str:
    return value if isinstance(value, str) else orjson.dumps(value).decode()
