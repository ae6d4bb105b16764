"""A session's thoughts, actions and observations."""

import strawberry

from gql_server.conversations.sessions import activities
from gql_server.conversations.sessions.listing import messages_by_id
from gql_server.conversations.sessions.parts import Part
from gql_server.server.api.context import Info, SubjectGone
from gql_server.server.api.types.enums import ActivityType
from gql_server.server.api.types.fields import field, related
from gql_server.server.api.types.messages import Message
from gql_server.server.api.types.parts import MessagePart, parts_of_message


async def part(root: activities.Activity, info: Info) -> Part:
    for candidate in await parts_of_message(info, root.message_id):
        if candidate.id == root.part_id:
            return candidate
    raise SubjectGone


async def parent(root: activities.Activity, info: Info) -> activities.Activity | None:
    return activities.parent_of(root, await parts_of_message(info, root.message_id))


@strawberry.type(description="A thought, an action or an observation: a view of one message part.")
class Activity:
    id: strawberry.ID = field("A stable key. It is no UUID, and `node` does not find it.")
    type: ActivityType = field("What it records.")
    part: MessagePart = field("The part that it shows. An action and its observation share theirs.", part)
    message: Message = related("The message that holds the part.", messages_by_id, "message_id", required=True)
    parent: "Activity | None" = field(
        "For an observation, its action. For an action, the last thought before it in the message.", parent
    )
