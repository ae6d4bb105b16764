"""The client that ariadne-codegen generates. It needs an older graphql-core than the server, so it has its own venv."""

import asyncio
import os
import re
import sys

import pytest

from tests.clients.node import PROJECT, make, run
from tests.clients.users import token

RECIPE = PROJECT / "recipes/python"
VENV = PROJECT / ".venv"
PYTHON = VENV / "bin/python"


@pytest.fixture(scope="module")
def generated():
    requirements = RECIPE / "requirements.txt"
    install = [PYTHON, "-m", "pip", "install", "--no-compile", "-r", requirements]
    make(VENV, [requirements], [sys.executable, "-m", "venv", "--clear", VENV], install)
    env = os.environ | {"PATH": f"{PYTHON.parent}{os.pathsep}{os.environ['PATH']}"}
    run("ariadne-codegen", "--config", "codegen.toml", cwd=RECIPE, env=env)


@pytest.mark.timeout(300)
async def test_the_generated_client_is_strictly_typed_and_streams_a_reply(generated, jwt_server, model):
    await asyncio.to_thread(run, sys.executable, "-m", "mypy", "--python-executable", PYTHON, cwd=RECIPE)

    model.reply("Hello", " from", " Python")
    output = await asyncio.to_thread(run, PYTHON, "ask.py", jwt_server.graphql_url, token(), "Hi", cwd=RECIPE)
    assert re.sub(r"\d\d:\d\d ", "", output) == "Hello from Python\nUSER: Hi\nASSISTANT: Hello from Python\n"
