import io

import openpyxl
from playwright.async_api import expect

from gql_server.base.config import ToolServer
from tests.support.console import create_agent

AGENT = """{ agent(handle: "helper") {
    id name model instructions tools approvalTools configuration knowledgeBases { name } subagents { handle }
} }"""
RENAME = "mutation($id: ID!, $name: String!) { update%s(input: {id: $id, name: $name}) { __typename } }"


async def test_knowledge_and_agents(console, server):
    page = console.page
    await console.open(server.url, "/knowledge")
    await expect(console.heading("No knowledge bases yet")).to_be_visible()
    await console.button("New base").click()
    await console.field("Name").fill("Handbook")
    await page.keyboard.press("Enter")
    await console.field("Choose or drop files").set_input_files(
        [
            {"name": "refunds.md", "mimeType": "text/markdown", "buffer": b"\xef\xbb\xbfRefunds take five days.\r\n"},
            {"name": "photo.jpg", "mimeType": "image/jpeg", "buffer": b"\xff\xd8\xff"},
        ]
    )
    await expect(page.get_by_role("alert")).to_contain_text("photo.jpg: ")
    await console.button("Edit document").click()
    await console.field("Title").fill("Refund policy")
    await page.keyboard.press("Escape")
    await console.button("Edit document").click()
    await expect(console.field("Title")).to_have_value("Refund policy")
    listed = await server.data("{ knowledgeBases { nodes { documents { nodes { id } } } } }")
    [document] = listed["knowledgeBases"]["nodes"][0]["documents"]["nodes"]
    moving = 'mutation($id: ID!) { updateDocument(input: {id: $id, source: "elsewhere"}) { __typename } }'
    await server.data(moving, **document)
    await console.button("Save").click()
    await expect(console.dialog).to_be_hidden()
    saved = await server.data("query($id: ID!) { document(id: $id) { title source } }", **document)
    assert saved == {"document": {"title": "Refund policy", "source": "elsewhere"}}
    await expect(page.get_by_role("list", name="Documents")).to_contain_text("Refund policyelsewhereReady")
    await console.field("Try a search").fill("refund")
    await expect(page.get_by_role("list", name="Passages")).to_contain_text("Refunds take five days.")
    await console.audit("knowledge-base")

    await console.link("Agents").click()
    await console.link("New agent").click()
    await console.field("Name").fill("Helper")
    await console.field("Handle").fill("default")
    await console.field("Provider").select_option("lab")
    await console.field("Model name").fill("small:8b")
    await console.field("Instructions").fill("Be brief.")
    await console.field("Model settings").fill("{temperature}")
    await console.pick("Tools", "write_file")
    await console.pick("Needs approval", "write_file")
    await console.pick("Knowledge", "Handbook")
    await page.get_by_role("group", name="Subagents").get_by_role("checkbox").check()
    await console.button("Save agent").click()
    await expect(page.get_by_role("alert")).to_contain_text("Model settings must be JSON")
    await console.field("Model settings").fill('{"temperature": 0.5}')
    await console.button("Save agent").click()
    await expect(page.get_by_role("alert")).to_contain_text("default")
    await console.field("Handle").fill("helper")
    await console.button("Save agent").click()
    card = page.get_by_role("link", name="@helper")
    await expect(card).to_be_visible()
    await console.audit("agents")
    agent = (await server.data(AGENT))["agent"]
    assert agent == {
        "id": agent["id"],
        "name": "Helper",
        "model": "lab:small:8b",
        "instructions": "Be brief.",
        "tools": ["write_file"],
        "approvalTools": ["write_file"],
        "configuration": {"temperature": 0.5},
        "knowledgeBases": [{"name": "Handbook"}],
        "subagents": [{"handle": "default"}],
    }

    await card.click()
    await console.field("Instructions").fill("Be kind.")
    await console.field("Name").fill("Mine")
    await server.data(RENAME % "Agent", id=agent["id"], name="Theirs")
    await console.button("Save agent").click()
    await expect(page.get_by_role("alert")).to_contain_text("Someone else changed this agent")
    await expect(console.field("Instructions")).to_have_value("Be kind.")
    assert (await server.data(AGENT))["agent"] == agent | {"name": "Theirs"}
    await console.audit("agent")
    await console.button("Overwrite with mine").click()
    await card.click()
    assert (await server.data(AGENT))["agent"] == agent | {"name": "Mine", "instructions": "Be kind."}

    await console.delete("Delete agent")
    await expect(page.locator(".card")).to_contain_text(["@default"])
    await expect(card).to_have_count(0)
    await console.link("Knowledge").click()
    await page.get_by_role("link", name="Handbook 1 document").click()
    shipping = {"name": "shipping.md", "mimeType": "text/markdown", "buffer": b"Parcels leave on Mondays."}
    await console.field("Choose or drop files").set_input_files(shipping)
    await expect(console.heading("2 documents")).to_be_visible()
    await console.field("Try a search").fill("refund")
    await expect(page.get_by_role("list", name="Passages")).to_contain_text("Refunds take five days.")
    await console.button("Delete document", page.locator(".record", has_text="Refund policy")).click()
    await console.button("Delete", console.dialog).click()
    await expect(console.heading("1 document")).to_be_visible()
    await expect(page.get_by_text("No passage matches.")).to_be_visible()
    await console.delete("Delete knowledge base")
    await expect(console.heading("No knowledge bases yet")).to_be_visible()


async def test_a_tool_server_added_meanwhile_is_offered_and_its_single_tools_can_need_approval(console, server):
    await console.open(server.url, "/agents/new")
    await expect(console.field("read_file")).to_be_visible()
    await console.button("Cancel").click()
    server.backend.config.tool_servers["tickets"] = ToolServer(command=["true"])
    await console.link("New agent").click()
    await console.field("Name").fill("Helper")
    await console.field("Handle").fill("helper")
    await console.field("Provider").select_option("echo")
    await console.pick("Tools", "tickets")
    await console.field("Also needs approval").fill("close_ticket, refund ")
    await console.button("Save agent").click()
    # The form stays open, because no tool of these names is known yet.
    await expect(console.page.get_by_role("alert").filter(has_text="Saved with")).to_be_visible()
    await expect(console.page.get_by_role("group", name="Needs approval").get_by_label("refund")).to_be_checked()
    assert (await server.data(AGENT))["agent"]["approvalTools"] == ["close_ticket", "refund"]


async def test_teams(console, server, model):
    page = console.page
    await create_agent(server, "Lead")
    await create_agent(server, "Writer")
    await console.open(server.url, "/teams")
    await expect(console.heading("No teams yet")).to_be_visible()
    await console.audit("teams")
    await console.link("New team").click()
    await console.field("Name").fill("Docs")
    await console.field("Handle").fill("docs")
    await console.field("Leader").select_option(label="Lead")
    await console.pick("Teammates", "Writer")
    await console.button("Save team").click()
    card = page.get_by_role("link", name="@docs")
    await expect(card.locator(".tag")).to_have_text(["Lead (leader)", "Writer"])

    await card.click()
    await console.field("Most hand-offs in a turn").fill("3")
    await console.field("Name").fill("Mine")
    team = (await server.data('{ team(handle: "docs") { id } }'))["team"]
    await server.data(RENAME % "Team", id=team["id"], name="Manuals")
    await console.button("Save team").click()
    await console.button("Load their version").click()
    await expect(console.field("Name")).to_have_value("Manuals")
    await console.field("Most hand-offs in a turn").fill("4")
    await console.audit("team")
    await console.button("Save team").click()
    await expect(card).to_contain_text("Manuals")
    assert await server.data('{ team(handle: "docs") { maxHandoffs } }') == {"team": {"maxHandoffs": 4}}

    model.reply("[@writer: Draft it]")
    await console.link("Sessions").click()
    await console.field("Talk to").select_option(label="Manuals")
    await console.send("We need a manual")
    await expect(console.transcript.get_by_role("article", name="Writer")).to_contain_text("Hand-off")

    await console.link("Teams").click()
    await card.click()
    await console.delete("Delete team")
    await expect(console.heading("No teams yet")).to_be_visible()


async def test_an_uploaded_document_shows_what_could_not_be_read(console, server):
    await console.open(server.url, "/knowledge")
    await console.button("New base").click()
    await console.field("Name").fill("Handbook")
    await console.page.keyboard.press("Enter")
    book = openpyxl.Workbook()
    book.active.append(["Plan", "Price"])
    book.create_sheet("Margins").sheet_state = "hidden"
    book.save(saved := io.BytesIO())
    file = {"name": "prices.xlsx", "mimeType": "application/octet-stream", "buffer": saved.getvalue()}
    await console.field("Choose or drop files").set_input_files([file])
    await expect(console.page.get_by_role("list", name="Documents")).to_contain_text("Warning: Its hidden sheets")
