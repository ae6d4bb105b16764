"""Builds web/clients, and talks to its drivers: small Node programs around the package and the recipes."""

import asyncio
import fcntl
import itertools
import json
import os
import subprocess
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path

from gql_server.testing.waiting import eventually
from web import build as web_build
from web.build import digest, install_packages, node_dir

ROOT = Path(__file__).parents[2]
PROJECT = ROOT / "web/clients"


def run(*command, cwd=PROJECT, programs=None):
    done = subprocess.run(command, cwd=cwd, env=environment(programs), capture_output=True, text=True)
    assert done.returncode == 0, f"{command}:\n{done.stdout}\n{done.stderr}"
    return done.stdout


def environment(programs=None):
    return os.environ | {"PATH": f"{programs or node_dir()}{os.pathsep}{os.environ['PATH']}"}


@contextmanager
def one_process_at_a_time():
    with (PROJECT / "package.json").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def build():
    patterns = ("*.json", "*.yml", "helper/src", "drivers", "recipes/**/*.ts", "recipes/**/*.graphql")
    paths = [path for pattern in patterns for path in sorted(PROJECT.glob(pattern))]
    stamp = PROJECT / "dist/.sources"
    with one_process_at_a_time():
        web_build.build("client")
        install_packages(PROJECT, tools=True)
        sources = digest([ROOT / "schema.graphql", *(path for path in paths if "generated" not in path.parent.name)])
        if not (stamp.exists() and stamp.read_text() == sources):
            run("npm", "run", "build")
            stamp.write_text(sources)


class Driver:
    """`reports[kind]` lists what the program has reported. An error or a warning there fails the test."""

    def __init__(self, name, node_env="development"):
        self.reports = defaultdict(list)
        self._program = PROJECT / f"dist/{name}.main.cjs"
        self._env = environment() | {"NODE_ENV": node_env}
        self._ids = itertools.count()

    async def __aenter__(self):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "limit": 2**26}
        self._process = await asyncio.create_subprocess_exec("node", self._program, env=self._env, **pipes)
        self._reader = asyncio.create_task(self._read())
        return self

    async def __aexit__(self, *_):
        self._process.stdin.close()
        await self._process.wait()
        await self._reader
        self._check()

    async def _read(self):
        async for line in self._process.stdout:
            report = json.loads(line)
            self.reports[report["kind"]].append(report.get("value"))

    def _check(self):
        if self.reports["error"] or self._process.returncode:
            raise RuntimeError(f"{self._program.name} (exit code {self._process.returncode}): {self.reports['error']}")

    async def until(self, check):
        def checked():
            self._check()
            return check()

        return await eventually(checked)

    def begin(self, method, *args):
        """Starts a call, and returns the key under which its outcome is reported."""
        call = f"call {next(self._ids)}"
        self._process.stdin.write(json.dumps({"id": call, "method": method, "args": args}).encode() + b"\n")
        return call

    async def outcome(self, call):
        return (await self.until(lambda: self.reports[call]))[0]

    async def finish(self, call):
        outcome = await self.outcome(call)
        if "error" in outcome:
            raise RuntimeError(outcome["error"])
        return outcome["result"]

    async def call(self, method, *args):
        return await self.finish(self.begin(method, *args))

    @property
    def view(self):
        assert self.reports["view"], "nothing is shown yet"
        return self.reports["view"][-1]
