"""A creation that is sent again makes no double, and an edit can't undo one that its sender has not seen."""

import asyncio
from datetime import datetime
from uuid import uuid4

from tests.support.conversation import create_agent
from tests.support.world import create, mutate

UPDATE = "mutation($input: UpdateScheduleInput!) { updateSchedule(input: $input) { __typename } }"


def cause(error):
    return error["extensions"]["code"], error["extensions"]["field"]


async def test_of_creations_with_one_id_only_the_first_is_carried_out(server):
    base = await create(server, "createKnowledgeBase", "knowledgeBase", name="Old")
    agent = await create_agent(server, "clerk")
    for kind, table, input in [
        ("KnowledgeBase", "knowledge_bases", {"name": "Help"}),
        ("Document", "documents", {"knowledgeBaseId": base, "title": "Hours", "text": "Nine to five."}),
        ("Schedule", "schedules", {"agentId": agent, "content": "Go", "cron": "0 0 1 1 *"}),
        ("ApiKey", "api_keys", {"role": "USER", "subject": "ada"}),
    ]:
        query = f"mutation($input: Create{kind}Input!) {{ create{kind}(input: $input) {{ __typename }} }}"
        id = str(uuid4())
        answers = await asyncio.gather(*(server.execute(query, input=input | {"id": id}) for _ in range(3)))
        assert [cause(each["errors"][0]) for each in answers if "errors" in each] == [("CONFLICT", "id")] * 2
        assert await server.backend.db.fetchval(f"SELECT count(*) FROM {table} WHERE id = $1", id) == 1
        assert cause(await server.error(query, input=input | {"id": agent})) == ("CONFLICT", "id")


async def test_a_single_tick_is_moved_but_not_over_an_unseen_edit(server):
    once = {"agentId": await create_agent(server, "clerk"), "content": "Go", "runAt": "2999-01-01T09:00:00"}
    id = await create(server, "createSchedule", "schedule", **once)

    async def update(**changes):
        selection = "schedule { version cron runAt nextRunAt }"
        return (await mutate(server, "updateSchedule", selection, id=id, **changes))["schedule"]

    due_at = "2999-02-01T00:00:00+00:00"
    moved = await update(runAt="2999-02-01T09:00:00", timeZone="Asia/Tokyo", expectedVersion=1)
    assert moved == {"version": 2, "cron": None, "runAt": due_at, "nextRunAt": due_at}
    assert [due for (due,) in await server.backend.db.fetch("SELECT due_at FROM jobs")] == [
        datetime.fromisoformat(due_at)
    ]
    assert await update(content="Go") == moved
    assert await update(paused=True) == moved | {"version": 3, "nextRunAt": None}
    for changes, expected in [
        ({"content": "Stop", "expectedVersion": 2}, ("CONFLICT", "expectedVersion")),
        ({"runAt": "2001-01-01T00:00:00"}, ("BAD_USER_INPUT", "runAt")),
        ({"runAt": due_at, "cron": "0 0 1 1 *"}, ("BAD_USER_INPUT", "cron")),
        ({"timeZone": "UTC"}, ("BAD_USER_INPUT", "timeZone")),
    ]:
        assert cause(await server.error(UPDATE, input={"id": id} | changes)) == expected
