"""The package's session store, in Node, held to what the database has."""

import re
from signal import SIGKILL, SIGTERM

import pytest

from gql_server.testing.model import Finish, Gate, HttpError, Reasoning, ToolCall, call_piece
from gql_server.testing.waiting import eventually
from tests.clients import users
from tests.clients.node import PROJECT
from tests.clients.users import AUTH, ENV, token
from tests.support.conversation import Conversation, create_agent

pytestmark = pytest.mark.timeout(300)

OPERATIONS = (PROJECT / "helper/src/operations.graphql").read_text()
STORED = """
query ($id: ID!, $last: Int!) {
  session(id: $id) {
    status
    messages(last: $last) { nodes { ...ChatMessage } pageInfo { hasPreviousPage } }
    queuedMessages { ...ChatMessage }
    pendingInterrupts { ...ChatInterrupt }
  }
}
""" + "".join(re.findall(r"^fragment (?:Chat|Author).*?^}", OPERATIONS, re.MULTILINE | re.DOTALL))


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
            view = self.driver.view
            assert view["status"] == "ready"
            assert view.get("session", {}).get("status") == (status or session["status"])
            assert view["messages"] == session["messages"]["nodes"] + session["queuedMessages"]
            assert ("olderCursor" in view) == session["messages"]["pageInfo"]["hasPreviousPage"]
            assert view["interrupts"] == session["pendingInterrupts"]
            return True

        await self.driver.until(check)

    def assert_shown_once(self, content):
        """From the moment it first appeared, every state of the page had it exactly once."""
        counts = [[m["content"] for m in view["messages"]].count(content) for view in self.driver.reports["view"]]
        assert set(counts[counts.index(1) :]) == {1}

    async def act(self, action, *args):
        return await self.driver.call("act", action, *args)

    async def hold(self, leg, action, *args):
        """Starts an action whose request or response then waits for `release`."""
        self.driver.reports["held"].clear()
        await self.driver.call("hold", leg)
        call = self.driver.begin("act", action, *args)
        await self.driver.until(lambda: self.driver.reports["held"])
        return call


@pytest.fixture
def open_chat(start_driver):
    async def open_chat(user, session_id, **options):
        driver = await start_driver("chat", **options)
        await driver.call("useToken", token())
        await driver.call("open", user.graphql_url.removesuffix("/graphql"), session_id)
        await driver.until(lambda: driver.view["status"] == "ready")
        return Chat(driver, user, session_id)

    return open_chat


@pytest.mark.parametrize("stop_signal", [SIGTERM, SIGKILL])
async def test_a_users_whole_job(spawn, model, open_chat, stop_signal, tmp_path):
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
    await users.append_history(user, session_id, 55)

    chat = await open_chat(user, session_id)
    driver = chat.driver
    for loaded in (50, 55):
        await chat.equals_database(last=loaded)
        await chat.act("loadOlder")

    # The message shows before the server has heard of it, and the reply token by token.
    second_token, expiry, tool_call = Gate(), Gate(), Gate()
    write = ToolCall("write_file", {"path": str(files / "note.txt"), "content": "milk"})
    model.reply(Reasoning("A note."), "I will", second_token, " write", expiry, " it down.", tool_call, write)
    sending = await chat.hold("request", "send", "Note: milk")
    await chat.shows("old 54", "Note: milk")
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
    await server.stop(stop_signal)
    await driver.outcome(driver.begin("act", "send", "Anyone there?"))
    assert (driver.view["draft"], driver.view["error"]["code"]) == ("Anyone there?", "NETWORK")
    await server.start()
    await chat.act("sendDraft")
    assert (driver.view["draft"], driver.view.get("error")) == ("", None)

    assert not (files / "note.txt").exists()
    model.reply(" Done.")
    await chat.act("resolve", interrupt["id"], {"approved": True})
    await chat.shows(
        "I will write it down. Done.",
        "From another tab",
        "Reply to: From another tab",
        "Anyone there?",
        "Reply to: Anyone there?",
    )
    await chat.equals_database(status="COMPLETED")
    assert (files / "note.txt").read_text() == "milk"
    for content in ("old 54", "Note: milk", "From another tab"):
        chat.assert_shown_once(content)
    assert chat.contents.count("Anyone there?") == 1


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
    assert driver.view["draft"] == "nul \0"
    await chat.equals_database()
    await users.append(user, session_id, "afterwards")
    await chat.equals_database()


async def test_edits_deletions_and_other_branches(jwt_server, open_chat):
    admin, user = jwt_server.client(token(role="admin")), jwt_server.client(token())
    session_id = await users.create_session(user)
    history = await users.append_history(user, session_id, 170)
    chat = await open_chat(user, session_id)

    # The edit of a message that is not loaded must not make it appear.
    await users.edit(admin, history[3], "edited long ago")
    await users.edit(admin, history[160], "edited")
    await users.delete(user, history[165])
    await chat.equals_database(last=49)

    # A page that was read before an edit and a deletion arrives after them.
    loading = await chat.hold("response", "loadOlder")
    await users.edit(admin, history[100], "edited in flight")
    await users.delete(user, history[101])
    await users.edit(admin, history[169], "seen")
    await chat.shows("seen")
    await chat.driver.call("release")
    await chat.driver.finish(loading)
    await chat.equals_database(last=148)

    # A branch within the loaded pages, one from before them, and the way back from each. What precedes it stays.
    for position, on_branch, on_return in ((30, 11, 148), (10, 11, 168)):
        other = await users.append(user, session_id, "another way", alternativeToId=history[position])
        await chat.shows(f"old {position - 1}", "another way")
        await chat.equals_database(last=on_branch)
        await chat.act("selectAlternative", other, 0)
        await chat.equals_database(last=on_return)


async def test_a_message_is_shown_without_what_lies_between_it_and_the_end(jwt_server, open_chat):
    admin, user = jwt_server.client(token(role="admin")), jwt_server.client(token())
    texts = [f"old {number}" for number in range(360)]
    session_id = await users.create_session(user)
    ids = await users.append_history(user, session_id, len(texts))
    chat = await open_chat(user, session_id)
    driver = chat.driver

    async def holds(contents, *, at_end):
        await driver.until(lambda: chat.contents == contents and ("newerCursor" not in driver.view) == at_end)

    assert await driver.call("act", "showMessage", ids[110]) is True
    await holds(texts[10:210], at_end=False)

    # What changes beyond the loaded stretch leaves no gap, and reaches a page that was read before it.
    loading = await chat.hold("response", "loadNewer")
    await users.append(user, session_id, "new")
    for position in (300, 209):
        texts[position] = f"edited {position}"
        await users.edit(admin, ids[position], texts[position])
    await holds(texts[10:210], at_end=False)
    await driver.call("release")
    await driver.finish(loading)
    await holds(texts[10:310], at_end=False)

    other = await users.append(user, session_id, "another way", alternativeToId=ids[320])
    await holds([*texts[10:320], "another way"], at_end=True)
    assert await driver.call("act", "showMessage", ids[350]) is False
    await chat.act("selectAlternative", other, 0)
    await chat.shows("old 359", "new")

    await chat.act("showMessage", ids[0])
    await holds(texts[:100], at_end=False)
    await chat.act("send", "Back")
    await chat.shows("new", "Back", "Reply to: Back")
    await users.delete(user, ids[0])
    assert "no such message" in (await driver.outcome(driver.begin("act", "showMessage", ids[0])))["error"]


@pytest.mark.parametrize("options", [{}, {"newSession": {"title": "Mine"}}])
async def test_the_first_messages_make_one_session_or_none(jwt_server, open_chat, options):
    user = jwt_server.client(token())
    chat = await open_chat(user, None)
    driver = chat.driver

    async def sessions():
        return (await user.data("{ sessions { nodes { id title } } }"))["sessions"]["nodes"]

    async def send_on_a_slow_network(leg, first, second):
        calls = [await chat.hold(leg, "send", first, options), driver.begin("act", "send", second, options)]
        await chat.shows(first, second)
        assert [message["state"] for message in driver.view["messages"]] == ["SENDING", "SENDING"]
        await chat.act("setDraft", "typing")
        await driver.call("release", leg == "response")
        return [await driver.outcome(call) for call in calls]

    assert all("U+0000" in outcome["error"] for outcome in await send_on_a_slow_network("request", "nul \0", "more"))
    assert (await sessions(), chat.contents, driver.view["draft"]) == ([], [], "nul \0\nmore\ntyping")

    # The first answer is lost, so that request is made again.
    assert await send_on_a_slow_network("response", "one", "two") == [{"result": None}] * 2
    assert await sessions() == [{"id": driver.view["id"], "title": "Mine" if options else "one"}]
    await chat.shows("one", "Reply to: one", "two", "Reply to: two")
    chat.assert_shown_once("one")
    chat.assert_shown_once("two")


async def test_stop_retry_rate_and_the_end_of_a_session(jwt_server, model, open_chat):
    user = jwt_server.client(token())
    session_id = await users.create_session(user)
    chat = await open_chat(user, session_id)
    driver = chat.driver
    model.reply(HttpError(400, "Not now"))
    await chat.act("send", "Hello")
    await chat.equals_database(status="FAILED")

    model.reply("Half", Gate())
    await chat.act("retry", driver.view["runs"][-1]["id"])
    await chat.shows("Hello", "Half")
    await chat.act("stop")
    await chat.equals_database(status="STOPPED")
    assert "activeRun" not in driver.view

    await chat.act("rate", driver.view["messages"][-1]["id"], "DOWN", "Cut short")
    await driver.until(lambda: driver.view["messages"][-1]["feedback"] == {"rating": "DOWN", "comment": "Cut short"})
    assert await Conversation(user, await chat.act("fork", driver.view["messages"][0]["id"])).contents() == ["Hello"]

    await user.data("mutation ($id: ID!) { deleteSession(id: $id) { deletedId } }", id=session_id)
    await driver.until(lambda: driver.view["status"] == "gone")


async def test_files_go_with_a_message_and_come_back_when_it_is_refused(jwt_server, open_chat):
    chat = await open_chat(jwt_server.client(token()), None)
    driver = chat.driver
    texts = {"list.txt": "milk", "plan.txt": "shop"}
    await driver.call("attach", texts)
    await chat.act("setDraft", "nul \0")
    assert "U+0000" in (await driver.outcome(driver.begin("act", "sendDraft")))["error"]
    assert len(driver.view["draftFiles"]) == 2

    async def sent_files(content):
        await driver.until(lambda: chat.contents[:1] == [content] and len(chat.contents) == 2)
        await driver.until(lambda: "activeRun" not in driver.view)
        files = [part["file"] for part in driver.view["messages"][0]["parts"] if "file" in part]
        return {file["name"]: await driver.call("download", file) for file in files}

    await chat.act("setDraft", "")
    await chat.act("sendDraft")
    assert (await sent_files(""), driver.view["draftFiles"]) == (texts, [])
    await chat.act("resend", driver.view["messages"][0]["id"], "Read these")
    assert await sent_files("Read these") == texts


async def test_apollo_and_urql_share_its_socket(jwt_server, open_chat):
    user = jwt_server.client(token())
    session_id = await users.create_session(user, title="Shared")
    chat = await open_chat(user, session_id)
    driver = chat.driver
    after = (await user.data("{ agentMessageCursor }"))["agentMessageCursor"]
    for library in ("apollo", "urql"):
        assert await driver.call(library, user.graphql_url, session_id, after) == "Shared"

    replies = []
    for content in ("before", "after"):
        await chat.act("send", content)
        replies.append(f"Reply to: {content}")
        await chat.shows(replies[-1])
        await driver.until(lambda: driver.reports["apollo"] == driver.reports["urql"] == replies)
        assert await driver.call("cutSockets") == 1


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


async def test_state_context_and_calls_that_are_being_written(jwt_server, model, open_chat):
    admin, user = jwt_server.client(token(role="admin")), jwt_server.client(token())
    agent_id = await create_agent(admin, "clerk", tools=["remember"], visibleTools=["remember"])
    chat = await open_chat(user, None)
    await chat.act("send", "Hello", {"agentId": agent_id})
    await chat.shows("Reply to: Hello")

    await chat.act("patchState", [{"op": "add", "path": "/cups", "value": 2}], 0)
    await chat.driver.until(lambda: chat.driver.view["session"]["state"] == {"cups": 2})
    gate = Gate()
    model.reply(call_piece('{"text": "Likes', "remember"), gate, call_piece(' jam"}'), Finish("tool_calls"))
    model.reply("Noted too.")
    await chat.act("send", "And jam", {"modelContext": {"page": "/jam"}})
    await chat.driver.until(lambda: [call["text"] for call in chat.driver.view["writtenCalls"]] == ['{"text": "Likes'])
    gate.release()
    await chat.shows("Noted too.")
    view = chat.driver.view
    assert (view["writtenCalls"], view["messages"][-2]["modelContext"]) == ([], {"page": "/jam"})
    assert '{"page":"/jam"}' in model.requests[-2].turns[-1][1]
