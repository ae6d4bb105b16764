"""What a model is shown once a conversation outgrows its window."""

import json
import re
from itertools import pairwise

import pytest

from gql_server.storage.db.database import Database
from gql_server.testing.model import Gate, HttpError, ToolCall, Usage
from gql_server.testing.postgres import sql
from tests.support.conversation import Conversation, create_agent, mutate, run_when

TOO_LONG = HttpError(400, "This model's maximum context length is 100 tokens.", code="context_length_exceeded")
LM_STUDIO = HttpError(400, "The number of tokens to keep from the initial prompt is greater than the context length")
UNEXPLAINED = HttpError(400, "Bad request")


def size(request):
    return sum(len(text.encode()) for _, text in request.turns)


def is_summary(request):
    return request.turns[-1][1].startswith("<label:conversation>")


def facts_in(request):
    return list(dict.fromkeys(re.findall(r"FACT-\w+", json.dumps(request.messages))))


def faithful(request):
    """As a summariser it keeps the facts that it is shown, and nothing else."""
    return [f"Facts: {' '.join(facts_in(request))}."] if is_summary(request) else ["ok"]


def with_window(limit, refusal):
    return lambda request: [refusal] if size(request) > limit else faithful(request)


def steps(model):
    return [request for request in model.requests if not is_summary(request)]


async def fill(chat, turns=10, length=300):
    """Returns the ids of the questions."""
    questions = []
    for number in range(turns):
        questions.append(await chat.append("USER", f"FACT-{number} ".ljust(length, ".")))
        await chat.append("ASSISTANT", f"answer {number}")
    return questions


async def summary_of(chat):
    return (await chat.client.data("query($id: ID!) { session(id: $id) { summary } }", id=chat.id))["session"][
        "summary"
    ]


async def omissions(chat, run):
    query = "query($id: ID!) { run(id: $id) { omissions { summarizedMessages droppedMessages shortenedResults } } }"
    found = (await chat.client.data(query, id=run["id"]))["run"]["omissions"]
    return found and tuple(found.values())


def facts(*numbers):
    return [f"FACT-{number}" for number in numbers]


@pytest.fixture
def start_small(start_server, model):
    """A server whose model takes about 2,600 bytes of prompt."""

    def start_small(tokens=1000, **runs):
        model.script = faithful
        return start_server({"providers": {"lab": model.provider | {"context_tokens": tokens}}, "runs": runs})

    return start_small


async def test_older_turns_are_summarised_and_system_messages_stay(start_small, model):
    chat = await Conversation.start(await start_small(), goal="Always refund.")
    await chat.append("SYSTEM", "house rules")
    await fill(chat)
    run = await chat.ask("last")
    [request] = steps(model)
    assert [text for role, text in request.turns if role == "system"] == ["house rules"]
    assert "Always refund." in request.turns[1][1] and request.turns[1][0] == "user"
    assert request.turns[-2:] == [("assistant", "answer 9"), ("user", "last")]
    assert facts_in(request) == facts(*range(10)) and size(request) < 1500
    assert await omissions(chat, run) == (18, 0, 0)
    assert await summary_of(chat) == f"Facts: {' '.join(facts(*range(9)))}."
    assert not any("house rules" in json.dumps(asked.body) for asked in model.requests if is_summary(asked))
    assert len(await chat.contents()) == 23

    model.requests.clear()
    await chat.ask("again")
    [again] = model.requests
    assert again.messages[: len(request.messages)] == request.messages


async def test_summaries_follow_branches_forks_edits_and_deletes(start_small, model):
    server = await start_small()
    chat = await Conversation.start(server)
    questions = await fill(chat)
    reply = (await chat.ask("last"))["messages"]["nodes"][-1]["id"]

    async def shown(conversation=chat):
        model.requests.clear()
        await conversation.ask("next")
        return facts_in(model.requests[-1])

    model.requests.clear()
    await run_when(server, (await mutate(server, "regenerateMessage", reply))["id"], "COMPLETED")
    assert [facts_in(request) for request in model.requests] == [facts(*range(10))]

    fork = Conversation(server, (await mutate(server, "forkSession", messageId=reply))["id"])
    assert await shown(fork) == facts(*range(10)) and len(model.requests) == 1

    await mutate(server, "rewindSession", questions[2])
    assert await summary_of(chat) is None
    assert await shown() == facts(0, 1, 2)
    await mutate(server, "selectMessage", reply)
    assert await shown() == facts(*range(10)) and len(model.requests) == 1

    await mutate(server, "updateMessage", id=questions[1], content="FACT-edited".ljust(300, "."))
    assert await shown() == facts(0, "edited", *range(2, 10))
    await mutate(server, "deleteMessage", questions[0])
    stored = await sql(server.settings.database_url, "SELECT text FROM summaries WHERE session_id = $1", chat.id)
    assert "FACT-0" not in str(stored)
    assert await shown() == facts("edited", *range(2, 10))
    assert await shown(fork) == facts(*range(10))


async def test_a_summary_of_text_that_was_edited_meanwhile_is_not_kept(start_small, model):
    server = await start_small()
    chat = await Conversation.start(server)
    questions = await fill(chat)
    model.reply(gate := Gate(), "Facts: FACT-0.")
    run = await chat.send("last")
    await gate.reached()
    await mutate(server, "updateMessage", id=questions[0], content="nothing")
    gate.release()
    await run_when(server, run, "COMPLETED")
    assert await summary_of(chat) is None


async def test_an_agent_without_summaries_drops_turns_on_record(start_small, model):
    server = await start_small()
    chat = await Conversation.start(server, agentIds=[await create_agent(server, "terse", summarizeHistory=False)])
    await fill(chat)
    assert await omissions(chat, await chat.ask("last")) == (0, 18, 0)
    assert await omissions(chat, await chat.ask("again")) == (0, 18, 0)
    first, second = model.requests
    assert facts_in(first) == facts(9) and "left out" in first.turns[0][1]
    assert second.messages[: len(first.messages)] == first.messages
    assert await summary_of(chat) is None


async def test_a_cheaper_model_summarises_and_a_failed_summary_is_made_up_for(start_small, model):
    chat = await Conversation.start(await start_small(summary_model="lab:cheap"))
    await fill(chat)
    model.script = lambda request: [HttpError(401)] if is_summary(request) else ["ok"]
    assert await omissions(chat, await chat.ask("last")) == (0, 18, 0)
    assert [request.body["model"] for request in model.requests] == ["cheap", "scripted", "scripted"]

    model.requests.clear()
    model.script = faithful
    await chat.ask("again")
    *summaries, step = model.requests
    assert {request.body["model"] for request in summaries} == {"cheap"}
    assert facts_in(step) == facts(*range(10))


async def test_a_passing_failure_of_the_summary_is_retried_and_drops_nothing(start_small, model):
    chat = await Conversation.start(await start_small())
    await fill(chat)
    model.reply(HttpError(503))
    assert (await chat.ask("last"))["attempt"] == 2
    assert [facts_in(request) for request in steps(model)] == [facts(*range(10))]


@pytest.mark.parametrize("refusal", [TOO_LONG, LM_STUDIO, UNEXPLAINED])
async def test_an_unstated_window_is_found_for_one_session_alone(server, model, refusal):
    chat, other = await Conversation.start(server), await Conversation.start(server)
    await fill(chat)
    await fill(other)
    model.script = with_window(2500, refusal)
    assert (await chat.ask("last"))["attempt"] == 1
    assert facts_in(model.requests[-1]) == facts(*range(10))
    model.requests.clear()
    await chat.ask("again")
    assert len(model.requests) == 1

    model.script = faithful
    assert await omissions(other, await other.ask("mine")) is None
    assert len(model.requests[-1].turns) == 21


async def test_an_error_that_is_not_about_length_shrinks_nothing(chat, model):
    await fill(chat)
    model.reply(HttpError(500, "Context size has been exceeded."))
    assert (await chat.ask("busy"))["attempt"] == 2
    assert [len(request.turns) for request in model.requests] == [21, 21]

    model.script = lambda request: faithful(request) if is_summary(request) else [UNEXPLAINED]
    assert (await chat.ask("refused", "FAILED"))["error"]["code"] == "PROVIDER_REJECTED"
    assert size(steps(model)[-1]) < 1500
    model.script = faithful
    assert await omissions(chat, await chat.ask("fine")) is None
    assert await summary_of(chat) is None


async def test_a_message_larger_than_the_window_fails_alone(chat, model):
    model.script = with_window(2000, TOO_LONG)
    assert (await chat.ask("x" * 5000 + " FACT-end", "FAILED"))["error"]["code"] == "CONTEXT_OVERFLOW"
    await chat.ask("short")
    assert facts_in(model.requests[-1]) == facts("end") and model.requests[-1].last_user_text == "short"


@pytest.mark.parametrize("at_once", [False, True])
async def test_tool_results_are_shortened_in_this_turn_and_the_next(start_server, model, tmp_path, at_once):
    (tmp_path / "big.txt").write_text("start " + "word " * 9600)
    server = await start_server({"files": {"roots": [str(tmp_path)]}})
    agent = await create_agent(server, "reader", tools=["read_file"])
    chat = await Conversation.start(server, agentIds=[agent], accessiblePaths=[str(tmp_path)])
    call = ToolCall("read_file", {"path": str(tmp_path / "big.txt")})
    for calls in [[call] * 12] if at_once else [[call]] * 12:
        model.reply(*calls)
    model.reply("THE ANSWER")
    run = await chat.ask("read")
    await chat.ask("and then?")
    assert all(size(request) < 128_000 * 3 for request in model.requests)
    assert not any(map(is_summary, model.requests))
    follow_up = model.requests[-1].turns
    assert follow_up[0] == ("user", "read") and follow_up[-2:] == [("assistant", "THE ANSWER"), ("user", "and then?")]
    results = [text for role, text in follow_up if role == "tool"]
    assert len(results) == 12 and all("start" in text for text in results) and "Shortened" in results[0]
    assert (await omissions(chat, run))[2] > 0
    assert len(run["messages"]["nodes"][-1]["parts"][0]["result"]) > 48_000


async def test_reported_usage_corrects_the_estimate(start_small, model):
    """At one byte a token, the first guess of three would overflow."""
    chat = await Conversation.start(await start_small(4000))
    model.script = lambda request: [*faithful(request), Usage(size(request), 1)]
    for number in range(8):
        await chat.ask(f"FACT-{number} ".ljust(800, "."))
    assert max(map(size, steps(model))) < 4000
    assert facts_in(model.requests[-1]) == facts(*range(8))


async def test_a_long_transcript_is_read_whole(chat, model):
    for number in range(130):
        await chat.append("USER", f"FACT-{number}")
    await chat.ask("FACT-130")
    assert facts_in(model.requests[0]) == facts(*range(131))


@pytest.mark.slow
async def test_a_backlog_of_several_pages_is_summarised_whole(start_small, model):
    chat = await Conversation.start(await start_small(400_000))
    await fill(chat, 10, 900_000)
    await chat.ask("last")
    assert facts_in(model.requests[-1]) == facts(*range(10))


@pytest.mark.parametrize("turns", [150, pytest.param(1000, marks=[pytest.mark.slow, pytest.mark.timeout(600)])])
async def test_an_endless_session_keeps_its_first_fact_at_a_flat_cost(start_small, model, monkeypatch, turns):
    server = await start_small(8000)
    chat = await Conversation.start(server)
    rows_read, fetch = [], Database.fetch

    async def counting(self, statement, *args):
        records = await fetch(self, statement, *args)
        if "is_last" in statement:
            rows_read.append(len(records))
        return records

    monkeypatch.setattr(Database, "fetch", counting)
    for first in range(0, turns, 50):
        for number in range(first, first + 50):
            run = await chat.send(("FACT-first " if number == 0 else f"turn {number} ").ljust(600, "."))
        await run_when(server, run, "COMPLETED")

    prompts = steps(model)
    assert len(prompts) == turns and facts_in(prompts[-1]) == facts("first")
    assert max(map(size, model.requests)) < 8000 * 3
    assert len(rows_read) == turns and max(rows_read) < 80
    assert len(model.requests) < turns * 1.1
    extends = [later.messages[: len(earlier.messages)] == earlier.messages for earlier, later in pairwise(prompts[50:])]
    assert sum(extends) / len(extends) > 0.9
