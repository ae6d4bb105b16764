"""What may refuse a new run in a session, whichever route asks for it. `Backend.enqueue_rates` is asked first."""

from gql_server.base.errors import Conflict, Forbidden, LimitExceeded
from gql_server.base.scope import Scope
from gql_server.catalog.usage.budgets import budget_refusal
from gql_server.conversations.sessions.addressing import is_out_of_reach
from gql_server.conversations.sessions.change import SessionChange


def require_queue_room(change: SessionChange) -> None:
    limit = change.backend.config.limits.queued_runs_per_session
    if change.session.waiting_runs >= limit:
        raise LimitExceeded(
            f"The session already has {limit} queued runs (limits.queued_runs_per_session). Wait, or cancel some."
        )


def require_not_taken_over(change: SessionChange) -> None:
    if change.session.taken_over:
        raise Conflict("Staff have taken this session over. No agent answers until they hand it back.")


async def require_budget(change: SessionChange) -> None:
    if refusal := await budget_refusal(change.tx, change.session.tenant_id, change.session.owner):
        raise refusal


async def require_agent_in_reach(change: SessionChange, scope: Scope, agent_id: str | None) -> None:
    """For running an earlier turn again, whose message the user may have edited since."""
    if agent_id and await is_out_of_reach(change.tx, scope, change.session, agent_id):
        raise Forbidden("Only an admin can have this private agent answer again.", field="id")
