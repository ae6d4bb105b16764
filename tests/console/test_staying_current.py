"""What is shown is current and true, and a dialog outlives the row that opened it."""

import re

from playwright.async_api import expect

from gql_server.catalog.auth.keys import create_key
from tests.support.callers import new_key
from tests.support.console import create_agent, create_session
from tests.support.world import create, mutate


def text_file(name, text):
    return {"name": name, "mimeType": "text/markdown", "buffer": text.encode()}


async def test_uploads_say_what_happened_and_documents_can_be_filtered(console, server):
    page = console.page
    base = await create(server, "createKnowledgeBase", "knowledgeBase", name="Help")
    await console.open(server.url, f"/knowledge/{base}")
    documents = page.get_by_role("list", name="Documents").get_by_role("listitem")
    await expect(console.heading("0 documents")).to_be_visible()
    new = {"knowledgeBaseId": base, "title": "Refund policy", "text": "Edited by hand.", "source": "refunds.md"}
    edited = await create(server, "createDocument", "document", **new)
    for number in range(50):
        await create(server, "createDocument", "document", knowledgeBaseId=base, title=f"Note {number}", text="-")
    await expect(console.heading("51 documents")).to_be_visible()

    async def stored():
        return (await server.data("query($id: ID!) { document(id: $id) { text groups } }", id=edited))["document"]

    await page.get_by_text("New files are for everyone").click()
    await console.field("Files only for groups").fill("dealers")
    drop = console.field("Choose or drop files")
    await drop.set_input_files([text_file("refunds.md", "Five days."), text_file("empty.md", " ")])
    await drop.set_input_files([text_file("prices.md", "Ten."), text_file("prices.md", "Twelve.")])
    await expect(page.get_by_text("1 document added.")).to_be_visible()
    await expect(page.get_by_role("alert")).to_contain_text(
        ["refunds.md: It would replace “Refund policy”", "empty.md"]
    )
    await expect(documents.first).to_contain_text("prices.mdOnly for groups: dealers")
    assert await stored() == {"text": "Edited by hand.", "groups": []}
    await console.audit("uploads")
    await console.button("Replace").click()
    await expect(page.get_by_text("1 document added, 2 replaced.")).to_be_visible()
    assert await stored() == {"text": "Five days.", "groups": ["dealers"]}

    await console.field("Filter documents").fill("REFUND")
    await expect(documents).to_have_count(1)
    await console.button("Edit document").click()
    await console.field("Text").fill("Keep me.")
    await server.data("mutation($id: ID!) { deleteDocument(id: $id) { deletedId } }", id=edited)
    await expect(page.get_by_text("No title or source has this text.")).to_be_attached()
    await console.button("Save").click()
    await expect(console.dialog.get_by_role("alert")).to_contain_text("has been deleted")
    await expect(console.field("Text")).to_have_value("Keep me.")

    await console.open(server.url, f"/usage/owners/{b'nobody'.hex()}")
    await console.button("Erase").click()
    await console.button("Erase", console.dialog).click()
    await expect(console.dialog.get_by_role("alert")).to_contain_text("There is no owner “nobody”")


async def test_search_hits_are_current_and_a_dialog_outlasts_its_row(console, server):
    page = console.page
    session = await create_session(server)

    async def say(content):
        return await create(server, "appendMessage", "message", sessionId=session, role="ASSISTANT", content=content)

    await console.open(server.url)
    await console.field("Search sessions").fill("needle")
    await expect(console.heading("No matches")).to_be_visible()
    long = await say("Hay.\n\n" * 150 + "A Needle.\n\n" + "Hay.\n\n" * 50)
    hits = console.sessions.get_by_role("link", name="needle")
    await hits.click()
    await expect(console.transcript.get_by_text("A Needle.")).to_be_in_viewport()
    assert await page.evaluate("[...CSS.highlights.get('search-match')].map(String)") == ["Needle"]
    await console.audit("match")

    await mutate(server, "rateMessage", "__typename", id=long, rating="DOWN")
    await console.button("Say why").click()
    await page.keyboard.type("Too ")
    await say("Short.")
    await server.data("mutation($id: ID!) { deleteMessage(id: $id) { deletedId } }", id=long)
    await expect(page.locator(".transcript article")).to_have_count(1)
    await expect(page.locator(".transcript article")).to_contain_text("Short.")
    await page.keyboard.type("long")
    await expect(console.field("Comment")).to_have_value("Too long")
    await console.button("Cancel", console.dialog).click()
    await expect(hits).to_have_count(0)


async def test_a_user_keeps_their_team_and_reads_a_cap_in_their_own_time(console, start_server):
    page = console.page
    server = await start_server(require_auth=True)
    admin = server.client((await create_key(server.backend.db, "default", "ADMIN"))[1])
    lead = await create_agent(admin, "Lead")
    await create(admin, "createTeam", "team", name="Desk", handle="desk", leaderId=lead, memberIds=[lead])
    await console.open(server.url)
    await console.field("API key").fill((await new_key(server, "USER", "ada"))[1])
    await page.keyboard.press("Enter")
    await console.send("@desk Hello")
    await expect(console.message("Reply to:")).to_be_visible()
    await console.send("And again")
    await expect(console.transcript.get_by_role("article", name="Lead")).to_have_count(2)

    await console.link("New").click()
    await console.field("Talk to").select_option(label="Desk")
    await page.reload()
    await expect(console.heading("Talk to Desk")).to_be_visible()
    await mutate(admin, "setBudget", "__typename", owner="ada", tokens=1)
    await console.send("More")
    await expect(page.locator(".toast")).to_contain_text(re.compile(r"Your budget .* at \w+ 1, \d{4}, \d+:\d\d"))
