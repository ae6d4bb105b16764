from tests.api.seeding import ids
from tests.support.files import upload_file
from tests.support.world import create


async def read(client, field, row, selection):
    return (await client.data(f"query($id: ID!) {{ {field}(id: $id) {{ {selection} }} }}", id=row.id))[field]


async def test_node_finds_every_type(api, ada, seed):
    session, agent = seed.session(), seed.agent()
    run = seed.run(session)
    rows = [session, agent, run, seed.message(session), seed.interrupt(run)]
    hidden = [seed.session("bob"), seed.message(session, role="SYSTEM")]
    absent = [seed.agent(deleted=True), seed.session(tenant="other"), seed.message(session, "", deleted=True)]
    await seed.save()
    things = {type(row).__name__: row.id for row in rows}
    things["Team"] = await create(api, "createTeam", "team", handle="crew", name="Crew", leaderId=agent.id)
    things["KnowledgeBase"] = base = await create(api, "createKnowledgeBase", "knowledgeBase", name="Lore")
    things["Document"] = await create(api, "createDocument", "document", knowledgeBaseId=base, title="A", text="B")

    implementers = (await api.data('{ __type(name: "Node") { possibleTypes { name } } }'))["__type"]["possibleTypes"]
    things["File"] = await upload_file(api, "a.txt", b"text")
    tick = {"agentId": agent.id, "content": "A", "runAt": "2999-01-01T00:00:00Z"}
    things["Schedule"] = await create(api, "createSchedule", "schedule", **tick)
    things["Case"] = await create(api, "createCase", "case", agentId=agent.id, content="A")
    # These take a worker. The permission walk reads them by id.
    walked = {"Experiment", "Memory", "ModelCall", "WebhookDelivery"}
    assert {type["name"] for type in implementers} == things.keys() | walked
    for name, id in things.items():
        data = await api.data("query($id: ID!) { node(id: $id) { __typename id } }", id=id.upper())
        assert data["node"] == {"__typename": name, "id": id}
    for row in hidden:
        assert await read(api, "node", row, "id") == {"id": row.id}
        assert await read(ada, "node", row, "id") is None
    for row in absent:
        assert await read(api, "node", row, "id") is None


async def test_malformed_ids_are_named(api):
    for selection, field in [
        *((f'{name}(id: "7") {{ id }}', "id") for name in ("node", "agent", "team", "session", "message", "run")),
        *((f'{name}(agentId: "") {{ totalCount }}', "agentId") for name in ("sessions", "messages", "runs")),
        *((f'{name}(sessionId: "x") {{ __typename }}', "sessionId") for name in ("agentMessages", "messages", "runs")),
    ]:
        assert (await api.error(f"{{ {selection} }}"))["extensions"] == {"code": "BAD_USER_INPUT", "field": field}


async def test_parent_skips_what_the_caller_cannot_see(api, ada, seed):
    session = seed.session()
    seed.message(session, "", deleted=True)
    first = seed.message(session)
    system = seed.message(session, role="SYSTEM")
    seed.message(session, "", deleted=True)
    last = seed.message(session, in_reply_to_id=system.id)
    await seed.save()
    selection = "parent { id } inReplyTo { id }"
    assert await read(api, "message", last, selection) == {"parent": {"id": system.id}, "inReplyTo": {"id": system.id}}
    assert await read(ada, "message", last, selection) == {"parent": {"id": first.id}, "inReplyTo": None}
    assert await read(api, "message", first, "parent { id }") == {"parent": None}


async def test_alternatives(api, ada, seed):
    session = seed.session()
    seed.message(seed.session())
    original = seed.message(session, selected=False)
    seed.message(session, "", selected=False, deleted=True)
    system = seed.message(session, role="SYSTEM", selected=False)
    edited = seed.message(session)
    replies = [seed.message(session, selected=False), seed.message(session)]
    queued = seed.message(session, state="QUEUED", selected=False, sequence=None, placed_at=None, parent_id=None)
    in_subrun = seed.message(session, selected=False, in_subrun=True, parent_id=None)
    await seed.save()

    for client, message, siblings in [
        (api, edited, [original, system, edited]),
        (ada, edited, [original, edited]),
        (ada, replies[0], replies),
        (api, queued, [queued]),
        (api, in_subrun, [in_subrun]),
    ]:
        found = await read(client, "message", message, "alternatives { id } alternativeIndex alternativeCount")
        assert ids(found["alternatives"]) == ids(siblings)
        assert (found["alternativeIndex"], found["alternativeCount"]) == (siblings.index(message), len(siblings))
    assert ids((await read(ada, "session", session, "queuedMessages { id }"))["queuedMessages"]) == [queued.id]


async def test_a_chain_and_its_subagents(api, seed):
    session = seed.session()

    def reply(text, **values):
        return seed.message(session, text, "ASSISTANT", **values).id

    seed.run(session, name="Earlier", reply_id=reply("Not this."))
    turn = seed.run(session, name="Lead", reply_id=reply("Over to you."))
    child = seed.run(session, "SUBAGENT", name="Aide", parent_id=turn.id, reply_id=reply("Nor this."))
    busy_child = seed.run(session, "SUBAGENT", "RUNNING", parent_id=child.id)
    handoffs = [
        seed.run(session, "HANDOFF", "FAILED", hop=1, origin_id=turn.id, reply_id=reply("Half", state="INVALID")),
        seed.run(session, "HANDOFF", name="Coder", hop=2, origin_id=turn.id, reply_id=reply("Done.")),
        seed.run(session, "HANDOFF", "QUEUED", hop=3, origin_id=turn.id),
    ]
    await seed.save()
    selection = "handoffs { id chainText origin { id } } children { id chainFinished children { id chainFinished } }"
    found = await read(api, "run", turn, f"chainText chainFinished {selection}")
    text = "Lead: Over to you.\n\nCoder: Done."
    assert found == {
        "chainText": text,
        "chainFinished": False,
        "handoffs": [{"id": run.id, "chainText": text, "origin": {"id": turn.id}} for run in handoffs],
        "children": [
            {"id": child.id, "chainFinished": True, "children": [{"id": busy_child.id, "chainFinished": False}]}
        ],
    }


async def test_usage_stops_at_the_largest_int(api, seed):
    session = seed.session()
    seed.tokens(session, None, 2**40, 5)
    seed.tokens(session, seed.run(session).id, 1, 2**31)
    seed.tokens(small := seed.session(), None, 2**40, 5)
    seed.run(session)
    await seed.save()
    usage = "usage { inputTokens outputTokens }"
    assert await read(api, "session", small, usage) == {"usage": {"inputTokens": 2**31 - 1, "outputTokens": 5}}
    assert await read(api, "session", session, f"{usage} runs {{ nodes {{ {usage} }} }}") == {
        "usage": {"inputTokens": 2**31 - 1, "outputTokens": 2**31 - 1},
        "runs": {"nodes": [{"usage": {"inputTokens": 1, "outputTokens": 2**31 - 1}}, {"usage": None}]},
    }


async def test_activities(api):
    session = await create(api, "createSession", "session")

    async def append(*parts, **more):
        return await create(api, "appendMessage", "message", sessionId=session, role="ASSISTANT", parts=parts, **more)

    def call(name, **more):
        return {"toolCall": {"toolCallId": name, "name": name, **more}}

    first = await append({"reasoning": "plan"}, {"text": "Looking."}, call("find", result=[1]), {"reasoning": "again"})
    replaced = await append({"reasoning": "off the branch"})
    second = await append(
        {"command": {"command": "ls", "exitCode": 1}}, call("wait"), alternativeToId=replaced, state="STREAMING"
    )
    await api.data("mutation($id: ID!) { selectMessage(id: $id) { session { id } } }", id=second)

    async def activities(**variables):
        query = """query($id: ID!, $types: [ActivityType!], $first: Int, $after: String, $last: Int, $before: String) {
            session(id: $id) { activities(types: $types, first: $first, after: $after, last: $last, before: $before) {
                totalCount edges { cursor }
                nodes { id type message { id } parent { id } part {
                    ... on ReasoningPart { label: text } ... on ToolCallPart { label: name }
                    ... on CommandPart { label: command }
                } }
            } } }"""
        return (await api.data(query, id=session, **variables))["session"]["activities"]

    everything = await activities()
    keys = ids(everything)
    assert len(set(keys)) == everything["totalCount"] == 7
    assert [
        (
            node["type"],
            node["part"]["label"],
            node["message"]["id"],
            node["parent"] and keys.index(node["parent"]["id"]),
        )
        for node in everything["nodes"]
    ] == [
        ("THOUGHT", "plan", first, None),
        ("ACTION", "find", first, 0),
        ("OBSERVATION", "find", first, 1),
        ("THOUGHT", "again", first, None),
        ("ACTION", "ls", second, None),
        ("OBSERVATION", "ls", second, 4),
        ("ACTION", "wait", second, None),
    ]
    for index, edge in enumerate(everything["edges"]):
        assert ids(await activities(first=2, after=edge["cursor"])) == keys[index + 1 : index + 3]
        assert ids(await activities(last=2, before=edge["cursor"])) == keys[max(index - 2, 0) : index]
    assert ids(await activities(types=["OBSERVATION", "THOUGHT"])) == [keys[0], keys[2], keys[3], keys[5]]
    assert ids(await activities(types=[])) == []


async def test_polling_leaves_out_deleted_messages(api):
    session = await create(api, "createSession", "session")
    replies = [
        await create(api, "appendMessage", "message", sessionId=session, role="ASSISTANT", content=c) for c in "abc"
    ]
    await api.data("mutation($id: ID!) { deleteMessage(id: $id) { deletedId } }", id=replies[1])
    page = (await api.data("{ agentMessages { events { message { content } } hasMore } }"))["agentMessages"]
    assert page == {"events": [{"message": {"content": "a"}}, {"message": {"content": "c"}}], "hasMore": False}
