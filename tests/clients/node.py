"""Builds web/clients, and talks to its drivers: small Node programs around the recipes."""

import asyncio
import fcntl
import hashlib
import itertools
import json
import os
import subprocess
from collections import defaultdict
from functools import cache
from pathlib import Path

from gql_server.programs import find_or_install
from tests.support.waiting import eventually

ROOT = Path(__file__).parents[2]
PROJECT = ROOT / "web/clients"


@cache
def environment():
    node = find_or_install("node", "nodejs=22")
    return os.environ | {"PATH": f"{node.parent}{os.pathsep}{os.environ['PATH']}"}


def run(*command, cwd=PROJECT, env=None):
    done = subprocess.run(command, cwd=cwd, env=env or environment(), capture_output=True, text=True)
    assert done.returncode == 0, f"{command}:\n{done.stdout}\n{done.stderr}"
    return done.stdout


def make(directory, inputs, *commands):
    """Runs the commands unless `directory` was made from the same inputs. Test processes take turns."""
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in inputs)).hexdigest()
    stamp = directory / ".inputs"
    with inputs[0].open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not stamp.exists() or stamp.read_text() != digest:
            for command in commands:
                run(*command)
            stamp.write_text(digest)


def build():
    lock_file = PROJECT / "package-lock.json"
    make(PROJECT / "node_modules", [lock_file], ["npm", "ci", "--no-audit", "--no-fund"])
    sources = [
        path
        for pattern in ("*.json", "*.yml", "helper/src/*", "drivers/*", "recipes/**/*.ts", "recipes/**/*.graphql")
        for path in sorted(PROJECT.glob(pattern))
        if "generated" not in path.parent.name
    ]
    make(PROJECT / "dist", [lock_file, ROOT / "schema.graphql", *sources], ["npm", "run", "build"])


class Driver:
    """`reports[kind]` lists what the program has reported. An error or a warning there fails the test."""

    def __init__(self, name):
        self.reports = defaultdict(list)
        self._program = PROJECT / f"dist/{name}.main.cjs"
        self._ids = itertools.count()

    async def __aenter__(self):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "limit": 2**26}
        self._process = await asyncio.create_subprocess_exec("node", self._program, env=environment(), **pipes)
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
