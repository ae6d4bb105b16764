"""Drafts: who meets one, and how it is published."""

import pytest

from tests.support.conversation import Conversation, attempt, create_agent, mutate
from tests.support.rollouts import answered_by, error_of, publish, read_agent, save_draft


async def test_only_an_admins_test_chat_meets_the_draft(admin, customer, agent):
    draft = await save_draft(admin, agent, instructions="new", name="Newer")
    chat = await Conversation.start(admin, agentIds=[agent], usesDrafts=True)

    assert draft == {"version": -1, "instructions": "new"}
    assert await answered_by(admin, chat) == (-1, "new")
    assert await answered_by(admin, await Conversation.start(admin, agentIds=[agent])) == (1, "old")
    assert await answered_by(admin, await Conversation.start(await customer("ada"), agentIds=[agent])) == (1, "old")
    assert (await read_agent(await customer("ada"), agent))["draft"] is None
    assert (await read_agent(admin, agent))["versions"] == [{"version": 1}]


async def test_each_saved_state_stays_as_it_was(admin, agent):
    chat = await Conversation.start(admin, agentIds=[agent], usesDrafts=True)
    await save_draft(admin, agent, instructions="first")
    run = await chat.ask("Hello")
    await save_draft(admin, agent, name="Newer")
    assert await answered_by(admin, chat) == (-2, "first")

    await admin.data("mutation($id: ID!) { discardAgentDraft(id: $id) { agent { id } } }", id=agent)
    assert await answered_by(admin, chat) == (1, "old")
    assert (await save_draft(admin, agent, instructions="third"))["version"] == -3
    kept = await admin.data("query($id: ID!) { run(id: $id) { agentSnapshot { instructions } } }", id=run["id"])
    assert kept["run"]["agentSnapshot"] == {"instructions": "first"}


async def test_a_test_chat_cannot_reach_a_customer(admin, customer, agent):
    assert await attempt(await customer("ada"), "createSession", usesDrafts=True) == "FORBIDDEN"
    assert await attempt(admin, "createSession", usesDrafts=True, owner="ada") == "BAD_USER_INPUT"
    chat = await Conversation.start(admin, agentIds=[agent], usesDrafts=True)
    assert await attempt(admin, "enqueueMessage", sessionId=chat.id, content="Hi", sender="+1555") == "BAD_USER_INPUT"


async def test_publishing_makes_the_draft_the_next_version(admin, customer, agent):
    await save_draft(admin, agent, instructions="new")
    published = await publish(admin, agent)

    assert (published["version"], published["draft"], published["rollout"]) == (2, None, None)
    assert await answered_by(admin, await Conversation.start(await customer("ada"), agentIds=[agent])) == (2, "new")
    assert "no draft" in (await error_of(publish(admin, agent)))


async def test_publishing_over_an_edit_or_a_later_save_is_a_conflict(admin, agent):
    tested = await save_draft(admin, agent, instructions="new")
    await save_draft(admin, agent, instructions="newer")
    assert "CONFLICT" in await error_of(publish(admin, agent, version=tested["version"]))

    await mutate(admin, "updateAgent", id=agent, instructions="hotfix")
    await save_draft(admin, agent, name="Newer")
    assert "would undo that edit" in await error_of(publish(admin, agent))
    stored = await read_agent(admin, agent)
    assert (stored["instructions"], stored["draft"]["instructions"]) == ("hotfix", "newer")


async def test_a_draft_is_checked_like_an_edit(admin, agent):
    await create_agent(admin, "taken", model="echo")
    assert "is no provider" in await error_of(save_draft(admin, agent, model="nowhere"))
    assert "already has the handle" in await error_of(save_draft(admin, agent, handle="taken"))
    assert "CONFLICT" in await error_of(save_draft(admin, agent, name="Newer", expectedVersion=7))
    assert (await read_agent(admin, agent))["draft"] is None


async def test_a_subagent_that_was_deleted_meanwhile_is_left_out(admin, agent):
    helper = await create_agent(admin, "helper", model="echo")
    await save_draft(admin, agent, subagentIds=[helper])
    await mutate(admin, "deleteAgent", helper)
    await publish(admin, agent)

    assert await admin.data("query($id: ID!) { agent(id: $id) { subagents { id } } }", id=agent) == {
        "agent": {"subagents": []}
    }


@pytest.mark.slow
async def test_apply_saves_drafts_and_changes_nothing_live(admin, agent, cli, database_url, tmp_path):
    async def apply(text):
        (tmp_path / "agents.toml").write_text(text)
        return await cli("apply", "agents.toml", "--draft", "--database-url", database_url)

    desk = '[agents.desk]\nname = "Desk"\nmodel = "echo"\ninstructions = "new"\n'
    assert "update draft of agent desk" in (await apply(desk)).stdout
    assert "Nothing to change" in (await apply(desk)).stdout
    assert "does not exist yet" in (await apply(desk + '[agents.other]\nname = "Other"\nmodel = "echo"\n')).stderr
    stored = await read_agent(admin, agent)
    assert (stored["instructions"], stored["draft"]) == ("old", {"version": -1, "instructions": "new"})
    assert (await publish(admin, agent))["instructions"] == "new"
