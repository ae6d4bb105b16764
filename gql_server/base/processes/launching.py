"""Starts configured commands under the keeper, so that nothing of them outlives their use or the worker."""

import asyncio
import os
import shutil
import sys
from asyncio.subprocess import PIPE, STDOUT, Process
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from gql_server.base.config import MIB
from gql_server.base.errors import misconfigured

# The rest of the environment holds the database's URL and the models' keys.
_INHERITED = ("HOME", "LANG", "LC_ALL", "LOGNAME", "PATH", "SHELL", "TERM", "TMPDIR", "TZ", "USER")
_KEEPER = str(Path(__file__).with_name("keeper.py"))
_STOP_SECONDS = 5
_SHORTEST_SECRET = 8


def environment(pass_env: list[str]) -> dict[str, str]:
    return {name: os.environ[name] for name in (*_INHERITED, *pass_env) if name in os.environ}


def passed_secrets(pass_env: list[str]) -> list[str]:
    """What to mask in a command's errors. A short value is a switch, such as `1`, and no key."""
    return [value for name in pass_env if len(value := os.environ.get(name, "").strip()) >= _SHORTEST_SECRET]


def kept_command(command: list[str], home: Path, needed_by: str) -> list[str]:
    # Found from the configuration's directory: the session's holds files that a model wrote.
    program = shutil.which(home / command[0] if "/" in command[0] else command[0])
    if program is None:
        raise misconfigured(f"{needed_by} cannot start: '{Path(command[0]).name}' was not found or is not executable.")
    return [sys.executable, "-I", "-S", _KEEPER, str(os.getpid()), str(Path(program).absolute()), *command[1:]]


@asynccontextmanager
async def process_tree(
    command: list[str], env: dict[str, str], directory: Path, *, merge_stderr: bool = False
) -> AsyncIterator[Process]:
    """Runs a `kept_command` with pipes for input and output. Leaving ends it and all that it started."""
    process = await asyncio.create_subprocess_exec(
        *command,
        env=env,
        cwd=directory,
        stdin=PIPE,
        stdout=PIPE,
        stderr=STDOUT if merge_stderr else None,
        # Out of reach of a signal to the worker's process group, which the keeper has to survive.
        start_new_session=True,
    )
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            process.terminate()
        assert process.stdin and process.stdout
        process.stdin.close()
        with suppress(TimeoutError):
            async with asyncio.timeout(_STOP_SECONDS):
                # The pipe closes only once it has been read to its end.
                while await process.stdout.read(MIB):
                    pass
                await process.wait()
