"""The filters of `sessions` and `messages` that an inbox needs: what they keep, and that each has an index."""

from datetime import timedelta

import pytest

from gql_server.base.scope import Scope
from gql_server.conversations.sessions.listing import SessionFilter, list_messages, list_sessions
from gql_server.storage.db.paging import Window, read_pages
from tests.api.explaining import Explaining
from tests.api.seeding import START, ids
from tests.support.conversation import attempt, mutate

HOUR = timedelta(hours=1)


async def found(client, field, arguments):
    page = (await client.data(f"{{ {field}({arguments}) {{ totalCount nodes {{ id }} }} }}"))[field]
    assert page["totalCount"] == len(page["nodes"])
    return set(ids(page))


async def test_sessions_by_owner_flags_metadata_and_activity(api, ada, seed):
    plain = seed.session()
    pro = seed.session(metadata={"plan": "pro", "tags": ["a", "b"]})
    bobs = seed.session("bob", metadata={"plan": "pro"}, taken_over=True)
    seed.session(tenant="other", metadata={"plan": "pro"}, taken_over=True)
    pro.active_at = bobs.active_at = START + 2 * HOUR
    await seed.save()
    await mutate(ada, "updateSession", id=pro.id, archived=True)
    assert await attempt(ada, "updateSession", id=pro.id, archived=None) == "BAD_USER_INPUT"

    for arguments, expected in {
        "metadata: {}": [plain, pro, bobs],
        'owner: "bob"': [bobs],
        "archived: true": [pro],
        "archived: false": [plain, bobs],
        "takenOver: true": [bobs],
        "takenOver: false": [plain, pro],
        'metadata: {plan: "pro"}': [pro, bobs],
        'metadata: {tags: ["b"]}': [pro],
        'activeAfter: "2026-01-01T01:00:00"': [pro, bobs],
        'activeAfter: "2026-01-01T01:00:00-02:00"': [],
        'metadata: {plan: "pro"}, takenOver: true, activeAfter: "2026-01-01T01:00:00Z"': [bobs],
    }.items():
        for order in ("CREATED", "ACTIVITY"):
            assert await found(api, "sessions", f"{arguments}, orderBy: {order}") == set(ids(expected)), arguments
        assert await found(ada, "sessions", arguments) == set(ids(expected)) - {bobs.id}, arguments
    for bad in ('metadata: "pro"', 'activeAfter: "0001-01-01T00:00:00+10:00"'):
        assert await api.error_code(f"{{ sessions({bad}) {{ totalCount }} }}") == "BAD_USER_INPUT"


async def test_messages_by_time_also_if_they_waited_in_the_queue(api, ada, seed):
    session = seed.session()
    early = seed.message(session)
    waited = seed.message(session, placed_at=START + 3 * HOUR)
    late = seed.message(session, placed_at=START + 2 * HOUR, channel="sms")
    late.created_at = START + 2 * HOUR
    await seed.save()
    for arguments, expected in {
        'createdBefore: "2026-01-01T01:00:00Z"': [early, waited],
        'createdAfter: "2026-01-01T01:00:00Z"': [late],
        f'createdAfter: "{START.isoformat()}", createdBefore: "{late.created_at.isoformat()}"': [],
        'channel: "sms", search: "text", createdBefore: "2027-01-01T00:00:00Z"': [late],
    }.items():
        for client, more in ((api, ""), (ada, ""), (ada, f', sessionId: "{session.id}"')):
            assert await found(client, "messages", arguments + more) == set(ids(expected)), arguments


@pytest.mark.parametrize("analyzed", [False, True])
async def test_a_rare_value_is_found_without_reading_the_tenant(api, seed, analyzed):
    seed.message(seed.session(metadata={"plan": "free"}), selected=False)
    await seed.save()
    db, minutes = api.backend.db, f"'{START}'::timestamptz + n * interval '1 minute'"
    for table, changes in {
        "sessions": f"""'created_at', {minutes}, 'active_at', {minutes},
            'owner', CASE WHEN rare THEN 'bob' ELSE 'ada' END,
            'archived', rare, 'taken_over', rare, 'metadata', jsonb_build_object('rare', rare)""",
        "messages": f"""'created_at', {minutes}, 'placed_at', {minutes}, 'selected', true, 'sequence', n + 1,
            'channel', CASE WHEN rare THEN 'sms' ELSE 'api' END""",
    }.items():
        await db.fetch(
            f"""INSERT INTO {table} SELECT copy.* FROM {table}, generate_series(1, 2000) n,
            LATERAL (SELECT n = 1000 AS rare) one,
            jsonb_populate_record({table}, jsonb_build_object('id', gen_random_uuid(), {changes})) copy"""
        )
    if analyzed:
        await db.fetch("VACUUM ANALYZE")

    admin, reader, middle = Scope.admin("default"), Explaining(db), START + timedelta(minutes=1000)
    filters = [{"owner": "bob"}, {"archived": True}, {"taken_over": True}, {"metadata": {"rare": True}}]
    filters.append({"active_after": START + timedelta(minutes=1999)})
    listings = [
        list_sessions(admin, order, SessionFilter(**one)) for one in filters for order in ("CREATED", "ACTIVITY")
    ]
    listings.append(list_messages(admin, None, "sms", None, None, in_session=False))
    around = {"created_after": middle - HOUR / 120, "created_before": middle + HOUR / 120}
    listings.append(list_messages(admin, None, None, None, None, in_session=False, **around))
    for listing in listings:
        for backward in (False, True):
            assert len((await read_pages(reader, admin, [""], listing, Window(1, backward)))[""].rows) == 1
            # A search first tries the 200 rows that are nearest.
            assert reader.rows_read <= (200 if listing.search else 5), listing
