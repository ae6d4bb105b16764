"""The package, installed away from the checkout, runs as it does here."""

import re
import shutil
import sys

import pytest

from tests.support.conversation import reply_to
from tests.support.installs import ROOT, UV, install, run

GRAPHIQL = "gql_server/static/graphiql"
LOWEST = "--resolution=lowest-direct"
IMPORT_EVERYTHING = """
import importlib, pkgutil, gql_server
for module in pkgutil.walk_packages(gql_server.__path__, "gql_server."):
    importlib.import_module(module.name)
"""

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


def git_url(directory):
    """A repository of the files as they are now, committed or not. The install must build the console."""
    for name in run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard").split("\0"):
        if (ROOT / name).is_file():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, directory / name)
    # GraphiQL has no packages for development only, so its build would be the very same as the checkout's.
    shutil.copytree(ROOT / GRAPHIQL, directory / GRAPHIQL)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for command in (["init"], ["add", "."], ["add", "--force", GRAPHIQL], ["commit", "--no-verify", "-m", "Snapshot"]):
        run("git", *identity, *command, cwd=directory)
    return f"git+{directory.as_uri()}"


async def test_the_wheel_serves_replies_and_pages(installed, spawn, tmp_path):
    await assert_serves(installed, spawn, tmp_path)


async def test_an_install_from_git_does_too(spawn, tmp_path):
    install(tmp_path / "venv", git_url(tmp_path / "source"))
    await assert_serves(tmp_path / "venv/bin", spawn, tmp_path)
    shutil.rmtree(tmp_path / "venv")


async def test_the_lowest_versions_that_are_allowed_do_too(wheel, spawn, tmp_path):
    venv = tmp_path / "venv"
    run(UV, "venv", "--python", sys.executable, venv)
    # From the project's file, because to uv the dependencies of a wheel are not direct ones.
    run(UV, "pip", "install", "--python", venv, LOWEST, "-r", "pyproject.toml", "--extra=all", "--extra=testing")
    run(UV, "pip", "install", "--python", venv, "--no-deps", wheel)
    run(venv / "bin/python", "-c", IMPORT_EVERYTHING, cwd=tmp_path)
    await assert_serves(venv / "bin", spawn, tmp_path)
    shutil.rmtree(venv)


async def assert_serves(programs, spawn, tmp_path):
    server = await spawn("serve", "--data-dir", tmp_path / "data", command=programs / "gql-server")
    assert await reply_to(server, "hello") == "Reply to: hello"
    for path in ("/", "/graphql"):
        page = await server.http.get(path, headers={"Accept": "text/html"})
        assets = re.findall(r'(?:src|href)="\./(\S+?)"', page.text)
        assert assets
        for asset in assets:
            assert (await server.http.get(asset)).status_code == 200
    assert (await server.http.get("/client.tgz")).status_code == 200
    assert await server.stop() == 0
