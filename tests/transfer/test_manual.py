"""Runs the examples of docs/import-export.md, and holds its table of keys to the format."""

import re
from pathlib import Path

import pytest

from gql_server.conversations.transfer import records
from tests.support.conversation import Conversation
from tests.support.processes import COMMAND, environment
from tests.support.transfer import jsonl, parse_lines, upload

PAGE = (Path(__file__).parents[2] / "docs/import-export.md").read_text()


def examples(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


async def test_the_examples_work(server, cli, database_url, tmp_path):
    chats, own = examples("jsonl")
    (tmp_path / "chats.jsonl").write_text(chats)
    script = "".join(examples("sh")).replace("http://127.0.0.1:8000", server.url)
    assert set(re.findall(r"http://[^/]+", script)) == {server.url}
    env = {"GQL_DATABASE_URL": database_url, "PATH": f"{COMMAND.parent}:{environment()['PATH']}", "no_proxy": "*"}
    result = await cli("-euo", "pipefail", "-c", script, command="bash", env=env)
    assert result.returncode == 0, result.stderr
    assert result.stdout == "Conversations: 2 imported, 0 already there, 0 left out. Messages: 4 imported.\n" * 2

    def read(name):
        return parse_lines((tmp_path / name).read_bytes())

    assert [len(line["messages"]) for line in read("training.jsonl")] == [2, 4]
    assert read("bob.jsonl") == read("training.jsonl")
    assert (read("backup.jsonl")[0]["title"], read("backup.jsonl")[0]["owner"]) == ("Greeting", "ada")
    assert read("report.jsonl")[-1]["bytes"] == len(chats)
    assert (await upload(server, own.encode())).counts == (1, 0, 0)
    assert await Conversation(server, parse_lines(own)[0]["id"]).contents() == ["Hi"]


async def test_the_command_fails_when_it_leaves_something_out(cli, database_url):
    lines = jsonl({"messages": [{"role": "user", "content": "Hi", "[red]": 1}]}, b"{").decode()
    result = await cli("import", "-", "--database-url", database_url, input=lines)
    assert result.returncode == 1
    assert "warning: line 1: A message's '[red]' was not kept.\nerror: line 2: The line is not JSON" in result.stderr
    assert "1 imported, 0 already there, 1 left out" in result.stdout


@pytest.mark.parametrize("name", ["session", "run", "message", "part", "interrupt", "end", "agent", "team"])
def test_the_keys_are_as_documented(name):
    [row] = re.findall(rf"^\| {name} \| (.*) \|$", PAGE, re.MULTILINE)
    fields = getattr(records, f"{name.title()}Record").model_fields.values()
    keys = [f"**`{field.alias}`**" if field.is_required() else f"`{field.alias}`" for field in fields]
    assert row.split(", ") == [key for key in keys if key != "`type`"]
