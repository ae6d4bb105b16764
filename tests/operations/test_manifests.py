"""`gql-server apply` and `dump`, and the manifest of new tenants."""

import asyncio
import re
from pathlib import Path

import pytest

from gql_server.base.config import Config
from gql_server.base.errors import StartupError
from gql_server.catalog.agents.rows import Agent, Team
from gql_server.catalog.agents.versions import settings_of
from gql_server.catalog.manifest.applying import apply_manifest
from gql_server.catalog.manifest.format import AgentEntry, KnowledgeBaseEntry, TeamEntry, as_toml
from gql_server.catalog.manifest.reading import load_manifest
from gql_server.catalog.manifest.stored import dump_manifest, lock_stored
from gql_server.testing.model import ToolCall
from tests.support.callers import new_key
from tests.support.conversation import Conversation, create_agent, mutate, run_when

PAGE = (Path(__file__).parents[2] / "docs/agents-as-code.md").read_text()
EXAMPLE = re.search(r"```toml\n(.*?)```", PAGE, re.DOTALL)[1]
STATE = """{
  agents { nodes { handle version instructions subagents { handle } knowledgeBases { name } } }
  teams { nodes { handle version leader { handle } members { handle } } }
  knowledgeBases { nodes { id name updatedAt documents { nodes { id source text updatedAt } } } }
}"""
OFFERS = Config.model_validate({"scripts": {"install": {"command": ["true"]}}})
# Every key, with a value that is not its default.
EVERYTHING = r"""
[agents.First]
name = "Ünï \"code\""
model = "openai:gpt"
description = "Two\r\nlines"
avatar = "🦊"
instructions = 'Quotes \"\"\" and \ stay.'
tools = ["ask_user", "read_file", "write_file"]
approval_tools = ["read_file"]
staff_approval_tools = ["write_file"]
guards = ["cards"]
visible_tools = ["write_file"]
show_reasoning = true
subagents = ["second"]
knowledge_bases = ["Help. Centre"]
setup_scripts = ["install"]
cleanup_scripts = ["install"]
configuration = '{"temperature": 0.5, "stop": null}'
fallback_models = ["echo"]
output_schema = { type = "object", properties = { answer = { type = "string" } } }
summarize_history = false
visibility = "PRIVATE"

[agents.second]
name = "Second"
model = "echo"
subagents = ["FIRST"]
configuration = { stop = ["a"] }

[teams.desk]
name = "Desk"
leader = "second"
members = ["first"]
description = "Both"
max_handoffs = 0

[knowledge_bases."Help. Centre"]
description = "Articles"
"""


@pytest.fixture
def manifest(tmp_path):
    """The manual's example, with the files that it names."""
    for name, text in {
        "agents.toml": EXAMPLE,
        "prompts/billing.md": "Be exact.\n",
        "help/returns.md": "# Returns\n\nBring the bicycle back within 30 days.\n",
        "help/more/hours.html": "<title>Hours</title><p>We open at <span>nine</span>.</p>",
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    return tmp_path / "agents.toml"


async def apply(backend, path, text, tenant="default"):
    path.write_bytes(text.encode())
    loaded = await load_manifest(path, OFFERS)
    async with backend.db.transaction() as tx:
        return await apply_manifest(tx, OFFERS, tenant, loaded)


async def test_every_setting_can_be_declared_and_is_dumped(backend, manifest):
    assert len(await apply(backend, manifest, EVERYTHING)) == 4
    async with backend.db.transaction() as tx:
        stored = await lock_stored(tx, "default")
    [first] = [agent for agent in stored.agents.values() if agent.handle == "First"]
    [team] = stored.teams.values()
    blank_agent, blank_team = Agent(*[None] * 7), Team(*[None] * 8)
    for row, blank in ((first, blank_agent), (team, blank_team)):
        unset = [name for name, value in settings_of(row).items() if value == getattr(blank, name)]
        assert unset == [], "Add these to gql_server/catalog/manifest/format.py, docs/agents-as-code.md and EVERYTHING."
        assert row.version == 1

    dumped = as_toml(await dump_manifest(backend.db, "default"))
    assert await apply(backend, manifest, EVERYTHING) == await apply(backend, manifest, dumped) == []
    await apply(backend, manifest, dumped, "copy")
    assert as_toml(await dump_manifest(backend.db, "copy")) == dumped
    as_windows_saves_it = "\ufeff" + EVERYTHING.replace("\n", "\r\n")
    assert await apply(backend, manifest, as_windows_saves_it) == []


def test_every_key_is_in_the_manual():
    for table, entry in {"agents": AgentEntry, "teams": TeamEntry, "knowledge_bases": KnowledgeBaseEntry}.items():
        section = PAGE.split(f"### `[{table}.")[1].split("\n##")[0]
        assert set(re.findall(r"^\| `(\w+)`", section, re.MULTILINE)) == set(entry.model_fields)


async def test_a_mistake_names_its_key_and_changes_nothing(backend, manifest):
    (manifest.parent / "latin.md").write_bytes("Café".encode("latin-1"))
    for old, new, cause in [
        ("subagents", "subagent", "agents.support.subagent: unknown key (the nearest is subagents)"),
        ('name = "Billing"', "", "agents.billing.name: is required"),
        ('name = "Billing"', 'name = " "', "agents.billing.name: name can't be blank"),
        ('name = "Billing"', r'name = "\u0000"', "agents.billing.name: holds the character U+0000"),
        ('"echo"\ndesc', '"ecko"\ndesc', "agents.billing.model: 'ecko' is no provider"),
        ('["ask_user"]', '"ask_user"', "agents.support.tools: must be a list"),
        ("tools", "setup_scripts", "agents.support.setup_scripts: 'ask_user' is no script"),
        ('["billing"]', '["biling"]', "agents.support.subagents: this file has no agent 'biling'"),
        ('["Help"]', '["help"]', "agents.support.knowledge_bases: this file has no knowledge base 'help'"),
        ("0.2", "nan", "agents.support.configuration: holds a date, a time, nan or inf"),
        ("{ temperature = 0.2 }", "'{a}'", "agents.support.configuration: is not valid JSON"),
        ("prompts/billing.md", "gone.md", "agents.billing.instructions_file: "),
        ("prompts/billing.md", "latin.md", "agents.billing.instructions_file: the file is not UTF-8"),
        ('"Billing"', '"B"\ninstructions = ""', "agents.billing: give instructions or instructions_file"),
        ('leader = "support"', 'leader = "desk"', "teams.desk.leader: this file has no agent 'desk'"),
        ("teams.desk", "teams.Billing", "teams.Billing: agents.billing has the same handle"),
        ("teams.desk", 'teams."a b"', "teams.a b: handle must be 1 to 64 letters"),
        ('"Front desk"', '"F"\nmax_handoffs = -1', "teams.desk.max_handoffs: must be greater than or equal to 0"),
        ('"help"', '"gone"', "knowledge_bases.Help.folder: "),
        ("[teams.desk]", "[teams.desk", "not valid TOML"),
        (EXAMPLE, "", "it declares nothing"),
    ]:
        with pytest.raises(StartupError) as raised:
            await apply(backend, manifest, EXAMPLE.replace(old, new).replace('folder = "help"', ""))
        assert str(raised.value).startswith(f"{manifest}: {cause}")
    for table in ("agents", "agent_versions", "handles", "teams", "knowledge_bases", "documents"):
        assert not await backend.db.fetch(f"SELECT FROM {table}")


async def test_the_commands_follow_a_file_as_it_changes(server, cli, database_url, manifest, model):
    async def run(*args):
        result = await cli(*args, "--database-url", database_url)
        assert result.returncode == 0, result.stderr
        return result.stdout

    assert (await run("apply", "agents.toml")).endswith("\n6 created, 0 updated, 0 deleted.\n")
    state = await server.data(STATE)
    agents = {agent["handle"]: agent for agent in state["agents"]["nodes"]}
    assert agents["billing"]["instructions"] == "Be exact.\n"
    assert (agents["support"]["subagents"], agents["support"]["knowledgeBases"]) == (
        [{"handle": "billing"}],
        [{"name": "Help"}],
    )
    [base] = state["knowledgeBases"]["nodes"]
    assert "We open at nine." in base["documents"]["nodes"][0]["text"]
    search = "query($ids: [ID!]!, $text: String!) { searchKnowledge(knowledgeBaseIds: $ids, query: $text) { text } }"
    assert "30 days" in (await server.data(search, ids=[base["id"]], text="bicycle"))["searchKnowledge"][0]["text"]

    extra = await create_agent(server, "extra", tools=["ask_user"])
    chat = await Conversation.start(server, agentIds=[extra])
    model.reply(ToolCall("ask_user", {"question": "Which?"}))
    parked = await chat.ask("Hello", "INTERRUPTED")
    await mutate(server, "createTeam", handle="old", name="Old", leaderId=extra)
    state = await server.data(STATE)

    manifest.write_text(EXAMPLE.replace("bicycle shop", "bakery"))
    (manifest.parent / "help/returns.md").write_text("# Returns\n\nBread cannot be returned.\n")
    (manifest.parent / "help/more/hours.html").unlink()
    difference = await run("apply", "agents.toml", "--dry-run", "--prune")
    assert await server.data(STATE) == state
    assert [line for line in difference.splitlines() if not line.startswith("     ")] == [
        "update document returns.md in Help",
        "update agent support",
        "    -You answer the customers of a bicycle shop.",
        "    +You answer the customers of a bakery.",
        "delete team old",
        "delete agent extra",
        "delete document more/hours.html in Help",
        "Dry run, so nothing was changed. It would be: 0 created, 2 updated, 3 deleted.",
    ]
    assert (await run("apply", "agents.toml")).endswith(
        "2 updated, 0 deleted. 3 kept that the file lacks; see --prune.\n"
    )
    assert len((await server.data(STATE))["agents"]["nodes"]) == 4
    assert (await run("apply", "agents.toml", "--prune")).endswith("\n0 created, 0 updated, 3 deleted.\n")
    await run_when(server, parked["id"], "ABORTED")
    state = await server.data(STATE)
    versions = {agent["handle"]: agent["version"] for agent in state["agents"]["nodes"]}
    assert versions == {"default": 1, "support": 2, "billing": 1}
    assert [team["handle"] for team in state["teams"]["nodes"]] == ["desk"]
    assert [each["source"] for each in state["knowledgeBases"]["nodes"][0]["documents"]["nodes"]] == ["returns.md"]
    assert (await server.data(search, ids=[base["id"]], text="bicycle"))["searchKnowledge"] == []
    assert "You answer the customers of a bakery.\n" in await run("dump")


@pytest.mark.slow
async def test_every_new_tenant_starts_with_the_configured_manifest(start_server, manifest, caplog):
    config = {"tenants": {"manifest": str(manifest)}}
    servers = [await start_server(config, worker=False) for _ in range(2)]
    _, key = await new_key(servers[0], tenant="acme")
    for state in await asyncio.gather(servers[0].data(STATE), *(server.client(key).data(STATE) for server in servers)):
        assert sorted(agent["handle"] for agent in state["agents"]["nodes"]) == ["billing", "default", "support"]
        assert [len(base["documents"]["nodes"]) for base in state["knowledgeBases"]["nodes"]] == [2]
    assert [id for (id,) in await servers[0].backend.db.fetch("SELECT id FROM tenants ORDER BY id")] == [
        "acme",
        "default",
    ]

    manifest.write_text(EXAMPLE.replace("ask_user", "ask"))
    late = servers[0].client((await new_key(servers[0], tenant="late"))[1])
    assert await late.error_code(STATE) == "UNAVAILABLE"
    assert "agents.support.tools: 'ask' is no tool" in caplog.text
    with pytest.raises(StartupError, match=r"agents\.support\.tools"):
        await start_server(config)
    manifest.write_text(EXAMPLE)
    assert len((await late.data(STATE))["agents"]["nodes"]) == 3
