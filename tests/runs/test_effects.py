"""A call that acts is made at most once, whatever happens to its branch."""

import asyncio
import json
import random
import re
from collections import Counter

import pytest

from gql_server.engine.worker import tool_calls
from gql_server.engine.worker.effects import answer_from_record
from gql_server.testing.model import Gate, HttpError, ToolCall
from gql_server.testing.waiting import eventually
from tests.support.callers import new_key
from tests.support.conversation import Conversation, attempt, create_agent, mutate, run_when
from tests.support.transfer import download, jsonl, upload

EFFECTS = "query($id: ID!) { session(id: $id) { effects { name arguments status result } } }"


class Bank:
    def __init__(self):
        self.paid = Counter()
        self.lookups = 0
        # What a refund does after it has paid.
        self.then = None


bank = Bank()


async def refund(order: int) -> str:
    bank.paid[order] += 1
    if bank.then:
        await bank.then()
    return f"receipt {order}-{bank.paid[order]}"


async def look_up() -> int:
    bank.lookups += 1
    return bank.lookups


TOOLS = {
    "refund": {"target": f"{__name__}:refund"},
    "look_up": {"target": f"{__name__}:look_up", "read_only": True},
}


def forgetful(request):
    """Refunds the order that was named last, and takes no notice of what it is told of earlier calls."""
    order = int(re.findall(r"refund (\d+)", " ".join(text for role, text in request.turns if role == "user"))[-1])
    role, text = request.turns[-1]
    if role == "tool" and not (text.startswith("Error") and "not made again" not in text):
        return [f"Done: {text}"]
    if request.body["model"] == "desk":
        return [f"[@clerk: please refund {order}]"]
    if "clerk" in request.tool_names:
        return [ToolCall("clerk", {"task": f"refund {order}"})]
    return ["Paying. ", ToolCall("refund", {"order": order})]


@pytest.fixture(autouse=True)
def new_bank(model):
    bank.__init__()
    model.script = forgetful


@pytest.fixture
async def server(start_server):
    return await start_server({"tools": TOOLS})


async def start_chat(server, setup="alone"):
    clerk = await create_agent(server, "clerk", tools=["refund", "look_up"])
    agents = [clerk]
    if setup == "subagent":
        agents = [await create_agent(server, "boss", subagentIds=[clerk])]
    elif setup == "handoff":
        agents = [await create_agent(server, "desk"), clerk]
    return await Conversation.start(server, agentIds=agents)


async def ids(chat):
    return [message["id"] for message in await chat.messages()]


async def regenerate(chat, position=-1):
    await mutate(chat.client, "regenerateMessage", (await ids(chat))[position])
    await chat.when("COMPLETED")


async def fork(chat, position=-1):
    forked = await mutate(chat.client, "forkSession", messageId=(await ids(chat))[position])
    return Conversation(chat.client, forked["id"])


async def say(chat, content, **input):
    await chat.send(content, **input)
    await chat.when("COMPLETED")


async def effects(chat):
    return (await chat.client.data(EFFECTS, id=chat.id))["session"]["effects"]


def prompt(model, index=-1):
    return "\n".join(text for _, text in model.requests[index].turns)


@pytest.mark.parametrize("setup", ["alone", "subagent", "handoff"])
async def test_regenerates_a_resend_and_forks_pay_once(server, setup):
    chat = await start_chat(server, setup)
    await say(chat, "refund 40")
    for position in (-1, 1, -1):
        await regenerate(chat, position)
    await say(chat, "refund 40, please", replacesId=(await ids(chat))[0])
    await regenerate(whole := await fork(chat), 1)
    await say(early := await fork(chat, 0), "refund 40")

    assert bank.paid == {40: 1}
    call = {"name": "refund", "arguments": {"order": 40}, "status": "SUCCEEDED", "result": "receipt 40-1"}
    for session in (chat, whole, early):
        assert "receipt 40-1" in (await session.contents())[-1]
        assert await effects(session) == [call]
    await say(chat, "refund 40 a second time")
    assert bank.paid == {40: 2}


async def start_family(server, setup="alone"):
    """A session, its fork and that fork's fork, in which nothing has acted yet."""
    chat = await start_chat(server, setup)
    await chat.append("USER", "Hello")
    child = await fork(chat)
    return [chat, child, await fork(child)]


@pytest.mark.parametrize(("first", "setup"), list(enumerate(["alone", "subagent", "handoff"])))
async def test_a_call_in_one_session_of_a_family_is_known_in_all(server, first, setup):
    family = await start_family(server, setup)
    await say(payer := family.pop(first), "refund 40")
    await say(family[0], "refund 40")
    assert "receipt 40-1" in (await family[0].contents())[-1]
    for gone in (payer, family[0]):
        await mutate(server, "deleteSession", gone.id)
    await say(family[1], "refund 40")
    assert bank.paid == {40: 1}
    await say(family[1], "refund 40 a second time")
    assert bank.paid == {40: 2}


async def test_forks_that_call_at_the_same_moment_pay_once(server, monkeypatch):
    family = await start_family(server)
    all_have_looked, waits = asyncio.Barrier(len(family)), len(family)

    async def look_then_wait(*args):
        nonlocal waits
        past = await answer_from_record(*args)
        if (waits := waits - 1) >= 0:
            await all_have_looked.wait()
        return past

    monkeypatch.setattr(tool_calls, "answer_from_record", look_then_wait)
    await asyncio.gather(*(say(chat, "refund 40") for chat in family))
    assert bank.paid == {40: 1}


async def test_a_fork_that_may_be_a_strangers_is_told_only_that_a_call_was_made(start_server, model):
    server = await start_server({"tools": TOOLS}, require_auth=True)
    chat = await start_chat(server.client((await new_key(server))[1]))
    await say(chat, "refund 40")
    await say(stranger := await fork(chat, 0), "refund 77")
    assert "- refund(): succeeded\n" in prompt(model) + "\n" and "receipt 40" not in prompt(model)
    assert len(await effects(stranger)) == 2 and len(await effects(chat)) == 1


async def test_regenerating_keeps_the_reply_up_to_its_last_call_that_acted(server, model):
    chat = await start_chat(server)
    model.reply(ToolCall("look_up"))
    model.reply("Paying. ", ToolCall("refund", {"order": 1}))
    model.reply("Checking. ", ToolCall("look_up"))
    model.reply("Done.")
    await say(chat, "Hello")
    model.reply(ToolCall("refund", '{"order": 1.0}'))
    model.reply("Paid.")
    await regenerate(chat)

    parts = [part.get("text") or part["result"] for part in (await chat.messages())[-1]["parts"]]
    assert parts == [1, "Paying. ", "receipt 1-1", "receipt 1-1", "Paid."]
    assert "not made again" in model.requests[-1].turns[-1][1]
    assert (bank.paid, bank.lookups) == ({1: 1}, 2)


async def test_a_reply_that_only_read_is_written_anew(server, model):
    chat = await start_chat(server)
    for begin in (lambda: say(chat, "Hello"), lambda: regenerate(chat)):
        model.reply(ToolCall("look_up"))
        model.reply("Found.")
        await begin()
    assert model.requests[2].turns == model.requests[0].turns
    assert (bank.lookups, await effects(chat)) == (2, [])
    assert not await server.backend.db.fetchval("SELECT has_effects FROM sessions")


async def test_the_model_is_told_of_calls_that_were_left_and_only_the_replacing_turn_reuses_them(server, model):
    chat = await start_chat(server)
    await say(chat, "refund 1")
    await say(chat, "refund 2")
    assert "really made" not in prompt(model)
    await mutate(server, "rewindSession", (await ids(chat))[1])
    model.reply("Hello.")
    await say(chat, "Hello")
    assert '- refund({"order":2}): succeeded, "receipt 2-1"' in prompt(model)
    assert prompt(model).count("receipt 1-1") == 2, "its result and the reply, and no notice"
    await say(chat, "refund 2")
    assert bank.paid == {1: 1, 2: 2}


async def test_a_failed_reply_does_not_take_its_calls_with_it(server, model):
    chat = await start_chat(server)
    model.reply(ToolCall("refund", {"order": 7}))
    model.reply(HttpError(401))
    await chat.ask("refund 7", "FAILED")
    await say(chat, "I said refund 7")
    assert "receipt 7-1" in prompt(model, -2)
    assert bank.paid == {7: 1}


async def test_a_call_that_timed_out_is_not_made_again_in_its_turn(start_server):
    chat = await start_chat(await start_server({"tools": TOOLS, "runs": {"tool_seconds": 0.05}}))
    bank.then = asyncio.Event().wait
    await say(chat, "refund 7")
    assert "not made again" in (await chat.contents())[-1]
    assert bank.paid == {7: 1}


@pytest.mark.parametrize("setup", ["alone", "subagent"])
async def test_a_deleted_reply_leaves_no_text_and_its_call_is_still_not_repeated(server, model, setup):
    chat = await start_chat(server, setup)
    await say(chat, "refund 40")
    question, reply = await ids(chat)
    await mutate(server, "rewindSession", question)
    model.reply("Hello.")
    await say(chat, "Hello")
    await mutate(server, "deleteMessage", reply)
    for table in ("parts", "effects", "model_calls", "messages"):
        assert not await server.backend.db.fetch(f"SELECT FROM {table} WHERE {table}::text LIKE '%receipt 40%'")

    await say(chat, "refund 40")
    assert "- refund(): succeeded" in prompt(model, -2)
    assert bank.paid == {40: 1}
    assert [call["name"] for call in await effects(chat)] == ["refund"]


async def test_an_imported_session_knows_its_calls_and_a_user_is_not_shown_them(server):
    chat = await start_chat(server, "subagent")
    await say(chat, "refund 40")
    exported = await download(server)
    await mutate(server, "deleteSession", chat.id)
    await upload(server, jsonl(*[line | {"owner": "ada"} if "owner" in line else line for line in exported]))
    await say(chat, "refund 40", replacesId=(await ids(chat))[0])
    assert (bank.paid, len(await effects(chat))) == ({40: 1}, 1)
    assert await effects(Conversation(server.client((await new_key(server, "USER", "ada"))[1]), chat.id)) == []


async def test_a_client_tool_acts(server, model):
    chat = await Conversation.start(server)
    tools = {"clientTools": [{"name": "refund"}]}
    await chat.send("refund 3", **tools)
    (asked,) = (await chat.when("INTERRUPTED"))["pendingInterrupts"]
    await mutate(server, "resolveInterrupt", id=asked["id"], response="paid in the app")
    await chat.when("COMPLETED")
    await regenerate(chat)
    await say(chat, "refund 3", replacesId=(await ids(chat))[0], **tools)
    assert (await chat.contents())[-1] == "Paying. Done: paid in the app"


async def test_a_client_tool_and_a_server_tool_of_one_name_do_not_answer_for_each_other(server, model):
    chat = await start_chat(server)
    plain = {"agentId": await create_agent(server, "plain"), "clientTools": [{"name": "refund"}]}

    async def answer_in_the_app():
        (asked,) = (await chat.when("INTERRUPTED"))["pendingInterrupts"]
        await mutate(server, "resolveInterrupt", id=asked["id"], response="paid in the app")
        await chat.when("COMPLETED")

    await chat.send("refund 1", **plain)
    await answer_in_the_app()
    await say(chat, "refund 1", replacesId=(await ids(chat))[0])
    assert (await chat.contents())[-1].endswith("receipt 1-1")

    await say(chat, "refund 2")
    await chat.send("refund 2", replacesId=(await ids(chat))[-2], **plain)
    await answer_in_the_app()
    assert '- refund({"order":2}): succeeded' in prompt(model) and "receipt 2-1" not in prompt(model)


async def test_the_next_message_ends_the_wait_for_a_client_tool(server, model):
    chat = await Conversation.start(server)
    model.script = lambda request: [ToolCall("locate")] if request.tool_names else ["Fine."]
    first = await chat.ask("Where am I?", "INTERRUPTED", clientTools=[{"name": "locate"}])
    await chat.ask("Hello?")
    await run_when(server, first["id"], "COMPLETED")
    assert "before their app answered" in prompt(model)


async def test_the_chat_protocols_regenerate_without_paying_again(server):
    await start_chat(server)

    async def post(path, body):
        response = await server.http.post(path, json=body)
        assert response.status_code == 200, response.text
        return response.text

    message = {"id": "m1", "role": "user", "parts": [{"type": "text", "text": "refund 1"}]}
    for trigger in ("submit-message", "regenerate-message"):
        assert "receipt 1-1" in await post("/chat/clerk", {"id": "main", "messages": [message], "trigger": trigger})

    history = [{"role": "user", "content": "refund 2"}]
    answer = json.loads(await post("/v1/chat/completions", {"model": "clerk", "messages": history}))
    history += [{"role": "assistant", "content": answer["choices"][0]["message"]["content"]}]
    history += [{"role": "user", "content": "refund 3"}]
    for _ in range(3):
        assert "receipt 3-1" in await post("/v1/chat/completions", {"model": "clerk", "messages": history})
    assert bank.paid == {1: 1, 2: 1, 3: 1}


class Customer:
    """Asks for each order once, and then does all that a client can to have a request answered again."""

    def __init__(self, server, chat, model, seed):
        self.server, self.chat, self.model, self.random = server, chat, model, random.Random(seed)
        self.orders = 0

    async def settle(self):
        async def is_idle():
            assert (await self.chat.state())["status"] not in ("RUNNING", "INTERRUPTED")
            return True

        await eventually(is_idle)

    async def pick(self, role):
        return self.random.choice(
            [message for message in await self.chat.messages() if message["role"] == role] or [None]
        )

    async def ask(self):
        self.orders += 1
        return await self.chat.send(f"refund {self.orders}")

    async def regenerate(self):
        if reply := await self.pick("ASSISTANT"):
            await mutate(self.server, "regenerateMessage", reply["id"])

    async def resend(self):
        question = await self.pick("USER")
        await self.chat.send(question["content"], replacesId=question["id"])

    async def rewind(self):
        question = await self.pick("USER")
        await mutate(self.server, "rewindSession", question["id"])
        await self.chat.send(question["content"])

    async def switch(self):
        sql = "SELECT id FROM messages WHERE session_id = $1 AND NOT in_subrun AND NOT deleted ORDER BY sequence"
        (id,) = self.random.choice(await self.server.backend.db.fetch(sql, self.chat.id))
        await mutate(self.server, "selectMessage", id)

    async def fork(self):
        self.chat = await fork(self.chat, self.random.randrange(len(await ids(self.chat))))

    async def _stop_in_a_call(self, stop):
        gate = Gate()
        bank.then = gate.hold
        run = await self.ask()
        await gate.reached()
        bank.then = None
        await stop(run)
        gate.release()

    async def cancel_and_retry(self):
        async def stop(run):
            stopped = (await self.chat.state())["runs"]["nodes"][-1]["id"]
            await mutate(self.server, "cancelRun", stopped)
            assert await attempt(self.server, "retryRun", stopped) != "CONFLICT"

        await self._stop_in_a_call(stop)

    async def kill(self):
        """To the database, a worker that was killed is one whose lease has run out."""
        sql = """UPDATE runs SET lease_number = lease_number + 1, lease_expires_at = now() - interval '1 hour'
        WHERE lease_expires_at IS NOT NULL"""
        await self._stop_in_a_call(lambda _: self.server.backend.db.fetch(sql))


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "setup"), list(enumerate(["alone", "subagent", "handoff"] * 2)))
async def test_no_sequence_of_moves_repeats_a_call_that_acted(server, model, seed, setup):
    customer = Customer(server, await start_chat(server, setup), model, seed)
    moves = ["ask", "regenerate", "resend", "rewind", "switch", "fork", "cancel_and_retry", "kill"]
    done = []
    for move in ["ask", *customer.random.sample(moves * 3, len(moves) * 3)]:
        done.append(move)
        await getattr(customer, move)()
        await customer.settle()
        assert bank.paid == dict.fromkeys(range(1, customer.orders + 1), 1), done
