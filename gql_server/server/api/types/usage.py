"""Usage and budgets."""

from datetime import datetime
from enum import Enum
from typing import Annotated, cast

import strawberry

from gql_server.base.errors import BadInput
from gql_server.base.scope import Scope
from gql_server.catalog.usage import budgets, sums
from gql_server.catalog.usage.prices import unpriced_models
from gql_server.conversations.sessions.inputs import check_label
from gql_server.server.api.context import Info
from gql_server.server.api.permissions import ADMIN, ANY_CALLER
from gql_server.server.api.types.agents import Agent, author
from gql_server.server.api.types.fields import about, field, optional_id

_MOST_BUDGETS = 500


@strawberry.enum(description="What `usage` can sum apart.")
class UsageGroup(Enum):
    OWNER = strawberry.enum_value("OWNER", description="The owner of the session.")
    AGENT = strawberry.enum_value("AGENT", description="The agent of the run.")
    MODEL = strawberry.enum_value("MODEL", description="The model that was called.")
    DAY = strawberry.enum_value("DAY", description="The UTC day on which the call began.")


@strawberry.type(description="A sum over model calls. Token counts are Floats, because sums pass 32 bits.")
class UsageRow:
    owner: str | None = field("Set if grouped by OWNER, unless the sessions have no owner.")
    agent: Agent | None = field("Set if grouped by AGENT.", author)
    model: str | None = field("Set if grouped by MODEL.")
    day: datetime | None = field("The day's start. Set if grouped by DAY.")
    calls: int = field("How many calls have ended.")
    failed_calls: int = field("How many of them failed. A call that was cancelled has not failed.")
    estimated_calls: int = field("How many of them reported no usage, so that theirs is estimated.")
    unpriced_calls: int = field("How many of them used tokens of a model without a known price.")
    input_tokens: float = field("Tokens sent to models.")
    output_tokens: float = field("Tokens that models wrote.")
    cached_input_tokens: float = field("Those of the input tokens that came from a provider's cache.")
    cost: float | None = field("US dollars. Null if a price is not known, or if there are no calls.")
    known_cost: float | None = field("US dollars, for those calls that have a price. Null if none has.")


@strawberry.enum(description="How often a budget starts anew.")
class BudgetPeriod(Enum):
    DAY = strawberry.enum_value("DAY", description="At midnight UTC.")
    MONTH = strawberry.enum_value("MONTH", description="At midnight UTC on the first of the month.")


@strawberry.enum(description="Whom a budget binds.")
class BudgetScope(Enum):
    OWNER = strawberry.enum_value("OWNER", description="One owner, in place of the default.")
    EACH_USER = strawberry.enum_value("EACH_USER", description="Each owner who has none of their own: the default.")
    TENANT = strawberry.enum_value("TENANT", description="All of the tenant's calls together.")
    GUESTS = strawberry.enum_value("GUESTS", description="All guests together. The server's configuration sets it.")
    EACH_GUEST = strawberry.enum_value(
        "EACH_GUEST", description="Each guest who has none of their own: their share of GUESTS, beside the default."
    )


async def warnings(root: budgets.Budget, info: Info) -> list[str]:
    context = info.context
    if root.cost is None or not context.scope.is_admin:
        return []
    models = await unpriced_models(context.db, context.backend.config, context.scope.tenant)
    return [
        f"cost: {model} has no known price, so calls to it are refused. Add it to [prices]; 0 is allowed."
        for model in models
    ]


@strawberry.type(description="A cap on tokens or dollars for each day or month, and what has been used of it.")
class Budget:
    scope: BudgetScope = field("Whom it binds.")
    owner: str | None = field("Whose use is shown. In `budgets`, it is null unless the scope is OWNER.")
    period: BudgetPeriod = field("How often it starts anew.")
    tokens: float | None = field("The cap on input and output tokens together.")
    cost: float | None = field("The cap in US dollars.")
    tokens_used: float = field("In the present period. In `budgets`, it is 0 for EACH_USER and EACH_GUEST.")
    cost_used: float = field("In the present period, by calls that have a price.")
    exceeded: bool = field("Whether either cap has been reached, so that work is refused.")
    resets_at: datetime = field("When the next period begins.")
    warnings: list[str] = field(
        "What it refuses though it is not used up. Empty unless the caller is an admin.", warnings
    )


@strawberry.input(description="Replaces the budget for one period. Without `tokens` and `cost`, it removes it.")
class SetBudgetInput:
    owner: str | None = field("Without it, the budget is the default for each user of the tenant.", default=None)
    whole_tenant: bool = field("Sets the budget for all of the tenant's calls together.", default=False)
    period: BudgetPeriod = field("How often it starts anew.", default=BudgetPeriod.MONTH)
    keep_daily: bool = field(
        "Removing the monthly budget removes the daily one too, unless this is set.", default=False
    )
    tokens: float | None = field("The cap on input and output tokens together.", default=None)
    cost: float | None = field("The cap in US dollars.", default=None)


@strawberry.type(description="A budget after a change.")
class BudgetPayload:
    budget: budgets.Budget | None = field("Null if it was removed.", graphql_type=Budget | None)


async def viewer_budget(root: Scope, info: Info) -> budgets.Budget | None:
    return await budgets.own_budget(info.context.db, root)


async def usage(
    info: Info,
    owner: Annotated[str | None, about("Only this owner's.")] = None,
    agent_id: Annotated[strawberry.ID | None, about("Only this agent's.")] = None,
    since: Annotated[
        datetime | None, strawberry.argument(name="from", description="From the start of this time's UTC day.")
    ] = None,
    to: Annotated[datetime | None, about("Up to this time, rounded up to a midnight in UTC.")] = None,
    group_by: Annotated[list[UsageGroup], about("Without any, the result is one row.")] = [],  # noqa: B006
) -> list[sums.UsageRow]:
    context = info.context
    return await sums.usage_rows(
        context.db,
        context.scope,
        owner=owner,
        agent_id=optional_id(agent_id, "agentId"),
        since=since,
        until=to,
        groups=[cast(sums.Group, group.name) for group in group_by],
        most_rows=context.backend.config.limits.list_items,
    )


async def list_budgets(
    info: Info,
    first: Annotated[int, about(f"How many, at most {_MOST_BUDGETS}. Someone's two periods count as one.")] = 100,
    after_owner: Annotated[str | None, about("Only those of owners whose names come after this one.")] = None,
) -> list[budgets.Budget]:
    if not 0 <= first <= _MOST_BUDGETS:
        raise BadInput(f"first must be from 0 to {_MOST_BUDGETS}.", field="first")
    context = info.context
    return await budgets.list_budgets(context.db, context.backend.config, context.scope.tenant, after_owner, first)


async def set_budget(info: Info, input: Annotated[SetBudgetInput, about("The budget.")]) -> BudgetPayload:
    check_label(input.owner, "owner")
    if input.whole_tenant and input.owner is not None:
        raise BadInput("Give either owner or wholeTenant.", field="owner")
    scope: budgets.BudgetScope = "TENANT" if input.whole_tenant else "OWNER" if input.owner else "EACH_USER"
    period, tenant = cast(budgets.Period, input.period.name), info.context.scope.tenant
    budget = await budgets.set_budget(
        info.context.db, tenant, scope, input.owner or "", period, input.tokens, input.cost, keep_daily=input.keep_daily
    )
    return BudgetPayload(budget=budget)


@strawberry.type
class UsageQueries:
    usage: list[UsageRow] = field(
        "What model calls have used, also in sessions that are deleted. A user gets their own.", usage, ANY_CALLER
    )
    budgets: list[Budget] = field(
        "The tenant's budget, the guests', the defaults, and then owners' by name. Admins only.", list_budgets, ADMIN
    )


@strawberry.type
class UsageMutations:
    set_budget: BudgetPayload = field("Sets or removes a budget. Admins only.", set_budget, ADMIN)
