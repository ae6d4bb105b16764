"""A process whose own clock is wrong goes by the database's."""

import re
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

import gql_server
from gql_server.base import clock
from gql_server.testing.model import ToolCall, Usage
from gql_server.testing.postgres import sql
from tests.support.conversation import Conversation, attempt, create_agent
from tests.support.usage import set_budget


def test_no_code_reads_the_date_from_the_machine():
    own_clock = re.compile(r"datetime\.(now|utcnow|today)\(|date\.today\(")
    assert [path for path in Path(gql_server.__file__).parent.rglob("*.py") if own_clock.search(path.read_text())] == []


async def test_budgets_and_reminders_hold_on_a_machine_that_is_25_hours_behind(start_server, model, monkeypatch):
    monkeypatch.setattr(clock, "time", SimpleNamespace(time=lambda: time.time() - 25 * 3600))
    monkeypatch.setattr(clock, "_ahead", 0.0)
    server = await start_server()
    await set_budget(server, wholeTenant=True, period="DAY", tokens=5_000)
    chat = await Conversation.start(server, agentIds=[await create_agent(server, "butler", tools=["set_reminder"])])
    model.reply(ToolCall("set_reminder", {"text": "Tea", "in_minutes": 60}))
    model.reply("I will.", Usage(10, 5_000))
    await chat.ask("Remind me in an hour.")
    [(due_at,)] = await sql(server.settings.database_url, "SELECT next_run_at FROM schedules")
    assert timedelta(minutes=58) < due_at - datetime.now(UTC) <= timedelta(minutes=60)
    assert await attempt(server, "enqueueMessage", content="More") == "BUDGET_EXCEEDED"
