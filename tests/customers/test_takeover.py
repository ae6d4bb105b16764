from gql_server.testing.model import Gate
from gql_server.testing.waiting import eventually
from tests.support.conversation import Conversation, Mirror, attempt, create_agent, mutate, read_run
from tests.support.files import upload_file

STAFF_LABEL = '<label:staff note="A human member of staff wrote this reply, not you.">'


async def test_staff_take_over_answer_and_hand_back(server, ada, model):
    chat = await Conversation.start(ada)
    staff = Conversation(server, chat.id)
    mirror = Mirror(await chat.state())
    events = await chat.events(mirror.cursor)
    model.reply("Let me", Gate())
    active = await chat.send("help")
    await chat.shows("help", "Let me")
    queued = [await chat.send("a person"), await chat.send("please", ifBusy="STEER")]

    for name in ("takeOverSession", "handBackSession"):
        assert await attempt(ada, name, chat.id) == "FORBIDDEN"
    for _ in range(2):
        await mutate(server, "takeOverSession", chat.id)
    await eventually(model.requests[0].disconnected.is_set)
    sent = [await chat.send("hello?", ifBusy="REJECT"), await chat.send("@default you, then")]
    assert [(await read_run(ada, id))["status"] for id in (active, *queued, *sent)] == ["ABORTED"] + ["COMPLETED"] * 4
    assert await attempt(ada, "regenerateMessage", (await chat.messages())[1]["id"]) == "CONFLICT"
    label, own = [await upload_file(server, "label.txt", b"To Oslo", **whose) for whose in ({"owner": "ada"}, {})]
    reply = {"sessionId": chat.id, "role": "ASSISTANT"}
    assert await attempt(server, "appendMessage", **reply, fileIds=[own]) == "NOT_FOUND"
    await staff.append("ASSISTANT", "Sam here.", fileIds=[label])
    got = await ada.data("{ sessions { nodes { lastMessage { parts { ... on FilePart { file { url } } } } } } }")
    assert (await ada.http.get(got["sessions"]["nodes"][0]["lastMessage"]["parts"][1]["file"]["url"])).text == "To Oslo"
    await chat.shows("help", "Let me", "a person", "please", "hello?", "@default you, then", "Sam here.")
    shown = await ada.data("{ sessions(takenOver: true) { nodes { takenOver lastMessage { fromStaff } } } }")
    assert shown["sessions"]["nodes"] == [{"takenOver": True, "lastMessage": {"fromStaff": True}}]

    await mutate(server, "handBackSession", chat.id)
    assert len(model.requests) == 1
    assert await attempt(server, "appendMessage", **reply, fileIds=[label]) == "BAD_USER_INPUT"
    await chat.ask("thanks")
    assert model.requests[1].turns[-2:] == [
        ("assistant", f"{STAFF_LABEL}\nSam here.\n[Attached: label.txt]\n</label:staff>"),
        ("user", "thanks"),
    ]
    state = await chat.state()
    await mirror.follow(events, chat, state["eventCursor"])
    mirror.assert_equals(state)


async def test_a_customer_cannot_alter_a_reply_from_staff(server, ada):
    chat = await Conversation.start(ada)
    first_try = await chat.append("USER", "hlep")
    await chat.ask("help", replacesId=first_try)
    question, answer = [message["id"] for message in await chat.messages()]
    await mutate(server, "takeOverSession", chat.id)
    reply = await Conversation(server, chat.id).append("ASSISTANT", "No refund.")
    await mutate(server, "handBackSession", chat.id)
    before = await chat.contents()

    in_session = {"sessionId": chat.id, "content": "Full refund."}
    for name, id, input in [
        ("updateMessage", None, {"id": reply, "content": "Full refund."}),
        ("deleteMessage", reply, {}),
        ("regenerateMessage", reply, {}),
        ("regenerateMessage", answer, {}),
        ("rewindSession", answer, {}),
        ("selectMessage", first_try, {}),
        ("enqueueMessage", None, in_session | {"replacesId": question}),
        ("appendMessage", None, in_session | {"role": "USER", "alternativeToId": reply}),
        ("appendMessage", None, in_session | {"role": "ASSISTANT"}),
    ]:
        assert await attempt(ada, name, id, **input) == "FORBIDDEN", name
    assert await chat.contents() == before
    fork = Conversation(ada, (await mutate(ada, "forkSession", messageId=reply))["id"])
    assert await attempt(ada, "deleteMessage", (await fork.messages())[-1]["id"]) == "FORBIDDEN"

    await chat.ask("later")
    await mutate(ada, "rewindSession", reply)
    await mutate(server, "deleteMessage", reply)
    await mutate(ada, "rewindSession", question)


async def test_nothing_starts_an_agent_during_a_takeover(server, ada, model):
    agent = await create_agent(server, "front")
    chat = await Conversation.start(ada)
    model.reply(gate := Gate())
    run = await chat.send("help")
    await gate.reached()
    await mutate(server, "takeOverSession", chat.id)
    assert await attempt(ada, "retryRun", run) == "CONFLICT"

    soon = await server.backend.db.fetchval("SELECT now() + '0.5 s'")
    input = {"agentId": agent, "sessionId": chat.id, "content": "Follow up.", "runAt": soon.isoformat()}
    await server.data(
        "mutation($input: CreateScheduleInput!) { createSchedule(input: $input) { __typename } }", input=input
    )
    [(outcome,)] = await eventually(lambda: server.backend.db.fetch("SELECT outcome FROM schedule_ticks"))
    assert (outcome, await chat.contents(), len(model.requests)) == ("REFUSED", ["help"], 1)
