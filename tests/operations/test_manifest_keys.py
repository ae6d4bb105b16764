"""A manifest decides the keys that it sets or has dropped, and no others."""

import pytest

from tests.operations.test_manifests import apply
from tests.support.conversation import create_agent, mutate

FILE = """
[agents.support]
name = "Support"
model = "echo"
instructions = "One."
tools = ["ask_user"]
description = "Helps."

[agents.second]
name = "Second"
model = "echo"

[teams.desk]
name = "Desk"
leader = "support"

[knowledge_bases.Help]
"""
STATE = """{
  agents { nodes { id handle instructions description approvalTools subagents { id } knowledgeBases { id } } }
  teams { nodes { id maxHandoffs members { handle } } }
  knowledgeBases { nodes { id description } }
}"""


async def state(server):
    data = await server.data(STATE)
    [agent] = [agent for agent in data["agents"]["nodes"] if agent["handle"] == "support"]
    return agent, data["teams"]["nodes"][0], data["knowledgeBases"]["nodes"]


@pytest.fixture
def path(tmp_path):
    (tmp_path / "agents.toml").write_text(FILE)
    return tmp_path / "agents.toml"


@pytest.fixture
async def server(start_server, path):
    """Its tenant was made from the file."""
    return await start_server({"tenants": {"manifest": str(path)}}, worker=False)


async def test_a_tenants_own_settings_stay_and_a_dropped_key_is_reset(server, path):
    agent, team, [base] = await state(server)
    own = await create_agent(server, "own")
    make = 'mutation { createKnowledgeBase(input: {name: "Own"}) { knowledgeBase { id } } }'
    own_base = (await server.data(make))["createKnowledgeBase"]["knowledgeBase"]["id"]
    settings = {"approvalTools": ["ask_user"], "subagentIds": [own], "knowledgeBaseIds": [own_base]}
    await mutate(server, "updateAgent", id=agent["id"], **settings)
    edit = {"id": team["id"], "maxHandoffs": 3, "memberIds": [agent["id"], own]}
    await server.data("mutation($edit: UpdateTeamInput!) { updateTeam(input: $edit) { __typename } }", edit=edit)
    await server.data(
        'mutation($id: ID!) { updateKnowledgeBase(input: {id: $id, description: "Ours"}) { __typename } }',
        id=base["id"],
    )
    agent, team, bases = await state(server)

    edited = FILE.replace("One.", "Two.").replace('description = "Helps."', "")
    [change] = await apply(server.backend, path, edited)
    assert "approval_tools" not in [line[5:].split(" ")[0] for line in str(change).splitlines() if line[4] == "-"]
    assert await state(server) == (agent | {"instructions": "Two.", "description": None}, team, bases)

    await mutate(server, "updateAgent", id=agent["id"], description="The tenant's.")
    assert await apply(server.backend, path, edited) == []
    emptied = edited.replace("tools =", "approval_tools = []\nknowledge_bases = []\ntools =")
    await apply(server.backend, path, emptied.replace('leader = "support"', 'leader = "second"'))
    agent, team, _ = await state(server)
    assert (agent["approvalTools"], agent["knowledgeBases"]) == ([], [])
    assert team["members"] == [{"handle": "second"}, {"handle": "own"}]


async def test_what_an_earlier_release_applied_is_left_and_named(server, path):
    await server.backend.db.fetch("DELETE FROM manifest_keys")
    without = FILE.replace('description = "Helps."', "")
    changes = await apply(server.backend, path, without)
    assert [str(change) for change in changes] == ["leave description of agent support, which the file does not set"]
    await apply(server.backend, path, without.replace('instructions = "One."', ""))
    agent, *_ = await state(server)
    assert (agent["description"], agent["instructions"]) == ("Helps.", None)
