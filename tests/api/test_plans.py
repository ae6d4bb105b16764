"""Among many owners, a page reads about as many rows as it shows."""

from gql_server.base.scope import Scope
from gql_server.conversations.runs.listing import list_runs, list_turns
from gql_server.conversations.sessions.activities import list_activities
from gql_server.conversations.sessions.listing import list_messages, list_transcript
from gql_server.storage.db.paging import Window, read_counts, read_pages
from tests.api.explaining import Explaining

OWNERS, LENGTH = 300, 60


async def copy_rows(db, table, changes):
    """Fills a table that has one row: LENGTH rows for each session, interleaved as in real use."""
    await db.fetch(
        f"""INSERT INTO {table} SELECT copy.* FROM {table}, sessions, generate_series(2, {LENGTH}) n,
        jsonb_populate_record({table}, jsonb_build_object(
            'id', gen_random_uuid(), 'session_id', sessions.id, 'owner', sessions.owner, {changes}
        )) copy ORDER BY n, sessions.id"""
    )


async def test_pages_of_one_owner_among_many(api, seed):
    session, *_ = [seed.session(f"user{number}") for number in range(OWNERS)]
    seed.message(session, "common words " * 20)
    seed.run(session)
    await seed.save()
    db = api.backend.db
    await copy_rows(db, "messages", "'sequence', n")
    await copy_rows(db, "runs", "'turn', n")
    await db.fetch(
        """INSERT INTO parts (tenant_id, message_id, position, id, kind, step, text, name, call_id, approved, started,
            outside, shown)
        SELECT tenant_id, id, 0, id, 'REASONING', 0, '', '', '', false, false, false, 'ALL' FROM messages"""
    )
    await db.fetch("UPDATE messages SET rating = 'DOWN', rated_at = now() WHERE sequence % 10 = 0")
    await db.fetch("VACUUM ANALYZE")

    scope, reader = Scope("default", "user0", is_admin=False), Explaining(db)
    for listing in (
        list_transcript(scope, None),
        list_messages(scope, None, "api", "USER", None, in_session=True),
        list_messages(scope, None, None, None, None, in_session=False),
        list_messages(scope, None, None, None, None, in_session=True, rating="DOWN"),
        list_messages(scope, None, None, None, None, in_session=False, rating="DOWN"),
        list_messages(Scope.admin("default"), None, None, None, None, in_session=False, rating="DOWN"),
        list_activities(scope, None),
        list_turns(scope, include_dropped=False),
        list_runs(scope, None, None, None, None),
    ):
        parent = session.id if listing.order.parent else ""
        pages = await read_pages(reader, scope, [parent], listing, Window(3, backward=True))
        assert len(pages[parent].rows) == 3
        assert reader.rows_read < 10, listing

    search = list_messages(scope, None, None, None, "common", in_session=False)
    assert await read_counts(reader, scope, [""], search) == {"": LENGTH}
    assert reader.rows_read == LENGTH
