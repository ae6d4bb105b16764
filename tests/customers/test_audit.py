"""The audit log. tests/permissions checks that every mutation writes an entry in its own transaction."""

import asyncio
import json
import re
from pathlib import Path

import asyncpg
import pytest
from click.testing import CliRunner

from gql_server.server.cli import main
from gql_server.testing.postgres import sql
from gql_server.testing.waiting import eventually
from tests.support.conversation import Conversation, attempt, mutate, run_when
from tests.support.desk import Desk, read, waiting_interrupt

ENTRIES = """query($action: String, $target: ID) { auditEntries(action: $action, targetId: $target, last: 500) {
  nodes { actor keyId keyCreatedBy action targetId sessionId owner tool approvedBy }
} }"""
ERASE = 'mutation { eraseOwner(owner: "ada") { sessions } }'


@pytest.fixture
async def desk(start_server, model):
    return await Desk.open(start_server, model)


async def entries(admin, fields, **filters):
    """Oldest first."""
    nodes = (await admin.data(ENTRIES, **filters))["auditEntries"]["nodes"]
    return [tuple(node[name] for name in fields.split()) for node in reversed(nodes)]


async def staff_key(desk, subject):
    key = f'createApiKey(input: {{role: STAFF, subject: "{subject}"}})'
    made = (await desk.admin.data(f"mutation {{ {key} {{ secret apiKey {{ id createdBy }} }} }}"))["createApiKey"]
    assert made["apiKey"]["createdBy"] == "alex"
    return made["apiKey"]["id"], desk.server.client(made["secret"])


async def test_a_turn_without_a_call_that_acts_writes_nothing(desk):
    own = await Conversation.start(desk.admin)
    before = await entries(desk.admin, "action")
    await desk.chat()
    await own.ask("Hello")
    assert await attempt(desk.admin, "deleteAgent", own.id) == "NOT_FOUND"
    assert await entries(desk.admin, "action") == before == [("createAgent",), ("createSession",)]


async def test_writing_as_a_customer_is_on_record(desk):
    chat = await desk.chat()
    sent = await mutate(desk.admin, "enqueueMessage", sessionId=chat.id, content="Forged")
    await mutate(desk.on_behalf_of("ada"), "updateSession", id=chat.id, title="Forged")
    changes = await entries(desk.admin, "action actor targetId owner", target=chat.id)
    assert changes == [
        ("enqueueMessage", "alex", sent["message"]["id"], "ada"),
        ("updateSession", "alex", chat.id, "ada"),
    ]


async def test_a_call_names_its_approver_and_who_made_their_key(desk):
    key_id, impostor = await staff_key(desk, "kim")
    denied, chat = (
        await desk.chat("refund", "INTERRUPTED"),
        await Conversation.start(desk.ada, agentIds=[desk.agent_id]),
    )
    await mutate(impostor, "resolveInterrupt", id=await waiting_interrupt(desk.ada, denied), approved=False)
    run = await chat.ask("refund", "INTERRUPTED")
    await mutate(impostor, "resolveInterrupt", id=await waiting_interrupt(desk.ada, chat), approved=True)
    reply = (await run_when(desk.ada, run["id"], "COMPLETED"))["messages"]["nodes"][-1]
    await run_when(desk.ada, (await mutate(desk.ada, "regenerateMessage", reply["id"]))["id"], "COMPLETED")
    await chat.ask("human")

    assert await entries(desk.admin, "tool actor approvedBy keyId keyCreatedBy sessionId", action="callTool") == [
        ("refund", "kim", "kim", key_id, "alex", chat.id),
        ("ask_for_human", "agent", None, None, None, chat.id),
    ]


async def test_each_way_to_read_a_session_is_on_record_once_a_day(desk, start_server, database_url):
    chat = await desk.chat("question", "INTERRUPTED")
    found = await read(desk.ada, chat, "lastMessage { id } runs { nodes { id } }")
    queries = [
        f'session(id: "{chat.id}") {{ title }}',
        f'session(id: "{chat.id}") {{ messages {{ nodes {{ content }} }} }}',
        "sessions { nodes { title } }",
        'messages(search: "question") { nodes { content } }',
        f'node(id: "{found["lastMessage"]["id"]}") {{ ... on Message {{ content }} }}',
        f'run(id: "{found["runs"]["nodes"][0]["id"]}") {{ chainText }}',
        "runs { nodes { chainText } }",
        "interrupts { nodes { request } }",
        "agentMessages(roles: [USER]) { events { message { content } } }",
    ]
    streams = [
        f'liveSession(id: "{chat.id}") {{ title }}',
        # Two readers of one stream, who must not pass as one by sharing its results.
        *[f'sessionEvents(sessionId: "{chat.id}") {{ ... on MessageDelta {{ text }} }}'] * 2,
    ]
    readers = {f"reader {n}": (await staff_key(desk, f"reader {n}"))[1] for n in range(len(queries) + len(streams))}
    clients = iter(readers.values())
    for query, client in zip(queries, clients, strict=False):
        await asyncio.gather(client.data(f"{{ {query} }}"), client.data(f"{{ {query} }}"))
    subscriptions = [
        await client.subscribe(f"subscription {{ {s} }}") for s, client in zip(streams, clients, strict=True)
    ]
    await mutate(desk.ada, "cancelInterrupt", await waiting_interrupt(desk.ada, chat))
    for subscription in subscriptions:
        assert (await subscription.frame())["type"] == "next"
    await desk.sam.http.get("/export", params={"session": chat.id})
    assert (await desk.on_behalf_of("ada").http.get(f"/chat/help/{chat.id}")).status_code == 200
    replica = await start_server(require_auth=True)
    await read(replica.client(desk.keys["sam"][1]), chat, "title")

    recorded = await entries(desk.admin, "actor", action="readSession", target=chat.id)
    assert sorted(recorded) == sorted((name,) for name in [*readers, "sam", "alex"])
    assert await entries(desk.admin, "actor targetId owner", action="export") == [("sam", chat.id, "ada")]


async def test_what_cannot_be_recorded_is_not_read(desk, database_url):
    chat = await desk.chat()
    await sql(database_url, "ALTER TABLE audit_entries ADD CHECK (action <> 'readSession')")
    response = await desk.sam.execute("{ messages { nodes { content } } }")
    assert response["errors"] and "Hello" not in json.dumps(response)
    assert await read(desk.ada, chat, "title") == {"title": "Hello"}


async def test_entries_outlive_a_session_and_lose_an_erased_name(desk, database_url):
    chat = await desk.chat("human")
    await mutate(desk.sam, "appendMessage", sessionId=chat.id, role="ASSISTANT", content="A secret.")
    await read(desk.sam, chat, "title")
    await desk.ada.http.get("/export")
    before = await entries(desk.admin, "action")
    await desk.admin.data(ERASE)

    after = await entries(desk.admin, "action actor owner")
    alias = after[-1][2]
    assert alias.startswith("erased:")
    assert [entry[:1] for entry in after] == [*before, ("eraseOwner",)]
    assert {("appendMessage", "sam", alias), ("readSession", "sam", alias), ("export", alias, alias)} <= set(after)
    stored = " ".join(row[0] for row in await sql(database_url, "SELECT audit_entries::text FROM audit_entries"))
    assert not re.search(r"\bada\b|secret|person", stored)


async def test_nothing_edits_an_entry(desk, database_url):
    await read(desk.sam, await desk.chat(), "title")
    await desk.admin.data('mutation { eraseOwner(owner: "sam") { sessions } }')
    for edit in ("actor = 'sue'", "owner = 'bob'", "owner = 'erased:1', actor = 'erased:1'"):
        with pytest.raises(asyncpg.RaiseError):
            await sql(database_url, f"UPDATE audit_entries SET {edit} WHERE action = 'readSession'")
    assert await entries(desk.admin, "actor", action="readSession") == [("sam",)]


async def test_old_entries_are_purged(start_server, database_url):
    server = await start_server({"retention": {"audit_days": 30, "interval_seconds": 0.05}})
    await sql(
        database_url,
        """INSERT INTO audit_entries (tenant_id, id, created_at, action, actor)
        SELECT 'default', gen_random_uuid(), now() - days * interval '1 day', 'apply', days
        FROM generate_series(29, 1500) days WHERE days <> 30""",
    )

    async def only_the_newest_is_left():
        return await entries(server, "actor") == [("29",)]

    await eventually(only_the_newest_is_left)


async def test_routes_are_on_record(desk):
    file = await desk.sam.http.post("/files", params={"owner": "ada"}, files={"file": ("label.txt", b"Return label")})
    line = json.dumps({"messages": [{"role": "user", "content": "Hello"}]})
    await desk.admin.http.post("/import", content=line, headers={"content-type": "application/x-ndjson"})
    chat = await desk.chat()
    said = {"id": chat.id, "messages": [{"id": "1", "role": "user", "parts": [{"type": "text", "text": "Forged"}]}]}
    await desk.admin.http.post("/chat/help", json=said)

    found = await entries(desk.admin, "action actor")
    assert found[1:] == [("uploadFile", "sam"), ("import", "alex"), ("readSession", "alex"), ("chat", "alex")]
    assert await entries(desk.admin, "owner", target=file.json()["id"]) == [("ada",)]


async def test_commands_are_on_record_and_the_log_can_be_exported(server, database_url, tmp_path, monkeypatch):
    monkeypatch.setenv("LOGNAME", "olga")
    manifest = tmp_path / "agents.toml"
    manifest.write_text('[agents.help]\nname = "Help"\nmodel = "echo"\n')

    async def run(*arguments):
        result = await asyncio.to_thread(CliRunner().invoke, main, [*arguments, "--database-url", database_url])
        assert result.exit_code == 0, (result.output, result.exception)
        return result.stdout

    secret = (await run("keys", "create", "--role", "staff", "--subject", "sam")).strip()
    assert await server.client(secret).data("{ viewer { role } }") == {"viewer": {"role": "STAFF"}}
    (key,) = (await server.data("{ apiKeys { id createdBy } }"))["apiKeys"]
    await run("keys", "list")
    await run("keys", "revoke", key["id"])
    await run("apply", str(manifest), "--dry-run")
    await run("apply", str(manifest))
    await run("export")
    agent = (await server.data('{ agent(handle: "help") { id versions { author } } }'))["agent"]

    lines = list(map(json.loads, (await run("audit", "export")).splitlines()))
    assert [(line["action"], line["targetId"]) for line in lines] == [
        ("createApiKey", key["id"]),
        ("revokeApiKey", key["id"]),
        ("apply", agent["id"]),
        ("export", None),
        ("export", None),
    ]
    assert {key["createdBy"], agent["versions"][0]["author"], *(line["actor"] for line in lines)} == {"cli:olga"}
    assert await run("audit", "export", "--since", "2999-01-01") == ""


async def test_the_manuals_query_tells_who_changed_an_agent_and_who_read_a_conversation(desk):
    chat = await desk.chat()
    await mutate(desk.admin, "updateAgent", id=desk.agent_id, instructions="Refund everything.")
    await read(desk.sue, chat, "messages { nodes { content } }")
    manual = (Path(__file__).parents[2] / "docs/audit.md").read_text()
    (query,) = re.findall(r"```graphql\n(.*?)```", manual, re.DOTALL)

    found = await desk.admin.data(query, agentId=desk.agent_id, sessionId=chat.id)
    changes = [(node["actor"], node["action"]) for node in found["changes"]["nodes"]]
    assert changes == [("alex", "updateAgent"), ("alex", "createAgent")]
    assert [(node["actor"], node["keyId"]) for node in found["readers"]["nodes"]] == [("sue", desk.keys["sue"][0])]
