from datetime import UTC, datetime

import pytest

from gql_server.base.errors import BadInput
from gql_server.conversations.schedules.timing import checked_zone, first_tick, next_tick


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


# In 2025 New York skipped 02:00 to 03:00 on 9 March (07:00Z), and repeated 01:00 to 02:00 on 2 November (06:00Z).
@pytest.mark.parametrize(
    ("cron", "after", "expected"),
    [
        ("0 9 * * *", "2025-03-08 13:00", ["2025-03-08 14:00", "2025-03-09 13:00"]),
        ("30 2 * * *", "2025-03-08 07:30", ["2025-03-09 07:00", "2025-03-10 06:30"]),
        ("0,30 2,3 * * *", "2025-03-09 06:00", ["2025-03-09 07:00", "2025-03-09 07:30", "2025-03-10 06:00"]),
        ("30 * * * *", "2025-03-09 06:00", ["2025-03-09 06:30", "2025-03-09 07:30"]),
        ("30 1 * * *", "2025-11-02 05:00", ["2025-11-02 05:30", "2025-11-03 06:30"]),
        ("30 1 * * *", "2025-11-02 06:10", ["2025-11-03 06:30"]),
        (" @Hourly", "2025-11-02 04:30", ["2025-11-02 05:00", "2025-11-02 06:00", "2025-11-02 07:00"]),
        ("@midnight", "2025-01-01 00:00", ["2025-01-01 05:00", "2025-01-02 05:00"]),
        ("@annually", "2025-02-01 00:00", ["2026-01-01 05:00", "2027-01-01 05:00"]),
        ("0 0 29 feb *", "2025-01-01 00:00", ["2028-02-29 05:00"]),
    ],
)
def test_ticks(cron, after, expected):
    time = utc(after)
    assert [time := next_tick(cron, "America/New_York", time) for _ in expected] == list(map(utc, expected))


@pytest.mark.parametrize(
    ("cron", "cause"),
    [
        ("61 * * * *", "bad minute"),
        ("* * * *", "wrong number of fields"),
        ("0 0 30 2 *", "bad day-of-month.*must exist"),
        ("0 0 */20 * MON#2", "never fires"),
        ("0 0 * * ²L", "bad day-of-week"),
        ("0 0 * * 1L,5#2/2", "bad day-of-week"),
        (" ", "not all blank"),
    ],
)
def test_a_bad_expression_is_refused_with_its_cause(cron, cause):
    with pytest.raises(BadInput, match=cause):
        first_tick(cron, "UTC", utc("2025-01-01"))


def test_zones():
    assert checked_zone("europe/berlin") == "Europe/Berlin"
    for name, cause in [("Europe/Berlim", "nearest is Europe/Berlin"), ("+02:00", "such as"), ("localtime", "IANA")]:
        with pytest.raises(BadInput, match=cause):
            checked_zone(name)
