"""Runs the examples of docs/rollouts.md."""

import re
from pathlib import Path

from tests.support.conversation import create_agent
from tests.support.rollouts import read_agent

PAGE = (Path(__file__).parents[2] / "docs/rollouts.md").read_text()


async def test_the_examples_lead_to_a_rollout(start_server):
    server = await start_server({"experiments": {"judge_model": "lab:judge"}})
    agent = await create_agent(server, "desk")
    for example in re.findall(r"```graphql\n(.*?)```", PAGE, re.DOTALL):
        await server.data(example, agentId=agent)

    assert (await read_agent(server, agent))["rollout"]["percent"] == 10
