"""Background work fails by itself and in plain sight, and only an outage of Postgres is waited out."""

import asyncio
import re

import asyncpg
import pytest

from gql_server.base.errors import Unavailable
from gql_server.base.tasks import background, outlast_outage
from gql_server.base.upkeep import UpkeepService, running_upkeep
from gql_server.catalog.files.references import discard_files_of
from gql_server.testing.postgres import sql
from gql_server.testing.waiting import eventually
from tests.support.conversation import Conversation
from tests.support.files import upload_file
from tests.support.upkeep import metrics


async def test_a_failing_purge_stops_no_other_and_is_named(start_server, database_url, caplog):
    server = await start_server({"retention": {"interval_seconds": 0.05}})
    before = await metrics(server)
    await sql(database_url, "ALTER TABLE model_requests RENAME TO misplaced")
    await eventually(lambda: "The service purge_requests failed" in caplog.text)

    await upload_file(server, "a.txt", b"a")
    await discard_files_of(server.backend.db, "default", "")
    await eventually(lambda: sql(database_url, "SELECT WHERE NOT EXISTS (SELECT FROM files)"))
    now = await metrics(server)
    failed = [name for name in now if name.startswith("gql_upkeep_failures_total") and now[name] > before[name]]
    assert failed == ["gql_upkeep_failures_total purge_requests"]
    assert now["gql_upkeep_busy_seconds purge_requests"] > 0

    await sql(database_url, "ALTER TABLE misplaced RENAME TO model_requests")

    async def has_recovered():
        return (await metrics(server))["gql_upkeep_busy_seconds purge_requests"] == 0

    await eventually(has_recovered)


async def test_a_service_backs_off_and_logs_ever_less(monkeypatch, caplog):
    pauses, done = [], asyncio.Event()

    async def note(seconds):
        pauses.append(seconds)

    async def step():
        if len(pauses) < 9:
            raise KeyError
        done.set()

    with monkeypatch.context() as patch:
        patch.setattr(asyncio, "sleep", note)
        async with running_upkeep(UpkeepService("flaky", step, longest_pause=60)):
            await done.wait()
    assert pauses == [0.5, 1, 2, 4, 8, 16, 32, 60, 60]
    assert [record.args for record in caplog.records if record.levelname == "ERROR"] == [
        ("flaky", count) for count in (1, 2, 4, 8)
    ]


async def test_a_background_task_that_dies_is_logged(caplog):
    async def doomed():
        raise KeyError

    async with background(doomed()):
        await eventually(lambda: re.search("doomed.* failed", caplog.text))


async def test_the_listener_outlives_a_fault_of_any_kind(backend):
    faults = [KeyError()]

    def callback(_):
        if faults:
            raise faults.pop()
        heard.set()

    heard = asyncio.Event()
    backend.listener.on("odd", callback)
    await eventually(lambda: heard.is_set() and backend.listener.healthy)


async def test_our_own_fault_is_not_waited_out_as_an_outage(backend, tmp_path):
    async def read_a_missing_file():
        async with backend.db.transaction():
            (tmp_path / "missing").read_text()

    with pytest.raises(FileNotFoundError):
        await outlast_outage(read_a_missing_file)
    with pytest.raises(asyncpg.InterfaceError, match="expects 1 argument"):
        await outlast_outage(lambda: backend.db.fetch("SELECT $1::text"))


async def test_a_deadlock_is_reported_as_one(backend):
    both_hold_one = asyncio.Barrier(2)

    async def lock(first, second):
        async with backend.db.transaction() as tx:
            await tx.lock(first)
            await both_hold_one.wait()
            await tx.lock(second)

    [error] = filter(None, await asyncio.gather(lock("a", "b"), lock("b", "a"), return_exceptions=True))
    assert isinstance(error, Unavailable)
    assert "collided with another" in error.message
    assert backend.db.pool.faults.counts == {"deadlock": 1}


@pytest.mark.parametrize(("refusals", "status"), [(5, "COMPLETED"), (10**6, "FAILED")])
async def test_a_lack_of_memory_is_waited_out_only_for_a_while(server, database_url, monkeypatch, refusals, status):
    monkeypatch.setattr("gql_server.base.tasks.PAUSE_SECONDS", 0.001)
    await sql(database_url, "CREATE SEQUENCE tries")
    await sql(
        database_url,
        f"""CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            IF nextval('tries') <= {refusals} THEN RAISE out_of_memory; END IF; RETURN NEW;
        END $$""",
    )
    await sql(
        database_url,
        """CREATE TRIGGER refuse BEFORE UPDATE ON runs FOR EACH ROW WHEN (NEW.status = 'COMPLETED')
        EXECUTE FUNCTION refuse()""",
    )
    await (await Conversation.start(server)).ask("hi", status)
    assert server.backend.db.pool.faults.counts["out_of_memory"] >= 5
