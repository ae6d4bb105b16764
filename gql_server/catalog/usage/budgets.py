"""Budgets: setting and reading them, and refusing work once one is used up. The sums are made by SQL functions."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, fields
from datetime import UTC, datetime
from typing import Literal, Self

from gql_server.base.config import Config, Guests
from gql_server.base.errors import ApiError, BadInput
from gql_server.base.scope import GUEST_PREFIX, Scope
from gql_server.base.values import Json
from gql_server.storage.db.database import Database, Reader
from gql_server.storage.webhooks.events import notify_webhooks

BudgetScope = Literal["OWNER", "EACH_USER", "TENANT", "GUESTS", "EACH_GUEST"]
Period = Literal["DAY", "MONTH"]

# Why a budget refuses a call: nothing is left, less is left than its input takes, or its cost can't be known.
Cause = Literal["USED_UP", "TOO_LARGE", "UNPRICED"]

_LARGEST_LIMIT = 1e18


@dataclass(frozen=True, slots=True)
class Budget:
    scope: BudgetScope
    # Whose use is shown. None for the tenant's budget, and for any but an owner's in a list.
    owner: str | None
    period: Period
    tokens: float | None
    cost: float | None
    tokens_used: float
    cost_used: float
    resets_at: datetime
    exceeded: bool

    @property
    def share_used(self) -> float:
        """How much of its nearer cap is used, where 1 is all of it."""
        caps = (self.tokens_used, self.tokens), (self.cost_used, self.cost)
        return max(used / cap if cap else 1 for used, cap in caps if cap is not None)

    @classmethod
    def from_state(cls, state: Json) -> Self:
        """From the result of the SQL function `budget_state`."""
        state = state | {"resets_at": datetime.fromisoformat(state["resets_at"]).astimezone(UTC)}
        return cls(*(state[field.name] for field in fields(cls)))


class BudgetExceeded(ApiError):
    code = "BUDGET_EXCEEDED"

    def __init__(self, tenant: str, budget: Budget, cause: Cause = "USED_UP") -> None:
        whose = {"TENANT": "The tenant's", "GUESTS": "The guests'"}.get(budget.scope, "This user's")
        resets_at = budget.resets_at.isoformat()
        state = "is used up" if cause == "USED_UP" else "has too little left for this request"
        super().__init__(f"{whose} budget for the {budget.period.lower()} {state}. It resets at {resets_at}.")
        self.cause = cause
        self.tenant = tenant
        self.budget = budget
        self.details = {"resetsAt": resets_at}


async def budget_refusal(db: Reader, tenant: str, owner: str) -> BudgetExceeded | None:
    """The error for new work of this owner, if a budget is used up. Raise it inside `announcing_refusal`."""
    state = await db.fetchval("SELECT exceeded_budget($1, $2)", tenant, owner)
    return BudgetExceeded(tenant, Budget.from_state(state)) if state else None


async def announce_refusal(db: Database, config: Config, refusal: BudgetExceeded) -> None:
    """Sends `budget.exceeded`, once for each owner (or for the whole tenant) and period."""
    if not config.webhooks:
        return
    owner = refusal.budget.owner or ""
    sql = """INSERT INTO budget_notices (tenant_id, owner, resets_at) VALUES ($1, $2, $3)
    ON CONFLICT (tenant_id, owner) DO UPDATE SET resets_at = $3 WHERE budget_notices.resets_at <> $3 RETURNING true"""
    async with db.transaction() as tx:
        if await tx.fetch(sql, refusal.tenant, owner, refusal.budget.resets_at):
            notify_webhooks(tx, config, "budget.exceeded", refusal.tenant, owner)


@asynccontextmanager
async def announcing_refusal(db: Database, config: Config) -> AsyncIterator[None]:
    """Announces a budget's refusal. It goes around the transaction, because that one is rolled back."""
    try:
        yield
    except BudgetExceeded as refusal:
        await announce_refusal(db, config, refusal)
        raise


async def set_budget(
    db: Database,
    tenant: str,
    scope: BudgetScope,
    owner: str,
    period: Period,
    tokens: float | None,
    cost: float | None,
    *,
    keep_daily: bool,
) -> Budget | None:
    """Sets the budget for one period, or without caps removes it."""
    for name, limit in (("tokens", tokens), ("cost", cost)):
        if limit is not None and not 0 <= limit <= _LARGEST_LIMIT:
            raise BadInput(f"{name} must be a number from 0 to {_LARGEST_LIMIT:g}.", field=name)
    has_caps = tokens is not None or cost is not None
    if has_caps and owner != owner.strip():
        raise BadInput("owner begins or ends with white space, so the budget would bind nobody.", field="owner")
    # MONTH is also what a caller gives who names no period, and means to remove whatever budget there is.
    keeps_other = has_caps or period == "DAY" or keep_daily
    async with db.transaction() as tx:
        await tx.lock("budget", tenant, owner)
        sql = "DELETE FROM budget_notices WHERE tenant_id = $1 AND CASE WHEN $3 THEN owner <> '' ELSE owner = $2 END"
        await tx.fetch(sql, tenant, owner, scope == "EACH_USER")
        sql = """WITH old AS (DELETE FROM budgets WHERE tenant_id = $1 AND scope = $2 AND owner = $3 RETURNING budgets)
        SELECT period, tokens::float8, cost::float8 FROM old, budgets_in(old.budgets) WHERE period <> $4"""
        other = await tx.fetch(sql, tenant, scope, owner, period)
        if not (kept := [(period, tokens, cost)] * has_caps + [tuple(budget) for budget in other if keeps_other]):
            return None
        second_caps = kept[1][1:] if len(kept) > 1 else (None, None)
        sql = """INSERT INTO budgets (tenant_id, scope, owner, period, tokens, cost, second_tokens, second_cost)
        VALUES ($1, $2, $3, $4, $5::float8, $6::float8, $7::float8, $8::float8)
        RETURNING budget_state(budgets, nullif(owner, ''))"""
        state = await tx.fetchval(sql, tenant, scope, owner, *kept[0], *second_caps)
        return Budget.from_state(state) if has_caps else None


async def set_guest_budget(db: Database, guests: Guests) -> None:
    """Stores the configured budget of all guests and each one's share, where every process finds them."""
    budget = guests.budget
    await db.fetch(
        """WITH changed AS (
            INSERT INTO budgets (tenant_id, scope, owner, period, tokens, cost)
            SELECT $1, scope, '', $3, ceil($4::float8::numeric * share), $5::float8::numeric * share
            FROM (VALUES ('GUESTS', 1), ('EACH_GUEST', $6::float8::numeric)) shares (scope, share)
            ON CONFLICT (tenant_id, owner, scope) DO UPDATE
            SET period = $3, tokens = EXCLUDED.tokens, cost = EXCLUDED.cost
            WHERE budgets IS DISTINCT FROM EXCLUDED RETURNING true
        ) DELETE FROM budget_notices
        WHERE tenant_id = $1 AND starts_with(owner, $2) AND EXISTS (SELECT FROM changed)""",
        *(guests.tenant, GUEST_PREFIX, budget.period.upper(), budget.tokens, budget.cost, guests.budget_share),
    )


async def list_budgets(db: Reader, config: Config, tenant: str, after_owner: str | None, limit: int) -> list[Budget]:
    """Lists those without an owner, and then owners' by name. Someone's two periods count once towards `limit`."""
    # The guests' budgets stay stored when guests are turned off.
    has_guests = config.auth.guests is not None and config.auth.guests.tenant == tenant
    sql = """SELECT budget_state(budget, nullif(owner, '')) || jsonb_build_object('owner', nullif(owner, '')) FROM (
        SELECT budgets AS stored FROM budgets WHERE tenant_id = $1 AND ($2::text IS NULL OR owner > $2)
        AND ($4 OR scope NOT IN ('GUESTS', 'EACH_GUEST')) ORDER BY owner, scope DESC LIMIT $3
    ) page, budgets_in(stored) budget ORDER BY owner, scope DESC, period"""
    return [Budget.from_state(state) for (state,) in await db.fetch(sql, tenant, after_owner, limit, has_guests)]


async def own_budget(db: Reader, scope: Scope) -> Budget | None:
    """Reads the caller's budget or the default, for the period that binds most. A shared one is not theirs to see."""
    sql = "SELECT budget_state(budget, $2) FROM budgets_of($1, $2) budget WHERE scope NOT IN ('TENANT', 'GUESTS')"
    found = [Budget.from_state(state) for (state,) in await db.fetch(sql, scope.tenant, scope.subject)]
    return max(found, key=lambda budget: (min(budget.share_used, 1), budget.resets_at), default=None)
