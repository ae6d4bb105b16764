"""Guests: their tokens, their reach, their budget, and the move of their chats to an account."""

import asyncio
import re
import tomllib
from pathlib import Path

import pytest
from pydantic import ValidationError

from gql_server import ToolFile
from gql_server.base.config import Config, Guests
from gql_server.catalog.usage.sums import count_calls
from gql_server.testing.model import Gate, ToolCall, Usage
from gql_server.testing.waiting import eventually
from tests.support import callers, world
from tests.support.callers import new_key
from tests.support.conversation import Conversation, attempt, create_agent, mutate, run_when, send
from tests.support.files import post_file, upload_file
from tests.support.places import places_with
from tests.support.upkeep import purge

PAGE = (Path(__file__).parents[2] / "docs/guests.md").read_text()
SHOWN = tomllib.loads(re.search(r"```toml\n(.*?)```", PAGE, re.DOTALL)[1])["auth"]["guests"]
CLAIM = re.search(r"```graphql no-run\n(.*?)```", PAGE, re.DOTALL)[1]
[ORIGIN] = SHOWN["origins"]
SET_BUDGET = "mutation($input: SetBudgetInput!) { setBudget(input: $input) { __typename } }"
ERASE = "mutation($owner: String!) { eraseOwner(owner: $owner) { sessions } }"


class Shop:
    """A server with guests, and the agent "support"."""

    def __init__(self, server, admin, support):
        self.server, self.admin, self.support = server, admin, support

    async def ask(self, origin=ORIGIN, **headers):
        return await self.server.http.post("/guests", headers=headers | ({"Origin": origin} if origin else {}))

    async def guest(self):
        issued = (await self.ask()).json()
        guest = self.server.client(issued["token"])
        guest.token, guest.owner = issued["token"], issued["owner"]
        return guest

    async def user(self, name="ada", tenant="default"):
        return self.server.client((await new_key(self.server, "USER", name, tenant))[1])


def guests_config(guests=None, **sections):
    auth = sections.get("auth", {}) | {"guests": SHOWN | {"budget": {"tokens": 10**6}} | (guests or {})}
    return sections | {"auth": auth}


@pytest.fixture
def open_shop(start_server):
    async def open_shop(guests=None, tools=(), functions=None, **sections):
        server = await start_server(guests_config(guests, tools=functions or {}, **sections))
        admin = server.client((await new_key(server))[1])
        return Shop(server, admin, await create_agent(admin, "Support", tools=list(tools)))

    return open_shop


@pytest.mark.parametrize(
    "change", [{"agents": []}, {"origins": []}, {"origins": ["*"]}, {"budget": {}}, {"budget": None}, {"proxies": -1}]
)
def test_guests_need_named_agents_named_origins_and_a_budget(change):
    assert Config.model_validate({"auth": {"guests": SHOWN}}).auth.guests.budget.cost == 5
    with pytest.raises(ValidationError, match=next(iter(change))):
        Config.model_validate({"auth": {"guests": {k: v for k, v in (SHOWN | change).items() if v is not None}}})


def test_the_page_lists_every_key():
    assert set(re.findall(r"^\| `(\w+)`", PAGE, re.MULTILINE)) == set(Guests.model_fields)


async def test_guests_are_off_by_default(server):
    response = await server.http.post("/guests", headers={"Origin": "http://localhost"})
    assert response.status_code == 403
    assert "[auth.guests]" in response.text
    assert (await server.http.get("/guests")).json() == {"agents": []}


@pytest.mark.slow
async def test_only_named_origins_get_tokens_and_nobody_else_gets_a_guests_name(open_shop, start_server, monkeypatch):
    monkeypatch.setenv("TEST_JWT_SECRET", callers.SECRET)
    shop = await open_shop()
    assert await shop.server.error_code("{ viewer { role } }") == "UNAUTHENTICATED", "the server is not open"
    for origin in (None, "https://other.example.com", "http://shop.example.com"):
        assert (await shop.ask(origin)).status_code == 403
    for origin, handles in ((ORIGIN, ["Support"]), ("https://other.example.com", [])):
        listed = await shop.server.http.get("/guests", headers={"Origin": origin})
        assert [agent["handle"] for agent in listed.json()["agents"]] == handles
        assert listed.headers["access-control-allow-origin"] in (origin, "*")
    response = await shop.ask()
    assert (response.headers["access-control-allow-origin"], response.headers["cache-control"]) == (ORIGIN, "no-store")

    guest = await shop.guest()
    viewer = await guest.data("{ viewer { tenant subject role budget { scope } } }")
    share = {"scope": "EACH_GUEST"}
    assert viewer["viewer"] == {"tenant": "default", "subject": guest.owner, "role": "USER", "budget": share}
    await guest.socket(origin=ORIGIN)
    assert await places_with(shop.server.backend.db, f"{guest.token}|127.0.0.1") == set()

    key = "mutation($subject: String) { createApiKey(input: {role: USER, subject: $subject}) { secret } }"
    assert await shop.admin.error_code(key, subject=guest.owner) == "BAD_USER_INPUT"
    assert (await shop.admin.http.get("/export", headers={"X-On-Behalf-Of": guest.owner})).status_code == 400
    without_guests = await start_server({"auth": {"jwt": callers.JWT_CONFIG}})
    for token in (guest.token, callers.token(sub=guest.owner, tenant="default")):
        assert await without_guests.client(token).error_code("{ viewer { role } }") == "UNAUTHENTICATED"


@pytest.mark.slow
async def test_the_rates_hold_across_replicas_and_count_the_address_that_the_proxy_saw(open_shop, start_server):
    rates = {"tokens_per_address_per_hour": 2, "tokens_per_hour": 9}
    shop = await open_shop(rates | {"proxies": 1})
    replica = Shop(await start_server(guests_config(rates | {"proxies": 1})), None, None)
    direct = Shop(await start_server(guests_config(rates)), None, None)

    async def statuses(*asked):
        responses = await asyncio.gather(*(at.ask(**{"X-Forwarded-For": chain}) for at, chain in asked))
        return sorted(response.status_code for response in responses)

    for chains in (
        ["192.0.2.1", "198.51.100.7, 192.0.2.1", "192.0.2.1:4711", "::ffff:192.0.2.1"],
        ["2001:db8::1", "2001:db8::2", "[2001:db8::3]:4711", "2001:db8::ffff:4"],
    ):
        assert await statuses(*zip([shop, replica] * 2, chains, strict=True)) == [200, 200, 429, 429]
    assert await statuses(*((direct, f"192.0.2.{n}") for n in range(10, 14))) == [200, 200, 429, 429]
    assert await statuses(*((shop, f"192.0.2.{n}") for n in range(20, 25))) == [200, 200, 200, 429, 429]
    refusal = await replica.ask(**{"X-Forwarded-For": "192.0.2.99"})
    assert "auth.guests.tokens_per_hour" in refusal.text
    assert 3_000 < int(refusal.headers["retry-after"]) <= 3_600

    db = shop.server.backend.db
    await db.fetch("UPDATE guests SET created_at = created_at - interval '1 hour'")
    await purge(shop.server.backend)
    assert await db.fetchval("SELECT ARRAY[count(*), count(network)] FROM guests") == [9, 0]
    await db.fetch("UPDATE guests SET expires_at = now()")
    await purge(shop.server.backend)
    assert await db.fetch("SELECT FROM guests") == []
    assert (await shop.ask()).status_code == 200


@pytest.mark.slow
async def test_a_guest_reaches_only_the_named_agents(open_shop, model):
    shop = await open_shop({"agents": ["support", "returns", "hidden"]})
    admin, guest = shop.admin, await shop.guest()
    returns, other = await create_agent(admin, "returns"), await create_agent(admin, "other")
    hidden = await create_agent(admin, "hidden", visibility="PRIVATE")
    await mutate(admin, "createTeam", handle="desk", name="Desk", leaderId=shop.support, memberIds=[returns, other])
    theirs = (await mutate(admin, "createTeam", handle="theirs", name="Theirs", leaderId=other))["id"]

    seen = await guest.data(
        """query($other: ID!) {
          agents { totalCount nodes { handle } } teams { nodes { handle members { handle } } }
          agent(handle: "other") { id } team(handle: "theirs") { id } node(id: $other) { id }
        }""",
        other=other,
    )
    named = [{"handle": "Support"}, {"handle": "returns"}]
    assert seen.pop("agents") == {"totalCount": 2, "nodes": named}
    assert seen == {
        "teams": {"nodes": [{"handle": "desk", "members": named}]},
        "agent": None,
        "team": None,
        "node": None,
    }
    assert [model["id"] for model in (await guest.http.get("/v1/models")).json()["data"]] == ["Support", "returns"]

    chat = await Conversation.start(guest)
    for id in (other, hidden):
        assert await attempt(guest, "enqueueMessage", content="hi", agentId=id) == "NOT_FOUND"
        assert await attempt(guest, "enqueueMessage", content="hi", agentId=id, sessionId=chat.id) == "NOT_FOUND"
        assert await attempt(guest, "createSession", agentIds=[id]) == "NOT_FOUND"
        assert await attempt(guest, "updateSession", id=chat.id, agentIds=[shop.support, id]) == "NOT_FOUND"
    assert await attempt(guest, "createSession", teamId=theirs) == "NOT_FOUND"
    said = [{"id": "1", "role": "user", "content": "hi", "parts": [{"type": "text", "text": "hi"}]}]
    for handle in ("other", "theirs", "default"):
        for path, body in (
            (f"/chat/{handle}", {"id": "main", "messages": said}),
            (f"/agui/{handle}", {"threadId": "main", "runId": "1", "messages": said}),
            ("/v1/chat/completions", {"model": handle, "messages": [{"role": "user", "content": "hi"}]}),
        ):
            assert (await guest.http.post(path, json=body)).status_code == 404, path
        await chat.ask(f"@{handle} hi")
    model.reply("[@other: yours] [@returns: yours]")
    await chat.send("@desk hi")
    await chat.when("COMPLETED")
    assert [request.body["model"] for request in model.requests] == ["Support"] * 4 + ["returns"]

    await mutate(admin, "updateSession", id=chat.id, agentIds=[other])
    await chat.ask("an admin chose this one")
    assert model.requests[-1].body["model"] == "other"


@pytest.mark.slow
async def test_what_a_guest_can_store_is_bounded(open_shop):
    shop = await open_shop(limits={"sessions_per_guest": 2, "files_per_guest": 2, "file_bytes_per_guest": 10})
    guest, ada = await shop.guest(), await shop.user()
    made = await asyncio.gather(*(attempt(guest, "createSession") for _ in range(4)))
    assert made.count("LIMIT_EXCEEDED") == 2
    assert await attempt(guest, "enqueueMessage", content="hi") == "LIMIT_EXCEEDED"
    sizes = (6, 6, 1, 1)
    assert [(await post_file(guest, "a.txt", b"a" * size)).status_code for size in sizes] == [201, 429, 201, 429]
    assert [(await post_file(ada, "a.txt", b"a" * size)).status_code for size in sizes] == [201] * 4

    base = await world.create(shop.admin, "createKnowledgeBase", "knowledgeBase", name="Own", documentsPerUser=1)
    put = "mutation($input: PutOwnDocumentInput!) { putOwnDocument(input: $input) { __typename } }"
    assert await guest.error_code(put, input={"knowledgeBaseId": base, "source": "a", "text": "a"}) == "FORBIDDEN"
    schedule = {"agentId": shop.support, "content": "hi", "cron": "* * * * *"}
    create = "mutation($input: CreateScheduleInput!) { createSchedule(input: $input) { __typename } }"
    assert await guest.error_code(create, input=schedule) == "FORBIDDEN"
    assert (await guest.http.post("/import", content=b"{}")).status_code == 403


@pytest.mark.slow
async def test_all_guests_share_one_budget_which_no_claim_or_erasure_refills(open_shop, model, start_server):
    shop = await open_shop({"budget": {"tokens": 2_000}, "budget_share": 1})
    model.script = lambda _: ["ok", Usage(900, 100)]
    first, second, third, ada = await shop.guest(), await shop.guest(), await shop.guest(), await shop.user()
    for guest in (first, second):
        await (await Conversation.start(guest)).ask("hi")

    async def is_refused():
        error = await third.error('mutation { enqueueMessage(input: {content: "hi"}) { __typename } }')
        return error["extensions"]["code"] == "BUDGET_EXCEEDED" and "The guests' budget" in error["message"]

    assert await is_refused()
    await ada.data(CLAIM, token=first.token)
    assert await is_refused()
    await count_calls(shop.server.backend.db, 0)
    await shop.admin.data(ERASE, owner=second.owner)
    await shop.admin.data(ERASE, owner="ada")
    assert await is_refused()
    await (await Conversation.start(await shop.user("bob"))).ask("users are not bound by it")

    await start_server(guests_config({"budget": {"tokens": 4_000}}))
    await (await Conversation.start(third)).ask("hi")


@pytest.mark.slow
async def test_one_guest_gets_a_share_and_an_admin_sees_what_all_have_spent(open_shop, model, start_server):
    shop = await open_shop({"budget": {"tokens": 10_000}})
    model.script = lambda _: ["ok", Usage(900, 100)]
    greedy, other = await shop.guest(), await shop.guest()
    await shop.admin.data(SET_BUDGET, input={"tokens": 10**6})
    await (await Conversation.start(greedy)).ask("hi")
    assert await attempt(greedy, "enqueueMessage", content="more") == "BUDGET_EXCEEDED"
    await (await Conversation.start(other)).ask("hi")

    listing = "{ budgets { scope owner tokens tokensUsed } }"
    assert [tuple(budget.values()) for budget in (await shop.admin.data(listing))["budgets"]] == [
        ("GUESTS", None, 10_000, 2_000),
        ("EACH_USER", None, 10**6, 0),
        ("EACH_GUEST", None, 1_000, 0),
    ]
    without_guests = await start_server()
    assert [budget["scope"] for budget in (await without_guests.data(listing))["budgets"]] == ["EACH_USER"]

    await shop.admin.data(SET_BUDGET, input={"owner": greedy.owner, "tokens": 5_000})
    await (await Conversation.start(greedy)).ask("their own budget takes the place of the share")


@pytest.mark.slow
async def test_a_model_without_a_price_does_not_slip_through(open_shop, model):
    shop = await open_shop(SHOWN)
    run = await (await Conversation.start(await shop.guest())).ask("hi", "FAILED")
    assert (run["error"]["code"], model.requests) == ("MISCONFIGURED", [])


@pytest.mark.slow
async def test_chats_move_to_an_account_while_a_run_is_live(open_shop, model, start_server):
    shop = await open_shop(tools=["remember", "set_reminder", "ask_user"])
    replica, db = await start_server(guests_config(), worker=False), shop.server.backend.db
    guest, ada, bob = await shop.guest(), await shop.user(), await shop.user("bob")
    elsewhere = replica.client(guest.token)

    own_id, run = await send(ada, "mine", sender="main", agentId=shop.support)
    await run_when(ada, run, "COMPLETED")
    model.reply(ToolCall("remember", {"text": "before"}), ToolCall("set_reminder", {"text": "x", "in_minutes": 9}))
    file = await upload_file(guest, "a.txt", b"a")
    same_sender_id, run = await send(guest, "theirs", sender="main", fileIds=[file])
    await run_when(guest, run, "COMPLETED")
    await mutate(guest, "deleteSession", (await Conversation.start(guest)).id)
    model.reply("Half", gate := Gate(), ToolCall("remember", {"text": "after"}))
    model.reply(ToolCall("ask_user", {"question": "Which?"}))
    chat = await Conversation.start(guest)
    cursor = (await chat.state())["eventCursor"]
    await chat.send("first")
    await gate.reached()
    last_run = await chat.send("queued")
    socket = await elsewhere.socket()

    assert await guest.error_code(CLAIM, token=guest.token) == "FORBIDDEN"
    assert await shop.admin.error_code(CLAIM, token=guest.token) == "FORBIDDEN"
    assert await (await shop.user("ada", "other")).error_code(CLAIM, token=guest.token) == "BAD_USER_INPUT"
    assert await ada.error_code(CLAIM, token=guest.owner) == "BAD_USER_INPUT"
    claims = await asyncio.gather(*(ada.data(CLAIM, token=guest.token) for _ in range(3)))
    assert sorted(claim["claimGuest"]["sessions"] for claim in claims) == [0, 0, 2]
    assert await bob.error_code(CLAIM, token=guest.token) == "BAD_USER_INPUT"
    assert await socket.close_code() == 4403
    for client in (guest, elsewhere):
        assert await client.error_code("{ sessions { totalCount } }") == "UNAUTHENTICATED"

    chat = Conversation(ada, chat.id)
    events = await chat.events(cursor)
    gate.release()
    [question] = await chat.interrupts()
    await chat.resolve(question, response="That")
    await run_when(ada, last_run, "COMPLETED")
    await events.until(lambda data: data.get("run", {}).get("status") == "COMPLETED")
    assert [text[:4] for text in await chat.contents()] == ["firs", "Half", "queu", "Repl"]
    assert (await send(ada, "again", sender="main", agentId=shop.support))[0] == own_id
    assert (await Conversation(ada, same_sender_id).contents())[0] == "theirs"
    mine = await ada.data("query($id: ID!) { memories { text } node(id: $id) { id } }", id=file)
    assert mine["node"] == {"id": file}
    assert {note["text"] for note in mine["memories"]} == {"before", "after"}

    await eventually(lambda: shop.server.worker.active == 0)
    await count_calls(db, 0)
    records = {"model_calls.owner", "usage_days.owner", "messages.author", "audit_entries.owner", "audit_entries.actor"}
    assert await places_with(db, guest.owner) <= records

    await shop.admin.data(ERASE, owner="ada")
    await purge(shop.server.backend)
    assert await places_with(db, guest.owner.partition(":")[2]) == set()


def receipt() -> ToolFile:
    """Prints a receipt."""
    return ToolFile("receipt.txt", b"Paid")


@pytest.mark.slow
@pytest.mark.parametrize("ends", [True, False], ids=["ended", "live"])
async def test_what_a_run_writes_after_a_claim_is_the_users_and_is_erased(open_shop, model, ends):
    shop = await open_shop(
        tools=["remember", "forget", "search_sessions", "set_reminder", "receipt"],
        functions={"receipt": {"target": f"{__name__}:receipt"}},
    )
    guest, ada, db = await shop.guest(), await shop.user(), shop.server.backend.db
    model.reply(ToolCall("remember", {"text": "wrong"}), ToolCall("remember", {"text": "outdated"}))
    await (await Conversation.start(guest)).ask("zebra")
    labels = {note["text"]: note["id"][-8:] for note in (await guest.data("{ memories { id text } }"))["memories"]}
    model.reply(
        claimed := Gate(),
        ToolCall("forget", {"id": labels["wrong"]}),
        ToolCall("remember", {"text": "zebra note", "replaces": labels["outdated"]}),
        ToolCall("search_sessions", {"query": "zebra"}),
        ToolCall("set_reminder", {"text": "zebra", "in_minutes": 9}),
        ToolCall("receipt", {}),
    )
    model.reply("A zebra", last := Gate(), " again.")
    chat = await Conversation.start(guest)
    run = await chat.send("go")
    await claimed.reached()
    await ada.data(CLAIM, token=guest.token)
    claimed.release()
    await last.reached()

    assert [text for role, text in model.requests[-1].turns if role == "tool"][2].count("zebra") == 2
    assert (await ada.data("{ memories { text } }"))["memories"] == [{"text": "zebra note"}]
    assert await db.fetchval("SELECT ARRAY(SELECT owner FROM schedules)") == ["ada"]
    file = await db.fetchval("SELECT id FROM files")
    found = await ada.data("query($id: ID!) { node(id: $id) { ... on File { url } } }", id=file)
    assert (await ada.http.get(found["node"]["url"])).content == b"Paid"
    if ends:
        last.release()
        await run_when(ada, run, "COMPLETED")
        assert (await Conversation(ada, chat.id).contents())[-1].endswith("A zebra again.")

    await shop.admin.data(ERASE, owner="ada")
    await eventually(lambda: shop.server.worker.active == 0)
    await count_calls(db, 0)
    await purge(shop.server.backend)
    assert await places_with(db, f"zebra|receipt.txt|{guest.owner.partition(':')[2]}") == set()
