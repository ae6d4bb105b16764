"""The client that ariadne-codegen generates. It needs an older graphql-core than the server, so it has its own venv."""

import asyncio
import re
import sys

import pytest

from tests.clients.node import PROJECT, run
from tests.clients.users import token
from tests.support.model import Gate, Reasoning

RECIPE = PROJECT / "recipes/python"


@pytest.fixture
def python(tmp_path):
    """The interpreter of a new environment, in which the client has been generated."""
    python = tmp_path / "venv/bin/python"
    run(sys.executable, "-m", "uv", "venv", "--python", sys.executable, tmp_path / "venv")
    run(sys.executable, "-m", "uv", "pip", "install", "--python", python, "-r", "requirements.txt", cwd=RECIPE)
    run("ariadne-codegen", "--config", "codegen.toml", cwd=RECIPE, programs=python.parent)
    return python


@pytest.mark.timeout(300)
async def test_the_generated_client_is_strictly_typed_and_streams_a_reply(python, jwt_server, model):
    await asyncio.to_thread(run, sys.executable, "-m", "mypy", "--python-executable", python, cwd=RECIPE)

    model.reply(Reasoning("Hm."), "Hello", more := Gate(), " from", end := Gate(), " Python")
    arguments = ["ask.py", jwt_server.graphql_url, token(), "Hi"]
    process = await asyncio.create_subprocess_exec(python, *arguments, cwd=RECIPE, stdout=asyncio.subprocess.PIPE)
    try:
        async with asyncio.timeout(60):
            assert await process.stdout.readexactly(5) == b"Hello"
            more.release()
            assert await process.stdout.readexactly(5) == b" from"
            end.release()
            rest = await process.stdout.read()
            assert await process.wait() == 0
    finally:
        if process.returncode is None:
            process.kill()
    assert re.sub(rb"\d\d:\d\d ", b"", rest) == b" Python\nUSER: Hi\nASSISTANT: Hello from Python\n"
