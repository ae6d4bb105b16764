import json
import sys
from contextlib import aclosing
from pathlib import Path

import pytest

from gql_server.engine.providers.interface import (
    Answer,
    Ask,
    CommandFinished,
    CommandOutput,
    CommandStarted,
    Reasoning,
    Text,
    ToolFinished,
    ToolStarted,
    Truncated,
    Usage,
)
from tests.providers.streams import collect, failure_of, is_alive, only, part, request, said, text_of


@pytest.fixture
async def ask(load, coder, tmp_path):
    provider = await load(coder | {"pass_env": ["CODER_KEY"]}, files={"roots": [str(tmp_path)]})
    return lambda *history, **fields: provider.stream(
        request(*history, **{"accessible_paths": [str(tmp_path)]} | fields)
    )


def commands(events):
    return [
        (
            started.command,
            "".join(event.text for event in only(events, CommandOutput) if event.call_id == started.call_id),
            *(event.exit_code for event in only(events, CommandFinished) if event.call_id == started.call_id),
        )
        for started in only(events, CommandStarted)
    ]


async def test_starts_in_the_directory_with_the_transcript_and_only_the_named_keys(ask, tmp_path, monkeypatch):
    monkeypatch.setenv("CODER_KEY", "yes")
    monkeypatch.setenv("DATABASE_URL", "no")
    about = json.loads(
        text_of(await collect(ask("hi", said("ASSISTANT", "Hello"), "describe", instructions="Be brief.")))
    )
    assert (about["cwd"], about["model"]) == (str(tmp_path), "small")
    assert about["prompt"] == [
        "<instructions>\nBe brief.\n</instructions>",
        "<earlier_conversation>\n<user>\nhi\n</user>\n<assistant>\nHello\n</assistant>\n</earlier_conversation>",
        "describe",
    ]
    assert {"CODER_KEY", "DATABASE_URL"} & set(about["variables"]) == {"CODER_KEY"}


async def test_without_paths_it_gets_a_scratch_directory(ask, tmp_path):
    about = json.loads(text_of(await collect(ask("describe", accessible_paths=[]))))
    assert not Path(about["cwd"]).exists()
    assert (await failure_of(ask("describe", accessible_paths=[str(tmp_path.parent)]))).code == "MISCONFIGURED"


async def test_calls_and_each_way_to_report_a_command(ask):
    events = await collect(ask("work"))
    assert only(events, Reasoning, ToolStarted, ToolFinished, Text, Usage) == [
        Reasoning("Hm."),
        ToolStarted("read", "Read a.py", {"path": "a.py"}),
        ToolFinished("read", "x = 1"),
        Text("Saw 'err\\n' and 3."),
        Usage(9, 3),
    ]
    assert commands(events) == [
        ("make 'a b'", "one\ntwo\n", 2),
        ("ls", "a.py\n", 0),
        ("echo out; echo err >&2; exit 3", "out\nerr\n", 3),
    ]


async def test_a_terminal_starts_only_in_an_accessible_path(ask):
    events = await collect(ask("leave"))
    assert (text_of(events), commands(events)) == ("Refused.", [])


@pytest.mark.parametrize(
    ("answer", "option"),
    [
        (("RESOLVED", True, None, None), "allow_once"),
        (("RESOLVED", True, "allow_always", None), "allow_always"),
        (("RESOLVED", False, "allow_always", None), "reject_once"),
        (("RESOLVED", True, None, {"command": "make test"}), "reject_once"),
        (("EXPIRED", None, None, None), "reject_once"),
    ],
)
async def test_permission(ask, answer, option):
    events = []
    async for event in ask("deploy"):
        events.append(event)
        if isinstance(event, Ask):
            assert (event.kind, event.call_id, event.request["arguments"]) == (
                "APPROVAL",
                "d",
                {"command": "make deploy"},
            )
            event.reply.set_result(Answer(event.key, *answer))
    assert text_of(events) == option
    assert commands(events) == ([] if option == "reject_once" else [("make deploy", "deployed", 0)])


async def test_closing_the_stream_ends_the_whole_tree(ask, tmp_path):
    async with aclosing(ask("spread")) as stream:
        while await anext(stream) != Text("Spread."):
            pass
        pids = (tmp_path / "pids").read_text().split()
        assert list(map(is_alive, pids)) == [True] * 4
    assert list(map(is_alive, pids)) == [False] * 4


@pytest.mark.parametrize(
    ("text", "code", "cause"), [("crash", "AGENT_ERROR", "exit code 7"), ("login", "PROVIDER_AUTH", "pass_env")]
)
async def test_failures(ask, text, code, cause):
    failure = await failure_of(ask(text))
    assert (failure.code, failure.transient) == (code, False)
    assert cause in failure.message


async def test_a_program_that_is_missing_or_no_agent(load):
    missing = await load({"kind": "acp", "command": ["./no-such-agent"]})
    assert "'no-such-agent' was not found" in (await failure_of(missing.stream(request("hi")))).message
    other = await load({"kind": "acp", "command": ["sh", "-c", "echo usage; exit 2"]})
    assert "exit code 2" in (await failure_of(other.stream(request("hi")))).message


async def test_a_retry_is_told_what_was_finished(ask):
    finished = said("ASSISTANT", part("COMMAND", name="make", exit_code=0, status="SUCCEEDED"))
    earlier, last = json.loads(text_of(await collect(ask("work", finished))))["prompt"]
    assert "<user>\nwork\n</user>\n<assistant>\n[Ran `make`: exit code 0]\n" in earlier
    assert last.startswith("Continue your last reply")


async def test_gemini_clis_model_usage_token_limit_and_rate_limit(load):
    gemini = await load({"kind": "acp", "command": [sys.executable, str(Path(__file__).parent / "agents/gemini.py")]})
    assert only(await collect(gemini.stream(request("hi"))), Text, Usage, Truncated) == [
        Text("small"),
        Usage(7, 2),
        Truncated(),
    ]
    failure = await failure_of(gemini.stream(request("busy")))
    assert (failure.code, failure.transient) == ("RATE_LIMITED", True)
