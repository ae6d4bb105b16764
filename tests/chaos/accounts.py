"""Users of the chaos test who sign in to a tool server, and go on there after their token has expired."""

import asyncio
import random
from collections import Counter
from contextlib import AsyncExitStack
from functools import partial
from types import SimpleNamespace

from gql_server.testing.postgres import sql
from tests.accounts.steps import FINISH
from tests.chaos.actors import ask, must, new_id, send
from tests.support.clients import Client
from tests.support.places import places_with

TURNS = 2
_RUN = "query($id: ID!) { run(id: $id) { finishedAt session { pendingInterrupts { id request } } } }"


async def sign_in_repeatedly(seed, servers, agent_id, seconds_apart, until, crm):
    """Each user's account at the CRM has their own name."""
    rng = random.Random(seed)
    while not (until() and crm.notes):
        owner, session_id = f"seller-{new_id(rng)}", new_id(rng)
        async with AsyncExitStack() as stack:
            as_owner = [Client(server.url, server.token) for server in servers]
            for client in as_owner:
                client.http.headers["X-On-Behalf-Of"] = owner
                stack.push_async_callback(client.close)
            await must(rng, as_owner, "createSession", id=session_id)
            for _ in range(TURNS):
                run_id = await send(rng, as_owner, new_id(rng), "sale", sessionId=session_id, agentId=agent_id)
                await _sign_in_when_asked(rng, as_owner, run_id, crm, owner)
                crm.grants.expire()
        await asyncio.sleep(seconds_apart)


async def _sign_in_when_asked(rng, servers, run_id, crm, account):
    """A fault may spend a link or a refresh token. The user is then asked anew, and never left waiting."""
    answered = set()
    while not (run := (await ask(rng, servers, _RUN, id=run_id))["run"])["finishedAt"]:
        for interrupt in run["session"]["pendingInterrupts"]:
            assert interrupt["id"] not in answered, "the run still waits for a link that has been used"
            callback = await crm.open_link(interrupt["request"]["url"], account)
            await ask(rng, servers, FINISH, "CONFLICT", url=callback)
            answered.add(interrupt["id"])
        await asyncio.sleep(0.3)


async def assert_each_acted_as_themselves(url, crm, processes):
    """A call that a fault left in doubt may have been made or not. Returns the counts, for the report."""
    calls = await sql(
        url,
        """SELECT owner, parts.status, result::text FROM parts
        JOIN messages ON messages.id = message_id AND messages.tenant_id = parts.tenant_id WHERE name = 'add_note'""",
    )
    succeeded = [(owner, result) for owner, status, result in calls if status == "SUCCEEDED"]
    assert succeeded and all(f"Noted as {owner}." in result for owner, result in succeeded)
    assert Counter(owner for owner, _ in succeeded) <= Counter(crm.notes)
    assert max(Counter(crm.notes).values()) <= TURNS, "a call was made twice"
    logs, db = "".join(process.logs for process in processes), SimpleNamespace(fetch=partial(sql, url))
    assert not [token for token in crm.grants.issued if token in logs]
    assert await places_with(db, crm.grants.issued[-1]) == set()
    return {"accounts": len(set(crm.notes)), "their calls": len(crm.notes), "refreshes": crm.grants.refreshes}
