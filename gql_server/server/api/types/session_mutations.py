"""Makes, edits, branches and deletes sessions."""

from typing import Annotated

import strawberry
from strawberry.scalars import JSON

from gql_server.base.values import parse_id
from gql_server.conversations.deletion import owners
from gql_server.conversations.runs import takeover
from gql_server.conversations.sessions import branches, forking, inbox, rows, shared_state, store
from gql_server.conversations.sessions.inputs import NewSession
from gql_server.server.api.context import Info
from gql_server.server.api.permissions import ADMIN, ANY_CALLER, STAFF
from gql_server.server.api.types.common import DeletePayload, deleted, itself
from gql_server.server.api.types.fields import Id, about, change, changes_in, distinct_ids, field, optional_id
from gql_server.server.api.types.sessions import Session


@strawberry.input(description="A new session.")
class CreateSessionInput:
    id: strawberry.ID | None = field(
        "A UUID made by the client. Sending the same input again returns the first result."
    )
    title: str | None = field("Without it, the session takes one from its first message.")
    goal: str | None = field("What the session is for; every agent in it is told.")
    agent_ids: list[strawberry.ID] | None = field("Defaults to the tenant's default agent.")
    accessible_paths: list[str] | None = field("Directories under the configured roots. Only an admin may grant them.")
    metadata: JSON | None = field("Your app's own data.")
    owner: str | None = field("The subject of the user whose session it will be. Only an admin may name another.")
    team_id: strawberry.ID | None = field("A team to work in it. Its leader becomes the first of the session's agents.")
    instructions: str | None = field("Added to its agents' instructions. Only an admin may set or read them.")
    private_metadata: JSON | None = field("Your staff's own data. Only an admin may set it.")
    groups: list[str] | None = field("Its turns find these groups' documents too. Only an admin may set or read them.")
    uses_drafts: bool = field(
        "Makes it a test chat, which has no owner, and in which agents answer with their drafts. Only for an admin.",
        default=False,
    )


@strawberry.input(description="A field left out stays as it is; null clears it, where it can be cleared.")
class UpdateSessionInput:
    id: strawberry.ID = field("The session.")
    title: str | None = change("Its title.")
    goal: str | None = change("What the session is for; every agent in it is told.")
    agent_ids: list[strawberry.ID] | None = change("Replaces its agents.")
    accessible_paths: list[str] | None = change("Replaces its directories. Only an admin may grant them.")
    metadata: JSON | None = change("Replaces your app's own data.")
    instructions: str | None = change("Added to its agents' instructions. Only an admin may set or read them.")
    private_metadata: JSON | None = change("Replaces your staff's own data. Only an admin may set it.")
    groups: list[str] | None = change("Replaces the groups whose documents it finds. Only an admin may set them.")
    archived: bool | None = change("A flag for lists to filter by.")


@strawberry.input(description="Where to fork, and the new session.")
class ForkSessionInput:
    message_id: strawberry.ID = field("The last message to copy.")
    id: strawberry.ID | None = field(
        "A UUID for the new session. Sending the same input again returns the first result."
    )
    title: str | None = field("Defaults to the original's title.")


@strawberry.type(description="A session after a change.")
class SessionPayload:
    session: Session = field("The session.", itself)


@strawberry.type(description="What `eraseOwner` deleted.")
class ErasePayload:
    sessions: int = field("The number of sessions.")
    found: bool = field("False if nothing was stored under this name: it is mistyped, or was erased before.")


async def create_session(info: Info, input: Annotated[CreateSessionInput, about("The session.")]) -> rows.Session:
    new = NewSession(
        id=optional_id(input.id, "id"),
        title=input.title,
        goal=input.goal,
        agent_ids=None if input.agent_ids is None else distinct_ids(input.agent_ids, "agentIds"),
        accessible_paths=input.accessible_paths,
        metadata=input.metadata,
        owner=input.owner,
        team_id=optional_id(input.team_id, "teamId"),
        instructions=input.instructions,
        private_metadata=input.private_metadata,
        groups=input.groups,
        uses_drafts=input.uses_drafts,
    )
    return await store.create_session(info.context.backend, info.context.scope, new)


async def update_session(info: Info, input: Annotated[UpdateSessionInput, about("The edit.")]) -> rows.Session:
    changes = changes_in(input, required=("archived",))
    if changes.get("agent_ids"):
        changes["agent_ids"] = distinct_ids(changes["agent_ids"], "agentIds")
    return await store.update_session(info.context.backend, info.context.scope, parse_id(input.id), changes)


async def patch_session_state(
    info: Info,
    id: Id,
    patch: Annotated[JSON, about("A JSON Patch (RFC 6902).")],
    expected_version: Annotated[int | None, about("Fail with CONFLICT unless `stateVersion` is this.")] = None,
) -> rows.Session:
    context = info.context
    return await shared_state.patch_state(context.backend, context.scope, parse_id(id), patch, expected_version)


async def delete_session(info: Info, id: Id) -> DeletePayload:
    await store.delete_session(info.context.backend, info.context.scope, session_id := parse_id(id))
    return deleted(session_id)


async def select_message(info: Info, id: Id) -> rows.Session:
    return await branches.select_message(info.context.backend, info.context.scope, parse_id(id))


async def rewind_session(
    info: Info, message_id: Annotated[strawberry.ID, about("The message that will be the last.")]
) -> rows.Session:
    return await branches.rewind_session(info.context.backend, info.context.scope, parse_id(message_id, "messageId"))


async def fork_session(info: Info, input: Annotated[ForkSessionInput, about("The fork.")]) -> rows.Session:
    message_id, new_id = parse_id(input.message_id, "messageId"), optional_id(input.id, "id")
    return await forking.fork_session(info.context.backend, info.context.scope, message_id, new_id, input.title)


async def take_over_session(info: Info, id: Id) -> rows.Session:
    return await takeover.take_over_session(info.context.backend, info.context.scope, parse_id(id))


async def hand_back_session(info: Info, id: Id) -> rows.Session:
    return await takeover.hand_back_session(info.context.backend, info.context.scope, parse_id(id))


async def assign_session(
    info: Info,
    id: Id,
    assignee: Annotated[str | None, about("A staff member's subject. Null leaves the session to anybody.")] = None,
    replacing: Annotated[str | None, about("The present assignee, to take the session from a colleague.")] = None,
) -> rows.Session:
    return await inbox.assign_session(info.context.backend, info.context.scope, parse_id(id), assignee, replacing)


async def erase_owner(info: Info, owner: Annotated[str, about("The user's subject.")]) -> ErasePayload:
    backend, scope = info.context.backend, info.context.scope
    found = await owners.is_known_owner(backend.db, scope.tenant, owner)
    return ErasePayload(sessions=await owners.erase_owner(backend, scope, owner), found=found)


@strawberry.type
class SessionMutations:
    create_session: SessionPayload = field("Makes an empty session.", create_session, ANY_CALLER)
    update_session: SessionPayload = field("Edits a session.", update_session, ANY_CALLER)
    patch_session_state: SessionPayload = field(
        "Applies a patch to the session's present `state`, whole or not at all.", patch_session_state, ANY_CALLER
    )
    delete_session: DeletePayload = field("Deletes a session with its messages and runs.", delete_session, ANY_CALLER)
    select_message: SessionPayload = field(
        "Makes this message's branch the session's transcript, with the continuation last selected there.",
        select_message,
        ANY_CALLER,
    )
    rewind_session: SessionPayload = field(
        "Ends the transcript at this message. What followed stays, off the selected branch.", rewind_session, ANY_CALLER
    )
    fork_session: SessionPayload = field(
        "Copies a message and those before it on its branch into a new session.", fork_session, ANY_CALLER
    )
    take_over_session: SessionPayload = field(
        "Stops the session's agents. Messages still join the transcript, and staff answer them with `appendMessage`.",
        take_over_session,
        STAFF,
    )
    hand_back_session: SessionPayload = field(
        "Lets the session's agents answer again, from the next message on.", hand_back_session, STAFF
    )
    assign_session: SessionPayload = field(
        "Says who looks after a session. CONFLICT if a colleague does, unless `replacing` names them.",
        assign_session,
        STAFF,
    )
    erase_owner: ErasePayload = field(
        "Deletes all that is an end user's, in several transactions. If it fails, send it again.", erase_owner, ADMIN
    )
