import pytest

from gql_server.testing.model import Gate
from tests.clients import users
from tests.clients.users import token


@pytest.mark.timeout(300)
async def test_relay_pages_refetches_and_streams(jwt_server, model, start_driver):
    user = jwt_server.client(token())
    session_id = await users.create_session(user)
    history = await users.append_history(user, session_id, 30)
    old = [f"old {number}" for number in range(30)]
    driver = await start_driver("relay")

    async def shows(texts, has_older):
        def check():
            assert ["".join(part["text"] for part in m["parts"]) for m in driver.view["messages"]] == texts
            return driver.view["hasOlder"] == has_older

        await driver.until(check)

    await driver.call("useToken", token())
    await driver.call("open", jwt_server.graphql_url, session_id)
    await shows(old[10:], True)
    await driver.call("loadOlder", 6)
    await shows(old[4:], True)
    await driver.call("loadOlder", 6)
    await shows(old, False)
    await driver.call("refetch", 3)
    await shows(old[27:], True)

    await users.delete(user, history[28])
    await shows([old[27], old[29]], True)

    model.reply("One", second := Gate(), " two", third := Gate(), " three", end := Gate())
    await users.enqueue(user, session_id, "Count")
    before = [old[27], old[29], "Count"]
    await shows([*before, "One"], True)
    second.release()
    await shows([*before, "One two"], True)
    await driver.call("cutSockets")
    third.release()
    await shows([*before, "One two three"], True)
    end.release()
    await driver.until(lambda: driver.view["messages"][-1]["state"] == "COMPLETE")

    await users.append(user, session_id, "another way", alternativeToId=history[2])
    await shows([*old[:2], "another way"], False)
