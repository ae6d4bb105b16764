"""What is stored to recognise a repeated request says nothing of what a guard has removed from it."""

import pytest

from tests.guards.house import CARD
from tests.support.conversation import attempt, mutate

ID = "0198c0de-0000-7000-8000-000000000001"
OTHER_CARD = "5555 5555 5555 4444"
LONG = "Long. " * 1000


async def request_for(shop, name, *guards):
    """Gives a function that makes the request with a text, always under the same id."""
    chat = await shop.chat(*guards)
    message = await chat.append("USER", "Hello")

    def input_with(text):
        return {
            "enqueueMessage": {"sessionId": chat.id, "content": text, "modelContext": {"page": text[-30:]}},
            "appendMessage": {
                "sessionId": chat.id,
                "role": "USER",
                "parts": [{"text": text[:-9]}],
                "content": text[-9:],
            },
            "createSession": {"agentIds": [shop.agent], "title": text[-30:], "goal": text},
            "forkSession": {"messageId": message, "title": text},
        }[name]

    return lambda text: attempt(shop.ada, name, id=ID, **input_with(text))


async def is_taken_for_the_first(request, text):
    outcome = await request(text)
    assert isinstance(outcome, dict) or outcome == "CONFLICT"
    return outcome != "CONFLICT"


@pytest.mark.parametrize("name", ["enqueueMessage", "appendMessage", "createSession", "forkSession"])
async def test_the_hash_fits_any_card_number_and_no_other_text(shop, name):
    request = await request_for(shop, name, "cards")
    assert isinstance(await request(f"Pay by {CARD}"), dict)
    verdicts = await shop.verdicts()
    await mutate(shop.admin, "updateAgent", id=shop.agent, guards=[])
    assert await is_taken_for_the_first(request, f"Pay by {CARD}")
    assert await is_taken_for_the_first(request, f"Pay by {OTHER_CARD}")
    assert not await is_taken_for_the_first(request, f"Forget {CARD}")
    assert await shop.verdicts() == verdicts


@pytest.mark.parametrize(
    ("guard", "first", "guess"),
    [("words", "It is Project Kite", "It is Project Hawk"), ("cards", LONG + CARD, LONG + OTHER_CARD)],
    ids=["by a function", "a long one"],
)
async def test_other_rewritten_texts_are_left_out_of_the_hash(shop, guard, first, guess):
    request = await request_for(shop, "enqueueMessage", guard)
    run = (await request(first))["run"]["id"]
    assert [(await request(text))["run"]["id"] for text in (first, guess)] == [run, run]


async def test_without_a_rewrite_the_whole_text_counts(shop):
    request = await request_for(shop, "enqueueMessage", "secrets")
    assert isinstance(await request(CARD), dict)
    assert await is_taken_for_the_first(request, CARD)
    assert not await is_taken_for_the_first(request, OTHER_CARD)
