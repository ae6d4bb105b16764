"""A guest's sign-in to a tool server."""

import pytest

from gql_server.testing.model import Gate, ToolCall
from tests.accounts.steps import FINISH, asked
from tests.guests.test_guests import CLAIM, Shop, guests_config
from tests.support.callers import new_key
from tests.support.conversation import Conversation, create_agent


@pytest.mark.slow
async def test_a_run_that_was_live_at_a_claim_gives_a_link_that_works_for_the_user(start_server, model, crm):
    server = await start_server(guests_config(tool_servers={"crm": crm.section}))
    admin = server.client((await new_key(server))[1])
    shop = Shop(server, admin, await create_agent(admin, "support", tools=["crm"]))
    guest, ada = await shop.guest(), await shop.user()
    model.reply(gate := Gate(), ToolCall("sign_in_to_crm", {}))
    model.reply(ToolCall("add_note", {}))
    chat = await Conversation.start(guest)
    await chat.send("hi")
    await gate.reached()
    await ada.data(CLAIM, token=guest.token)
    gate.release()

    chat = Conversation(ada, chat.id)
    await ada.data(FINISH, url=await crm.open_link((await asked(chat))["request"]["url"], "ada@crm"))
    await chat.when("COMPLETED")
    assert crm.notes == ["ada@crm"]
