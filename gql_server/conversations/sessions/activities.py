"""A transcript's thoughts, actions and observations. They are a view of message parts, and are not stored."""

from dataclasses import dataclass
from typing import Any, Literal

from gql_server.base.scope import Scope
from gql_server.conversations.sessions.listing import visible_messages
from gql_server.conversations.sessions.parts import (
    Part,
    ReasoningPart,
)
from gql_server.conversations.sessions.visibility import thought_condition
from gql_server.storage.db.cursors import by_number
from gql_server.storage.db.paging import Listing, Order

ActivityType = Literal["THOUGHT", "ACTION", "OBSERVATION"]


@dataclass(slots=True)
class Activity:
    type: ActivityType
    message_id: str
    part_id: str

    @property
    def id(self) -> str:
        return f"{self.part_id}:{self.type.lower()}"


def _load(records: list[Any]) -> list[Activity]:
    return [Activity(*record) for record in records]


_ACTIVITIES = Order(
    "activities",
    """messages
       JOIN parts ON parts.tenant_id = messages.tenant_id AND parts.message_id = messages.id
           AND parts.kind NOT IN ('TEXT', 'FILE')
       JOIN LATERAL (
           SELECT 0, CASE parts.kind WHEN 'REASONING' THEN 'THOUGHT' ELSE 'ACTION' END
           UNION ALL
           SELECT 1, 'OBSERVATION' WHERE parts.status NOT IN ('RUNNING', 'AWAITING_INPUT', 'PENDING')
       ) AS activity (phase, type) ON true""",
    "activity.type, parts.message_id, parts.id",
    _load,
    (by_number("messages.sequence"), by_number("parts.position"), by_number("activity.phase")),
    parent="messages.session_id",
)


def list_activities(scope: Scope, types: tuple[ActivityType, ...] | None) -> Listing[Activity]:
    """The activities of one session's transcript. The caller names the session when it asks for a page."""
    where = visible_messages(scope).also(f"messages.selected AND {thought_condition(scope)}")
    where = where.given("activity.type = ANY ({}::text[])", types)
    return Listing(_ACTIVITIES, where)


def parent_of(activity: Activity, parts: list[Part]) -> Activity | None:
    """An observation's action, or the last thought before an action among its message's parts."""
    if activity.type == "OBSERVATION":
        return Activity("ACTION", activity.message_id, activity.part_id)
    thought = None
    for part in parts:
        if part.id == activity.part_id:
            return thought if activity.type == "ACTION" else None
        if isinstance(part, ReasoningPart):
            thought = Activity("THOUGHT", activity.message_id, part.id)
    return None
