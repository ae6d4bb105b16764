import asyncio
import json
import re
import signal
import socket
import subprocess

import click
import pytest
from click.testing import CliRunner

from gql_server.server.cli import main
from gql_server.server.commands.database import database_options
from gql_server.testing.model import Gate
from gql_server.testing.postgres import sql
from gql_server.testing.waiting import eventually
from tests.support.conversation import Conversation, run_when, send
from tests.support.processes import environment


def options_of(command):
    if isinstance(command, click.Group):
        return [option for child in command.commands.values() for option in options_of(child)]
    return [parameter for parameter in command.params if isinstance(parameter, click.Option)]


def test_every_flag_has_its_variable_and_help():
    for option in options_of(main):
        variables = [option.envvar] if isinstance(option.envvar, str) else option.envvar
        assert variables[0] == "GQL_" + max(option.opts, key=len)[2:].replace("-", "_").upper()
        assert option.help


@pytest.mark.parametrize(
    ("variables", "flags", "expected"),
    [
        ({"DATABASE_URL": "a"}, [], "a"),
        ({"DATABASE_URL": "a", "GQL_DATABASE_URL": "b"}, [], "b"),
        ({"GQL_DATA_DIR": "d"}, ["--database-url", "a"], "a"),
        ({"DATABASE_URL": "a"}, ["--data-dir", "d"], "None"),
        ({}, ["--database-url", "a", "--data-dir", "d"], "not both"),
        ({"DATABASE_URL": "a", "GQL_DATA_DIR": "d"}, [], "GQL_DATA_DIR or (GQL_)DATABASE_URL, not both"),
    ],
)
def test_a_flag_beats_a_variable(variables, flags, expected, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("os.environ", environment(variables))
    command = click.command()(database_options(lambda target: print(target.database_url)))
    assert CliRunner().invoke(command, flags).output.rstrip(".\n").endswith(expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["serve", "--port", "{taken}"], "Port {taken} is already in use"),
        (["serve", "--port", "0", "--model", "nobody:x"], "--model: 'nobody' is no provider"),
        (["worker", "--listen-url", "postgresql:///x?host={tmp}"], "Cannot connect to Postgres"),
        (["worker", "--data-dir", "{tmp}"], "No server is running on {tmp}"),
        (["migrate", "--database-url", "mysql://ada:hunter2@localhost/db"], "Cannot connect to Postgres"),
        (["migrate", "--database-url", "postgresql://ada:hunter2@/x?host={tmp}"], "Cannot connect to Postgres"),
    ],
)
async def test_a_failed_start_is_one_line(cli, database_url, tmp_path, arguments, message):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        values = {"taken": taken.getsockname()[1], "tmp": tmp_path}
        result = await cli(*(argument.format(**values) for argument in arguments), env={"DATABASE_URL": database_url})
    assert result.returncode == 1
    [line] = result.stderr.splitlines()
    assert message.format(**values) in line
    assert "hunter2" not in line


async def test_the_configuration_in_the_current_directory_is_read(cli, tmp_path):
    (tmp_path / "gql-server.toml").write_text("[runs]\nattempts = 0\n")
    assert (await cli("serve")).stderr == "Error: gql-server.toml: runs.attempts: must be greater than 0.\n"


async def test_what_the_start_up_text_suggests_works(spawn):
    server = await spawn("serve", "--model", "echo")
    await eventually(lambda: "To attach a real model" in server.logs)
    send_command, read_command = re.findall(r"curl .*", server.logs)
    subprocess.run(send_command, shell=True, check=True, capture_output=True)

    def roles():
        answer = json.loads(subprocess.run(read_command, shell=True, capture_output=True).stdout)
        return [message["role"] for message in answer["data"]["messages"]["nodes"]]

    await eventually(lambda: sorted(roles()) == ["ASSISTANT", "USER"])


async def test_binding_beyond_loopback_requires_a_key(spawn):
    server = await spawn("serve", "--host", "0.0.0.0", "--metrics-port", 0)
    assert await server.error_code("{ agents { totalCount } }") == "UNAUTHENTICATED"
    port = (await eventually(lambda: re.search(r":(\d+)/metrics", server.logs)))[1]
    assert "gql-server keys create" in server.logs
    assert (await server.http.get("/metrics")).status_code == 401
    assert "gql_queue_depth 0" in (await server.http.get(f"http://127.0.0.1:{port}/metrics")).text


async def test_sigterm_lets_a_reply_finish_and_then_closes_sockets(spawn, model, database_url):
    model.reply("Almost", gate := Gate(), " done", last_gate := Gate())
    server = await spawn("serve", config={"runs": {"drain_seconds": 60}})
    session_id, run_id = await send(server, "first")
    await gate.reached()
    live = await server.subscribe(
        "subscription($id: ID!) { liveSession(id: $id) { lastMessage { content } } }", id=session_id
    )

    server.signal(signal.SIGTERM)

    async def is_draining():
        return (await server.http.get("/readyz")).status_code == 503

    await eventually(is_draining)
    assert (await server.http.get("/healthz")).status_code == 200
    _, later_run = await send(server, "second")
    gate.release()
    await live.until(lambda session: session["lastMessage"]["content"] == "Almost done")
    last_gate.release()
    assert await live.socket.close_code() == 1012
    assert await server.wait() == 0
    assert dict(await sql(database_url, "SELECT id::text, status FROM runs")) == {
        run_id: "COMPLETED",
        later_run: "QUEUED",
    }
    assert "ERROR" not in server.logs


async def test_a_worker_hands_its_run_back_when_the_grace_period_ends(spawn, start_server, model):
    model.reply("Never", gate := Gate())
    server = await start_server(worker=False)
    first = await spawn("worker")
    session_id, run_id = await send(server, "hello")
    await gate.reached()
    assert "gql_runs_active 1" in (await first.http.get("/metrics")).text
    code, _ = await asyncio.gather(first.stop(), start_server())
    assert code == 0
    await run_when(server, run_id, "COMPLETED")
    assert await Conversation(server, session_id).contents() == ["hello", "Reply to: hello"]


async def test_a_silent_peer_is_cut_in_a_way_that_clients_retry(start_server, monkeypatch):
    monkeypatch.setattr("gql_server.server.ops.http_server.PING_SECONDS", 1)
    server = await start_server()
    replies = await server.subscribe("subscription { agentMessage { cursor } }")
    replies.socket.connection.transport.pause_reading()
    await eventually(lambda: server.gateway.subscriptions == 0)
    replies.socket.connection.transport.resume_reading()
    assert await replies.socket.close_code() == 1006
