"""Drafts and rollouts as an admin drives them."""

import pytest

from gql_server.testing.postgres import sql

AGENT = """version instructions versions { version } draft { version instructions }
rollout { version percent status reason }"""


async def read_agent(client, id):
    return (await client.data(f"query($id: ID!) {{ agent(id: $id) {{ {AGENT} }} }}", id=id))["agent"]


async def _mutate(client, name, type, input):
    query = f"mutation($input: {type}!) {{ {name}(input: $input) {{ agent {{ {AGENT} }} }} }}"
    response = await client.execute(query, input=input)
    assert "errors" not in response, str(response["errors"])
    return response["data"][name]["agent"]


async def save_draft(admin, id, **settings):
    return (await _mutate(admin, "saveAgentDraft", "UpdateAgentInput", {"id": id, **settings}))["draft"]


async def publish(admin, id, **input):
    return await _mutate(admin, "publishAgent", "PublishAgentInput", {"id": id, **input})


async def error_of(request):
    with pytest.raises(AssertionError) as raised:
        await request
    return str(raised.value)


async def answered_by(admin, chat):
    """Takes a turn, and returns the number and the instructions of the version that answered."""
    run = await chat.ask("Hello")
    query = "query($id: ID!) { run(id: $id) { agentVersion agentSnapshot { instructions } } }"
    found = (await admin.data(query, id=run["id"]))["run"]
    return found["agentVersion"], found["agentSnapshot"]["instructions"]


async def rate(client, run, rating):
    query = "mutation($input: RateMessageInput!) { rateMessage(input: $input) { message { id } } }"
    await client.data(query, input={"id": run["messages"]["nodes"][-1]["id"], "rating": rating})


async def assert_each_run_was_counted_once(url):
    """For a database in which no run was retried or deleted."""
    [(counted, ended)] = await sql(
        url,
        """SELECT (SELECT sum(completed_runs + failed_runs) FROM (
            SELECT completed_runs, failed_runs FROM agent_days
            UNION ALL SELECT completed_runs, failed_runs FROM agent_outcomes
        ) counts), (SELECT count(*) FROM runs WHERE status IN ('COMPLETED', 'FAILED') AND agent_version > 0)""",
    )
    assert counted == ended > 0
