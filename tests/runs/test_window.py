from tests.support.conversation import Conversation
from tests.support.model import HttpError

TOO_LONG = HttpError(400, "This model's maximum context length is 100 tokens.", code="context_length_exceeded")


def small_window(request):
    return [TOO_LONG] if sum(len(text) for _, text in request.turns) > 400 else ["ok"]


async def fill(chat):
    await chat.append("SYSTEM", "house rules")
    for number in range(10):
        await chat.append("USER", f"question {number} ".ljust(100, "."))
        await chat.append("ASSISTANT", f"answer {number}")


def assert_newest_whole_turns(turns):
    assert turns[0] == ("system", "house rules")
    assert turns[1][0] == "user"
    assert turns[-2:] == [("assistant", "answer 9"), ("user", "last")]
    assert len(turns) < 10


async def test_a_stated_window_drops_the_oldest_turns(start_server, model):
    server = await start_server({"providers": {"lab": model.provider | {"context_tokens": 150}}})
    chat = await Conversation.start(server)
    await fill(chat)
    await chat.ask("last")
    [request] = model.requests
    assert_newest_whole_turns(request.turns)
    assert len(await chat.contents()) == 23


async def test_an_unstated_window_is_found_and_remembered(chat, model):
    model.script = small_window
    await fill(chat)
    assert (await chat.ask("last"))["attempt"] == 1
    assert_newest_whole_turns(model.requests[-1].turns)
    model.requests.clear()
    await chat.ask("again")
    assert len(model.requests) == 1


async def test_a_message_larger_than_the_window_fails_alone(chat, model):
    model.script = small_window
    assert (await chat.ask("x" * 5000, "FAILED"))["error"]["code"] == "CONTEXT_OVERFLOW"
    await chat.ask("short")
    assert model.requests[-1].turns == [("user", "short")]


async def test_a_long_transcript_is_read_whole(chat, model):
    for number in range(130):
        await chat.append("USER", str(number))
    await chat.ask("130")
    assert [text for _, text in model.requests[0].turns] == [str(number) for number in range(131)]


async def test_the_opening_system_message_stays_at_every_length(start_server, model):
    server = await start_server({"providers": {"lab": model.provider | {"context_tokens": 200}}})
    chat = await Conversation.start(server)
    await chat.append("SYSTEM", rules := "house rules ".ljust(300, "."))
    for number in range(10):
        await chat.ask(f"question {number}")
        assert [text for role, text in model.requests[-1].turns if role == "system"] == [rules]
