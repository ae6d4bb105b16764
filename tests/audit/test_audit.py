import asyncio
import json
import subprocess
from pathlib import Path


def run(*command):
    return subprocess.run(command, cwd=Path(__file__).parent, check=True, stdout=subprocess.PIPE, timeout=100).stdout


async def test_every_must_should_and_may_of_graphql_over_http(server):
    await asyncio.to_thread(run, "npm", "ci", "--prefer-offline", "--no-audit", "--no-fund")
    results = json.loads(await asyncio.to_thread(run, "node", "audit.mjs", server.graphql_url))
    assert {result["name"].split()[0] for result in results} == {"MUST", "SHOULD", "MAY"}
    assert [result for result in results if result["status"] != "ok"] == []
