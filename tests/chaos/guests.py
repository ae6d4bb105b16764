"""The guests of the chaos test. Each chats, signs in while being answered, and goes on as a user."""

import asyncio
import random
from contextlib import AsyncExitStack

from gql_server.testing.postgres import sql
from gql_server.testing.waiting import eventually
from tests.chaos.actors import ask, must, new_id, persist, send
from tests.support.clients import Client

USER, _ORIGIN = "shopper", "https://shop.example.com"
CONFIG = {
    "agents": ["talker"],
    "origins": [_ORIGIN],
    "budget": {"tokens": 10**12},
    "tokens_per_address_per_hour": 10**6,
    "tokens_per_hour": 10**6,
}
_CLAIM = "mutation($token: String!) { claimGuest(token: $token) { sessions } }"


async def visit_repeatedly(seed, as_user, agent_id, seconds_apart, until):
    """`as_user` has the user's client of each server. Returns the ids of the messages, by session."""
    rng, sent = random.Random(seed), {}
    while not (until() and sent):
        token, session_id = await persist(rng, as_user, _ask_for_token), new_id(rng)
        *before, after = sent[session_id] = [new_id(rng) for _ in range(3)]
        place = {"sessionId": session_id, "agentId": agent_id}
        async with AsyncExitStack() as stack:
            as_guest = [Client(server.url, token) for server in as_user]
            for guest in as_guest:
                stack.push_async_callback(guest.close)
            await must(rng, as_guest, "createSession", id=session_id)
            for id in before:
                await send(rng, as_guest, id, "visit", **place)
            await asyncio.sleep(rng.uniform(0, 0.4))
            await ask(rng, as_user, _CLAIM, token=token)
            await send(rng, as_user, after, "visit", **place)
            for guest in as_guest:
                await eventually(lambda guest=guest: _is_refused(rng, guest), 180)
        await asyncio.sleep(rng.uniform(0, 6 * seconds_apart))
    return sent


async def _ask_for_token(server):
    response = await server.http.post("/guests", headers={"Origin": _ORIGIN})
    assert response.status_code in (200, 503), response.text
    return response.json().get("token", "UNAVAILABLE")


async def _is_refused(rng, guest):
    return await ask(rng, [guest], "{ sessions { totalCount } }", "UNAUTHENTICATED") == "UNAUTHENTICATED"


async def assert_each_chat_became_the_users(url, user, sent, attempts):
    """Each message stands once and in order, and the claim cost none of them its reply."""
    query = """query($id: ID!) { session(id: $id) {
      owner messages { nodes { id role } } runs { nodes { status attempt } }
    } }"""
    for session_id, ids in sent.items():
        session = (await user.data(query, id=session_id))["session"]
        assert session["owner"] == USER
        assert [message["id"] for message in session["messages"]["nodes"] if message["role"] == "USER"] == ids
        runs = session["runs"]["nodes"]
        assert [run["status"] == "COMPLETED" or run["attempt"] == attempts for run in runs] == [True] * len(ids), runs
    assert await sql(url, "SELECT id FROM sessions WHERE owner LIKE 'gql-guest:%'") == []
