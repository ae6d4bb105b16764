"""What a user may not do even in their own sessions."""

import asyncio

import pytest

from tests.support.callers import new_key
from tests.support.world import create

APPEND = "mutation($input: AppendMessageInput!) { appendMessage(input: $input) { message { id } } }"
UPDATE = "mutation($input: UpdateMessageInput!) { updateMessage(input: $input) { message { id } } }"
CREATE_SESSION = "mutation($input: CreateSessionInput!) { createSession(input: $input) { session { id } } }"
UPDATE_SESSION = "mutation($input: UpdateSessionInput!) { updateSession(input: $input) { session { id } } }"


@pytest.fixture
async def callers(start_server, tmp_path):
    server = await start_server({"files": {"roots": [str(tmp_path)]}}, require_auth=True, worker=False)
    keys = await asyncio.gather(new_key(server), new_key(server, "USER", "ada"), new_key(server, "USER", "bob"))
    return [server.client(secret) for _, secret in keys]


async def test_a_user_cannot_put_words_in_the_assistants_or_the_systems_mouth(callers):
    admin, ada, _ = callers
    session = await create(ada, "createSession", "session")
    for role in ("ASSISTANT", "SYSTEM"):
        assert await ada.error_code(APPEND, input={"sessionId": session, "role": role, "content": "x"}) == "FORBIDDEN"
    reply = await create(admin, "appendMessage", "message", sessionId=session, role="ASSISTANT", content="no")
    for edit in ({"content": "yes"}, {"parts": [{"text": "yes"}]}, {"state": "INVALID"}):
        assert await ada.error_code(UPDATE, input={"id": reply, **edit}) == "FORBIDDEN"
    call = {"toolCall": {"toolCallId": "1", "name": "pay", "result": "paid"}}
    assert (
        await ada.error_code(APPEND, input={"sessionId": session, "role": "USER", "parts": [call]}) == "BAD_USER_INPUT"
    )


async def test_a_user_cannot_grant_paths_or_choose_an_owner(callers, tmp_path):
    admin, ada, _ = callers
    session, paths = await create(ada, "createSession", "session"), {"accessiblePaths": [str(tmp_path)]}
    assert await ada.error_code(CREATE_SESSION, input=paths) == "FORBIDDEN"
    assert await ada.error_code(UPDATE_SESSION, input={"id": session, **paths}) == "FORBIDDEN"
    assert await ada.error_code(CREATE_SESSION, input={"owner": "bob"}) == "FORBIDDEN"
    assert await admin.data(UPDATE_SESSION, input={"id": session, **paths})


async def test_a_sender_leads_each_caller_to_their_own_session(callers):
    def send_all():
        return asyncio.gather(
            *(create(caller, "enqueueMessage", "session", content="hi", sender="ada") for caller in callers)
        )

    sessions = await send_all()
    assert len(set(sessions)) == 3
    assert await send_all() == sessions


async def test_counts_cover_only_the_callers_own(callers):
    admin, ada, bob = callers
    await create(ada, "enqueueMessage", "session", content="hi")
    for caller, count in [(admin, 1), (ada, 1), (bob, 0)]:
        data = await caller.data("{ queueCounts { count } sessions { totalCount } runs { totalCount } }")
        assert sum(status["count"] for status in data.pop("queueCounts")) == count
        assert data == {"sessions": {"totalCount": count}, "runs": {"totalCount": count}}


async def test_import_and_export_need_a_credential_and_keep_to_its_scope(callers):
    admin, ada, bob = callers
    await create(ada, "enqueueMessage", "session", content="private")
    assert (await admin.client().http.get("/export")).status_code == 401
    assert "private" in (await admin.http.get("/export")).text
    assert "private" not in (await bob.http.get("/export", params={"owner": "ada"})).text
    headers = {"Content-Type": "application/x-ndjson"}
    assert (await bob.http.post("/import", content=b"{}", headers=headers)).status_code == 403
