"""What a run or a session has used, summed from the record of its model calls."""

from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from gql_server.base.scope import Scope
from gql_server.base.values import new_id
from gql_server.catalog.usage.calls import NO_ID, ModelCall
from gql_server.storage.db.database import Reader
from gql_server.storage.db.tables import Table

# A session's id, and that of one of its runs or None for all.
Subject = tuple[str, str | None]


class Totals(NamedTuple):
    input_tokens: int
    output_tokens: int
    cached_input_tokens: int
    cache_write_tokens: int
    cost: float | None
    # Whether any call has reported its tokens.
    is_reported: bool = True


@dataclass(slots=True)
class CarriedTokens(ModelCall):
    """Counts without their calls, as an import has them. They name no model, and add to no day's sum or budget."""

    counted: bool = True

    @classmethod
    def of(cls, tenant: str, subject: Subject, read: int, written: int, now: datetime) -> "CarriedTokens":
        session_id, run_id = subject
        place = tenant, new_id(), session_id, run_id or NO_ID, None, "", None, ""
        return cls(
            *place, "STEP", now, finished_at=now, input_tokens=read, output_tokens=written, usage_estimated=False
        )


CARRIED_TOKENS = Table("model_calls", CarriedTokens)

_REPORTED = "FILTER (WHERE NOT usage_estimated AND purpose <> 'TITLE')"
_TOTALS = f"""SELECT session, run, sums.* FROM unnest($2::uuid[], $3::uuid[]) wanted (session, run), LATERAL (
    SELECT sum(input_tokens) {_REPORTED}, sum(output_tokens) {_REPORTED},
        sum(cached_input_tokens) {_REPORTED}, sum(cache_write_tokens) {_REPORTED},
        CASE WHEN every(cost IS NOT NULL OR input_tokens + output_tokens = 0 OR model = '') THEN sum(cost)::float8 END
    FROM model_calls WHERE tenant_id = $1 AND session_id = wanted.session AND finished_at IS NOT NULL
    AND purpose <> 'LABEL'
    AND run_id BETWEEN coalesce(wanted.run, '{NO_ID}') AND coalesce(wanted.run, 'ffffffff-ffff-ffff-ffff-ffffffffffff')
) sums"""


async def totals_of(db: Reader, scope: Scope, subjects: list[Subject]) -> dict[Subject, Totals]:
    """Sums the usage of sessions and runs that the caller was given. Titles and estimates add only to the cost."""
    records = await db.fetch(_TOTALS, scope.tenant, *zip(*subjects, strict=True))
    return {
        (session_id, run_id): Totals(
            int(read or 0), int(written or 0), int(cached or 0), int(cache_write or 0), cost, read is not None
        )
        for session_id, run_id, read, written, cached, cache_write, cost in records
    }
