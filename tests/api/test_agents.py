import asyncio
import uuid

import pytest

from gql_server.catalog.agents.store import ensure_tenant
from tests.api.seeding import ids
from tests.support.conversation import reply_to
from tests.support.world import create, mutate

CREATE = "mutation($input: CreateAgentInput!) { createAgent(input: $input) { agent { id } } }"
UPDATE = "mutation($input: UpdateAgentInput!) { updateAgent(input: $input) { agent { version } } }"
DELETE = "mutation($id: ID!) { deleteAgent(id: $id) { deletedId } }"
CREATE_TEAM = "mutation($input: CreateTeamInput!) { createTeam(input: $input) { team { id } } }"
UPDATE_TEAM = "mutation($input: UpdateTeamInput!) { updateTeam(input: $input) { team { id } } }"
USUAL = {"handle": "helper", "name": "Helper", "model": "echo"}
NOBODY = str(uuid.UUID(int=1))


async def new_agent(client, handle, **more):
    return await create(client, "createAgent", "agent", **USUAL | {"handle": handle} | more)


async def refusal(client, query, **input):
    extensions = (await client.error(query, input=input))["extensions"]
    return extensions["code"], extensions.get("field")


async def test_an_agent_is_stored_and_edited(start_server, tmp_path):
    offers = {
        "scripts": {"install": {"command": ["true"]}},
        "tool_servers": {"tickets": {"command": ["true"]}},
        "files": {"roots": [str(tmp_path)]},
    }
    api = await start_server(offers, worker=False)
    offered = (await api.data("{ capabilities { providers { name kind } tools scripts fileRoots } }"))["capabilities"]
    assert {"name": "lab", "kind": "openai"} in offered["providers"]
    assert (offered["tools"][-1], offered["scripts"], offered["fileRoots"]) == ("tickets", ["install"], [str(tmp_path)])

    values = {
        "handle": "Support-2",
        "name": "Support",
        "model": "lab:a:b",
        "description": "Helps",
        "avatar": "🦊",
        "instructions": "Be kind.",
        "tools": ["tickets", "ask_user"],
        "approvalTools": ["close_ticket"],
        "setupScripts": ["install"],
        "cleanupScripts": ["install"],
        "configuration": {"temperature": 0.5},
    }
    aide = await new_agent(api, "aide")
    base = await create(api, "createKnowledgeBase", "knowledgeBase", name="Lore")
    id = await create(api, "createAgent", "agent", subagentIds=[aide, aide.upper()], knowledgeBaseIds=[base], **values)
    selection = f"{' '.join(values)} version subagents {{ id }} knowledgeBases {{ id }}"
    stored = values | {"version": 1, "subagents": [{"id": aide}], "knowledgeBases": [{"id": base}]}
    assert (await api.data(f'{{ agent(handle: "SUPPORT-2") {{ {selection} }} }}'))["agent"] == stored

    edit = {"name": "Desk", "avatar": None, "tools": None, "subagentIds": None}
    edited = await mutate(api, "updateAgent", f"agent {{ {selection} }}", id=id, expectedVersion=1, **edit)
    assert edited["agent"] == stored | {"name": "Desk", "avatar": None, "tools": [], "subagents": [], "version": 2}
    versions = await api.backend.db.fetch("SELECT version, name FROM agent_versions WHERE id = $1 ORDER BY 1", id)
    assert [tuple(version) for version in versions] == [(1, "Support"), (2, "Desk")]

    # The configuration has lost its script, but the agent can still be edited.
    plain = await start_server(worker=False)
    await plain.data(UPDATE, input={"id": id, "name": "Front desk", "setupScripts": ["install"]})


async def test_what_is_refused_on_save(api):
    id = await new_agent(api, "existing")
    for field, value, code in [
        *(("handle", handle, "BAD_USER_INPUT") for handle in ("", "-a", "a b", "a\n", "é", "@a", "a" * 65)),
        ("handle", "DEFAULT", "CONFLICT"),
        ("name", " ", "BAD_USER_INPUT"),
        ("name", "n" * 201, "LIMIT_EXCEEDED"),
        *(("model", model, "BAD_USER_INPUT") for model in ("", "nowhere:big", "openai", "openai: ")),
        ("tools", ["rm"], "BAD_USER_INPUT"),
        ("approvalTools", ["write_file"], "BAD_USER_INPUT"),
        ("setupScripts", ["x"], "BAD_USER_INPUT"),
        ("cleanupScripts", ["x"], "BAD_USER_INPUT"),
        ("subagentIds", ["x"], "BAD_USER_INPUT"),
        ("subagentIds", [NOBODY], "NOT_FOUND"),
        ("knowledgeBaseIds", [NOBODY], "NOT_FOUND"),
        ("configuration", [1], "BAD_USER_INPUT"),
        ("instructions", "x" * (2**20 + 1), "LIMIT_EXCEEDED"),
    ]:
        assert await refusal(api, CREATE, **USUAL | {field: value}) == (code, field), value
        assert await refusal(api, UPDATE, id=id, **{field: value}) == (code, field), value
    for field in USUAL:
        assert await refusal(api, UPDATE, id=id, **{field: None}) == ("BAD_USER_INPUT", field)
    assert await refusal(api, UPDATE, id=NOBODY, name="x") == ("NOT_FOUND", "id")
    assert (await api.data("{ agents { nodes { version } } }"))["agents"]["nodes"] == [{"version": 1}] * 2
    assert "lab" in (await api.error(CREATE, input=USUAL | {"model": "labs:x"}))["message"].partition("Choose")[2]


@pytest.mark.parametrize("arguments", ["", f'(id: "{NOBODY}", handle: "default")'])
async def test_a_lookup_takes_an_id_or_a_handle(api, arguments):
    assert await api.error_code(f"{{ agent{arguments} {{ id }} }}") == "BAD_USER_INPUT"


async def test_of_racing_writes_one_wins(api):
    def outcomes(responses):
        return sorted(
            response["errors"][0]["extensions"]["code"] if "errors" in response else "ok" for response in responses
        )

    made = await asyncio.gather(*(api.execute(CREATE, input=USUAL | {"handle": h}) for h in ("ab", "aB", "Ab", "AB")))
    assert outcomes(made) == ["CONFLICT"] * 3 + ["ok"]
    id = await new_agent(api, "edited")
    edits = (api.execute(UPDATE, input={"id": id, "expectedVersion": 1, "name": name}) for name in "abcd")
    assert outcomes(await asyncio.gather(*edits)) == ["CONFLICT"] * 3 + ["ok"]


async def test_a_tenant_gets_its_default_agent_once(api):
    db = api.backend.db
    await asyncio.gather(*(ensure_tenant(db, "new", "echo") for _ in range(4)))
    assert await db.fetchval("SELECT array_agg(handle) FROM agents WHERE tenant_id = 'new'") == ["default"]


async def test_users_see_only_public_fields(api, ada):
    base = await create(api, "createKnowledgeBase", "knowledgeBase", name="Lore")
    await new_agent(api, "helper", instructions="Secret", configuration={"seed": 1}, knowledgeBaseIds=[base])
    data = await ada.data('{ agent(handle: "helper") { name instructions configuration knowledgeBases { id } } }')
    assert data["agent"] == {"name": "Helper", "instructions": None, "configuration": None, "knowledgeBases": []}


async def test_a_deleted_agent_leaves_only_what_it_wrote(server):
    gone, other = await new_agent(server, "gone"), await new_agent(server, "other")
    boss = await new_agent(server, "boss", subagentIds=[gone, other])
    await create(server, "createTeam", "team", handle="pair", name="Pair", leaderId=gone, memberIds=[other])
    await create(server, "createTeam", "team", handle="solo", name="Solo", leaderId=gone)
    session = await create(server, "createSession", "session", agentIds=[gone, other])
    await reply_to(server, "Hello", sessionId=session)

    assert await server.data(DELETE, id=gone) == {"deleteAgent": {"deletedId": gone}}
    assert await server.error_code(DELETE, id=gone) == "NOT_FOUND"
    data = await server.data(
        """query($gone: ID!, $boss: ID!, $session: ID!) {
            gone: agent(id: $gone) { id } boss: agent(id: $boss) { version subagents { id } }
            teams { nodes { handle leader { id } members { id } } }
            session(id: $session) { agents { id } lastMessage { agent { handle deleted } } }
        }""",
        gone=gone,
        boss=boss,
        session=session,
    )
    assert data == {
        "gone": None,
        "boss": {"version": 2, "subagents": [{"id": other}]},
        "teams": {"nodes": [{"handle": "pair", "leader": {"id": other}, "members": [{"id": other}]}]},
        "session": {"agents": [{"id": other}], "lastMessage": {"agent": {"handle": "gone", "deleted": True}}},
    }
    await new_agent(server, "GONE")
    await new_agent(server, "solo")


async def test_teams(api):
    a, b, c = [await new_agent(api, handle) for handle in "abc"]
    usual = {"handle": "Crew", "name": "Crew", "leaderId": a}
    id = await create(api, "createTeam", "team", memberIds=[b], description="Builds", **usual)
    selection = "handle description leader { id } members { id } maxHandoffs version"
    team = (await api.data(f'{{ team(handle: "crew") {{ {selection} }} }}'))["team"]
    assert (ids(team["members"]), team["maxHandoffs"]) == ([a, b], 20)
    assert await api.data('{ agent(handle: "crew") { id } team(handle: "a") { id } }') == {"agent": None, "team": None}
    assert await refusal(api, CREATE, **USUAL | {"handle": "cREW"}) == ("CONFLICT", "handle")

    for field, value, code in [
        ("handle", "B", "CONFLICT"),
        ("name", "", "BAD_USER_INPUT"),
        ("leaderId", NOBODY, "NOT_FOUND"),
        ("memberIds", [id], "NOT_FOUND"),
        ("maxHandoffs", -1, "BAD_USER_INPUT"),
    ]:
        assert await refusal(api, CREATE_TEAM, **usual | {"handle": "new", field: value}) == (code, field)
        assert await refusal(api, UPDATE_TEAM, id=id, **{field: value}) == (code, field)

    edit = {"handle": "band", "leaderId": c, "memberIds": [b, c], "maxHandoffs": 0, "description": None}
    assert (await mutate(api, "updateTeam", f"team {{ {selection} }}", id=id, expectedVersion=1, **edit))["team"] == {
        "handle": "band",
        "description": None,
        "leader": {"id": c},
        "members": [{"id": b}, {"id": c}],
        "maxHandoffs": 0,
        "version": 2,
    }
    assert await refusal(api, UPDATE_TEAM, id=id, expectedVersion=1, name="Late") == ("CONFLICT", "expectedVersion")
    await new_agent(api, "crew")
    await api.data("mutation($id: ID!) { deleteTeam(id: $id) { deletedId } }", id=id)
    assert await refusal(api, UPDATE_TEAM, id=id, name="Gone") == ("NOT_FOUND", "id")
    await new_agent(api, "band")
