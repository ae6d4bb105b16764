import asyncio

import pytest

from gql_server.base.errors import ToolError
from gql_server.base.values import new_id
from gql_server.catalog.agents.rows import Agent
from gql_server.conversations.runs.rows import Run
from gql_server.conversations.sessions.rows import Session
from gql_server.engine.tools.knowledge import knowledge_tool
from gql_server.engine.tools.memory import memory_tools
from gql_server.engine.tools.reminders import reminder_tool


async def test_a_tool_waits_for_the_database_if_it_is_safe_to_repeat(private_postgres, start_backend):
    backend = await start_backend(database_url=private_postgres.url)
    agent = Agent("default", new_id(), "clerk", "Clerk", "echo", None, None, knowledge_base_ids=[new_id()])
    session = Session("default", new_id(), "ada", None, None, None)
    remember, forget, _ = memory_tools(backend.db, session, None)
    await private_postgres.stop()
    run = Run("default", new_id(), session.id, "ada", "TURN", "clerk", new_id(), 1, None)
    search = asyncio.create_task(knowledge_tool(backend.db, None, agent, session, run).call({"query": "refunds"}, None))
    edits = asyncio.gather(
        remember.call({"text": "Tea", "replaces": "1"}, None), forget.call({"id": "1"}, None), return_exceptions=True
    )
    with pytest.raises(ToolError, match=r"database .* may still have taken effect"):
        await reminder_tool(backend, agent, session).call({"text": "Tea", "in_minutes": 5}, None)
    await private_postgres.start()
    assert (await search).value == []
    assert [str(error) for error in await edits] == ["There is no note with that id."] * 2
