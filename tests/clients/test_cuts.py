"""The stock graphql-ws client rebuilds a reply exactly, wherever its connection is cut."""

import pytest

from gql_server.testing.model import Gate, Reasoning
from tests.clients import users

THOUGHTS = [f"hm{number} " for number in range(10)]
WORDS = [f"wörd{number}😀\n" for number in range(45)]
# More than the events of the turn: the test checks that.
CUT_POINTS = 72


@pytest.mark.timeout(300)
async def test_cut_after_each_event_and_joined_in_mid_reply(server, model, start_driver):
    session_id = await users.create_session(server)
    driver = await start_driver("cuts")
    gates = [Gate() for _ in THOUGHTS + WORDS]
    chunks = [*map(Reasoning, THOUGHTS), *WORDS]
    model.reply(*(step for pair in zip(gates, chunks, strict=True) for step in pair), end := Gate())

    def follow(resume, cut_after):
        return driver.begin("follow", server.ws_url, session_id, resume, cut_after)

    uncut = await driver.finish(follow("by hand", "none"))
    cut_always = [await driver.finish(follow(resume, "each")) for resume in ("by hand", "helper")]
    calls = [follow("by hand", event) for event in range(1, CUT_POINTS + 1)]
    cut_once = [await driver.finish(call) for call in calls]
    await users.enqueue(server, session_id, "Go")

    # The model waits for every client after each chunk. So each chunk is a delta of its own, and no client can
    # owe its text to the MessageChanged at the end, which carries all of it.
    joined = []
    for count, gate in enumerate(gates, 1):
        gate.release()
        joined.append(await driver.finish(follow("by hand", "none")))
        words = "".join(WORDS[: max(0, count - len(THOUGHTS))])
        expected = "".join(THOUGHTS[:count]) + (words and f"|{words}")

        async def all_have_it(expected=expected):
            assert await driver.call("texts") == [expected]
            return True

        await driver.until(all_have_it)
    end.release()

    async def all_are_complete():
        query = """query ($id: ID!) { session(id: $id) { status eventCursor messages(last: 1) { nodes {
            role state revision content
            parts { __typename id ... on TextPart { text } ... on ReasoningPart { text } } } } } }"""
        session = (await server.data(query, id=session_id))["session"]
        assert session["status"] == "COMPLETED"
        followers = await driver.call("followers")
        for follower in followers:
            assert follower["cursors"][-1:] == [session["eventCursor"]]
            assert [follower["reply"]] == session["messages"]["nodes"]
        return followers

    followers = await driver.until(all_are_complete)
    whole = followers[uncut]
    events = len(whole["cursors"])
    assert [part["text"] for part in whole["reply"]["parts"]] == ["".join(THOUGHTS), "".join(WORDS)]
    assert len(whole["deltas"]) >= 50
    assert len(set(whole["cursors"])) == events <= CUT_POINTS

    assert [followers[index]["cuts"] for index in cut_once] == [1] * events + [0] * (CUT_POINTS - events)
    assert [followers[index]["cuts"] for index in cut_always] == [events, events]
    for index in cut_once + cut_always:
        assert followers[index]["cursors"] == whole["cursors"]
    for index in joined:
        cursors = followers[index]["cursors"]
        assert cursors == whole["cursors"][-len(cursors) :]
