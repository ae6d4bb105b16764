"""The budgets of the chaos test, and what it expects of usage."""

import asyncio
import random

from gql_server.testing.postgres import sql
from tests.chaos.actors import new_id, persist
from tests.support.conversation import attempt
from tests.support.usage import set_budget

THRIFTY, ALLOWANCE = "thrifty", 150
# For the five tokens that the model reports. Input is free, so that a budget is used up before it refuses a prompt.
DOLLARS_PER_CALL = 15
PRICE = {"input": 0, "output": 3e6}


async def set_budgets(server):
    """Every call is checked against two budgets. One owner's is small enough to run out."""
    await set_budget(server, tokens=1e12)
    await set_budget(server, wholeTenant=True, cost=1e12)
    await set_budget(server, owner=THRIFTY, cost=ALLOWANCE)


async def spend_until_refused(seed, servers, session_id, agent_id):
    rng = random.Random(seed)
    for _ in range(90):
        id = new_id(rng)
        input = {"id": id, "sessionId": session_id, "agentId": agent_id, "content": f"spending {id}"}
        result = await persist(rng, servers, lambda server, input=input: attempt(server, "enqueueMessage", **input))
        if result == "BUDGET_EXCEEDED":
            return
        assert isinstance(result, dict), result
        await asyncio.sleep(1)
    raise AssertionError("The budget never ran out.")


async def assert_the_budget_held(url):
    """A call whose worker was lost counts only once it is closed, so the next one may start before that."""
    [(reported, total)] = await sql(
        url,
        """SELECT sum(cost) FILTER (WHERE NOT usage_estimated), sum(cost) FROM model_calls WHERE owner = $1""",
        THRIFTY,
    )
    # Two calls can be in flight: a turn's, and the title's.
    assert (reported or 0) < ALLOWANCE + 2 * DOLLARS_PER_CALL
    assert total >= ALLOWANCE


async def assert_usage_matches_the_model(url, model):
    """Each answer that the model finished reported 10 and 5 tokens. Returns the counts of calls, for the report.

    A report is lost if its worker dies before storing it. That call must then be on record as an estimate.
    """
    [(open_calls, reported, estimated, read, written, estimated_read, estimated_written)] = await sql(
        url,
        """SELECT count(*) FILTER (WHERE NOT counted), count(*) FILTER (WHERE NOT usage_estimated),
            count(*) FILTER (WHERE usage_estimated), sum(input_tokens), sum(output_tokens),
            sum(input_tokens) FILTER (WHERE usage_estimated), sum(output_tokens) FILTER (WHERE usage_estimated)
        FROM model_calls WHERE model LIKE 'lab:%'""",
    )
    [(lost,)] = await sql(url, "SELECT count(error_code) FROM model_calls WHERE usage_estimated AND model LIKE 'lab:%'")
    assert open_calls == 0
    assert lost == estimated
    assert reported <= model.finished <= len(model.requests) <= reported + estimated
    assert (read - estimated_read, written - estimated_written) == (10 * reported, 5 * reported)
    for view in ("tenant_usage", "owner_usage"):
        totals = f"SELECT sum(calls), sum(input_tokens), sum(output_tokens), sum(cost) FROM {view}"
        [sums] = await sql(url, f"{totals} WHERE model LIKE 'lab:%'")  # not the embedder
        assert tuple(sums) == (reported + estimated, read, written, 3 * written)
    return {"requests": len(model.requests), "finished": model.finished, "reported": reported, "estimated": estimated}
