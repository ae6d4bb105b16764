"""Cases, results and the forks of running trials go with what they were made from."""

import pytest

from gql_server.testing.model import Gate
from gql_server.testing.waiting import eventually
from tests.retention.test_erasure import MARKER, delete_each_message, delete_each_session, erase_owner
from tests.support.experiments import create_case, ended, reply_of, run_experiment, start
from tests.support.places import places_with
from tests.support.upkeep import purge


async def outlive_retention(admin, user, chats):
    past = "now() - interval '9 days'"
    await admin.backend.db.fetch(f"UPDATE messages SET placed_at = {past} WHERE tenant_id = 'default'")
    await admin.backend.db.fetch(f"UPDATE sessions SET active_at = {past} WHERE tenant_id = 'default'")


@pytest.mark.parametrize("delete", [delete_each_message, delete_each_session, erase_owner, outlive_retention])
async def test_no_case_result_or_fork_holds_deleted_text(open_shop, model, delete):
    shop = await open_shop({"retention": {"message_days": 7}})
    admin, db = shop.admin, shop.admin.backend.db
    model.script = lambda _: [f'{{"reason": "{MARKER}", "verdict": "PASS"}}']
    reply = reply_of(await shop.chat.ask(MARKER))
    await create_case(admin, shop.agent, {"judge": f"It says {MARKER}"}, messageId=reply)
    await run_experiment(admin, shop.agent, usesLiveVersion=True)
    model.reply(MARKER, 0.06, MARKER, gate := Gate())
    running = await start(admin, shop.agent, recentTurns=1, usesLiveVersion=True)
    await gate.reached()
    filled = await places_with(db, MARKER)
    assert {"cases.checks", "experiment_results.original", "experiment_results.replayed"} <= filled

    await delete(admin, shop.ada, [shop.chat])
    await purge(admin.backend)

    assert await places_with(db, MARKER) == set()
    await eventually(model.requests[-1].disconnected.is_set)
    assert (await ended(admin, running))["results"] == []


async def test_deleting_an_earlier_message_takes_the_results_but_leaves_the_case(open_shop, model):
    shop = await open_shop()
    first = (await shop.chat.ask(MARKER))["messages"]["nodes"][0]["id"]
    await create_case(shop.admin, shop.agent, messageId=reply_of(await shop.chat.ask("What did I say?")))
    model.reply(MARKER)
    await run_experiment(shop.admin, shop.agent, usesLiveVersion=True)

    await shop.ada.data("mutation($id: ID!) { deleteMessage(id: $id) { deletedId } }", id=first)
    await purge(shop.admin.backend)

    assert await places_with(shop.admin.backend.db, MARKER) == set()
    assert len((await run_experiment(shop.admin, shop.agent, usesLiveVersion=True))["results"]) == 1
    assert MARKER not in str(model.requests[-1].messages)
