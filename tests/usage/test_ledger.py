"""A session's usage outlives its runs, and stored search hits are tied to the messages that they quote."""

import json

from gql_server.storage.db.migration_files import read_migrations
from gql_server.testing.model import ToolCall
from gql_server.testing.postgres import sql
from tests.support.callers import new_key
from tests.support.conversation import Conversation, create_agent, mutate
from tests.support.usage import PRICES, count_now


async def test_a_sessions_usage_stays_when_its_runs_go_and_goes_with_it(start_server):
    server = await start_server(PRICES)
    url, chat = server.settings.database_url, await Conversation.start(server)
    await chat.ask("One")
    await count_now(server)
    await chat.ask("Two, which is not counted yet")
    await sql(url, "DELETE FROM runs")
    await count_now(server)
    query = "query($id: ID!) { session(id: $id) { usage { inputTokens outputTokens cost } } }"
    assert (await server.data(query, id=chat.id))["session"]["usage"] == {
        "inputTokens": 20,
        "outputTokens": 10,
        "cost": 40,
    }
    assert len(await sql(url, "SELECT FROM model_calls")) == 1
    await mutate(server, "deleteSession", chat.id)
    assert await sql(url, "SELECT FROM model_calls") == []


async def test_the_migration_names_the_messages_of_stored_hits(start_server, model):
    server = await start_server(require_auth=True)
    admin, ada = [server.client((await new_key(server, *who))[1]) for who in [(), ("USER", "ada")]]
    await (await Conversation.start(ada)).append("USER", "My parcel is lost.")
    chat = await Conversation.start(ada, agentIds=[await create_agent(admin, "keeper", tools=["search_sessions"])])
    model.reply(ToolCall("search_sessions", {"query": "parcel"}))
    await chat.ask("What did I say?")
    url, hits = server.settings.database_url, "SELECT result::text FROM parts WHERE name = 'search_sessions'"
    [(named,)] = await sql(url, hits)
    [hit] = json.loads(named)
    as_released = {key: hit[key] for key in ("date", "role", "text")}
    stored = json.dumps([as_released, as_released | {"text": "Deleted since."}])
    await sql(url, "UPDATE parts SET result = $1::text::jsonb WHERE name = 'search_sessions'", stored)
    [migration] = [migration for migration in read_migrations() if migration.name.startswith("0009")]
    [naming] = [statement for statement in migration.statements if "'messageId'" in statement.sql]
    await sql(url, naming.sql, None)
    [(migrated,)] = await sql(url, hits)
    assert json.loads(migrated) == [hit]
