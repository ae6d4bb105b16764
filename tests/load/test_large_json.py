"""JSON that is read or written in pieces is the same as in one go, and other work goes on meanwhile."""

import asyncio
import json
import random
from types import SimpleNamespace

import orjson
import pytest

from gql_server.base import large_json
from gql_server.base.large_json import dump_large, load_large
from gql_server.base.tasks import background
from tests.support.conversation import Conversation

SCALARS = [0, -1.5e10, True, None, "", 'a"],\\', "é{🙂,\n", "\\" * 9, [], {}]


def random_value(rng, depth=4):
    if depth == 0 or rng.random() < 0.3:
        return rng.choice(SCALARS)
    items = [random_value(rng, depth - 1) for _ in range(rng.randrange(5))]
    return items if rng.random() < 0.5 else {str(rng.choice(SCALARS)): item for item in items}


async def test_any_text_reads_as_the_library_reads_it_or_is_refused_likewise(monkeypatch):
    rng, refused = random.Random(1), 0
    monkeypatch.setattr(large_json, "LARGE", 2)
    for _ in range(600):
        monkeypatch.setattr(large_json, "_PIECE", rng.choice([1, 8, 40, 1000]))
        value = random_value(rng)
        assert await dump_large(value, 500, sort_keys=True) == orjson.dumps(value, option=orjson.OPT_SORT_KEYS)
        text = json.dumps(value, indent=rng.choice([None, 1]), ensure_ascii=False).encode()
        assert await load_large(text, json.loads) == value
        place = rng.randrange(len(text) + 1)
        damaged = text[:place] + rng.choice([b"", *(bytes([byte]) for byte in b',:"[]{} ')]) + text[place + 1 :]
        try:
            expected = orjson.loads(damaged)
        except ValueError:
            refused += 1
            with pytest.raises(ValueError, match=r"."):
                await load_large(damaged, orjson.loads)
        else:
            assert await load_large(damaged, orjson.loads) == expected
    assert refused > 300


async def test_the_loop_turns_between_pieces():
    turns, sizes = 0, []

    async def count():
        nonlocal turns
        while True:
            turns += 1
            await asyncio.sleep(0)

    def loads(piece):
        sizes.append(len(piece))
        return orjson.loads(piece)

    value = {"variables": {"rows": [[n, "a"] for n in range(50_000)]}}
    async with background(count()):
        assert await load_large(orjson.dumps(value), loads) == value
    assert max(sizes) < 17_000
    assert turns > 30


async def test_large_requests_and_results_pass_whole(server):
    chat, text = await Conversation.start(server), 'é "🙂", ' * 70_000
    await chat.append("USER", text)
    assert await chat.contents() == [text]
    query = "mutation($value: JSON) { createSession(input: {metadata: $value}) { __typename } }"
    error = await server.error(query, value=[None] * 600_000)
    assert (error["extensions"]["code"], "524,288 values" in error["message"]) == ("LIMIT_EXCEEDED", True)
    assert await server.error_code(query, value=[text, "\ud800"]) == "BAD_USER_INPUT"


async def test_nesting_does_not_multiply_the_bytes_that_are_scanned(monkeypatch):
    scanned, members = [], large_json._MEMBERS

    def match(data, start, end, **options):
        scanned.append(end - start)
        return members.match(data, start, end, **options)

    monkeypatch.setattr(large_json, "_MEMBERS", SimpleNamespace(match=match))
    text = b"[" * 60 + b"[]," * 6_000 + b"0" + b"]" * 60
    assert await load_large(text, orjson.loads) == orjson.loads(text)
    assert sum(scanned) < 5 * len(text)
