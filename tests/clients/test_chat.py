"""The Apollo and urql recipes, each through the same story."""

from signal import SIGKILL, SIGTERM

import pytest

from tests.clients import users
from tests.clients.users import AUTH, ENV, token
from tests.support.model import Gate, Reasoning, ToolCall
from tests.support.waiting import eventually

pytestmark = [pytest.mark.parametrize("recipe", ["apollo", "urql"]), pytest.mark.timeout(300)]

STORED = """
query ($id: ID!, $last: Int!) {
  session(id: $id) {
    status
    messages(last: $last) { nodes { ...Shown } pageInfo { hasPreviousPage } }
    queuedMessages { ...Shown }
    pendingInterrupts { __typename id kind status request }
  }
}
fragment Shown on Message {
  __typename id sequence inTranscript role state revision content
  parts {
    __typename id
    ... on TextPart { text }
    ... on ReasoningPart { text }
    ... on ToolCallPart { name arguments status result }
  }
}
"""


class Chat:
    def __init__(self, driver, user, session_id):
        self.driver = driver
        self.user = user
        self.session_id = session_id

    @property
    def contents(self):
        return [message["content"] for message in self.driver.view["messages"]]

    async def shows(self, *last):
        def check():
            assert self.contents[-len(last) :] == list(last)
            return True

        await self.driver.until(check)

    async def equals_database(self, last=500, status=None):
        async def check():
            session = (await self.user.data(STORED, id=self.session_id, last=last))["session"]
            assert self.driver.view == {
                "status": status or session["status"],
                "messages": session["messages"]["nodes"] + session["queuedMessages"],
                "hasOlder": session["messages"]["pageInfo"]["hasPreviousPage"],
                "interrupts": session["pendingInterrupts"],
            }
            return True

        await self.driver.until(check)

    def assert_shown_once(self, content):
        """From the moment it first appeared, every state of the page had it exactly once."""
        counts = [[m["content"] for m in view["messages"]].count(content) for view in self.driver.reports["view"]]
        assert set(counts[counts.index(1) :]) == {1}

    async def hold(self, leg, method, *args):
        """Starts a call whose HTTP request or response then waits for `release`."""
        self.driver.reports["held"].clear()
        await self.driver.call("hold", leg)
        call = self.driver.begin(method, *args)
        await self.driver.until(lambda: self.driver.reports["held"])
        return call


@pytest.fixture
def open_chat(start_driver, recipe):
    async def open_chat(user, session_id, **options):
        driver = await start_driver("chat", **options)
        await driver.call("useToken", token())
        await driver.call("open", recipe, user.graphql_url, session_id)
        return Chat(driver, user, session_id)

    return open_chat


async def test_a_users_whole_job(spawn, model, open_chat, recipe, tmp_path):
    files = tmp_path / "files"
    files.mkdir()
    server = await spawn("serve", config=AUTH | {"files": {"roots": [str(files)]}}, env=ENV)
    admin, user = server.client(token(role="admin")), server.client(token())
    tools = ["write_file"]
    created = await admin.data(
        "mutation ($input: CreateAgentInput!) { createAgent(input: $input) { agent { id } } }",
        input={"handle": "scribe", "name": "Scribe", "model": "lab:scripted", "tools": tools, "approvalTools": tools},
    )
    agent_id = created["createAgent"]["agent"]["id"]
    session_id = await users.create_session(admin, agentIds=[agent_id], accessiblePaths=[str(files)], owner="ada")
    await users.append_history(user, session_id, 45)

    chat = await open_chat(user, session_id)
    driver = chat.driver
    for loaded in (20, 40, 45):
        await chat.equals_database(last=loaded)
        await driver.call("loadOlder")

    # The message shows before the server has heard of it, and the reply token by token.
    second_token, expiry, tool_call = Gate(), Gate(), Gate()
    write = ToolCall("write_file", {"path": str(files / "note.txt"), "content": "milk"})
    model.reply(Reasoning("A note."), "I will", second_token, " write", expiry, " it down.", tool_call, write)
    sending = await chat.hold("request", "send", "Note: milk")
    await chat.shows("old 44", "Note: milk")
    await driver.call("release")
    await driver.finish(sending)
    await chat.shows("Note: milk", "I will")
    second_token.release()
    await chat.shows("I will write")
    await chat.equals_database(status="RUNNING")

    # The token expires in mid-reply, and the reply goes on while the user has no valid one.
    await driver.call("useToken", token(seconds=2))
    await driver.call("cutSockets")
    await driver.until(lambda: 4403 in driver.reports["closed"])
    expiry.release()
    await users.enqueue(user, session_id, "From another tab")
    await tool_call.reached()
    assert chat.contents[-1] == "I will write"
    await driver.call("useToken", token())
    await chat.shows("I will write it down.", "From another tab")

    # The server restarts while the tool waits, and the user sends a message while it is down.
    tool_call.release()
    await chat.equals_database(status="INTERRUPTED")
    [interrupt] = driver.view["interrupts"]
    await server.stop({"apollo": SIGTERM, "urql": SIGKILL}[recipe])
    sending = driver.begin("send", "Anyone there?")
    await chat.shows("From another tab", "Anyone there?")
    await server.start()
    await driver.finish(sending)

    assert not (files / "note.txt").exists()
    model.reply(" Done.")
    await driver.call("approve", interrupt["id"], True)
    await chat.shows(
        "I will write it down. Done.",
        "From another tab",
        "Reply to: From another tab",
        "Anyone there?",
        "Reply to: Anyone there?",
    )
    await chat.equals_database(status="COMPLETED")
    assert (files / "note.txt").read_text() == "milk"
    for content in ("old 44", "Note: milk", "From another tab", "Anyone there?"):
        chat.assert_shown_once(content)


async def test_a_sent_message_shows_once_whatever_the_network_does(jwt_server, model, open_chat):
    user = jwt_server.client(token())
    session_id = await users.create_session(user)
    chat = await open_chat(user, session_id)
    driver = chat.driver

    # The whole turn arrives as events before the mutation's response does, or the response is lost.
    for content, lost in (("late", False), ("lost", True)):
        sending = await chat.hold("response", "send", content)
        await chat.shows(f"Reply to: {content}")
        await driver.call("release", lost)
        await driver.finish(sending)
        await chat.equals_database(status="COMPLETED")
        chat.assert_shown_once(content)
    assert chat.contents == ["late", "Reply to: late", "lost", "Reply to: lost"]

    # A refused message goes away again, though events came while it was shown.
    sending = await chat.hold("request", "send", "nul \0")
    await users.append(user, session_id, "meanwhile")
    await driver.until(lambda: "meanwhile" in chat.contents)
    await driver.call("release")
    assert "U+0000" in (await driver.outcome(sending))["error"]
    await chat.equals_database()
    await users.append(user, session_id, "afterwards")
    await chat.equals_database()


async def test_edits_deletions_and_other_branches(jwt_server, open_chat):
    user = jwt_server.client(token())
    session_id = await users.create_session(user)
    history = await users.append_history(user, session_id, 80)
    chat = await open_chat(user, session_id)

    # The edit of a message that is not loaded must not make it appear.
    await users.edit(user, history[3], "edited long ago")
    await users.edit(user, history[70], "edited")
    await users.delete(user, history[75])
    await chat.equals_database(last=19)

    # A page that was read before an edit arrives after it.
    loading = await chat.hold("response", "loadOlder")
    await users.edit(user, history[50], "edited in flight")
    await users.edit(user, history[79], "seen")
    await chat.shows("seen")
    await chat.driver.call("release")
    await chat.driver.finish(loading)
    await chat.equals_database(last=39)

    # A branch within the loaded pages, one from before them, and the way back from each.
    for position, on_branch, on_return in ((70, 31, 39), (10, 11, 20)):
        await users.append(user, session_id, "another way", alternativeToId=history[position])
        await chat.shows(f"old {position - 1}", "another way")
        await chat.equals_database(last=on_branch)
        await users.select(user, history[position])
        await chat.equals_database(last=on_return)


async def test_types_and_enum_values_from_a_newer_server(jwt_server, model, open_chat):
    user = jwt_server.client(token())
    session_id = await users.create_session(user)
    chat = await open_chat(user, session_id, node_env="production")
    for name, unknown in {"ReasoningPart": "DreamPart", "RunChanged": "MoodChanged", "STREAMING": "MUSING"}.items():
        await chat.driver.call("renameInEvents", name, unknown)

    model.reply(Reasoning("Hm."), "Still", more := Gate(), " here", Gate())
    await users.enqueue(user, session_id, "Hello")
    await chat.shows("Hello", "Still")
    more.release()
    await chat.shows("Hello", "Still here")
    reply = chat.driver.view["messages"][-1]
    assert [reply["state"], *(part["__typename"] for part in reply["parts"])] == ["MUSING", "DreamPart", "TextPart"]


async def test_an_expired_cursor_reloads(start_server, monkeypatch, open_chat):
    monkeypatch.setenv("TEST_JWT_SECRET", users.SECRET)
    server = await start_server(AUTH | {"retention": {"event_days": 1e-6, "interval_seconds": 0.1}})
    user = server.client(token())
    session_id = await users.create_session(user)
    await users.append(user, session_id, "before")
    chat = await open_chat(user, session_id)
    await chat.driver.call("useToken", token(seconds=-1))
    await chat.driver.call("cutSockets")
    session = (await user.data("query ($id: ID!) { session(id: $id) { eventCursor } }", id=session_id))["session"]
    await chat.driver.until(lambda: 4403 in chat.driver.reports["closed"])
    await users.append(user, session_id, "while away")

    async def has_expired():
        query = "subscription ($id: ID!, $after: String) { sessionEvents(sessionId: $id, after: $after) { cursor } }"
        events = await user.subscribe(query, id=session_id, after=session["eventCursor"])
        return (await events.frame())["type"] == "error"

    await eventually(has_expired)
    await chat.driver.call("useToken", token())
    await chat.shows("before", "while away")
    await users.append(user, session_id, "live again")
    await chat.equals_database()
