"""What `serve` prints once it is ready: where to go, and what to try."""

import json
import shlex

from gql_server.base.scope import DEFAULT_TENANT
from gql_server.catalog.agents.handles import holder_of
from gql_server.catalog.agents.rows import DEFAULT_AGENT_HANDLE
from gql_server.catalog.agents.store import get_agents
from gql_server.conversations.backend import Backend
from gql_server.server.commands.database import DatabaseTarget
from gql_server.storage.db.embedded import default_data_dir

SEND = 'mutation { enqueueMessage(input: {content: "Hello"}) { session { id } } }'
READ = "{ messages(last: 2) { nodes { role content } } }"

ATTACH_A_MODEL = """\
The default agent is on "echo", which repeats what it is told. To attach a real model, set a key such as
OPENAI_API_KEY or ANTHROPIC_API_KEY, or name a llama.cpp, Ollama or vLLM server in gql-server.toml:

  [providers.local]
  kind = "openai"
  base_url = "http://127.0.0.1:8080/v1"

Restart, and set the agent's model in the console: "openai:<model>", "anthropic:<model>" or "local:<model>".
On a first start, --model does that."""


async def banner(backend: Backend, target: DatabaseTarget, url: str) -> str:
    data = "the Postgres of --database-url" if target.database_url else target.data_dir
    paragraphs = [
        f"gql-server is ready at {url}",
        f"  Console   {url}/\n  GraphiQL  {url}/graphql\n  Data      {data}",
    ]
    if not backend.settings.is_open:
        command = f"gql-server keys create --tenant {DEFAULT_TENANT} --role admin{_database_flag(target)}"
        paragraphs.append(f"Callers need an API key or a JWT. To make a key:\n\n  {command}")
    else:
        paragraphs.append(f"Send a message, and read the reply:\n\n{_curl(url, SEND)}\n{_curl(url, READ)}")
    agent_id = await holder_of(backend.db, DEFAULT_TENANT, DEFAULT_AGENT_HANDLE)
    for agent in await get_agents(backend.db, DEFAULT_TENANT, [agent_id] if agent_id else []):
        if backend.settings.model not in (agent.model, "echo"):
            paragraphs.append(
                f'The default agent stays on "{agent.model}": --model only applies to a first start. '
                "Change its model in the console, or with updateAgent."
            )
        elif agent.model == "echo":
            paragraphs.append(ATTACH_A_MODEL)
    return "\n" + "\n\n".join(paragraphs) + "\n"


def _curl(url: str, query: str) -> str:
    return f"  curl {url}/graphql -H 'Content-Type: application/json' -d {shlex.quote(json.dumps({'query': query}))}"


def _database_flag(target: DatabaseTarget) -> str:
    if target.database_url:
        return " --database-url URL"
    return "" if target.data_dir == default_data_dir() else f" --data-dir {shlex.quote(str(target.data_dir))}"
