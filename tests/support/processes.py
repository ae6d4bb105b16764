"""Runs the installed `gql-server` command."""

import asyncio
import os
import re
import subprocess
import sys
from pathlib import Path
from signal import SIGKILL, SIGTERM

from gql_server.testing.waiting import eventually
from tests.support.clients import Client

COMMAND = Path(sys.executable).with_name("gql-server")


def environment(extra=None):
    """Ours, without what would point the command at a developer's own database or configuration."""
    ours = {name: value for name, value in os.environ.items() if not re.match("GQL_(?!CACHE_DIR)|DATABASE_URL", name)}
    return ours | {name: str(value) for name, value in (extra or {}).items()}


async def run_command(*args, cwd, env=None, input=None, command=COMMAND, timeout=100):
    """Runs a command to its end. Returns a CompletedProcess with text output."""
    return await asyncio.to_thread(
        subprocess.run,
        [command, *map(str, args)],
        cwd=cwd,
        env=environment({"XDG_DATA_HOME": cwd, **(env or {})}),
        input=input,
        capture_output=True,
        text=True,
        timeout=timeout,
    )


class Process(Client):
    """A `serve` or `worker` process, and a client of it. It keeps its port over restarts."""

    def __init__(self, args, log_path, env=None, command=COMMAND, **popen_options):
        self.args = [command, *map(str, args)]
        self.log_path = log_path
        self.port = 0
        self.popen = None
        self._options = {
            "cwd": log_path.parent,
            "env": environment({"XDG_DATA_HOME": log_path.parent, **(env or {})}),
            **popen_options,
        }

    @property
    def pid(self):
        return self.popen.pid

    @property
    def logs(self):
        """Everything written to stdout and stderr, over all starts."""
        return self.log_path.read_text()

    async def start(self, timeout=90):
        with self.log_path.open("a") as log:
            seen = len(self.logs)
            self.popen = subprocess.Popen(
                [*self.args, "--metrics-port" if self.args[1] == "worker" else "--port", str(self.port)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                **self._options,
            )

        def announced():
            if self.popen.poll() is not None:
                raise RuntimeError(f"gql-server exited with {self.popen.returncode}:\n{self.logs}")
            return re.search(r"ready at http://\S+:(\d+)", self.logs[seen:])

        port = int((await eventually(announced, timeout))[1])
        if not self.port:
            self.port = port
            super().__init__(f"http://127.0.0.1:{port}")
        return self

    def signal(self, number):
        self.popen.send_signal(number)

    async def wait(self):
        await eventually(lambda: self.popen.poll() is not None, 60)
        return self.popen.returncode

    async def stop(self, number=SIGTERM):
        """Returns the exit code."""
        self.signal(number)
        return await self.wait()

    async def kill(self):
        await self.stop(SIGKILL)

    async def restart(self, number=SIGTERM):
        await self.stop(number)
        await self.start()

    async def close(self):
        await self.kill()
        if self.port:
            await super().close()
        print(f"--- {self.log_path.name}\n{self.logs}")
