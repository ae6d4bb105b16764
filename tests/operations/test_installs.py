"""The package, installed away from the checkout, runs as it does here."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.conversation import reply_to

ROOT = Path(__file__).parents[2]
UV = Path(sys.executable).with_name("uv")
GRAPHIQL = "gql_server/static/graphiql"
PINNED, LOWEST = "--constraint=constraints.txt", "--resolution=lowest-direct"
IMPORT_EVERYTHING = """
import importlib, pkgutil, gql_server
for module in pkgutil.walk_packages(gql_server.__path__, "gql_server."):
    importlib.import_module(module.name)
"""

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


def run(*command, cwd=ROOT):
    return subprocess.run(command, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


def built_wheel(directory):
    run(UV, "build", "--wheel", "--python", sys.executable, "--out-dir", directory)
    return next(directory.glob("*.whl"))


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


@pytest.mark.parametrize(("source", "versions"), [(built_wheel, PINNED), (git_url, PINNED), (built_wheel, LOWEST)])
async def test_an_installed_package_serves_replies_and_pages(source, versions, spawn, tmp_path):
    venv, package = tmp_path / "venv", source(tmp_path / "source")
    run(UV, "venv", "--python", sys.executable, venv)
    if versions == LOWEST:
        # From the project's file, because to uv the dependencies of a wheel are not direct ones.
        run(UV, "pip", "install", "--python", venv, versions, "--requirement", "pyproject.toml", "--extra", "all")
        run(UV, "pip", "install", "--python", venv, "--no-deps", package)
        run(venv / "bin/python", "-c", IMPORT_EVERYTHING, cwd=tmp_path)
    else:
        run(UV, "pip", "install", "--python", venv, versions, package)

    server = await spawn("serve", "--data-dir", tmp_path / "data", command=venv / "bin/gql-server")
    assert await reply_to(server, "hello") == "Reply to: hello"
    for path in ("/", "/graphql"):
        page = await server.http.get(path, headers={"Accept": "text/html"})
        assets = re.findall(r'(?:src|href)="\./(\S+?)"', page.text)
        assert assets
        for asset in assets:
            assert (await server.http.get(asset)).status_code == 200
    assert (await server.http.get("/client.tgz")).status_code == 200
    assert await server.stop() == 0
    shutil.rmtree(venv)
