"""A new version for a share of owners, and how it is taken back."""

import asyncio

import pytest

from gql_server.catalog.reports.counting import count_outcomes
from gql_server.testing.model import HttpError
from gql_server.testing.waiting import eventually
from tests.support.conversation import Conversation, attempt, mutate, run_when
from tests.support.receiver import ENV, Receiver
from tests.support.rollouts import answered_by, error_of, publish, rate, read_agent, save_draft

ROLL_BACK = "mutation($id: ID!) { rollBackAgent(id: $id) { agent { rollout { status reason } } } }"


async def chats_of(admin, agent, count):
    return [await Conversation.start(admin, agentIds=[agent], owner=f"owner{number}") for number in range(count)]


async def versions_in(admin, chats):
    return [version for version, _ in await asyncio.gather(*(answered_by(admin, chat) for chat in chats))]


async def roll_out(admin, agent, percent, **settings):
    await save_draft(admin, agent, **{"instructions": "new"} | settings)
    return await publish(admin, agent, percent=percent)


@pytest.mark.slow
async def test_the_same_owners_get_it_on_every_replica_and_as_the_share_grows(start_server, admin, agent):
    started = await roll_out(admin, agent, 40)
    assert (started["version"], started["rollout"]["version"], started["draft"]) == (1, 2, None)
    chats = await chats_of(admin, agent, 30)
    first = await versions_in(admin, chats)
    assert set(first) == {1, 2}

    # This one only queues, so the version is chosen by a claim and not by the send.
    replica = (await start_server(worker=False)).client(admin.secret)
    assert await versions_in(admin, await chats_of(replica, agent, 30)) == first

    await publish(admin, agent, percent=90)
    wider = await versions_in(admin, chats)
    assert all(now >= before for now, before in zip(wider, first, strict=True))
    assert wider.count(2) > first.count(2)
    assert "can only grow" in await error_of(publish(admin, agent, percent=10))

    done = await publish(admin, agent)
    assert (done["version"], done["instructions"], done["rollout"]["status"]) == (2, "new", "COMPLETED")
    assert set(await versions_in(admin, chats)) == {2}


async def test_a_send_meets_the_visibility_and_the_guards_of_its_owners_version(admin, customer, agent):
    await roll_out(admin, agent, 50, visibility="PRIVATE", guards=["cards"])
    chats = await chats_of(admin, agent, 20)
    versions = await versions_in(admin, chats)

    for version, is_new in ((1, False), (2, True)):
        number = versions.index(version)
        sent = await attempt(await customer(f"owner{number}"), "enqueueMessage", agentId=agent, content="Hello")
        assert (sent == "NOT_FOUND") == is_new
        await chats[number].ask("My card is 4111 1111 1111 1111")
        assert ("4111 1111 1111 1111" not in (await chats[number].contents())[-2]) == is_new


async def test_a_relays_senders_each_keep_their_version_and_its_provider(server, admin, agent, model):
    model.script = lambda request: ["From the model"]
    await roll_out(admin, agent, 50, model="lab:scripted")

    async def turn(sender):
        sent = await mutate(admin, "enqueueMessage", agentId=agent, content="Hello", sender=f"+1555{sender}")
        await run_when(admin, sent["run"]["id"], "COMPLETED")
        sql = "SELECT agent_version, provider FROM runs WHERE id = $1"
        return tuple((await server.backend.db.fetch(sql, sent["run"]["id"]))[0])

    first = await asyncio.gather(*map(turn, range(20)))
    assert set(first) == {(1, "echo"), (2, "lab")}
    assert await asyncio.gather(*map(turn, range(20))) == first


async def test_an_admin_rolls_back_and_the_number_is_not_used_again(admin, agent):
    await roll_out(admin, agent, 99)
    rolled = (await admin.data(ROLL_BACK, id=agent))["rollBackAgent"]["agent"]["rollout"]

    assert rolled == {"status": "ROLLED_BACK", "reason": "An admin stopped it."}
    assert set(await versions_in(admin, await chats_of(admin, agent, 3))) == {1}
    assert "was rolled back" in await error_of(publish(admin, agent))
    await mutate(admin, "updateAgent", id=agent, instructions="other")
    assert (await read_agent(admin, agent))["version"] == 3


async def test_an_edit_reaches_everyone_and_ends_the_rollout(admin, agent):
    await roll_out(admin, agent, 99)
    await mutate(admin, "updateAgent", id=agent, instructions="hotfix")

    assert set(await versions_in(admin, await chats_of(admin, agent, 3))) == {3}
    assert (await read_agent(admin, agent))["rollout"]["reason"] == "Version 3 was saved while it ran."


async def test_with_both_a_draft_and_a_rollout_the_admin_says_which(admin, agent):
    await roll_out(admin, agent, 10)
    draft = await save_draft(admin, agent, instructions="newer")
    assert "both a draft and a running rollout" in await error_of(publish(admin, agent))

    assert (await publish(admin, agent, percent=20, version=2))["draft"] == draft
    replaced = await publish(admin, agent, percent=5, version=draft["version"])
    assert replaced["rollout"] == {"version": 3, "percent": 5, "status": "RUNNING", "reason": None}


@pytest.mark.slow
class TestRollingBackByItself:
    @pytest.fixture
    async def receiver(self, monkeypatch):
        for name, value in ENV.items():
            monkeypatch.setenv(name, value)
        async with Receiver() as receiver:
            yield receiver

    @pytest.fixture
    async def server(self, start_server, receiver):
        return await start_server({"webhooks": {"app": receiver.webhook("app", "rollout.rolled_back")}})

    async def test_a_failing_version_goes_with_a_webhook_and_an_audit_entry(self, admin, agent, model, receiver):
        model.script = lambda request: [HttpError(400, "No.")]
        await roll_out(admin, agent, 50, model="lab:scripted")
        chats = await chats_of(admin, agent, 44)
        await asyncio.gather(*(chat.send("Hello") for chat in chats))

        [delivery] = await receiver.wait_for("app", 1)
        rollout = (await read_agent(admin, agent))["rollout"]
        assert (rollout["status"], "had a run fail" in rollout["reason"]) == ("ROLLED_BACK", True)
        assert delivery.event["data"].items() >= {"agentId": agent, "version": 2, "reason": rollout["reason"]}.items()
        audit = await admin.data('{ auditEntries(action: "rollBackAgent") { nodes { actor targetId } } }')
        assert audit["auditEntries"]["nodes"] == [{"actor": "server", "targetId": agent}]
        assert set(await versions_in(admin, chats[:10])) == {1}

    async def test_many_owners_thumbs_downs_roll_it_back_and_one_owners_do_not(self, server, admin, customer, agent):
        await roll_out(admin, agent, 50)
        chats = await chats_of(admin, agent, 44)
        with_new = [number for number, version in enumerate(await versions_in(admin, chats)) if version == 2]

        angry = await customer(f"owner{with_new[0]}")
        for _ in range(12):
            await rate(angry, await (await Conversation.start(angry, agentIds=[agent])).ask("Hello"), "DOWN")
        await count_outcomes(server.backend.db, server.backend.config)
        assert (await read_agent(admin, agent))["rollout"]["status"] == "RUNNING"

        for number in with_new[1:10]:
            await rate(await customer(f"owner{number}"), await chats[number].ask("Hello"), "DOWN")

        async def reason():
            return (await read_agent(admin, agent))["rollout"]["reason"]

        assert "gave a thumbs-down" in await eventually(reason)
