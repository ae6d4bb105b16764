"""An agent's report, and a judge's labels."""

import json

import pytest

from gql_server.catalog.reports.counting import count_outcomes
from gql_server.catalog.usage.sums import count_calls
from gql_server.testing.model import HttpError, ToolCall
from gql_server.testing.waiting import eventually
from tests.support.conversation import Conversation, create_agent, mutate
from tests.support.rollouts import assert_each_run_was_counted_once, rate, save_draft

REPORT = """query($id: ID!, $version: Int, $from: DateTime, $to: DateTime) {
  agentReport(agentId: $id, version: $version, from: $from, to: $to) {
    sessions sessionsWithoutStaff staffRequests ratedUp ratedDown completedRuns failedRuns cost
    labels { name value count modelLabelled sessions { nodes { id } } }
} }"""
LABELLING = "mutation($input: SetAgentLabellingInput!) { setAgentLabelling(input: $input) { agent { id } } }"
TOPIC = {"name": "topic", "question": "What is it about?", "values": ["refund", "shipping"]}
CONFIG = {
    "experiments": {"judge_model": "lab:judge"},
    "prices": {"lab:desk": {"input": 1000, "output": 1000}},
    "retention": {"interval_seconds": 0.1},
}


def script(request):
    said = request.last_user_text
    if request.body["model"] == "judge":
        return [json.dumps({"reason": "I read it.", "verdict": "refund" if "money back" in said else "weather"})]
    if said == "fail":
        return [HttpError(400, "No.")]
    if said == "a person" and request.messages[-1]["role"] != "tool":
        return [ToolCall("ask_for_human", {"reason": "They asked."})]
    return ["Gladly."]


@pytest.fixture
async def server(start_server, model):
    model.script = script
    return await start_server(CONFIG)


@pytest.fixture
async def agent(admin):
    return await create_agent(admin, "desk", tools=["ask_for_human"])


async def report(admin, agent, **filters):
    return (await admin.data(REPORT, id=agent, **filters))["agentReport"]


async def test_it_counts_by_version_and_outlives_the_sessions(server, admin, customer, agent):
    ada = await customer("ada")
    first, second, third = [await Conversation.start(ada, agentIds=[agent]) for _ in range(3)]
    run = await first.ask("Hello")
    await rate(ada, run, "UP")
    await rate(ada, run, "DOWN")
    await rate(admin, run, "UP")
    await second.ask("Hello")
    await mutate(admin, "updateAgent", id=agent, instructions="new")
    await first.ask("fail", "FAILED")
    await mutate(admin, "takeOverSession", second.id)
    await rate(ada, await third.ask("a person"), "UP")

    old, new, whole = [await report(admin, agent, version=version) for version in (1, 2, None)]
    counts = [
        "sessions",
        "sessionsWithoutStaff",
        "staffRequests",
        "ratedUp",
        "ratedDown",
        "completedRuns",
        "failedRuns",
    ]
    assert [old[name] for name in counts] == [2, 1, 0, 0, 1, 2, 0]
    assert [new[name] for name in counts] == [1, 0, 1, 1, 0, 1, 1]
    assert [whole[name] for name in counts] == [3, 1, 1, 1, 1, 3, 1]
    [spent] = (await admin.data("query($id: ID!) { usage(agentId: $id) { cost } }", id=agent))["usage"]
    assert 0 < old["cost"] < whole["cost"] == pytest.approx(spent["cost"])

    await assert_each_run_was_counted_once(server.settings.database_url)
    await count_outcomes(server.backend.db, server.backend.config)
    await count_calls(server.backend.db, 0)
    await admin.data('mutation { eraseOwner(owner: "ada") { sessions } }')
    assert await report(admin, agent) == whole
    assert await report(admin, agent, **{"from": "2000-01-01T00:00:00Z", "to": "2999-01-01T00:00:00Z"}) == whole
    assert (await report(admin, agent, to="2000-01-01T00:00:00Z"))["sessions"] == 0


async def test_a_test_chat_counts_for_nothing(admin, agent):
    chat = await Conversation.start(admin, agentIds=[agent], usesDrafts=True)
    await rate(admin, await chat.ask("a person"), "DOWN")
    await save_draft(admin, agent, instructions="new")
    await chat.ask("fail", "FAILED")

    assert not any((await report(admin, agent)).values())


async def test_a_judges_labels_are_counted_and_lead_to_their_sessions(server, admin, customer, agent, model):
    await admin.data(LABELLING, input={"id": agent, "questions": [TOPIC], "percent": 100, "idleSeconds": 0})
    ada = await customer("ada")
    refund, other = [await Conversation.start(ada, agentIds=[agent]) for _ in range(2)]
    await refund.ask("I want my money back")
    await other.ask("Nice day")

    async def judged():
        calls = await server.backend.db.fetch("SELECT owner FROM model_calls WHERE purpose = 'LABEL'")
        return len(calls) == 2 and not await server.backend.db.fetch("SELECT FROM jobs WHERE kind = 'label'") and calls

    assert [owner for (owner,) in await eventually(judged)] == ["", ""]
    label = {"name": "topic", "value": "refund", "modelLabelled": True}
    assert (await report(admin, agent))["labels"] == [label | {"count": 1, "sessions": {"nodes": [{"id": refund.id}]}}]
    query = "query($id: ID!) { session(id: $id) { labels { name value modelLabelled } } }"
    assert (await admin.data(query, id=refund.id))["session"]["labels"] == [label]
    assert (await ada.data(query, id=refund.id))["session"]["labels"] == []

    await mutate(ada, "deleteSession", refund.id)
    assert (await report(admin, agent))["labels"] == [label | {"count": 1, "sessions": {"nodes": []}}]
    assert not await server.backend.db.fetch("SELECT FROM session_labels")


async def test_a_session_is_not_judged_before_it_has_fallen_silent(server, admin, agent):
    await admin.data(LABELLING, input={"id": agent, "questions": [TOPIC], "percent": 100})
    await (await Conversation.start(admin, agentIds=[agent])).ask("I want my money back")
    db = server.backend.db
    early = await eventually(lambda: db.fetchval("UPDATE jobs SET due_at = now() WHERE kind = 'label' RETURNING id"))

    postponed = "SELECT true FROM jobs WHERE kind = 'label' AND id <> $1 AND due_at > now() + interval '29 minutes'"
    await eventually(lambda: db.fetchval(postponed, early))
    assert (await report(admin, agent))["labels"] == []


async def test_labelling_needs_a_judge_and_distinct_values(start_server, admin, agent):
    same = await admin.execute(LABELLING, input={"id": agent, "questions": [TOPIC | {"values": ["a", "A"]}]})
    assert "two of them are the same" in same["errors"][0]["message"]
    without_judge = (await start_server(worker=False)).client(admin.secret)
    refused = await without_judge.execute(LABELLING, input={"id": agent, "questions": [TOPIC]})
    assert "judge_model" in refused["errors"][0]["message"]


@pytest.mark.slow
async def test_a_report_is_split_by_version_and_leads_to_the_sessions_that_it_counts(admin, customer, agent):
    ada = await customer("ada")
    old, new = [await Conversation.start(ada, agentIds=[agent]) for _ in range(2)]
    await old.ask("Hello")
    await mutate(admin, "updateAgent", id=agent, instructions="new")
    await old.ask("Again")
    await new.ask("Hello")
    await (await Conversation.start(admin, agentIds=[agent], usesDrafts=True)).ask("A test")
    query = """query($id: ID!, $to: DateTime) { agentReport(agentId: $id, to: $to) {
      countedSessions { totalCount } byVersion { version completedRuns countedSessions { nodes { id } } }
    } }"""

    assert (await admin.data(query, id=agent))["agentReport"] == {
        "countedSessions": {"totalCount": 2},
        "byVersion": [
            {"version": 2, "completedRuns": 2, "countedSessions": {"nodes": [{"id": new.id}]}},
            {"version": 1, "completedRuns": 1, "countedSessions": {"nodes": [{"id": old.id}]}},
        ],
    }
    before = (await admin.data(query, id=agent, to="2001-01-01T00:00:00Z"))["agentReport"]
    assert before == {"countedSessions": {"totalCount": 0}, "byVersion": []}
