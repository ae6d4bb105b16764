"""Saving on a slow or broken network, and beside someone else."""

import asyncio
from contextlib import asynccontextmanager

from playwright.async_api import expect

from tests.support.console import create_agent
from tests.support.conversation import mutate
from tests.support.rollouts import read_agent
from tests.support.world import create
from tests.support.world import mutate as mutate_and_select

SCHEDULES = "{ schedules { nodes { id content cron runAt } } }"
TEAMS = "{ teams { nodes { id name description maxHandoffs members { handle } } } }"


@asynccontextmanager
async def held_write(console, button):
    """Presses the button, and keeps its mutation from the server until the block ends."""
    sent, may_pass = asyncio.Event(), asyncio.Event()

    async def hold(route):
        sent.set()
        await may_pass.wait()
        await route.continue_()

    await console.page.route("**/graphql", hold, times=1)
    await console.button(button).click()
    await sent.wait()
    yield
    may_pass.set()


async def lose_the_answer(console, button):
    async def lose(route):
        await route.fetch()
        await route.fulfill(content_type="text/html", body="<h1>Gateway</h1>")

    await console.page.route("**/graphql", lose, times=1)
    await console.button(button).click()
    await expect(
        console.page.locator("form").get_by_role("alert").filter(has_text="The server answered")
    ).to_be_visible()


async def test_a_save_keeps_what_is_typed_meanwhile_and_cancel_is_true(console, server):
    page = console.page
    await create_agent(server, "Lead")
    gone = await create_agent(server, "Gone")
    is_online = asyncio.Event()
    is_online.set()

    def relay(socket):
        upstream = socket.connect_to_server()

        async def forward(message):
            await is_online.wait()
            upstream.send(message)

        socket.on_message(forward)

    async def the_team():
        [team] = (await server.data(TEAMS))["teams"]["nodes"]
        return team

    await page.route_web_socket("**/graphql", relay)
    await console.open(server.url, "/teams/new")
    await console.field("Name").fill("Desk")
    await console.field("Handle").fill("desk")
    await console.field("Leader").select_option(label="Lead")
    await console.pick("Teammates", "Gone")
    await console.field("Most hand-offs in a turn").fill("3")
    await server.data("mutation($id: ID!) { deleteAgent(id: $id) { deletedId } }", id=gone)
    await expect(console.field("Gone")).to_be_hidden()
    async with held_write(console, "Save team"):
        await console.field("Description").fill("First")
    await expect(page.get_by_text("Save again to keep that too.")).to_be_visible()
    await console.field("Most hand-offs in a turn").fill("")
    async with held_write(console, "Save team"):
        await console.field("Description").fill("")
    await expect(page.get_by_text("Save again to keep that too.")).to_be_visible()
    await expect(console.field("Description")).to_be_empty()
    team = await the_team()
    assert (team["description"], team["maxHandoffs"], team["members"]) == ("First", 20, [{"handle": "lead"}])

    # This save still waits for its read when it is cancelled, so it is never sent.
    is_online.clear()
    await console.button("Save team").click()
    await console.button("Cancel").click()
    is_online.set()
    await page.get_by_role("link", name="@desk").click()
    await expect(console.field("Description")).to_have_value("First")
    await console.field("Name").fill("Help desk")
    async with held_write(console, "Save team"):
        await console.button("Cancel").click()
    await expect(page.get_by_text("Cancel came too late")).to_be_visible()
    assert await the_team() == team | {"name": "Help desk"}


async def test_a_repeat_makes_no_double_and_a_conflict_shows_both_values(console, server):
    page = console.page
    await console.open(server.url, "/schedules")
    await console.button("New schedule").click()
    await console.field("Agent").select_option(index=1)
    await console.field("Message").fill("Renew")
    await console.field("Runs").select_option("once")
    await console.field("Time zone").press_sequentially("Tokyo")
    await console.field("Time").fill("2099-03-04T05:06")
    await lose_the_answer(console, "Save")
    await console.field("Message").fill("Renew the lease")
    await console.button("Save").click()
    await expect(console.dialog).to_be_hidden()
    await expect(page.get_by_role("list", name="Schedules")).to_contain_text("Mar 4, 2099, 5:06 AM in Tokyo (Asia)")
    [schedule] = (await server.data(SCHEDULES))["schedules"]["nodes"]
    assert schedule["content"] == "Renew the lease"

    await console.button("Edit schedule").click()
    await console.field("Message").fill("Mine")
    await console.field("Time").fill("2099-04-05T09:00")
    await mutate_and_select(server, "updateSchedule", "__typename", id=schedule["id"], content="Theirs")
    await console.button("Save").click()
    both = page.get_by_role("group", name="Both values")
    await expect(both.get_by_role("definition")).to_have_text(["Theirs", "Mine"])
    await console.audit("conflict")
    await console.button("Load their version").click()
    await console.button("Save").click()
    await expect(console.dialog).to_be_hidden()
    moved = schedule | {"content": "Theirs", "runAt": "2099-04-05T00:00:00+00:00"}
    assert (await server.data(SCHEDULES))["schedules"]["nodes"] == [moved]

    await console.open(server.url, "/setup/keys")
    await console.button("New key").click()
    await console.field("Acts as").fill("ada")
    await lose_the_answer(console, "Create")
    await console.button("Create").click()
    await expect(console.dialog.get_by_role("alert")).to_contain_text("so it is revoked")
    [key] = (await server.data("{ apiKeys { revokedAt } }"))["apiKeys"]
    assert key["revokedAt"]

    agent = await create_agent(server, "Helper", model="lab:small")
    base = await create(server, "createKnowledgeBase", "knowledgeBase", name="Old notes")
    await console.open(server.url, f"/agents/{agent}")
    await console.field("Model name").fill("large")
    await console.pick("Knowledge", "Old notes")
    await server.data("mutation($id: ID!) { deleteKnowledgeBase(id: $id) { deletedId } }", id=base)
    await mutate(server, "updateAgent", id=agent, model="echo:small")
    await expect(both.get_by_role("definition")).to_have_text(["echo:small", "lab:large"])
    await expect(console.field("Old notes")).to_be_hidden()
    await console.audit("conflict-in-a-page")
    await console.button("Overwrite with mine").click()
    await expect(page.get_by_text("Helper is saved.")).to_be_visible()
    assert await server.data("query($id: ID!) { agent(id: $id) { model } }", id=agent) == {
        "agent": {"model": "lab:large"}
    }


async def test_what_is_corrected_after_a_lost_answer_is_saved(console, server):
    page, agent = console.page, await create_agent(server, "Desk")

    async def checked_texts():
        query = "query($id: ID!) { cases(agentId: $id) { nodes { checks { value } } } }"
        return [case["checks"][0]["value"] for case in (await server.data(query, id=agent))["cases"]["nodes"]]

    async def write_a_case(text):
        await console.open(server.url, f"/agents/{agent}/improve/cases/new")
        await page.get_by_label("first message").fill("When?")
        await console.field("Text").fill(text)

    await write_a_case("five dais")
    await lose_the_answer(console, "Save case")
    await lose_the_answer(console, "Save case")
    await console.field("Text").fill("five days")
    await console.button("Save case").click()
    await expect(page.get_by_text("may have made another case")).to_be_visible()
    assert await checked_texts() == ["five dais", "five days"]
    await write_a_case("soon")
    async with held_write(console, "Save case"):
        await console.field("Name").fill("Late")
    await expect(page.get_by_text("made without what you typed meanwhile")).to_be_visible()

    for first, second in ("Be brief.", "Be brief."), ("Be knid.", "Be kind."):
        await console.open(server.url, f"/agents/{agent}/improve/draft")
        await console.field("Instructions").fill(first)
        await lose_the_answer(console, "Save draft")
        await expect(page.get_by_role("insertion")).to_contain_text(first)
        if second != first:
            await console.field("Instructions").fill(second)
        await console.button("Save draft").click()
        await expect(console.heading("Test chat")).to_be_visible()
        await expect(page.get_by_text("Not saved")).to_be_hidden()
        assert (await read_agent(server, agent))["draft"]["instructions"] == second
