"""Among many answered interrupts, a page of the inbox reads about as many rows as it shows."""

from gql_server.base.scope import Scope
from gql_server.conversations.runs.listing import list_interrupts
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
