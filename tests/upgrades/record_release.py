"""Records what a release leaves behind, for the tests in this folder. Run it once for each release:

    python -m tests.upgrades.record_release CHECKOUT_OF_THE_RELEASE

The release must be installed in the .venv of that checkout.
"""

import asyncio
import hashlib
import json
import shutil
import sys
import tempfile
import tomllib
import uuid
from pathlib import Path

import tomli_w

from gql_server.testing.model import Reasoning, ScriptedModel, ToolCall
from gql_server.testing.postgres import Postgres, sql
from tests.support.conversation import Conversation, create_agent, mutate, run_when
from tests.support.processes import Process
from tests.support.receiver import ENV, Receiver
from tests.support.world import create
from tests.upgrades.features import features_config, use_features
from tests.upgrades.release import KEEP_FOR_EVER, RELEASES, TABLES

EVERYTHING = """{
  agents { nodes { id handle name model instructions tools approvalTools version knowledgeBases { id } } }
  teams { nodes { id handle leader { id } members { id } } }
  apiKeys { id name role subject prefix createdAt revokedAt }
  knowledgeBases { nodes { id name documents(first: 5) { nodes { id title text } } } }
  found: messages(search: "Lisbon") { nodes { id } }
  sessions(first: 10) { nodes {
    id title owner status metadata messageCount eventCursor createdAt usage { inputTokens outputTokens }
    queuedMessages { id content }
    pendingInterrupts { id kind request }
    runs(first: 10) { nodes { id kind status attempt agentVersion children { id status } } }
    messages(first: 10) { nodes {
      id role state content sequence metadata createdAt alternatives { id content }
      parts {
        __typename id
        ... on TextPart { text }
        ... on ReasoningPart { text }
        ... on ToolCallPart { name arguments status result }
        ... on CommandPart { command output exitCode }
      }
    } }
  } }
}"""


async def use(admin, model):
    """Uses the release as its clients would. Returns what they would still hold after an upgrade."""
    repeatable = []

    async def with_id(name, member, **input):
        query = (
            f"mutation($input: {name[0].upper()}{name[1:]}Input!) {{ {name}(input: $input) {{ {member} {{ id }} }} }}"
        )
        variables = {"input": {"id": str(uuid.uuid4()), **input}}
        repeatable.append({"query": query, "variables": variables, "data": await admin.data(query, **variables)})
        return repeatable[-1]["data"][name][member]["id"]

    base = await create(admin, "createKnowledgeBase", "knowledgeBase", name="Guides")
    await create(admin, "createDocument", "document", knowledgeBaseId=base, title="Trams", text="Tram 28 climbs hills.")
    scout = await create_agent(admin, "scout")
    guide = await create_agent(admin, "guide", tools=["ask_user"], subagentIds=[scout], knowledgeBaseIds=[base])
    await mutate(admin, "updateAgent", id=guide, instructions="Be brief.")
    await mutate(admin, "createTeam", handle="tours", name="Tours", leaderId=guide, memberIds=[scout])

    metadata = {"z": 1, "a": ["é", None]}
    trip = Conversation(
        admin, await with_id("createSession", "session", title="Trip", agentIds=[guide], metadata=metadata)
    )
    model.reply(Reasoning("Somewhere warm."), "Lisbon")
    first = await run_when(
        admin, await with_id("enqueueMessage", "run", sessionId=trip.id, content="Where?"), "COMPLETED"
    )
    hidden_reply = first["messages"]["nodes"][-1]["id"]
    [delegate] = [tool["function"] for tool in model.requests[0].body["tools"] if "scout" in tool["function"]["name"]]
    model.reply(ToolCall(delegate["name"], {next(iter(delegate["parameters"]["properties"])): "Look around."}))
    model.reply("The north is fine.")
    model.reply("Porto, not Lisbon")
    await run_when(admin, (await mutate(admin, "regenerateMessage", hidden_reply))["id"], "COMPLETED")
    parts = [
        {"reasoning": "Check first."},
        {"toolCall": {"toolCallId": "call_1", "name": "weather", "arguments": metadata, "result": "dry"}},
        {"command": {"command": "date", "output": "Monday", "exitCode": 0}},
    ]
    note = await with_id("appendMessage", "message", sessionId=trip.id, role="ASSISTANT", parts=parts, content="Dry.")
    await with_id("forkSession", "session", messageId=note, title="Fork")

    waiting = Conversation(admin, await with_id("createSession", "session", title="Waiting", agentIds=[guide]))
    model.reply(ToolCall("ask_user", {"question": "Which day?"}))
    await waiting.ask("Book it.", "INTERRUPTED")
    tools = [{"name": "locate", "parameters": {"type": "object", "properties": {}}}]
    await with_id("enqueueMessage", "run", sessionId=waiting.id, content="And a hotel.", clientTools=tools)

    keys = {}
    for name in ("ann", "revoked"):
        made = await admin.data(
            "mutation($name: String) { createApiKey(input: {role: USER, subject: $name}) { secret apiKey { id } } }",
            name=name,
        )
        keys[name] = made["createApiKey"]["secret"]
    await admin.data(
        "mutation($id: ID!) { revokeApiKey(id: $id) { __typename } }", id=made["createApiKey"]["apiKey"]["id"]
    )
    ann = admin.client(keys["ann"])
    sent = await mutate(ann, "enqueueMessage", agentId=scout, content="Hello.", channel="sms", sender="+15550100")
    await run_when(ann, sent["run"]["id"], "COMPLETED")

    features = await use_features(admin, model)
    cursors = await admin.data(
        "{ sessions(first: 1) { pageInfo { endCursor } } agentMessages(first: 1) { events { cursor } } }"
    )
    return {
        "keys": keys,
        "ids": {"trip": trip.id, "waiting": waiting.id, "ann": sent["session"]["id"], "base": base, "scout": scout},
        "hidden_reply": hidden_reply,
        "cursors": {
            "sessions": cursors["sessions"]["pageInfo"]["endCursor"],
            "feed": cursors["agentMessages"]["events"][0]["cursor"],
            "waiting": (await waiting.state())["eventCursor"],
        },
        "repeatable": repeatable,
        "features": features,
        "everything": {"query": EVERYTHING, "data": await admin.data(EVERYTHING)},
    }


async def record(checkout, postgres, scratch):
    version = tomllib.loads((checkout / "pyproject.toml").read_text())["project"]["version"]
    target, url = RELEASES / version, await postgres.create_database("template0")
    target.mkdir(parents=True, exist_ok=True)
    async with ScriptedModel() as model, Receiver() as receiver:
        (scratch / "gql.toml").write_text(tomli_w.dumps(features_config(model, receiver) | KEEP_FOR_EVER))
        env = {**ENV, "GQL_DATABASE_URL": url, "GQL_CONFIG": scratch / "gql.toml"}
        server = await Process(["serve"], scratch / "serve.log", env, checkout / ".venv/bin/gql-server").start()
        try:
            made = await server.data("mutation { createApiKey(input: {role: ADMIN}) { secret } }")
            admin = server.client(made["createApiKey"]["secret"])
            clients = await use(admin, model)
            clients["keys"]["admin"] = made["createApiKey"]["secret"]
            (target / "export.jsonl").write_bytes((await admin.http.get("/export")).raise_for_status().content)
            await server.stop()
        finally:
            await server.close()

    lines = [
        f'["{table}", {row}]\n'
        for (table,) in await sql(url, TABLES)
        for (row,) in await sql(url, f"SELECT to_jsonb(whole) FROM {table} AS whole")
    ]
    (target / "rows.jsonl").write_text("".join(lines))
    (target / "clients.json").write_text(json.dumps(clients) + "\n")
    digests = {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in checkout.glob("migrations/*.sql")}
    (target / "migrations.json").write_text(json.dumps(digests, indent=2, sort_keys=True) + "\n")
    shutil.copy(checkout / "schema.graphql", target)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory, Postgres(Path(directory)) as postgres:
        asyncio.run(record(Path(sys.argv[1]).resolve(), postgres, Path(directory)))
