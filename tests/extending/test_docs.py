"""Runs the example of docs/extending.md, and holds its tables to the code."""

import json
import re
import runpy
import shlex
from dataclasses import fields
from pathlib import Path

import graphql

from gql_server import extending
from gql_server.catalog.agents.rows import Agent
from gql_server.conversations.sessions.rows import Message, Session
from gql_server.server.api.extended_schema import SchemaAdditions
from gql_server.server.api.schema import schema
from tests.support.callers import new_key

PAGE = (Path(__file__).parents[2] / "docs/extending.md").read_text()
BLOCKS = dict(re.findall(r"```(\w+)\n(.*?)```", PAGE, re.DOTALL))


async def test_the_example(serve_app, users, database_url, tmp_path, monkeypatch):
    monkeypatch.setenv("DATABASE_URL", database_url)
    (tmp_path / "shop.py").write_text(BLOCKS["python"])
    server = await serve_app(runpy.run_path(str(tmp_path / "shop.py"))["app"])
    ada, bob = await users(server, "ada", "bob")
    admin = server.client((await new_key(server))[1])

    response = await ada.execute(BLOCKS["graphql"])
    assert response["data"] == json.loads(BLOCKS["json"])
    assert response["extensions"]["seconds"] > 0
    refusal = await bob.error(BLOCKS["graphql"])
    assert (refusal["message"], refusal["extensions"]) == ("This needs a paid plan.", {"code": "FORBIDDEN"})
    assert await ada.error_code("mutation { askAboutOrder(number: 8) { __typename } }") == "NOT_FOUND"

    latest = "{ latestSession { plan messages(first: 1) { nodes { wordCount } } } }"
    assert await ada.data(latest) == {"latestSession": {"plan": "pro", "messages": {"nodes": [{"wordCount": 6}]}}}
    assert await bob.data(latest) == {"latestSession": None}
    # No selected field names `owner`, which `plan` reads.
    assert await ada.data("{ sessions { nodes { plan } } }") == {"sessions": {"nodes": [{"plan": "pro"}]}}

    agents = "{ agents { nodes { handle dashboardUrl } } }"
    [agent] = (await admin.data(agents))["agents"]["nodes"]
    assert agent["dashboardUrl"].endswith(agent["handle"])
    assert await ada.error_code(agents) == "FORBIDDEN"
    countdown = await bob.subscribe("subscription { countdown(start: 3) }")
    assert await countdown.until(lambda number: number == 1) == [3, 2, 1]
    assert (await countdown.frame())["type"] == "complete"


async def test_the_command_prints_the_whole_schema(cli, tmp_path):
    (tmp_path / "shop.py").write_text(BLOCKS["python"] + 'print("Starting")')
    printed = await cli(*shlex.split(BLOCKS["sh"].partition(">")[0])[1:])
    extended = graphql.build_schema(printed.stdout)
    assert graphql.validate(extended, graphql.parse(BLOCKS["graphql"])) == []
    assert graphql.find_breaking_changes(graphql.build_schema(schema.as_str()), extended) == []
    refused = await cli("schema", "shops:app")
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "No module named 'shops'" in refused.stderr
    assert "Traceback" not in refused.stderr


def test_the_tables_name_what_there_is():
    named = set(re.findall(r"`(\w+)", PAGE))
    assert {*extending.__all__, *SchemaAdditions.__annotations__} <= named
    for row in (Session, Message, Agent):
        listed = re.search(rf"^\| `{row.__name__}` \|(.*)", PAGE, re.MULTILINE)[1]
        assert set(re.findall(r"`(\w+)`", listed)) <= {field.name for field in fields(row)}
