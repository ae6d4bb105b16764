"""Seeded histories with all that sessions collect: stops, failures, denials, hand-offs, imports, switches."""

import random

from gql_server.engine.providers.interface import ToolSpec
from tests.providers.streams import call, part, said

TOOLS = [ToolSpec("find", "Finds.", {"type": "object", "properties": {"q": {"type": "string"}}})]

_IDS = ["functions.list_files:0", "call_0", "", "x" * 70, "toolu_01A09q90qw90lq917835lq9", "é 1", "abcDEF123"]
_NAMES = ["find", "find", "Read a.py", "2nd-line", "ключ"]
_REASONING = [
    None,
    {"provider_name": "anthropic", "signature": "claude-signed"},
    {"provider_name": "openai", "id": "rs_1", "signature": "sealed"},
    {"provider_name": "google", "provider_details": {"thought_signature": "c2lnbmVk"}},
    {"field": "reasoning_content", "source": "other:model"},
]


def _call(rng, step):
    status, result = rng.choice(
        [
            ("SUCCEEDED", "found"),
            ("SUCCEEDED", {"n": 1}),
            ("SUCCEEDED", rng.choice(["", "\n", None])),
            ("FAILED", "No such thing."),
            ("DENIED", "The user denied this call."),
            ("ABORTED", None),
            ("RUNNING", None),
        ]
    )
    arguments = rng.choice([{"q": "x"}, {}, '{"cut', None])
    return call(rng.choice(_NAMES), result, status=status, call_id=rng.choice(_IDS), arguments=arguments, step=step)


def _reply(rng, words):
    parts = []
    for step in range(rng.randint(1, 3)):
        if rng.random() < 0.4:
            parts.append(part("REASONING", text="Hm.", provider_data=rng.choice(_REASONING), step=step))
        if rng.random() < 0.7:
            parts.append(part("TEXT", text=rng.choice([words(), words(), "\n\n", ""]), step=step))
        if rng.random() < 0.1:
            parts.append(part("COMMAND", name="ls", status="SUCCEEDED", step=step))
        parts += [_call(rng, step) for _ in range(rng.choice([0, 0, 1, 1, 2]))]
    return said("ASSISTANT", *parts)


def history(seed):
    """Each text that a model must be shown is a word of the form `said7`, numbered in order."""
    rng, numbers = random.Random(seed), iter(range(1000))

    def words():
        return f"said{next(numbers)}"

    makers = [
        *[lambda: said("USER", words())] * 4,
        *[lambda: _reply(rng, words)] * 4,
        lambda: said("USER", f"@other said:\n{words()}"),
        lambda: said("USER", " "),
        lambda: said("SYSTEM", "A house rule."),
    ]
    return [rng.choice(makers)() for _ in range(rng.randint(1, 9))]
