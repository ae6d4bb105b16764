"""A database that a release wrote opens whole, and its clients go on where they were."""

import json

import pytest

from gql_server.testing.model import ToolCall
from gql_server.testing.postgres import sql
from tests.support.conversation import AGENT_MESSAGES, Conversation, mutate, run_when
from tests.support.servers import running_server
from tests.support.transfer import upload
from tests.support.usage import calls_of
from tests.upgrades.features import MENU
from tests.upgrades.release import KEEP_FOR_EVER

TRANSCRIPTS = """{ sessions(first: 10) { nodes { id title owner metadata messages(first: 10) { nodes {
  id role content alternatives { id content } parts { __typename ... on ToolCallPart { name arguments result } }
} } } } }"""


async def test_the_database_opens_whole_and_goes_on(release, released_url, make_settings, model):
    held = release.clients
    ids, cursors = held["ids"], held["cursors"]
    async with running_server(make_settings(KEEP_FOR_EVER, database_url=released_url)) as server:
        admin, ann = server.client(held["keys"]["admin"]), server.client(held["keys"]["ann"])
        assert await server.client(held["keys"]["revoked"]).error_code("{ viewer { role } }") == "UNAUTHENTICATED"
        assert await ann.data("{ sessions { nodes { id } } }") == {"sessions": {"nodes": [{"id": ids["ann"]}]}}

        for sent in held["repeatable"]:
            assert await admin.data(sent["query"], **sent["variables"]) == sent["data"]
        everything = await admin.data(held["everything"]["query"])
        assert everything == held["everything"]["data"]

        found = await admin.data(
            'query($id: ID!) { searchKnowledge(knowledgeBaseIds: [$id], query: "climbing trams") { text } }',
            id=ids["base"],
        )
        assert found["searchKnowledge"] == [{"text": "Tram 28 climbs hills."}]
        rest = await admin.data(
            "query($after: String) { sessions(after: $after, first: 10) { nodes { id } } }", after=cursors["sessions"]
        )
        assert rest["sessions"]["nodes"] == [{"id": session["id"]} for session in everything["sessions"]["nodes"][1:]]
        replies = await admin.subscribe(AGENT_MESSAGES, after=cursors["feed"])
        assert (await replies.next())["message"]["content"] == "Porto, not Lisbon"

        # The parked run takes its answer, and the message that was queued behind it follows.
        waiting = Conversation(admin, ids["waiting"])
        events = await waiting.events(after=cursors["waiting"])
        [question] = (await waiting.state())["pendingInterrupts"]
        await mutate(admin, "resolveInterrupt", id=question["id"], response="Friday")
        await waiting.shows("Book it.", "Reply to: Book it.", "And a hotel.", "Reply to: And a hotel.")
        await events.until(lambda event: event.get("message", {}).get("content") == "Reply to: And a hotel.")
        resumed, queued = model.requests
        assert resumed.turns[-1][0] == "tool"
        assert "Friday" in resumed.turns[-1][1]
        assert "locate" in queued.tool_names

        trip = Conversation(admin, ids["trip"])
        await mutate(admin, "selectMessage", held["hidden_reply"])
        await trip.ask("When?")
        assert await trip.contents() == ["Where?", "Lisbon", "When?", "Reply to: When?"]

        sent = await mutate(
            ann, "enqueueMessage", agentId=ids["scout"], content="Hi.", channel="sms", sender="+15550100"
        )
        assert sent["session"]["id"] == ids["ann"]
        await run_when(ann, sent["run"]["id"], "COMPLETED")


@pytest.mark.parametrize("release", ["0.2.0"], indirect=True)
async def test_the_data_of_its_features_opens_whole_and_goes_on(release, released_url, make_settings, model):
    held = release.clients["features"]
    config = {"providers": {"small": model.provider}, **KEEP_FOR_EVER}
    async with running_server(make_settings(config, database_url=released_url)) as server:
        admin, bea = server.client(release.clients["keys"]["admin"]), server.client(held["key"])
        assert await admin.data(held["query"], **held["variables"]) == held["data"]
        found = await bea.data('{ messages(search: "open") { nodes { parts { ... on FilePart { file { url } } } } } }')
        assert (await bea.http.get(found["messages"]["nodes"][0]["parts"][1]["file"]["url"])).content == MENU
        for word in ("wi-fi", "期限"):
            found = await admin.data(
                "query($id: ID!, $word: String!) { searchKnowledge(knowledgeBaseIds: [$id], query: $word) { text } }",
                id=held["variables"]["base"],
                word=word,
            )
            assert [word in passage["text"].lower() for passage in found["searchKnowledge"]] == [True]

        await Conversation(bea, held["variables"]["shop"]).ask("And the price?")
        await Conversation(admin, held["variables"]["long"]).ask("And then?")
        with_files, summarised = (str(request.messages) for request in model.requests)
        assert "Sardines cost 9 euros." in with_files
        assert "Bea likes sardines." in with_files
        assert held["data"]["long"]["summary"] in summarised
        assert "Fact 0" not in summarised


@pytest.mark.parametrize("release", ["0.2.0"], indirect=True)
async def test_a_call_that_acted_under_the_release_is_not_repeated(release, released_url, make_settings, model):
    config = {"providers": {"small": model.provider}, **KEEP_FOR_EVER}
    async with running_server(make_settings(config, database_url=released_url)) as server:
        admin = server.client(release.clients["keys"]["admin"])
        shop = Conversation(admin, release.clients["features"]["variables"]["shop"])
        question, reply = (await shop.messages())[:2]
        await run_when(admin, (await mutate(admin, "regenerateMessage", reply["id"]))["id"], "COMPLETED")
        assert [part["name"] for part in (await shop.messages())[-1]["parts"] if "name" in part] == ["remember"]

        model.reply(ToolCall("remember", {"text": "Bea likes sardines."}))
        await shop.ask("When?", replacesId=question["id"])
        assert "really made" in str(model.requests[-1].messages)
        found = await admin.data("query($id: ID!) { session(id: $id) { effects { name } } }", id=shop.id)
        assert found["session"]["effects"] == [{"name": "remember"}]


async def test_its_export_file_imports_whole(release, released_url, make_settings, server):
    report = await upload(server, (release.directory / "export.jsonl").read_bytes())
    assert report.counts[1:] == (0, 0), report.lines
    async with running_server(make_settings(KEEP_FOR_EVER, database_url=released_url)) as source:
        original = await source.client(release.clients["keys"]["admin"]).data(TRANSCRIPTS)
    assert len(original["sessions"]["nodes"]) == len(release.clients["everything"]["data"]["sessions"]["nodes"]) >= 4
    assert await server.data(TRANSCRIPTS) == original


@pytest.mark.parametrize("release", ["0.2.0"], indirect=True)
async def test_its_model_calls_show_their_instructions_and_tools(release, released_url, make_settings):
    stored = await sql(released_url, "SELECT run_id::text, call_id::text, request::text FROM model_requests")
    assert any(json.loads(request)["tools"] for *_, request in stored)
    async with running_server(make_settings(KEEP_FOR_EVER, database_url=released_url)) as server:
        admin = server.client(release.clients["keys"]["admin"])
        for run_id, call_id, request in stored:
            [shown] = [call["request"] for call in await calls_of(admin, run_id) if call["id"] == call_id]
            assert all(shown[key] == json.loads(request)[key] for key in ("instructions", "tools"))
