"""A copy of examples/support, started as docs/support-example.md says, on real processes."""

import asyncio
import json
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from gql_server.testing.waiting import eventually
from tests.support.processes import Process, environment, run_command

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/support-example.md").read_text()


class Example:
    def __init__(self, directory, env):
        self.directory = directory
        self.env = env
        self.server = None

    async def shell(self, script):
        done = await run_command("-ec", script, command="sh", cwd=self.directory, env=self.env, timeout=400)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def commands(self, beginning):
        """The manual's block of commands that begins so."""
        return re.search(rf"```sh\n({re.escape(beginning)}.*?)```", PAGE, re.DOTALL)[1]

    async def admin(self, command, **placeholders):
        """Runs a line of the manual, and returns what it printed."""
        line = f"python admin.py {command}"
        assert line in PAGE.splitlines()
        for name, value in placeholders.items():
            line = line.replace(name, value)
        return json.loads(await self.shell(line) or "null")

    async def token(self, *arguments):
        return (await self.shell(f"python sign_in.py {' '.join(arguments)}")).strip()

    async def sign_in(self, *arguments):
        return self.server.client(await self.token(*arguments))

    def replace(self, name, old, new):
        text = (self.directory / name).read_text()
        assert old in text
        (self.directory / name).write_text(text.replace(old, new))

    async def notice(self, pattern):
        """Waits until the receiver has printed a line that matches."""
        return await eventually(lambda: re.search(pattern, (self.directory / "notices.log").read_text(), re.MULTILINE))


@pytest.fixture
def example_files(tmp_path):
    source = ROOT / "examples/support"
    left_by_a_try = [Path(line).name for line in (source / ".gitignore").read_text().split()]
    return shutil.copytree(source, tmp_path / "support", ignore=shutil.ignore_patterns(*left_by_a_try))


@pytest.fixture
async def example(stack, database_url, model, example_files):
    directory = example_files
    path = f"{Path(sys.executable).parent}:{environment()['PATH']}"
    example = Example(directory, {"PATH": path, "GQL_DATABASE_URL": database_url, "NO_PROXY": "127.0.0.1"})

    listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    example.receiver_url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    example.replace("gql-server.toml", "http://127.0.0.1:8001", example.receiver_url)
    example.replace("gql-server.toml", "http://127.0.0.1:11434/v1", model.base_url)
    # The tests have a Postgres already, so the example needs no embedded one.
    await example.shell(example.commands("cat > secrets.sh").replace("export GQL_DATA_DIR=data\n", ""))
    example.env |= dict(re.findall(r"export (\w+_SECRET)=(.*)", (directory / "secrets.sh").read_text()))

    example.server = Process(["serve"], directory / "server.log", example.env)
    stack.push_async_callback(example.server.close)
    example.env["SERVER_URL"] = (await example.server.start()).url

    receiver = await asyncio.create_subprocess_exec(
        *("uvicorn", "notices:app", "--fd", str(listener.fileno())),
        cwd=directory,
        env=environment(example.env),
        pass_fds=[listener.fileno()],
        stdout=stack.enter_context((directory / "notices.log").open("w")),
        stderr=subprocess.STDOUT,
    )
    stack.callback(lambda: print((directory / "notices.log").read_text()))
    stack.push_async_callback(receiver.wait)
    stack.callback(receiver.kill)
    await example.admin("set-up")
    return example
