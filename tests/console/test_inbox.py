"""The staff's inbox, and what the console loads to show it."""

from playwright.async_api import expect

from tests.support.callers import new_key


async def test_a_section_is_loaded_when_opened_and_a_user_is_told_which_are_for_admins(console, server):
    await console.open(server.url, "/teams")
    await expect(console.heading("No teams yet")).to_be_visible()
    assert not [url for url in console.requests if "RunsPage" in url or "SessionsPage" in url]
    await console.link("Runs").click()
    await expect(console.heading("No runs yet")).to_be_visible()
    assert [url for url in console.requests if "RunsPage" in url]

    _, secret = await new_key(server, "USER", "ada")
    await console.page.evaluate("key => sessionStorage.setItem('gql-server.key', key)", secret)
    await console.open(server.url, "/agents")
    await console.page.reload()
    await expect(console.heading("This page is for admins")).to_be_visible()
