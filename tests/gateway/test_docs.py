import asyncio
import json
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from gql_server.base.config import Jwt, Limits
from tests.support.processes import environment

DOCS = Path(__file__).parents[2] / "docs"
UNITS = {"": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / "security.md").read_text(), re.DOTALL)


@pytest.mark.slow
async def test_the_examples_of_the_security_page(start_server, database_url, tmp_path, monkeypatch):
    monkeypatch.setenv("JWT_SECRET", os.urandom(32).hex())
    [config], [signer], [expected], [keys, curl] = map(blocks, ["toml", "python", "json", "sh"])
    server = await start_server(tomllib.loads(config))
    (tmp_path / "sign.py").write_text(signer)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = environment({"PATH": path, "GQL_DATABASE_URL": database_url, "no_proxy": "*"})

    def run(script):
        return asyncio.to_thread(subprocess.check_output, ["sh", "-ec", script], cwd=tmp_path, env=env, text=True)

    assert json.loads(await run(curl.replace("http://127.0.0.1:8000", server.url))) == json.loads(expected)
    admin_key, _user_key, _header, *listed = (await run(keys)).splitlines()
    assert len((await server.client(admin_key).data("{ apiKeys { id } }"))["apiKeys"]) == len(listed) == 2


def test_every_limit_is_stated_with_its_default():
    rows = re.findall(r"^\| `(\w+)` \| ([\d,]+) ?(\w*) \|", (DOCS / "limits.md").read_text(), re.MULTILINE)
    assert {key: int(number.replace(",", "")) * UNITS[unit] for key, number, unit in rows} == Limits().model_dump()


def test_every_jwt_setting_is_stated():
    assert set(re.findall(r"^\| `([a-z_]+)` \|", (DOCS / "security.md").read_text(), re.MULTILINE)) == set(
        Jwt.model_fields
    )
