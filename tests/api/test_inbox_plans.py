"""Among many answered interrupts, a page of the inbox reads about as many rows as it shows."""

from gql_server.base.scope import Scope
from gql_server.catalog.audit.entries import list_entries
from gql_server.conversations.runs.listing import list_interrupts
from gql_server.conversations.sessions.listing import SessionFilter, list_sessions
from gql_server.storage.db.paging import Window, read_pages
from tests.api.explaining import Explaining


async def test_pages_of_interrupts(api, seed):
    seed.interrupt(seed.run(seed.session("user0")), status="RESOLVED")
    await seed.save()
    db = api.backend.db
    await db.fetch(
        """INSERT INTO interrupts SELECT copy.* FROM interrupts, generate_series(1, 10000) n,
        jsonb_populate_record(interrupts, jsonb_build_object(
            'id', gen_random_uuid(), 'owner', 'user' || n % 200, 'for_staff', n % 10 = 0,
            'status', CASE WHEN n > 9800 THEN 'PENDING' ELSE 'RESOLVED' END,
            'created_at', interrupts.created_at + n * interval '1 second'
        )) copy"""
    )
    await db.fetch("VACUUM ANALYZE interrupts")

    admin, user, reader = Scope.admin("default"), Scope("default", "user1"), Explaining(db)
    for scope, status, for_staff in [
        (admin, "PENDING", True),
        (admin, "PENDING", None),
        (admin, "RESOLVED", True),
        (admin, None, None),
        (user, None, None),
    ]:
        pages = await read_pages(reader, scope, [""], list_interrupts(scope, status, for_staff), Window(3))
        assert len(pages[""].rows) == 3
        assert reader.rows_read <= 50, (scope, status, for_staff)


async def test_the_audit_log_and_the_wait_for_staff_are_read_by_index(server, chat):
    db, reader, admin = server.backend.db, Explaining(server.backend.db), Scope.admin("default")
    await db.fetch(
        """INSERT INTO sessions SELECT copy.* FROM sessions, generate_series(1, 10000) n,
        jsonb_populate_record(sessions, jsonb_build_object(
            'id', gen_random_uuid(), 'created_at', now() - n * interval '1 second',
            'active_at', now() - n * interval '1 second',
            'needs_staff_since', CASE WHEN n > 9995 THEN now() END, 'assignee', CASE WHEN n > 9995 THEN 'sam' END
        )) copy"""
    )
    await db.fetch(
        """INSERT INTO audit_entries (tenant_id, id, created_at, action, actor, target_id, session_id)
        SELECT tenant_id, gen_random_uuid(), created_at + n * interval '1 day', 'readSession',
            coalesce(assignee, 'sue'), id, id FROM sessions, generate_series(1, 3) n"""
    )
    await db.fetch("VACUUM ANALYZE sessions, audit_entries")
    oldest = await db.fetchval("SELECT id FROM sessions ORDER BY created_at LIMIT 1")

    for listing in [
        list_sessions(admin, "WAITING", SessionFilter()),
        list_sessions(admin, "CREATED", SessionFilter(needs_staff=True)),
        list_sessions(admin, "ACTIVITY", SessionFilter(assignee="sam")),
        list_entries("default", None, None, None),
        list_entries("default", "sam", None, None),
        list_entries("default", None, "readSession", oldest),
    ]:
        assert len((await read_pages(reader, admin, [""], listing, Window(3)))[""].rows) == 3
        assert reader.rows_read <= 1_000, listing.where
