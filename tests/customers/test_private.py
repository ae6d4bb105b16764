"""What a customer must not reach: private agents, and the admin's notes on a session."""

import json

from gql_server.testing.model import HttpError, ToolCall
from gql_server.testing.waiting import eventually
from tests.support.conversation import Conversation, attempt, create_agent, mutate, run_when

VISIBLE = """query($agent: ID!, $team: ID!) {
  agents { totalCount nodes { handle subagents { handle } } }
  teams { totalCount nodes { handle members { handle } } }
  byId: agent(id: $agent) { id } byHandle: agent(handle: "backoffice") { id } node(id: $agent) { id }
  team(id: $team) { id } teamNode: node(id: $team) { id }
}"""
NOTES = "query($id: ID!) { session(id: $id) { instructions privateMetadata } }"


def asked(model):
    return [request.body["model"] for request in model.requests]


async def create_team(server, handle, leader, *members, **input):
    input |= {"handle": handle, "name": handle, "leaderId": leader, "memberIds": members}
    return (await mutate(server, "createTeam", **input))["id"]


async def test_a_user_can_neither_see_nor_address_a_private_agent(server, ada, model):
    private = await create_agent(server, "backoffice", visibility="PRIVATE")
    front = await create_agent(server, "front", subagentIds=[private])
    hidden_team = await create_team(server, "inner", private, front)
    await create_team(server, "outer", front, private)

    seen = await ada.data(VISIBLE, agent=private, team=hidden_team)
    assert "backoffice" not in json.dumps(seen)
    assert (seen.pop("agents")["totalCount"], seen.pop("teams")["totalCount"]) == (2, 1)
    assert set(seen.values()) == {None}
    assert all((await server.data(VISIBLE, agent=private, team=hidden_team)).values())

    chat = await Conversation.start(ada)
    for name, input in [
        ("enqueueMessage", {"content": "hi", "agentId": private}),
        ("enqueueMessage", {"content": "hi", "agentId": private, "sessionId": chat.id}),
        ("appendMessage", {"content": "hi", "agentId": private, "sessionId": chat.id, "role": "USER"}),
        ("createSession", {"agentIds": [front, private]}),
        ("createSession", {"teamId": hidden_team}),
        ("updateSession", {"id": chat.id, "agentIds": [private]}),
    ]:
        assert await attempt(ada, name, **input) == "NOT_FOUND", (name, input)
    await chat.ask("@backoffice refund me")
    await chat.ask("@inner refund me")
    assert asked(model) == ["scripted", "scripted"]


async def test_a_private_agent_works_as_subagent_and_teammate_and_where_an_admin_put_it(server, ada, model):
    private = await create_agent(server, "backoffice", visibility="PRIVATE")
    front = await create_agent(server, "front", subagentIds=[private])
    team = await create_team(server, "crew", front, private)
    model.reply(ToolCall("backoffice", {"task": "look it up"}))
    model.reply("found")
    model.reply("[@backoffice: confirm]")
    model.reply("confirmed")
    chat = await Conversation.start(ada, teamId=team)
    await chat.send("hi")
    await chat.shows("hi", "[@backoffice]", "confirmed")
    reply = (await chat.when("COMPLETED"))["lastMessage"]["id"]
    await run_when(ada, (await mutate(ada, "regenerateMessage", reply))["id"], "COMPLETED")
    assert asked(model) == ["front", "backoffice", "front", "backoffice", "backoffice"]

    given = Conversation(ada, (await Conversation.start(server, owner="ada", agentIds=[private])).id)
    assert (await given.ask("hi"))["name"] == "Backoffice"
    await mutate(ada, "updateSession", id=given.id, agentIds=[front, private])
    assert (await given.ask("@backoffice again"))["name"] == "Backoffice"
    await mutate(server, "updateSession", id=given.id, agentIds=[front])
    assert (await given.ask("@backoffice once more"))["name"] == "Front"


async def test_no_earlier_turn_leads_to_an_agent_that_became_private(server, ada, model):
    agent, front = await create_agent(server, "backoffice"), await create_agent(server, "front")
    chat = await Conversation.start(ada, agentIds=[agent, front])
    reply = (await chat.ask("hi"))["messages"]["nodes"][-1]["id"]
    model.reply(HttpError(400))
    failed = await chat.ask("again", "FAILED")
    await mutate(server, "updateAgent", id=agent, visibility="PRIVATE")
    model.requests.clear()

    assert await attempt(ada, "retryRun", failed["id"]) == "FORBIDDEN"
    assert await attempt(ada, "regenerateMessage", reply) == "FORBIDDEN"
    fork = Conversation(ada, (await mutate(ada, "forkSession", messageId=reply))["id"])
    assert await attempt(ada, "regenerateMessage", (await fork.messages())[-1]["id"]) == "FORBIDDEN"
    model.reply("[@backoffice: yours]")
    assert (await chat.ask("and now?"))["handoffs"] == []
    shown = await ada.data("query($id: ID!) { session(id: $id) { agents { handle } } }", id=chat.id)
    assert shown["session"]["agents"] == [{"handle": "front"}]

    default = (await server.data('{ agent(handle: "default") { id } }'))["agent"]["id"]
    await mutate(server, "updateAgent", id=default, visibility="PRIVATE")
    await run_when(ada, (await mutate(ada, "enqueueMessage", content="anyone?"))["run"]["id"], "COMPLETED")
    assert asked(model) == ["front", "front"]


async def test_a_schedule_may_name_a_private_agent(server, model):
    input = {"agentId": await create_agent(server, "backoffice", visibility="PRIVATE"), "owner": "ada"}
    input |= {"content": "report", "runAt": (await server.backend.db.fetchval("SELECT now() + '0.5 s'")).isoformat()}
    await server.data(
        "mutation($input: CreateScheduleInput!) { createSchedule(input: $input) { __typename } }", input=input
    )
    await eventually(lambda: asked(model) == ["backoffice"])


async def test_notes_reach_the_model_and_forks_but_never_the_user(server, ada, model):
    notes = {"instructions": "SECRET: no refunds.", "privateMetadata": {"risk": "SECRET high"}}
    chat = Conversation(ada, (await Conversation.start(server, owner="ada", **notes)).id)
    for field, value in notes.items():
        assert await attempt(ada, "createSession", **{field: value}) == "FORBIDDEN"
        for new in (value, None):
            assert await attempt(ada, "updateSession", id=chat.id, **{field: new}) == "FORBIDDEN"
    await mutate(ada, "updateSession", id=chat.id, title="Mine")

    reply = (await chat.ask("hi"))["messages"]["nodes"][-1]["id"]
    fork = Conversation(ada, (await mutate(ada, "forkSession", messageId=reply))["id"])
    await fork.ask("hi again")
    assert [request.turns[0] for request in model.requests] == [("system", notes["instructions"])] * 2
    for id in (chat.id, fork.id):
        assert (await server.data(NOTES, id=id))["session"] == notes
        assert (await ada.data(NOTES, id=id))["session"] == dict.fromkeys(notes)
    exported = (await ada.http.get("/export")).text
    assert "hi again" in exported and "SECRET" not in exported


async def test_notes_grants_and_a_takeover_survive_export_and_import(server, ada):
    private = await create_agent(server, "backoffice", visibility="PRIVATE")
    team = await create_team(server, "crew", private)
    chat = await Conversation.start(server, owner="ada", teamId=team, instructions="Be kind.", privateMetadata=[1])
    await mutate(server, "updateSession", id=chat.id, archived=True)
    await mutate(server, "takeOverSession", chat.id)
    await chat.append("ASSISTANT", "Sam here.")
    query = """{ sessions { nodes {
      instructions privateMetadata archived takenOver team { id } agents { id } messages { nodes { fromStaff } }
    } } }"""
    before = await server.data(query), await ada.data(query)
    assert before[1]["sessions"]["nodes"][0]["agents"] == [{"id": private}]

    exported = (await server.http.get("/export")).content
    await mutate(server, "deleteSession", chat.id)
    await server.http.post("/import", content=exported, headers={"Content-Type": "application/x-ndjson"})
    assert (await server.data(query), await ada.data(query)) == before
