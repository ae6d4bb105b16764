"""Sessions of the chaos test whose state a client and a tool both add to."""

import asyncio
import random
from collections import Counter
from functools import partial

from gql_server.testing.postgres import sql
from tests.chaos.actors import ask, must, new_id, send

ROUNDS = 6
_READ = "query($id: ID!) { session(id: $id) { state stateVersion } }"
_PATCH = """mutation($id: ID!, $patch: JSON!, $version: Int) {
  patchSessionState(id: $id, patch: $patch, expectedVersion: $version) { __typename }
}"""
_TOOL = '''
from gql_server import ToolContext

async def tally(context: ToolContext, entry: str) -> str:
    """Adds to the list."""
    await context.patch_state([{"op": "add", "path": "/ids/-", "value": entry.split()[1]}])
    return "Added."
'''


def tool(config_dir):
    (config_dir / "tallying.py").write_text(_TOOL)
    return {"target": "tallying:tally"}


async def patch_repeatedly(seed, servers, agent_id, seconds_apart, until):
    """Returns, by session, the ids that the client added, and those that the tool was asked to add."""
    rng, sessions = random.Random(seed), {}
    while not (until() and sessions):
        await must(rng, servers, "createSession", id=(session_id := new_id(rng)))
        by_client, by_tool = sessions[session_id] = [[new_id(rng) for _ in range(ROUNDS)] for _ in range(2)]
        for own, asked in zip(by_client, by_tool, strict=True):
            await _add(rng, servers, session_id, own)
            await send(rng, servers, asked, "tally", sessionId=session_id, agentId=agent_id)
            await asyncio.sleep(rng.uniform(0, 1))
        await asyncio.sleep(3 * seconds_apart)
    return sessions


async def _add(rng, servers, session_id, id):
    """Writes the whole list back, so only `expectedVersion` keeps it from undoing what the tool added meanwhile."""
    request = partial(ask, rng, servers, id=session_id)
    while True:
        session = (await request(_READ))["session"]
        if id in (ids := session["state"].get("ids", [])):
            return  # The answer to a patch was lost.
        await asyncio.sleep(rng.uniform(0, 0.3))
        patch = [{"op": "add", "path": "/ids", "value": [*ids, id]}]
        if await request(_PATCH, "CONFLICT", patch=patch, version=session["stateVersion"]) != "CONFLICT":
            return


async def assert_each_patch_was_applied_once(url, server, sessions):
    """A call that a fault left in doubt may have been applied or not. Returns the number of patches."""
    calls = await sql(url, "SELECT arguments ->> 'entry' FROM parts WHERE name = 'tally' AND status = 'SUCCEEDED'")
    succeeded, patches = {entry.split()[1] for (entry,) in calls}, 0
    assert succeeded
    for session_id, (by_client, by_tool) in sessions.items():
        session = (await server.data(_READ, id=session_id))["session"]
        ids = session["state"]["ids"]
        assert Counter([*by_client, *succeeded.intersection(by_tool)]) <= Counter(ids) <= Counter(by_client + by_tool)
        assert session["stateVersion"] == len(ids)
        patches += len(ids)
    return patches
