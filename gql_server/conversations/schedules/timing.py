"""When a schedule is due: cron expressions and time zones."""

import difflib
from datetime import UTC, datetime
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

from gql_server.base.errors import BadInput
from gql_server.conversations.sessions.inputs import check_label

_SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


def next_tick(cron: str, time_zone: str, after: datetime) -> datetime | None:
    """The first time later than `after` that the expression matches, if one comes in the next 50 years."""
    times = CronSim(_SHORTHANDS.get(cron.strip().lower(), cron), after.astimezone(ZoneInfo(time_zone)))
    # In an hour that the clocks repeat, the first match can be that of the hour's first pass, which is over.
    return next((tick for time in times if (tick := time.astimezone(UTC)) > after), None)


def first_tick(cron: str, time_zone: str, now: datetime) -> datetime:
    """`next_tick` for a caller's expression, which is refused if it is wrong or never fires."""
    check_label(cron, "cron")
    try:
        tick = next_tick(cron, time_zone, now)
    except CronSimError as error:
        raise BadInput(
            f"cron is not valid: {str(error).lower()}. Its fields are minute, hour, day-of-month, month and "
            'day-of-week, as in "30 9 * * MON-FRI", and the day must exist in one of the months.',
            field="cron",
        ) from None
    if tick is None:
        raise BadInput("cron never fires: no date in the next 50 years matches all of its fields.", field="cron")
    return tick


def checked_zone(name: str) -> str:
    """The zone's name as IANA spells it."""
    check_label(name, "timeZone")
    zones, wanted = _zones_by_lower_name(), name.strip().lower()
    if wanted not in zones:
        near = difflib.get_close_matches(wanted, zones, n=1, cutoff=0.7)
        hint = f"The nearest is {zones[near[0]]}." if near else "Use a name such as Europe/Berlin or UTC."
        raise BadInput(f"timeZone is not an IANA time zone. {hint}", field="timeZone")
    return zones[wanted]


@cache
def _zones_by_lower_name() -> dict[str, str]:
    # "localtime" is the machine's own zone, on which replicas may disagree.
    return {name.lower(): name for name in available_timezones() - {"localtime"}}
