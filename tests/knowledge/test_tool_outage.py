import asyncio

from gql_server.agents.rows import Agent
from gql_server.tools.knowledge import knowledge_tool
from gql_server.values import new_id


async def test_a_search_waits_for_the_database_to_come_back(private_postgres, start_backend):
    backend = await start_backend(database_url=private_postgres.url)
    agent = Agent("default", new_id(), "clerk", "Clerk", "echo", None, None, knowledge_base_ids=[new_id()])
    await private_postgres.stop()
    search = asyncio.create_task(knowledge_tool(backend.db, None, agent, None).call({"query": "refunds"}, None))
    await private_postgres.start()
    assert (await search).value == []
