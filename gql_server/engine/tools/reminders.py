"""set_reminder, with which an agent has itself woken later in the same session."""

from datetime import timedelta

from pydantic import AwareDatetime, BaseModel, Field

from gql_server.base.clock import database_time
from gql_server.base.errors import BadInput, LimitExceeded, NotFound, ToolError
from gql_server.base.scope import Scope
from gql_server.base.values import Json
from gql_server.catalog.agents.rows import Agent
from gql_server.conversations.backend import Backend
from gql_server.conversations.schedules.store import SET_REMINDER, NewSchedule, create_schedule
from gql_server.conversations.sessions.rows import Session
from gql_server.engine.tools.built_in import built_in_tool
from gql_server.engine.tools.interface import Tool

_DESCRIPTION = (
    "Set a reminder in this conversation. When it is due, you get its text as a message, and your answer goes to the "
    "user. Give either in_minutes or at."
)
_TEN_YEARS_IN_MINUTES = 10 * 366 * 24 * 60


class _Reminder(BaseModel):
    text: str = Field(min_length=1, max_length=2_000, description="What to remind the user of, or what to do then.")
    in_minutes: float | None = Field(default=None, gt=0, le=_TEN_YEARS_IN_MINUTES, description="How long from now.")
    at: AwareDatetime | None = Field(default=None, description="A time with its offset: 2030-05-17T09:00:00+02:00.")


def reminder_tool(backend: Backend, agent: Agent, session: Session) -> Tool:
    async def set_reminder(reminder: _Reminder) -> Json:
        if (reminder.in_minutes is None) == (reminder.at is None):
            raise ToolError("Give exactly one of in_minutes and at.")
        due_at = reminder.at or database_time() + timedelta(minutes=reminder.in_minutes or 0)
        new = NewSchedule(
            agent_id=agent.id,
            session_id=session.id,
            content=f"A reminder that you set is due: {reminder.text}",
            run_at=due_at,
            is_reminder=True,
        )
        try:
            schedule = await create_schedule(backend, Scope.admin(session.tenant_id), new)
        except (BadInput, LimitExceeded, NotFound) as error:
            raise ToolError(error.message) from None
        return {"reminderId": schedule.id, "dueAt": due_at.isoformat(timespec="seconds")}

    return built_in_tool(SET_REMINDER, _DESCRIPTION, _Reminder, set_reminder)
