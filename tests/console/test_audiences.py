from playwright.async_api import expect


async def test_a_document_gets_an_audience_and_a_search_is_tried_as_it(console, server):
    page = console.page
    made = await server.data('mutation { createKnowledgeBase(input: {name: "Help"}) { knowledgeBase { id } } }')
    await console.open(server.url, f"/knowledge/{made['createKnowledgeBase']['knowledgeBase']['id']}")
    await console.button("Write a document").click()
    await console.field("Title").fill("Discounts")
    await console.field("Text").fill("Dealers get 20% off.")
    await console.field("Only for groups").fill("dealers\nSales, EU \n")
    await console.field("Only for owner").fill("ada")
    await console.button("Save").click()
    documents, passages = (page.get_by_role("list", name=name) for name in ("Documents", "Passages"))
    await expect(documents).to_contain_text("Only for groups: dealers, Sales, EUOnly for owner: ada")

    await console.field("Try a search").fill("dealers")
    await expect(page.get_by_text("No passage matches.")).to_be_visible()
    await console.field("Search as groups").fill("Sales, EU")
    await console.field("Search as owner").fill("ada")
    await expect(passages).to_contain_text("Dealers get 20% off.")
    await console.field("Search as groups").fill("")
    await expect(page.get_by_text("No passage matches.")).to_be_visible()

    await console.button("Edit document").click()
    await expect(console.field("Only for groups")).to_have_value("dealers\nSales, EU")
    await console.field("Only for groups").fill("")
    await console.field("Only for owner").fill("")
    await console.button("Save").click()
    await expect(passages).to_contain_text("Dealers get 20% off.")
    await expect(documents).not_to_contain_text("Only for")
