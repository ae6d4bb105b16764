import asyncio
import json
import uuid

import pytest

from gql_server.testing.model import Gate
from tests.support.callers import new_key
from tests.support.conversation import Conversation, reply_to, run_when, send
from tests.support.transfer import download, jsonl, upload
from tests.support.world import Tenant, User, create, mutate, script

DELETE_SESSION = "mutation($id: ID!) { deleteSession(id: $id) { deletedId } }"
# Bookkeeping of the feed, of workers and of repeated requests, which an import starts afresh.
NOT_CARRIED = {
    "sessions": "input_hash event_number anchor_number anchor_stamp purged_number purged_stamp updated_at"
    " title_message_id edit_count has_summaries prompt_sizes agent_threads last_marker"
    " test_kind counted_under"
    " has_effects family_id branched_at_sequence state_version client_state",
    "messages": "input_hash folded_through announced search_terms state_in_prompt",
    "parts": "approver started file_id progress progress_message",
    "runs": "lease_number last_attempt resumes seconds_used provider_state omissions last_error steers claims context"
    " token_groups worker_key",
    "interrupts": "outside_key delivered resolved_key_id",
}


@pytest.fixture
async def user(start_server, model):
    """Has sessions with subagents, hand-offs, interrupts, failures and unfinished runs."""
    model.script = script
    tenant = await Tenant().build(await start_server(require_auth=True), "acme")
    user = await User().join(tenant, "ada")
    await user.converse()
    return user


async def act(client, name, id, argument="id"):
    await client.data(f"mutation($id: ID!) {{ {name}({argument}: $id) {{ __typename }} }}", id=id)


async def stored_rows(server):
    return {
        table: [
            row
            for (row,) in await server.backend.db.fetch(
                f"SELECT to_jsonb({table}) - $1::text[] FROM {table} ORDER BY id", columns.split()
            )
        ]
        for table, columns in NOT_CARRIED.items()
    }


async def test_deleted_sessions_come_back_row_for_row(user):
    admin, things, server = user.tenant.admin, user.things, user.tenant.server
    await mutate(admin, "resolveInterrupt", "__typename", id=things["interrupt"], response={"answer": "yes"})
    await run_when(admin, things["queuedRun"], "COMPLETED")
    _, withdrawn = await send(user.client, "never mind", sessionId=things["spareSession"])
    await act(admin, "cancelRun", withdrawn)
    await mutate(admin, "resolveInterrupt", "__typename", id=things["spareInterrupt"], response="no")
    await reply_to(user.client, "go on", sessionId=things["spareSession"])
    await reply_to(user.client, "said better", replacesId=things["message"])
    await act(admin, "selectMessage", things["message"])
    await act(admin, "deleteMessage", things["note"])
    await act(admin, "rewindSession", things["lastReply"], "messageId")
    again = await admin.data("mutation($id: ID!) { regenerateMessage(id: $id) { run { id } } }", id=things["lastReply"])
    await run_when(admin, again["regenerateMessage"]["run"]["id"], "COMPLETED")
    await mutate(admin, "forkSession", "__typename", messageId=things["reply"])
    await create(admin, "appendMessage", "message", sessionId=things["session"], role="USER", content="", state="DRAFT")

    before, exported = await stored_rows(server), await download(admin)
    assert {run["kind"] for run in before["runs"]} == {"TURN", "HANDOFF", "SUBAGENT"}
    assert before["interrupts"]
    assert (await upload(admin, jsonl(*exported))).counts == (0, 6, 0)
    for session in before["sessions"]:
        await admin.data(DELETE_SESSION, id=session["id"])
    report = await upload(admin, jsonl(*exported))
    assert (report.counts, report.of("warning"), report.of("error")) == ((6, 0, 0), [], [])
    after = await stored_rows(server)
    for table, rows in before.items():
        for row, restored in zip(rows, after[table], strict=True):
            assert restored == row

    assert (await send(user.client, user.mark, sender="+15550100"))[0] == things["senderSession"]
    await act(admin, "selectMessage", things["lastReply"])
    assert (
        await reply_to(user.client, "mark_still_here", sessionId=things["session"]) == "mark_still_here mark_still_here"
    )
    watching = "subscription($id: ID!, $after: String) { sessionEvents(sessionId: $id, after: $after) { cursor } }"
    old = await admin.subscribe(watching, id=things["session"], after=things["eventCursor"])
    assert await old.error_code() == "CURSOR_EXPIRED"


async def test_in_another_tenant_agents_are_matched_and_nothing_runs(user):
    server, things = user.tenant.server, user.things
    exported = await download(user.tenant.admin)
    admin = server.client((await new_key(server, tenant="other"))[1])
    lead = await create(admin, "createAgent", "agent", handle="LEAD", name="New lead", model="echo")
    report = await upload(admin, jsonl(*exported), owner="bob")
    assert report.counts == (5, 0, 0)
    assert {message.partition(" (")[0].rstrip(".") for _, message in report.of("warning")} == {
        "There is no agent 'helper' here; it is kept as a deleted one",
        "There is no team 'team' here, so a run lost its link to it",
        "An unfinished run was imported as ABORTED",
    }
    selection = """owner status agents { id } pendingInterrupts { id } queuedMessages { id }
        runs(includeDropped: true) { nodes { status interrupts { status toolCall { status } } } }"""
    data = await admin.data(
        f"""query($id: ID!, $subrun: ID!) {{
            session(id: $id) {{ {selection} }} run(id: $subrun) {{ agent {{ handle deleted }} }}
        }}""",
        id=things["busySession"],
        subrun=things["subrun"],
    )
    assert data["run"]["agent"] == {"handle": "helper", "deleted": True}
    assert data["session"] == {
        "owner": "bob",
        "status": "STOPPED",
        "agents": [{"id": lead}],
        "pendingInterrupts": [],
        "queuedMessages": [],
        "runs": {
            "nodes": [
                {"status": "ABORTED", "interrupts": [{"status": "CANCELLED", "toolCall": {"status": "ABORTED"}}]},
                {"status": "ABORTED", "interrupts": []},
            ]
        },
    }
    assert "hello" in await reply_to(admin, "hello", sessionId=things["busySession"])


async def test_a_user_exports_only_their_own_without_system_messages(user):
    tenant, server = user.tenant, user.tenant.server
    foreign = await create(tenant.admin, "createSession", "session", owner="bob", title="mark_acme_bob")
    for format in ("gql-server", "openai"):
        text = json.dumps(await download(user.client, format=format))
        assert user.mark in text
        assert not any(word in text for word in (tenant.admin_mark, "mark_acme_bob", "SYSTEM", '"system"'))
        assert tenant.admin_mark in json.dumps(await download(tenant.admin, format=format))
    assert await download(user.client, owner="bob") == []
    assert (await user.client.http.get("/export", params={"session": foreign})).status_code == 404

    other = server.client((await new_key(server, tenant="other"))[1])
    assert await download(other) == []
    assert (await upload(other, jsonl(*await download(user.client)))).counts == (5, 0, 0)
    assert (
        await Conversation(other, user.things["session"]).contents()
        == await Conversation(user.client, user.things["session"]).contents()
    )


async def test_a_reply_in_mid_stream_keeps_its_text(server, model):
    model.reply("So ", "far", Gate())
    deltas = await server.subscribe("subscription { sessionListEvents { sessionId } }")
    id, _ = await send(server, "Tell me")
    await deltas.next()
    live = await server.subscribe("subscription($id: ID!) { liveSession(id: $id) { lastMessage { content } } }", id=id)
    await live.until(lambda session: session["lastMessage"]["content"] == "So far")
    exported = await download(server)
    await server.data(DELETE_SESSION, id=id)
    await upload(server, jsonl(*exported))
    messages = (await server.data("{ messages { nodes { state content } } }"))["messages"]["nodes"]
    assert messages[1] == {"state": "ABORTED", "content": "So far"}


def with_new_ids(lines):
    text = json.dumps(lines)
    for item in [*lines, *(part for line in lines for part in line.get("parts", []))]:
        text = text.replace(item.get("id", "no id"), str(uuid.uuid4()))
    return json.loads(text)


async def test_a_damaged_session_is_refused_whole_and_overwrites_nothing(server):
    await reply_to(server, "Hello")
    original = await download(server)
    session, run, question, answer, _ = range(5)
    ids, stranger = [line.get("id") for line in original], str(uuid.uuid4())
    agent_id = original[session]["agents"][0]["id"]
    part = {"id": stranger, "kind": "TOOL_CALL", "status": "FAILED"}
    own = object()
    faults = [
        (session, {"version": 2}, '"version": 1'),
        (session, {"id": ids[question]}, "already belongs"),
        (session, {"createdAt": "2024-01-01T00:00:00"}, "timezone"),
        (session, {"createdAt": "0001-01-01T00:00:00+05:00"}, "year"),
        (session, {"createdAt": "1970-01-01T00:00:00+14:00"}, "year"),
        (session, {"createdAt": "9998-12-31T23:00:00-05:00"}, "year"),
        (session, {"owner": "x" * 5000}, "owner"),
        (session, {"agents": [{"id": ids[run], "handle": "ghost", "name": "Ghost"}]}, "already belongs"),
        (session, {"agents": [{"id": stranger, "handle": "no handle", "name": "Ghost"}]}, "is no handle"),
        (run, {"replyId": ids[answer]}, "replyId names no message"),
        (run, {"kind": "SUBAGENT"}, "needs a parentId"),
        (run, {"kind": "SUBAGENT", "parentId": own}, "parentId names no run"),
        (run, {"status": "FAILED"}, "needs an error"),
        (run, {"turn": 2**31}, "turn"),
        (answer, {"id": ids[answer]}, "already belongs"),
        (answer, {"id": agent_id}, "already belongs"),
        (answer, {"id": "12"}, "id"),
        (answer, {"parentId": own}, "parentId names no message"),
        (answer, {"parentId": ids[question]}, "parentId names no message"),
        (answer, {"parentId": None}, "the selected message before it"),
        (answer, {"runId": ids[run]}, "runId names no run"),
        (answer, {"inReplyToId": ids[question]}, "inReplyToId names no message"),
        (answer, {"sequence": 1}, "sequence must be greater"),
        (answer, {"sequence": None}, "need a sequence"),
        (answer, {"deleted": True}, "has no parts"),
        (answer, {"metadata": {"\0": 1}}, "U+0000"),
        (answer, {"parts": [part, part]}, "already used on line"),
        (answer, {"parts": [part | {"subrunId": ids[run]}]}, "subrunId names no run"),
        (answer, {"parts": [part | {"status": None}]}, "needs a status"),
        (answer, {"parts": [part | {"kind": "SUBAGENT"}]}, "needs a subrunId"),
        (answer, {"type": "note"}, '"type" must be'),
        (question, {"parts": [part]}, "Only an assistant"),
        (4, {"records": 2}, "records is 2"),
    ]
    lines, expected = [], []
    for place, changes, cause in faults:
        copied = with_new_ids(original)
        if "id" in changes and place == answer:
            copied[run]["replyId"] = changes["id"] if len(changes["id"]) == 36 else None
        copied[place] |= {key: copied[place]["id"] if value is own else value for key, value in changes.items()}
        expected.append((len(lines) + place + 1, cause))
        lines += copied
    for kept, place, cause in [(slice(1, None), 1, "comes before"), (slice(4), 4, "cut short")]:
        expected.append((len(lines) + place, cause))
        lines += with_new_ids(original)[kept]

    before = await stored_rows(server)
    report = await upload(server, jsonl(*lines))
    for (line, message), (number, cause) in zip(report.of("error"), expected, strict=True):
        assert (line, cause in message) == (number, True), (cause, message)
    after = await stored_rows(server)
    for table, rows in before.items():
        for row, restored in zip(rows, after[table], strict=True):
            assert restored == row
    assert (await upload(server, jsonl(*with_new_ids(original)))).counts == (1, 0, 0)


async def test_paths_outside_the_roots_and_unknown_keys_are_reported(start_server, tmp_path):
    server = await start_server({"files": {"roots": [str(tmp_path)]}})
    await reply_to(server, "Hello")
    lines = with_new_ids(await download(server))
    lines[0] |= {"accessiblePaths": [f"{tmp_path}/in", f"{tmp_path}/../out"], "activeAt": "2999-01-01T00:00:00Z"}
    lines[2]["parts"][0]["colour"] = "red"
    lines[2]["placedAt"] = lines[3]["placedAt"]
    report = await upload(server, jsonl(*lines))
    [future, path, key] = report.of("warning")
    assert (future, key) == ((1, "Times in the future were set to now."), (3, "The unknown key 'colour' was not kept."))
    assert "not under files.roots" in path[1]
    session, _, question, answer, _ = await download(server, session=lines[0]["id"])
    assert session["accessiblePaths"] == [f"{tmp_path}/in"]
    assert question["placedAt"] < answer["placedAt"]


async def test_racing_imports_store_a_session_once(server):
    await reply_to(server, "Hello")
    content = jsonl(*with_new_ids(await download(server)))
    reports = await asyncio.gather(*(upload(server, content) for _ in range(4)))
    assert sorted(report.counts for report in reports) == [(0, 1, 0)] * 3 + [(1, 0, 0)]
