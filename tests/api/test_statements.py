"""The number of statements depends on a query's shape, never on how much it returns."""

import re

import pytest

from gql_server.base.values import new_id
from gql_server.storage.db.database import Database
from tests.support.callers import new_key

EVERYTHING = """query($size: Int!) { sessions(first: $size) { totalCount nodes {
    agents { subagents { id } } lastMessage { content } queuedMessages { id } usage { inputTokens }
    pendingInterrupts { run { id } toolCall { name } }
    activities(first: $size) { totalCount nodes { part { id } message { id } parent { id } } }
    messages(last: $size) { totalCount pageInfo { hasNextPage hasPreviousPage } nodes {
        session { title } parent { id } inReplyTo { id } agent { name } run { id }
        alternatives { id } alternativeIndex alternativeCount parts { ... on ToolCallPart { subrun { id } } }
    } }
    runs(last: $size) { totalCount nodes {
        agent { id } handoffs { origin { id } } chainText interrupts { id }
        children { parent { id } } messages(first: 2) { totalCount nodes { parts { id } } }
    } }
} } }"""


@pytest.fixture
def recorded_reads():
    """The statements that put an admin's reads on record. `count_statements` keeps them apart."""
    return []


@pytest.fixture
def count_statements(api, monkeypatch, recorded_reads):
    statements = []
    for name in ("fetch", "fetchval"):

        def counting(db, sql, *args, read=getattr(Database, name)):  # noqa: B008
            if "readSession" in sql:
                recorded_reads.append(sql)
            # The feed's own sweeps go on beside the request.
            elif not re.search("events|pg_notify", sql):
                statements.append(sql)
            return read(db, sql, *args)

        monkeypatch.setattr(Database, name, counting)

    async def count(query, **variables):
        statements.clear()
        data = await api.data(query, **variables)
        return len(statements), data

    return count


def seed_turn(seed, session):
    agent = session.agent_ids[0]
    run = seed.run(session, agent_id=agent)
    child = seed.run(session, "SUBAGENT", parent_id=run.id)
    question = seed.message(session, agent_id=agent, run_id=run.id)
    seed.message(session, role="ASSISTANT", selected=False)
    reply = seed.message(session, role="ASSISTANT", agent_id=agent, run_id=run.id, in_reply_to_id=question.id)
    run.prompt_id, run.reply_id = question.id, reply.id
    seed.part(reply, 0, "REASONING")
    call = seed.part(reply, 1, "TOOL_CALL", status="SUCCEEDED", subrun_id=child.id)
    seed.interrupt(run, message_id=reply.id, part_id=call.id)
    seed.run(session, "HANDOFF", hop=1, origin_id=run.id, agent_id=agent)


async def test_a_nested_page_costs_the_same_at_any_size(seed, count_statements):
    for _ in range(12):
        session = seed.session(agent_ids=[seed.agent(subagent_ids=[seed.agent().id]).id])
        for _ in range(6):
            seed_turn(seed, session)
    await seed.save()
    small, _ = await count_statements(EVERYTHING, size=2)
    large, data = await count_statements(EVERYTHING, size=12)
    assert [len(session["messages"]["nodes"]) for session in data["sessions"]["nodes"]] == [12] * 12
    assert large == small


async def test_counts_and_the_far_flag_cost_no_statement_beside_stored_fields(seed, count_statements):
    session = seed.session()
    for _ in range(5):
        seed.message(session)
    await seed.save()

    async def cost(selection, after=None):
        query = "query($id: ID!, $after: String) { session(id: $id) { messages(first: 2, after: $after) { %s } } }"
        return await count_statements(query % selection, id=session.id, after=after)

    usual = "edges { cursor node { content role } } pageInfo { endCursor hasNextPage }"
    statements, data = await cost(usual)
    after = data["session"]["messages"]["pageInfo"]["endCursor"]
    assert statements == (await cost(usual, after))[0] == (await cost("pageInfo { hasPreviousPage }"))[0] == 1
    assert (await cost("pageInfo { hasPreviousPage }", after))[0] == (await cost("totalCount"))[0] == 1
    # Beside whole rows they do, but only when they are selected.
    whole = "nodes { alternatives { id } }"
    assert (await cost(f"{whole} totalCount pageInfo {{ hasPreviousPage }}", after))[0] == (await cost(whole))[0] + 2


async def test_a_session_is_null_unless_it_exists_whatever_is_selected_of_it(api, seed, count_statements):
    full, empty, foreign = seed.session(owner="ada"), seed.session(owner="ada"), seed.session(owner="bob")
    seed.message(full), seed.message(foreign)
    await seed.save()
    ada = api.client((await new_key(api, "USER", "ada"))[1])
    page = "messages { nodes { id } }"
    spread = "query($id: ID!) { session(id: $id) { ...P } } fragment P on Session { __typename id " + page + " }"
    assert (await count_statements(spread, id=full.id))[0] == 1
    assert await ada.data(spread, id=empty.id) == {
        "session": {"__typename": "Session", "id": empty.id, "messages": {"nodes": []}}
    }
    for selection in [
        page,
        f"a: {page} b: messages(first: 0) {{ totalCount }}",
        "id",
        "id messages @skip(if: true) { totalCount }",
        "id ... @include(if: false) { messages { totalCount } }",
        "id ... on Node { ... on Run { messages { totalCount } } }",
        'messages(after: "no cursor") { totalCount }',
    ]:
        query = "query($id: ID!) { session(id: $id) { " + selection + " } }"
        for id in (foreign.id, new_id()):
            assert await ada.execute(query, id=id) == {"data": {"session": None}}, selection
    assert await ada.error_code(query, id=full.id) == "CURSOR_INVALID"


async def test_a_session_list_needs_no_query_per_row(seed, count_statements):
    for _ in range(10):
        seed.message(seed.session())
    await seed.save()
    query = "{ sessions(orderBy: ACTIVITY) { nodes { lastMessage { content } messageCount usage { outputTokens } } } }"
    # The page, its last messages, and the sums of its calls.
    assert (await count_statements(query))[0] == 3


async def test_only_a_first_read_of_others_sessions_costs_a_statement_more(api, seed, count_statements, recorded_reads):
    for _ in range(10):
        seed.message(seed.session(owner="ada"))
    await seed.save()
    query = "{ sessions { nodes { messages { nodes { content } } } } }"
    for role in ("USER", "ADMIN"):
        await api.client((await new_key(api, role, "ada"))[1]).data(query)
    assert recorded_reads == []
    await count_statements(query)
    await count_statements(query)
    assert len(recorded_reads) == 1
