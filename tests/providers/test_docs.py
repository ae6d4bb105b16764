"""The examples of docs/providers.md and docs/tools.md. A block's first line names the file that it belongs to."""

import os
import re
import runpy
import sys
from pathlib import Path

import pytest

from gql_server.testing.model import ToolCall
from tests.support.clients import Client
from tests.support.conversation import Conversation, create_agent, parts_of


@pytest.fixture
async def example(tmp_path, monkeypatch, database_url, model, serve, closing):
    """The documented host app, with every documented section in its configuration."""
    for page in ("providers.md", "tools.md"):
        text = (Path(__file__).parents[2] / "docs" / page).read_text()
        for name, code in re.findall(r"```\w+\n# (\S+)\n(.*?)```", text, re.DOTALL):
            with (tmp_path / name).open("a") as file:
                file.write(code.replace("http://127.0.0.1:8080/v1", model.base_url))
    (tmp_path / "projects").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    for name, value in {"DATABASE_URL": database_url, "LAB_KEY": "key", "WIKI_TOKEN": "token"}.items():
        monkeypatch.setenv(name, value)
    client = Client(await serve(runpy.run_path("host.py")["app"]) + "/agents")
    closing.push_async_callback(client.close)
    return client


async def test_python_agents(example):
    assert parts_of(await (await Conversation.with_model(example, "shout")).ask("hi")) == ["HI"]
    assert parts_of(await (await Conversation.with_model(example, "weather")).ask("Oslo")) == [
        ("reasoning", "I need the forecast."),
        ("get_forecast", {"city": "Oslo"}, "SUCCEEDED", {"sky": "clear"}),
        "Clear skies in Oslo",
    ]


async def test_tools_and_scripts(example, model, tmp_path):
    made = await example.data('mutation { it: createKnowledgeBase(input: {name: "Help"}) { knowledgeBase { id } } }')
    document = {
        "knowledgeBaseId": made["it"]["knowledgeBase"]["id"],
        "title": "Refunds",
        "text": "Refunds take a week.",
        "source": "faq",
    }
    await example.data("mutation($i: CreateDocumentInput!) { createDocument(input: $i) { __typename } }", i=document)
    chat = await Conversation.with_model(
        example,
        "lab:qwen3",
        [tmp_path / "projects"],
        tools=["tickets", "list_files", "read_file"],
        knowledgeBaseIds=[document["knowledgeBaseId"]],
        setupScripts=["prepare"],
        cleanupScripts=["tidy"],
    )
    model.reply(
        ToolCall("close_ticket", {"number": 7}),
        ToolCall("list_files"),
        ToolCall("read_file", {"path": "../gql-server.toml"}),
        ToolCall("search_knowledge", {"query": "refund"}),
    )
    model.reply("Done.")
    prepare, closed, listed, read, searched, reply, tidy = parts_of(await chat.ask("Close 7."))
    assert (prepare, reply, tidy) == (("prepare", "ready\n", 0), "Done.", ("tidy", "", 0))
    assert (closed[2:], listed[2:], read[2]) == (
        ("SUCCEEDED", "Ticket 7 is closed."),
        ("SUCCEEDED", "build/"),
        "FAILED",
    )
    assert [(hit["text"], hit["source"]) for hit in searched[3]] == [("Refunds take a week.", "faq")]
    assert [role for role, _ in model.requests[1].turns] == ["user", "assistant", *["tool"] * 4]
    assert (model.requests[0].body["model"], model.requests[0].headers["authorization"]) == ("qwen3", "Bearer key")


async def test_a_function_as_a_tool(example, model):
    agent = await create_agent(example, "clerk", model="lab:qwen3", tools=["list_orders"])
    chat = await Conversation.start(example, agentIds=[agent], owner="ada")
    model.reply(ToolCall("list_orders", {"limit": 1}))
    await chat.ask("What did I order last?")
    assert model.requests[-1].turns[-1] == ("tool", '["teapot"]')
