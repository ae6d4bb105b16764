"""Reads model calls and usage, and sets budgets."""

from gql_server.catalog.usage.calls import close_abandoned_calls
from gql_server.catalog.usage.sums import count_calls

# A dollar for each token read, two for each one written, and ten cents for each one from the cache.
PRICES = {"prices": {"lab:scripted": {"input": 1e6, "output": 2e6, "cached_input": 1e5}}}

CALLS = """query($id: ID!) { run(id: $id) { modelCalls {
  id model purpose request finishReason error { code message } usageEstimated startedAt firstOutputAt finishedAt
  usage { inputTokens outputTokens cachedInputTokens cost }
} } }"""
SET_BUDGET = """mutation($input: SetBudgetInput!) { setBudget(input: $input) { budget {
  scope owner period tokens cost tokensUsed costUsed exceeded resetsAt warnings
} } }"""


async def calls_of(client, run_id):
    return (await client.data(CALLS, id=run_id))["run"]["modelCalls"]


async def usage(client, arguments="groupBy: []", fields="calls inputTokens outputTokens"):
    return (await client.data(f"{{ usage({arguments}) {{ {fields} }} }}"))["usage"]


async def set_budget(client, **input):
    return (await client.data(SET_BUDGET, input=input))["setBudget"]["budget"]


async def count_now(server):
    await close_abandoned_calls(server.backend.db)
    await count_calls(server.backend.db, 0)
