"""graphql-sse, Apollo's multipart HTTP, the legacy protocol and `liveSession`, each with its real client."""

import pytest

from tests.clients import users
from tests.clients.users import AUTH, ENV, token

pytestmark = pytest.mark.timeout(300)

START = "{ agentMessageCursor }"


def replies(driver):
    return [result["data"]["agentMessage"]["message"]["content"] for result in driver.reports["result"]]


async def reply(user, session_id, content):
    await users.append(user.client(token(role="admin")), session_id, content, role="ASSISTANT")


@pytest.fixture
def signed_in(start_driver):
    async def signed_in():
        driver = await start_driver("transports")
        await driver.call("useToken", token())
        return driver

    return signed_in


async def test_sse_multipart_and_live_session_ride_out_a_restart(spawn, start_server, monkeypatch, signed_in):
    server = await spawn("serve", config=AUTH, env=ENV)
    monkeypatch.setenv("TEST_JWT_SECRET", users.SECRET)
    # Another replica, to write while the clients' own is down.
    user = (await start_server(AUTH)).client(token())
    session_id = await users.create_session(user)
    sse, multipart, live = await signed_in(), await signed_in(), await signed_in()
    await sse.call("sse", server.graphql_url, session_id)
    await multipart.call("multipart", server.graphql_url, session_id, (await user.data(START))["agentMessageCursor"])
    await live.call("liveSession", server.graphql_url, session_id)
    await sse.until(lambda: sse.reports["stream"] == [200])

    def live_contents():
        assert live.reports["result"]
        return [node["content"] for node in live.reports["result"][-1]["data"]["liveSession"]["messages"]["nodes"]]

    async def all_have(*contents):
        await sse.until(lambda: replies(sse) == list(contents))
        await multipart.until(lambda: replies(multipart) == list(contents))
        await live.until(lambda: live_contents() == list(contents))

    awkward = "before\r\n--graphql--\r\n\nevent: complete\n\n😀"
    await reply(user, session_id, awkward)
    await all_have(awkward)
    await server.stop()
    await reply(user, session_id, "meanwhile")
    await server.start()
    await all_have(awkward, "meanwhile")
    await reply(user, session_id, "after")
    await all_have(awkward, "meanwhile", "after")
    assert live.reports["closed"][0] == 1012


@pytest.mark.parametrize("transport", ["sse", "multipart"])
async def test_a_stream_ends_with_its_token_and_resumes_with_the_next(jwt_server, signed_in, transport):
    user = jwt_server.client(token())
    session_id = await users.create_session(user)
    driver = await signed_in()
    cursor = (await user.data(START))["agentMessageCursor"]

    # A token could expire before a slow machine has used it, so each try gets a new one until the stream is open.
    async def is_open():
        await driver.call("useToken", token(seconds=3))
        return 200 in driver.reports["stream"]

    await is_open()
    await driver.call(transport, jwt_server.graphql_url, session_id, cursor)
    await driver.until(is_open)
    await driver.until(lambda: driver.reports["stream"][-1] == 401)
    await reply(user, session_id, "while signed out")
    await driver.call("useToken", token())
    await driver.until(lambda: replies(driver) == ["while signed out"])


@pytest.mark.parametrize("transport", ["sse", "multipart"])
async def test_streams_have_the_same_auth_and_limits(jwt_server, signed_in, transport):
    session_id = await users.create_session(jwt_server.client(token()))
    driver = await signed_in()

    async def first(credential, selection="id"):
        await driver.call("useToken", credential)
        query = f'subscription {{ liveSession(id: "{session_id}") {{ {selection} }} }}'
        result = await driver.call("firstResult", transport, jwt_server.graphql_url, query)
        return result["errors"][0]["extensions"]["code"] if "errors" in result else result["data"]["liveSession"]["id"]

    assert await first(token()) == session_id
    assert await first("") == "UNAUTHENTICATED"
    assert await first(token(seconds=-1)) == "UNAUTHENTICATED"
    assert await first(token("someone else")) == "NOT_FOUND"
    assert await first(token(), "lastMessage { " + "parent { " * 30 + "id" + " }" * 31) == "LIMIT_EXCEEDED"


async def test_the_legacy_protocol(jwt_server, signed_in):
    user = jwt_server.client(token())
    session_id = await users.create_session(user)
    driver = await signed_in()
    query = 'subscription { agentMessage(after: "%s") { message { content } } }'
    await driver.call("legacy", jwt_server.ws_url, query % (await user.data(START))["agentMessageCursor"])
    await users.enqueue(user, session_id, "Hello")
    await driver.until(lambda: replies(driver) == ["Reply to: Hello"])

    await driver.call("legacy", jwt_server.ws_url, query % "nonsense")
    [refusal] = await driver.until(lambda: driver.reports["refused"])
    assert refusal["extensions"]["code"] == "CURSOR_INVALID"

    await driver.call("useToken", token(seconds=-1))
    await driver.call("legacy", jwt_server.ws_url, query % "nonsense")
    await driver.until(lambda: driver.reports["closed"] == [4403])


@pytest.mark.parametrize(
    ("field", "selection"),
    [
        ("sessionEvents(sessionId: $id, after: $from)", "... on MessageChanged { message { content } }"),
        ("agentMessage(sessionId: $id, after: $from)", "message { content }"),
        ("sessionListEvents(after: $from)", "session { lastMessage { content } }"),
    ],
)
async def test_the_helper_loses_nothing_when_cut_before_the_first_event(jwt_server, signed_in, field, selection):
    user = jwt_server.client(token())
    session_id = await users.create_session(user)
    await reply(user, session_id, "too early")
    driver = await signed_in()
    variables = "$from: String" + (", $id: ID!" if "$id" in field else "")
    query = f"subscription ({variables}) {{ event: {field} {{ cursor {selection} }} }}"
    await driver.call("resumable", jwt_server.graphql_url, query, {"id": session_id})

    await driver.call("useToken", token(seconds=-1))
    await driver.call("cutSockets")
    await driver.until(lambda: 4403 in driver.reports["closed"])
    await reply(user, session_id, "while cut off")
    await driver.call("useToken", token())
    await driver.until(lambda: "while cut off" in str(driver.reports["result"]))
    assert "too early" not in str(driver.reports["result"])
