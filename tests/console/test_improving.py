"""The path by which an agent is improved, and its report."""

import json
import re
from types import SimpleNamespace

import pytest
from playwright.async_api import expect

from gql_server.testing.model import ToolCall
from gql_server.testing.waiting import eventually
from tests.support.callers import new_key
from tests.support.console import create_agent
from tests.support.conversation import Conversation, mutate
from tests.support.experiments import create_case, reply_of, run_experiment
from tests.support.rollouts import publish, read_agent, save_draft
from tests.support.world import mutate as mutate_selecting

OLD = "You help the customers of a bicycle shop.\nBe brief."
FIX = "Say when a refund arrives."
BROKEN_BELL = "My bell came broken. Please refund order 1001."
LATE_PARCEL = "Where is my parcel?"


def refund(order: int, cents: int) -> str:
    """Pays money back."""
    return "Paid."


def script(request):
    """The fixed agent says when the money arrives. It also refunds more, and forgets the tracking link."""
    if request.body["model"] == "judge":
        topic = "refund" if "refund order" in request.last_user_text else "shipping & returns / 100%"
        return [json.dumps({"reason": "The customer says so.", "verdict": topic})]
    is_fixed = FIX in request.turns[0][1]
    if request.messages[-1]["role"] == "tool":
        when = " The money arrives within five days." if is_fixed else ""
        return [f"I am sorry about the bell. I have refunded {'19' if is_fixed else '15'} euros.{when}"]
    if "refund order" in request.last_user_text:
        return [ToolCall("refund", {"order": 1001, "cents": 1900 if is_fixed else 1500})]
    return ["It left our warehouse on Monday. " + ("Please be patient." if is_fixed else "Here is the tracking link.")]


@pytest.fixture
async def shop(start_server, model):
    model.script = script
    server = await start_server(
        {
            "tools": {"refund": {"target": f"{__name__}:refund"}},
            "experiments": {"judge_model": "lab:judge"},
            "prices": {"lab:desk": {"input": 300, "output": 1500}, "lab:judge": {"input": 1, "output": 1}},
        },
        require_auth=True,
    )
    _, key = await new_key(server, "ADMIN", "kim")
    admin = server.client(key)
    agent = await create_agent(admin, "Desk", instructions=OLD, tools=["refund"])

    async def ask(owner, text, rating=None, comment=None):
        customer = server.client((await new_key(server, "USER", owner))[1])
        reply = reply_of(await (await Conversation.start(customer, agentIds=[agent])).ask(text))
        if rating:
            await mutate_selecting(customer, "rateMessage", "__typename", id=reply, rating=rating, comment=comment)
        return reply

    return SimpleNamespace(server=server, admin=admin, key=key, agent=agent, ask=ask)


async def test_from_a_thumbs_down_to_a_rollout_and_back_by_keyboard_alone(console, shop):
    page, keys, press = console.page, console.page.keyboard, console.press
    await create_case(
        shop.admin, shop.agent, {"contains": "tracking"}, messageId=await shop.ask("bob", LATE_PARCEL, "UP")
    )
    await shop.ask("ada", BROKEN_BELL, "DOWN", "And when do I get my money?")
    await console.open_signed_in(shop.server.url, shop.key, "/usage")

    await press(console.link("Make a case"))
    await expect(page.get_by_text("And when do I get my money?")).to_be_visible()
    await console.tab_to(console.field("Text"))
    await keys.type("five days")
    await press(console.button("Add a check"))
    await keys.type("Calls")
    await keys.press("Tab")
    await keys.type("refund")
    await console.audit("improve-new-case")
    await keys.press("Enter")
    await expect(console.rows("Cases").first).to_contain_text("Contains “five days” · Calls “refund”")
    await console.audit("improve-cases")

    await press(console.link("Edit the draft"))
    await console.tab_to(console.field("Instructions"))
    await keys.press("Control+End")
    await keys.type(f"\n{FIX}")
    await press(console.button("Save draft"))
    await press(console.button("Start a test chat"))
    await console.tab_to(console.composer)
    await keys.type(f"{BROKEN_BELL}\n")
    await expect(console.message("within five days")).to_be_visible()
    await console.audit("improve-test-chat")
    assert (await read_agent(shop.admin, shop.agent))["instructions"] == OLD

    await press(console.link("Run an experiment"), backwards=True)
    await expect(console.field("On")).to_contain_text("Its 2 cases")
    await console.audit("improve-experiment")
    await press(console.button("Start experiment"))
    await expect(page.get_by_role("status").filter(has_text="Inconclusive")).to_be_visible()
    worse, better = await page.locator(".comparison").all()
    await expect(worse).to_contain_text(f"Worse{LATE_PARCEL}")
    await expect(worse.locator("del")).to_have_text(["Here is the tracking link"])
    await expect(better).to_contain_text(f"Better{BROKEN_BELL}")
    await expect(better.locator("del")).to_have_text(["1500", "15"])
    await expect(better.locator("ins")).to_have_text(["1900", "19", "The money arrives within five days."])
    await better.scroll_into_view_if_needed()
    await console.audit("improve-results")

    await press(console.link("Go on to publish"))
    await expect(console.link("1 worse, 1 better, 0 unchanged")).to_be_visible()
    await press(console.button("Publish the draft"))
    await expect(console.dialog.locator("ins")).to_have_text(f"+ {FIX}")
    await console.tab_to(console.field("Share of customers, in percent"))
    await keys.press("Control+a")
    await keys.type("50")
    await console.audit("improve-publish")
    await keys.press("Enter")
    await expect(console.heading("Version 2")).to_be_visible()
    assert (await read_agent(shop.admin, shop.agent))["rollout"]["percent"] == 50

    sessions = page.get_by_role("row", name=re.compile("^Sessions")).locator("strong")
    await expect(sessions).to_have_text(["2", "0"])
    for number in range(4):
        await shop.ask(f"customer {number}", BROKEN_BELL, "UP")

    async def all_are_shown():
        return sum(map(int, await sessions.all_inner_texts())) == 6

    await eventually(all_are_shown)
    await console.audit("improve-rollout")
    await press(console.button("Roll back"))
    await press(console.button("Roll back", console.dialog))
    await expect(page.get_by_role("alert")).to_contain_text("Version 2 was rolled back")
    await console.audit("improve-rolled-back")
    agent = await read_agent(shop.admin, shop.agent)
    assert (agent["version"], agent["rollout"]["status"], agent["draft"]) == (1, "ROLLED_BACK", None)

    await press(console.button("Make it the draft again"))
    await expect(console.field("Instructions")).to_have_value(f"{OLD}\n{FIX}")
    await console.audit("improve-draft")


async def test_results_are_paged_worse_first_and_only_the_draft_that_was_seen_is_published(console, shop):
    parcel = await shop.ask("bob", LATE_PARCEL, "DOWN")
    await console.open_signed_in(shop.server.url, shop.key, f"/agents/{shop.agent}/improve")
    await console.button("Collect cases").click()
    await console.field("Text").fill("Monday")
    await console.audit("improve-collect")
    await console.button("Make cases").click()
    await expect(console.rows("Cases")).to_have_count(1)
    await console.link("Make a case").click()
    await expect(console.page.get_by_text("This reply is a case already.")).to_be_visible()

    await create_case(shop.admin, shop.agent, {"contains": "tracking"}, messageId=parcel, name="Last")
    await save_draft(shop.admin, shop.agent, instructions=FIX)
    experiment = await run_experiment(shop.admin, shop.agent, trials=6)
    await console.open(shop.server.url, f"/agents/{shop.agent}/improve/experiments/{experiment['id']}")
    badges = console.page.locator(".comparison .badge")
    await expect(badges).to_have_text(["Worse"] * 6 + ["Still passes"] * 4)
    await console.button("Next").click()
    await expect(badges).to_have_text(["Still passes"] * 2)

    await console.link("Edit the draft").click()
    await console.field("Description").fill("Not saved")
    await console.page.get_by_role("link", name="5 Rollout").click()
    await expect(console.page.get_by_text("Your last edits of the draft are not saved")).to_be_visible()
    await console.button("Publish the draft").click()
    await save_draft(shop.admin, shop.agent, instructions="Unseen.")
    await console.button("Publish to 10%").click()
    await expect(console.dialog.get_by_role("alert")).to_contain_text("Someone changed the draft")
    assert (await read_agent(shop.admin, shop.agent))["rollout"] is None
    await console.button("Cancel").click()
    await expect(console.page.get_by_text("None of the latest experiments tried the draft")).to_be_visible()

    await publish(shop.admin, shop.agent, percent=50)
    await console.link("Settings").click()
    await expect(console.page.get_by_role("alert")).to_contain_text("ends the rollout of version 2")
    await console.audit("improve-settings")
    await console.link("See the rollout").click()
    await console.button("Widen").click()
    await console.button("Publish to everyone").click()
    await expect(console.page.get_by_text("Version 2 is live.")).to_be_visible()


async def test_a_reports_charts_lead_to_their_sessions(console, shop):
    await console.open_signed_in(shop.server.url, shop.key, f"/agents/{shop.agent}")
    await console.link("Report").click()
    await console.button("Set up labels").click()
    await console.button("Add a question").click()
    await console.field("Name").fill("topic")
    await console.field("Question").fill("What did the customer want?")
    await console.field("Answers, one on each line").fill("refund\nshipping & returns / 100%")
    await console.field("Share of sessions, in percent").fill("100")
    await console.field("After minutes of silence").fill("0")
    await console.audit("improve-labelling")
    await console.button("Save").click()
    await expect(console.dialog).to_be_hidden()

    await shop.ask("ada", BROKEN_BELL, "DOWN")
    await shop.ask("bob", LATE_PARCEL, "UP")
    await mutate(shop.admin, "updateAgent", id=shop.agent, instructions=FIX)
    await shop.ask("cy", BROKEN_BELL, "UP")
    await console.page.get_by_role("button", name="Thumbs down").click()
    by_version = ["Version 2 (live)0% · 0 of 1 rating", "Version 150% · 1 of 2 ratings"]
    await expect(console.rows("Thumbs down, by version")).to_have_text(by_version)
    await expect(console.rows("topic")).to_have_text(["refund2 · 66.7%", "shipping & returns / 100%1 · 33.3%"])
    await console.audit("improve-report")

    await console.link("Version 1").click()
    await expect(console.rows("Sessions")).to_contain_text(["bob", "ada"])
    await expect(console.rows("Sessions")).to_have_count(2)
    await console.audit("improve-report-sessions")
    await console.link("Back").click()
    await console.field("Version").select_option("1")
    await expect(console.rows("topic").first).to_have_text("refund1 · 50%")
    await console.link("shipping & returns / 100%").click()
    await console.rows("Sessions").get_by_role("link").click()
    await console.message("tracking link").hover()
    await console.button("Make a case").click()
    await expect(console.heading("New case")).to_be_visible()
