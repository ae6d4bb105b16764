"""The built-in guards find what they should, and give the same text however it is split."""

import random

import pytest

from gql_server.catalog.guards.patterns import PATTERNS, Redactor

CARD, SECRET = "[card number]", "[secret]"
TAIL = "a1B2c3D4" * 4
PEM = f"-----BEGIN RSA PRIVATE KEY-----\nDEK-Info: AES-128-CBC,00\n{TAIL}+/=\n-----END RSA PRIVATE KEY-----"
JWT = f"eyJ{TAIL}.eyJ{TAIL}.{TAIL}"
FOUND = [
    ("cards", "4111111111111111", CARD),
    ("cards", "Use 4111 1111 1111 1111.", f"Use {CARD}."),
    ("cards", "5555-5555-5555-4444 12/28 123", f"{CARD} 12/28 123"),
    ("cards", "4111 1111 1111 1111 737", f"{CARD} 737"),
    ("cards", "order 2041 4111 1111 1111 1111", f"order 2041 {CARD}"),
    ("cards", "amex:3782 822463 10005", f"amex:{CARD}"),
    ("cards", "4111\u00a01111\u20131111 - 1111", CARD),
    ("cards", "カードは４１１１１１１１１１１１１１１１です", f"カードは{CARD}です"),
    ("cards", "6011111111111117 2223003122003222", f"{CARD} {CARD}"),
    ("secrets", f"KEY=sk-proj-{TAIL};", f"KEY={SECRET};"),
    ("secrets", f"ghp_{TAIL} and gqs_{TAIL}", f"{SECRET} and {SECRET}"),
    ("secrets", "id AKIA" + "ABCD2345" * 2, f"id {SECRET}"),
    ("secrets", f"Bearer {JWT}", f"Bearer {SECRET}"),
    ("secrets", f"Here:\n{PEM}\nThanks", f"Here:\n{SECRET}\nThanks"),
]
HARMLESS = [
    "4111 1111 1111 1112",
    "at 1735689600000 ms",
    "+4111111111111111",
    "0.4111111111111111",
    "941111111111111111111111",
    "2021 2022 2023 2024",
    "4006381333931",
    f"a task-{TAIL}",
    "see sk-learn-for-absolute-beginners",
    "-----BEGIN CERTIFICATE-----",
]


def streamed(name, pieces):
    redactor = Redactor(PATTERNS[name])
    return "".join(map(redactor.feed, pieces)) + redactor.feed("", is_last=True)


@pytest.mark.parametrize(("name", "text", "expected"), FOUND)
def test_a_match_is_replaced_wherever_the_text_is_split(name, text, expected):
    assert PATTERNS[name].redact(text) == streamed(name, text) == expected
    assert {streamed(name, [text[:at], text[at:]]) for at in range(len(text))} == {expected}


@pytest.mark.parametrize("text", HARMLESS)
def test_what_only_looks_alike_stays(text):
    assert [pattern.redact(text) for pattern in PATTERNS.values()] == [text, text]


@pytest.mark.parametrize("name", PATTERNS)
def test_every_way_of_splitting_a_text_gives_the_same_output(name):
    chance = random.Random(27)
    whole = [text for _, text, _ in FOUND] + HARMLESS
    bits = [*whole, *(text[: len(text) // 2] for text in whole), *" -.\n+1s", "4111", "1111 ", ""]
    changed = 0
    for _ in range(1500):
        text = "".join(chance.choices(bits, k=chance.randint(1, 6)))
        cuts = sorted(chance.choices(range(len(text) + 1), k=chance.choice([1, 3, 10, len(text)])))
        pieces = [text[start:end] for start, end in zip([0, *cuts], [*cuts, len(text)], strict=True)]
        expected = PATTERNS[name].redact(text)
        assert streamed(name, pieces) == expected, pieces
        changed += expected != text
    assert changed > 200


@pytest.mark.parametrize(
    ("name", "piece", "passed"),
    [
        ("cards", "Plain words.", "Plain words."),
        ("cards", "It costs 12 or 4111 11", "It costs 12 or "),
        ("cards", "In 2024 we", "In 2024 we"),
        ("secrets", "It was", "It was"),
        ("secrets", "Take sk-ab", "Take "),
        ("secrets", "Take sk-ab now", "Take sk-ab now"),
    ],
)
def test_only_what_could_still_match_is_held_back(name, piece, passed):
    assert Redactor(PATTERNS[name]).feed(piece) == passed


def test_json_is_redacted_in_its_keys_texts_and_numbers():
    value = {"4111111111111111": [4111111111111111, "a 4111111111111111", 12, 1.5, True, None]}
    assert PATTERNS["cards"].redact(value) == {CARD: [CARD, f"a {CARD}", 12, 1.5, True, None]}
