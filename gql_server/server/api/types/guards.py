"""The record of guards' verdicts."""

from datetime import datetime
from enum import Enum
from typing import Annotated

import strawberry

from gql_server.catalog.guards import records
from gql_server.server.api.context import Info
from gql_server.server.api.permissions import STAFF
from gql_server.server.api.types.connections import Connection, paged
from gql_server.server.api.types.fields import about, field, optional_id
from gql_server.storage.db.paging import Listing


@strawberry.enum(description="What a guard judged.")
class GuardStage(Enum):
    MESSAGE = strawberry.enum_value("message", description="A user's message, answer, title or attachment.")
    ARGUMENTS = strawberry.enum_value("arguments", description="The arguments of a tool call.")
    RESULT = strawberry.enum_value("result", description="The result of a tool call.")
    REPLY = strawberry.enum_value("reply", description="The agent's reply.")
    REASONING = strawberry.enum_value("reasoning", description="The model's reasoning.")


@strawberry.enum(description="What a guard did.")
class GuardAction(Enum):
    REWRITE = strawberry.enum_value("REWRITE", description="It replaced some or all of the value.")
    BLOCK = strawberry.enum_value("BLOCK", description="It refused the value.")
    RETRY = strawberry.enum_value("RETRY", description="It had the model try again.")
    ASK_OWNER = strawberry.enum_value("ASK_OWNER", description="It made a call wait for the session's owner.")
    ASK_STAFF = strawberry.enum_value("ASK_STAFF", description="It made a call wait for staff.")
    FAIL = strawberry.enum_value("FAIL", description="It failed or timed out, which blocks.")


@strawberry.type(description="One time that a guard did anything but allow. It holds nothing of what was judged.")
class GuardVerdict:
    id: strawberry.ID = field("Its id.")
    guard: str = field("The guard's name.")
    stage: GuardStage = field("What it judged.")
    action: GuardAction = field("What it did.")
    tool: str | None = field("The tool whose arguments or result it judged, if that is known.")
    session_id: strawberry.ID | None = field("Null for a blocked message that would have begun a session.")
    run_id: strawberry.ID | None = field("Null for what a user sent.")
    created_at: datetime = field("When it was given.")


@paged
def guard_verdicts(
    info: Info, session_id: Annotated[strawberry.ID | None, about("Only those in this session.")] = None
) -> Listing[records.GuardVerdict]:
    return records.list_verdicts(info.context.scope, optional_id(session_id, "sessionId"))


@strawberry.type
class GuardQueries:
    guard_verdicts: Connection[GuardVerdict] = field("What guards did, newest first. For staff.", guard_verdicts, STAFF)
