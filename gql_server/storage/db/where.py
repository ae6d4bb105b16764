"""Conditions of a statement, put together from SQL that we wrote and values that stay parameters."""

import re
from collections.abc import Hashable, Sequence
from functools import lru_cache
from typing import NamedTuple

from gql_server.base.scope import Scope

# Always true. It opens the indexes that list a whole tenant, which a look-up by id must never be offered.
TENANT_WIDE = "created_at > '-infinity'"


class Where(NamedTuple):
    """Hashable, so that equal reads can be batched. `$1` is always the tenant, and `$2` any owner."""

    sql: str
    args: tuple[Hashable, ...]

    def also(self, condition: str, *values: Hashable) -> "Where":
        """Adds a condition, in which each `{}` stands for the next value."""
        return Where(_joined(self.sql, condition, len(self.args), len(values)), self.args + values)

    def aside(self, condition: str, value: Hashable) -> tuple["Where", str]:
        """Takes the value, but hands back its condition, for a statement that must place it itself."""
        return Where(self.sql, (*self.args, value)), condition.format(f"${len(self.args) + 1}")

    def given(self, condition: str, value: Hashable) -> "Where":
        """A filter that None turns off."""
        return self if value is None else self.also(condition, value)

    def among(self, column: str, ids: Sequence[str]) -> "Where":
        # Postgres keeps the plan for `=`, where it plans `= ANY` anew for each short list.
        if len(ids) == 1:
            return self.also(f"{column} = {{}}", ids[0])
        return self.also(f"{column} = ANY({{}}::uuid[])", tuple(ids))

    def written_out(self) -> str:
        """For one whose arguments are not values but SQL, such as the parameters of a larger statement."""
        return re.sub(r"\$(\d+)", lambda found: str(self.args[int(found[1]) - 1]), self.sql)


@lru_cache(1024)
def _joined(sql: str, condition: str, taken: int, added: int) -> str:
    return f"{sql} AND {condition.format(*(f'${taken + number + 1}' for number in range(added)))}"


def in_tenant(table: str, tenant: str) -> Where:
    return Where(f"{table}.tenant_id = $1", (tenant,))


def for_admins(table: str, scope: Scope) -> Where:
    return in_tenant(table, scope.tenant).also("true" if scope.is_admin else "false")


def in_scope(table: str, scope: Scope) -> Where:
    """Narrows a table whose rows have an owner to those that the caller may see."""
    return in_tenant(table, scope.tenant).given(f"{table}.owner = {{}}", scope.owner)


def in_scope_by_key(table: str, scope: Scope) -> Where:
    """`in_scope`, for rows that are found by their id or their session's."""
    return in_tenant(table, scope.tenant).given(unweighed(f"{table}.owner = {{}}"), scope.owner)


def unweighed(condition: str) -> str:
    """Hides how rare a match is in the whole table, which says nothing of one session's rows.

    The planner would expect a single row, and so read and sort a whole session for one page of it.
    """
    return f"coalesce({condition}, false)"
