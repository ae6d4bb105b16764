import asyncio
import os
import pwd
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from gql_server.storage.db import cluster
from gql_server.storage.db.embedded import host_database, hosted_url
from gql_server.storage.db.migrate import migrate
from gql_server.testing.postgres import sql
from gql_server.testing.waiting import eventually
from tests.support.conversation import Conversation, reply_to, run_when, send


@pytest.fixture
def open_dir():
    """A directory that other accounts can enter."""
    with tempfile.TemporaryDirectory(dir="/tmp") as directory:
        Path(directory).chmod(0o777)
        yield Path(directory)


def postmaster(data_dir):
    return psutil.Process(int((data_dir / "postgres/postmaster.pid").read_text().split()[0]))


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


async def test_data_outlives_stops_and_kills_and_postgres_ends_with_the_server(spawn, tmp_path):
    # Under pytest's private directory, with spaces and quotes, and too long for a socket's path.
    data_dir = tmp_path / f"""it's my "data" $HOME {"x" * 100}"""
    server = await spawn("serve", "--data-dir", data_dir)
    session_id, run_id = await send(server, "one")
    await run_when(server, run_id, "COMPLETED")

    postgres = postmaster(data_dir)
    assert await server.stop() == 0
    assert has_ended(postgres)

    await server.start()
    postgres = postmaster(data_dir)
    socket_dir = (data_dir / "socket").readlink()
    await server.kill()
    await eventually(lambda: has_ended(postgres) and not socket_dir.exists())

    await server.start()
    assert await Conversation(server, session_id).contents() == ["one", "Reply to: one"]
    assert await server.stop() == 0


async def test_other_commands_share_a_running_servers_database(spawn, cli, tmp_path):
    data_dir = tmp_path / "data"
    before = await cli("keys", "create", "--data-dir", data_dir, "--tenant", "default", "--role", "admin")
    server = await spawn("serve", "--data-dir", data_dir, "--require-auth", "--no-worker")
    meanwhile, second, _ = await asyncio.gather(
        cli("keys", "create", "--data-dir", data_dir, "--tenant", "default", "--role", "admin"),
        cli("serve", "--data-dir", data_dir, "--port", 0),
        spawn("worker", "--data-dir", data_dir),
    )
    for made in (before, meanwhile):
        assert "hello" in await reply_to(server.client(made.stdout.strip()), "hello")
    assert second.returncode == 1
    assert second.stderr == f"Error: Another gql-server is using {data_dir}. Stop it, or choose another --data-dir.\n"
    assert await server.stop() == 0


async def test_commands_that_start_together_take_turns(cli, tmp_path):
    results = await asyncio.gather(*(cli("migrate", "--data-dir", tmp_path / "data") for _ in range(2)))
    assert sorted(result.stdout.split()[0] for result in results) == ["Applied", "The"]


@pytest.mark.slow
async def test_postgres_is_private_and_comes_back_after_a_kill(tmp_path):
    with host_database(tmp_path) as url:
        assert (await sql(url, "SHOW listen_addresses"))[0][0] == ""
        assert (tmp_path / "socket").stat().st_mode & 0o777 == 0o700
        await sql(url, "CREATE TABLE kept AS SELECT lower('Ä')")
        killed = postmaster(tmp_path)
        killed.send_signal(signal.SIGKILL)

        async def read():
            result = (await asyncio.gather(sql(url, "TABLE kept"), return_exceptions=True))[0]
            return not isinstance(result, Exception) and postmaster(tmp_path) != killed and result

        assert (await eventually(read))[0][0] == "ä"


async def test_data_of_another_major_version_gets_one_line(cli, tmp_path):
    (tmp_path / "postgres").mkdir()
    (tmp_path / "postgres/PG_VERSION").write_text("12\n")
    result = await cli("serve", "--data-dir", tmp_path, "--port", 0)
    assert result.returncode == 1
    [line] = result.stderr.splitlines()
    assert "is from Postgres 12, but this machine has Postgres" in line


async def test_a_postgres_that_cannot_start_gets_one_line(cli, tmp_path, postgres):
    (tmp_path / "postgres").mkdir(0o700)
    (tmp_path / "postgres/PG_VERSION").write_text((postgres.cluster.directory / "PG_VERSION").read_text())
    (tmp_path / "postgres/postgresql.conf").write_text("shared_buffers = plenty\n")
    result = await cli("migrate", "--data-dir", tmp_path)
    [line] = result.stderr.splitlines()
    assert "Postgres did not start: configuration file" in line


# Gives up root only after its imports, because Python itself may lie in root's home.
AS_A_USER = """
import os, pathlib, sys
from gql_server.storage.db.embedded import host_database
if os.geteuid() == 0:
    os.setgroups([]), os.setgid(int(sys.argv[2])), os.setuid(int(sys.argv[2]))
with host_database(pathlib.Path(sys.argv[1])):
    sys.stdin.read()
"""


@pytest.mark.slow
async def test_without_root(open_dir, postgres):
    user = os.geteuid() or pwd.getpwnam("nobody").pw_uid
    command = [sys.executable, "-c", AS_A_USER, open_dir / "data", str(user)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, env={"PATH": postgres.bin_dir, "HOME": open_dir}) as host:
        assert await migrate(await eventually(lambda: hosted_url(open_dir / "data")))
        assert postmaster(open_dir / "data").uids().real == user
    assert host.returncode == 0


@pytest.mark.slow
@pytest.mark.timeout(600)
async def test_without_postgres_on_the_machine_conda_forges_is_fetched_once(open_dir, monkeypatch, capfd):
    monkeypatch.setattr(cluster, "PACKAGE_DIRS", ())
    monkeypatch.setenv("PATH", str(open_dir))
    monkeypatch.setenv("GQL_CACHE_DIR", str(open_dir / "cache"))
    for is_first in (True, False):
        with host_database(open_dir / "data") as url:
            assert bool(await migrate(url)) == is_first
            [[version]] = await sql(url, "SHOW server_version")
        assert version.startswith(f"{cluster.FETCHED_MAJOR}.")
        assert ("Fetching postgresql" in capfd.readouterr().err) == is_first
