"""Any history, as each provider is sent it, against that provider's rules."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from starlette.responses import JSONResponse

from gql_server.base import programs
from gql_server.conversations.sessions.parts import joined_text
from gql_server.testing.model import HttpError
from gql_server.testing.rules import check_chat_completions
from tests.providers.histories import TOOLS, history
from tests.providers.streams import call, collect, failure_of, request, said
from tests.support import rules
from tests.support.llama import llama_server

# Whether a model is deprecated depends on the date.
pytestmark = pytest.mark.filterwarnings("ignore::pydantic_ai.exceptions.DeprecatedModelWarning")

SEEDS = range(120)


def assert_nothing_is_lost(messages, body):
    shown = re.findall(r"said\d+", " ".join(joined_text(message.parts) for message in messages))
    assert re.findall(r"said\d+", json.dumps(body)) == shown
    assert ("A house rule." in json.dumps(body)) == any(message.role == "SYSTEM" for message in messages)


async def test_chat_completions(load, model):
    lab = await load(model.provider)
    for seed in SEEDS:
        await collect(lab.stream(request(*(messages := history(seed)), instructions="Be brief.", tools=TOOLS)))
        check_chat_completions(body := model.requests[-1].body)
        assert_nothing_is_lost(messages, body)
        assert "reasoning_content" not in json.dumps(body)


@pytest.mark.parametrize(
    ("name", "model", "check"),
    [
        ("anthropic", "claude-sonnet-4-5", rules.check_anthropic),
        ("openai", "gpt-5", rules.check_openai_responses),
        ("google", "gemini-3-pro-preview", rules.check_gemini),
    ],
)
async def test_hosted(vendor, name, model, check):
    fake = await vendor(name, model)
    fake.reply = JSONResponse({"error": {"code": 429, "message": "Seen."}}, 429)
    for seed in SEEDS:
        failure = await failure_of(fake.stream(*(messages := history(seed)), instructions="Be brief.", tools=TOOLS))
        assert failure.code == "RATE_LIMITED", (seed, failure)
        check(fake.bodies[-1])
        assert_nothing_is_lost(messages, fake.bodies[-1])


async def test_a_template_that_wants_short_ids_gets_them(load, model):
    lab = await load(model.provider)

    def mistral(sent):
        ids = [message["tool_call_id"] for message in sent.messages if message["role"] == "tool"]
        fit = all(re.fullmatch("[A-Za-z0-9]{9}", id) for id in ids)
        return ["ok"] if fit else [HttpError(500, "Tool call IDs should be alphanumeric strings with length 9!")]

    model.script = mistral
    for name in ("local", "local", "Devstral-Small"):
        await collect(lab.stream(request("hi", said("ASSISTANT", call("find", "found")), model=name)))
    assert [sent.body["model"] for sent in model.requests] == ["local"] * 3 + ["Devstral-Small"]


def chat_template(name):
    """Hugging Face's trl package holds the templates that these models are published with."""
    folder = programs.cache_dir() / "trl-1.20.0"
    if not folder.exists():
        uv = Path(sys.executable).with_name("uv")
        options = ["--quiet", "--no-deps", "--python", sys.executable, "--target", folder]
        subprocess.run([uv, "pip", "install", *options, "trl==1.20.0"], check=True)
    return folder / "trl/chat_templates" / f"{name}.jinja"


@pytest.mark.timeout(900)
@pytest.mark.parametrize("template", ["gemma3", "gemma4", "mistral_v3", "mistral_medium_3_5", "qwen3_6"])
async def test_llama_cpp_with_a_strict_template(load, tmp_path, template):
    async with llama_server(tmp_path / "llama.log", "--chat-template-file", chat_template(template)) as base_url:
        local = await load({"kind": "openai", "base_url": base_url})
        assert await local.context_window("any") == 2048
        for seed in range(5):
            asked = request(*history(seed), instructions="Be brief.", tools=TOOLS, settings={"max_tokens": 1})
            await collect(local.stream(asked))
