"""The rollout and the experiments of the chaos test, each with an agent of its own."""

import asyncio
import random
from itertools import count

from gql_server.testing.postgres import sql
from tests.chaos.actors import ask, must, new_id, send
from tests.support import experiments, rollouts
from tests.support.conversation import create_agent

# So many that half of them get each version, but for a chance of one in millions.
OWNERS = 24
CASES = 4
_START = "mutation($input: StartExperimentInput!) { startExperiment(input: $input) { __typename } }"
_STATUS = "query($id: ID!) { experiment(id: $id) { status } }"
# Runs that began before any rollback.
_VERSIONS_BY_OWNER = """SELECT array_agg(DISTINCT agent_version) FROM runs JOIN rollouts USING (agent_id)
WHERE agent_version IS NOT NULL AND runs.started_at < coalesce(ended_at, 'infinity') GROUP BY session_id"""


async def start_rollout(server):
    agent_id = await create_agent(server, "newcomer")
    await rollouts.save_draft(server, agent_id, instructions="Be brief.")
    await rollouts.publish(server, agent_id, percent=50)
    return agent_id


async def chat_during_rollout(seed, servers, agent_id, seconds_apart, until):
    """The owners take turns, each in one session, and at least twice."""
    rng = random.Random(seed)
    sessions = [new_id(rng) for _ in range(OWNERS)]
    for id in sessions:
        await must(rng, servers, "createSession", id=id, owner=id)
    for turn in count():
        if until() and turn >= 2 * OWNERS:
            return
        await send(rng, servers, new_id(rng), "rollout", sessionId=sessions[turn % OWNERS], agentId=agent_id)
        await asyncio.sleep(rng.uniform(0, seconds_apart))


async def assert_each_owner_kept_one_version(url):
    """The versions are alike, so only runs that faults have failed can be a reason to roll back."""
    [(status, failed)] = await sql(
        url,
        """SELECT status, (SELECT count(*) FROM runs WHERE agent_id = rollouts.agent_id AND status = 'FAILED')
        FROM rollouts""",
    )
    versions = {tuple(versions) for (versions,) in await sql(url, _VERSIONS_BY_OWNER)}
    if status == "RUNNING":
        assert versions == {(1,), (2,)}
    else:
        assert failed >= 3


async def prepare_experiments(seed, server):
    """The draft calls the ledger. Its model is apart from the others, because a trial's calls are not kept."""
    rng = random.Random(seed)
    agent_id = await create_agent(server, "apprentice", model="studio:clerk")
    await rollouts.save_draft(server, agent_id, tools=["ledger"])
    for _ in range(CASES):
        await experiments.create_case(server, agent_id, {"callsTool": "record"}, content=f"trial {new_id(rng)}")
    return agent_id


async def experiment_repeatedly(seed, servers, agent_id, seconds_apart, until):
    """One fails if its job loses five workers in a row, so this goes on until one has completed."""
    rng, ends = random.Random(seed), {}
    while not (until() and "COMPLETED" in ends.values()):
        await ask(rng, servers, _START, input={"id": (id := new_id(rng)), "agentId": agent_id, "trials": 2})
        while (status := (await ask(rng, servers, _STATUS, id=id))["experiment"]["status"]) == "RUNNING":
            await asyncio.sleep(1)
        ends[id] = status
        await asyncio.sleep(5 * seconds_apart)
    return ends


async def assert_experiments_acted_on_nothing(url, server, ends, recorded):
    """Each trial has one result, its call reached no tool, and no copy of a session is left."""
    sources = set()
    for id in (id for id, status in ends.items() if status == "COMPLETED"):
        experiment = await experiments.read(server, id)
        assert experiment["summary"]["finished"] == len(experiment["results"]) == 2 * CASES
        sources |= {call["source"] for result in experiment["results"] for call in result["replayed"]["calls"]}
    assert "NOT_RECORDED" in sources
    assert not [entry for entry in recorded if entry.startswith("trial")]
    assert await sql(url, "SELECT id FROM sessions WHERE tenant_id <> 'default'") == []
