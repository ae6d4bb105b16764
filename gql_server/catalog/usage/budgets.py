"""Budgets: setting and reading them, and refusing work once one is used up. The sums are made by SQL functions."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, fields
from datetime import UTC, datetime
from typing import Literal, Self

from gql_server.base.config import Config
from gql_server.base.errors import ApiError, BadInput
from gql_server.base.scope import Scope
from gql_server.base.values import Json
from gql_server.storage.db.database import Database, Reader
from gql_server.storage.webhooks.events import notify_webhooks

BudgetScope = Literal["OWNER", "EACH_USER", "TENANT"]
Period = Literal["DAY", "MONTH"]

_LARGEST_LIMIT = 1e18


@dataclass(frozen=True, slots=True)
class Budget:
    scope: BudgetScope
    # Whose use is shown. None for the tenant's budget, and for the default as such.
    owner: str | None
    period: Period
    tokens: float | None
    cost: float | None
    tokens_used: float
    cost_used: float
    resets_at: datetime
    exceeded: bool

    @classmethod
    def from_state(cls, state: Json) -> Self:
        """From the result of the SQL function `budget_state`."""
        state = state | {"resets_at": datetime.fromisoformat(state["resets_at"]).astimezone(UTC)}
        return cls(*(state[field.name] for field in fields(cls)))


class BudgetExceeded(ApiError):
    code = "BUDGET_EXCEEDED"

    def __init__(self, tenant: str, budget: Budget) -> None:
        whose = "The tenant's" if budget.scope == "TENANT" else "This user's"
        resets_at = budget.resets_at.isoformat()
        super().__init__(f"{whose} budget for the {budget.period.lower()} is used up. It resets at {resets_at}.")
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
    """Goes around the transaction that may be refused, because that one is rolled back."""
    try:
        yield
    except BudgetExceeded as refusal:
        await announce_refusal(db, config, refusal)
        raise


async def set_budget(
    db: Database, tenant: str, scope: BudgetScope, owner: str, period: Period, tokens: float | None, cost: float | None
) -> Budget | None:
    """Without `tokens` and `cost`, it removes the budget."""
    for name, limit in (("tokens", tokens), ("cost", cost)):
        if limit is not None and not 0 <= limit <= _LARGEST_LIMIT:
            raise BadInput(f"{name} must be a number from 0 to {_LARGEST_LIMIT:g}.", field=name)
    async with db.transaction() as tx:
        sql = "DELETE FROM budget_notices WHERE tenant_id = $1 AND CASE WHEN $3 THEN owner <> '' ELSE owner = $2 END"
        await tx.fetch(sql, tenant, owner, scope == "EACH_USER")
        if tokens is None and cost is None:
            await tx.fetch(
                "DELETE FROM budgets WHERE tenant_id = $1 AND scope = $2 AND owner = $3", tenant, scope, owner
            )
            return None
        sql = """INSERT INTO budgets (tenant_id, scope, owner, period, tokens, cost)
        VALUES ($1, $2, $3, $4, $5::float8, $6::float8) ON CONFLICT (tenant_id, owner, scope)
        DO UPDATE SET period = EXCLUDED.period, tokens = EXCLUDED.tokens, cost = EXCLUDED.cost
        RETURNING budget_state(budgets, nullif(owner, ''))"""
        return Budget.from_state(await tx.fetchval(sql, tenant, scope, owner, period, tokens, cost))


async def list_budgets(db: Reader, tenant: str, after_owner: str | None, limit: int) -> list[Budget]:
    """The tenant's, the default, and then owners' by name."""
    sql = """SELECT budget_state(budgets, nullif(owner, '')) FROM budgets
    WHERE tenant_id = $1 AND ($2::text IS NULL OR owner > $2) ORDER BY owner, scope DESC LIMIT $3"""
    return [Budget.from_state(state) for (state,) in await db.fetch(sql, tenant, after_owner, limit)]


async def own_budget(db: Reader, scope: Scope) -> Budget | None:
    """The caller's own, or else the default with their use of it. The tenant's is not theirs to see."""
    sql = "SELECT budget_state(budget, $2) FROM budgets_of($1, $2) budget WHERE scope <> 'TENANT'"
    state = await db.fetchval(sql, scope.tenant, scope.subject)
    return Budget.from_state(state) if state else None
