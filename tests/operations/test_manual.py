"""Holds docs/configuration.md and docs/operations.md to the product."""

import json
import os
import re
import shlex
import subprocess
import tempfile
from pathlib import Path

import pytest

from gql_server.base import config
from gql_server.base.config_file import load_config
from gql_server.server.cli import main
from tests.support.conversation import Conversation, reply_to, run_when, send
from tests.support.receiver import SECRET, Receiver

DOCS = Path(__file__).parents[2] / "docs"
CONFIGURATION = (DOCS / "configuration.md").read_text()
OPERATIONS = (DOCS / "operations.md").read_text()
TABLES = {
    "providers.NAME": config.ProviderSection.__subclasses__(),
    "tool_servers.NAME": [config.ToolServer],
    "guards.NAME": [config.GuardSection],
    "scripts.NAME": [config.Script],
    "webhooks.NAME": [config.Webhook],
    "prices.MODEL": [config.Price],
    "files": [config.Files],
    "tenants": [config.Tenants],
    "knowledge": [config.Knowledge],
    "uploads": [config.Uploads],
    "runs": [config.Runs],
    "experiments": [config.Experiments],
    "retention": [config.Retention],
    "federation": [config.Federation],
    "database": [config.Pool],
}
ELSEWHERE = {config.Auth: "security.md", config.Jwt: "security.md", config.Limits: "limits.md"}


def test_every_command_and_flag_is_listed():
    assert set(re.findall(r"`gql-server (\w+)`", CONFIGURATION)) == set(main.commands)
    flags = {
        flag for name in ("serve", "worker", "migrate") for param in main.commands[name].params for flag in param.opts
    }
    assert set(re.findall(r"^\| `(--\S+)`", CONFIGURATION, re.MULTILINE)) == flags


def test_every_table_is_listed():
    assert set(re.findall(r"`\[(\w+)", CONFIGURATION)) == set(config.Config.model_fields)


@pytest.mark.parametrize("table", TABLES)
def test_every_key_is_listed_with_its_default(table):
    section = CONFIGURATION.split(f"### `[{table}]`\n")[1].split("\n### ")[0]
    rows = dict(re.findall(r"^\| `(\w+)` \|(.*?)\|", section, re.MULTILINE))
    fields = {name: field for model in TABLES[table] for name, field in model.model_fields.items()}
    assert rows.keys() == fields.keys()
    for name, field in fields.items():
        if isinstance(field.default, int | float):
            assert rows[name].strip() == f"`{json.dumps(field.default)}`"


@pytest.mark.parametrize(("model", "page"), ELSEWHERE.items())
def test_the_other_keys_are_where_the_page_says(model, page):
    assert set(model.model_fields) - set(re.findall(r"\w+", (DOCS / page).read_text())) == set()


@pytest.mark.parametrize("example", re.findall(r"```toml\n(.*?)```", CONFIGURATION, re.DOTALL))
def test_the_examples_load(example, tmp_path):
    (tmp_path / "example.toml").write_text(example)
    assert load_config(tmp_path / "example.toml").providers


@pytest.mark.parametrize("line", re.findall(r"^gql-server (.*)", OPERATIONS, re.MULTILINE))
def test_the_command_lines_parse(line):
    command, arguments = main, shlex.split(line)
    while hasattr(command, "commands"):
        command = command.commands[arguments.pop(0)]
    assert command.make_context("gql-server", arguments).args == []


async def test_every_metric_is_listed(start_server, stack, monkeypatch):
    monkeypatch.setenv("TEST_WEBHOOK_SECRET", SECRET)
    receiver = await stack.enter_async_context(Receiver())
    server = await start_server({"webhooks": {"app": receiver.webhook("app", "run.failed")}})
    served = re.findall(r"^# TYPE (gql_\w+)(?<!_created) ", (await server.http.get("/metrics")).text, re.MULTILINE)
    assert set(served) == set(re.findall(r"`(gql_\w+)`", OPERATIONS)) - {"gql_server"}  # the package


async def test_backing_up_and_restoring(spawn, postgres):
    def run(program, data_dir):
        command = re.search(rf"^{program} .*", OPERATIONS, re.MULTILINE)[0]
        env = {"DATA_DIR": data_dir, "PATH": f"{postgres.bin_dir}:{os.defpath}"}
        subprocess.run(command, shell=True, check=True, cwd=directory, env=env)

    # Short, as a socket's path must be.
    with tempfile.TemporaryDirectory(dir="/tmp") as directory:
        old = await spawn("serve", "--data-dir", f"{directory}/old")
        session_id, run_id = await send(old, "before")
        await run_when(old, run_id, "COMPLETED")
        run("pg_dump", f"{directory}/old")
        await old.stop()

        restoring = await spawn("serve", "--no-worker", "--data-dir", f"{directory}/new")
        run("pg_restore", f"{directory}/new")
        await restoring.stop()
        new = await spawn("serve", "--data-dir", f"{directory}/new")
        await reply_to(new, "after", sessionId=session_id)
        assert await Conversation(new, session_id).contents() == [
            "before",
            "Reply to: before",
            "after",
            "Reply to: after",
        ]
        await new.stop()
