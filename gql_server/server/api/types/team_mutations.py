"""Makes, edits and deletes teams."""

from typing import Annotated

import strawberry

from gql_server.base.values import parse_id
from gql_server.catalog.agents import rows, teams
from gql_server.catalog.agents.rows import DEFAULT_MAX_HANDOFFS
from gql_server.server.api.context import Info
from gql_server.server.api.permissions import ADMIN
from gql_server.server.api.types.agents import Team
from gql_server.server.api.types.common import DeletePayload, deleted, itself
from gql_server.server.api.types.fields import Id, about, change, changes_in, distinct_ids, field


@strawberry.input(description="A new team.")
class CreateTeamInput:
    handle: str = field("1 to 64 letters, digits, `-` or `_`, beginning with a letter or a digit.")
    name: str = field("Its name for display.")
    leader_id: strawberry.ID = field("The agent who answers a message to the team. It is always a member.")
    member_ids: list[strawberry.ID] | None = field("Its agents.")
    description: str | None = field("What it is for.")
    max_handoffs: int | None = field(
        f"The most hand-offs that one message may lead to; {DEFAULT_MAX_HANDOFFS} by default."
    )


@strawberry.input(description="A field left out stays as it is; null clears it, where it can be cleared.")
class UpdateTeamInput:
    id: strawberry.ID = field("The team.")
    expected_version: int | None = field("If given and stale, the edit fails with CONFLICT.")
    handle: str | None = change("A new handle. The old one becomes free.")
    name: str | None = change("Its name for display.")
    leader_id: strawberry.ID | None = change("The agent who answers a message to the team. It is always a member.")
    member_ids: list[strawberry.ID] | None = change("Replaces its agents.")
    description: str | None = change("What it is for.")
    max_handoffs: int | None = change("The most hand-offs that one message may lead to. Null restores the default.")


@strawberry.type(description="A team after a change.")
class TeamPayload:
    team: Team = field("The team.", itself)


async def create_team(info: Info, input: Annotated[CreateTeamInput, about("The team.")]) -> rows.Team:
    context = info.context
    values = {
        "handle": input.handle,
        "name": input.name,
        "leader_id": parse_id(input.leader_id, "leaderId"),
        "member_ids": distinct_ids(input.member_ids, "memberIds"),
        "description": input.description,
        "max_handoffs": DEFAULT_MAX_HANDOFFS if input.max_handoffs is None else input.max_handoffs,
    }
    return await teams.create_team(context.db, context.backend.config, context.scope, values)


async def update_team(info: Info, input: Annotated[UpdateTeamInput, about("The edit.")]) -> rows.Team:
    context = info.context
    changes = changes_in(input, required=("handle", "name", "leader_id"))
    if changes.get("max_handoffs", 0) is None:
        changes["max_handoffs"] = DEFAULT_MAX_HANDOFFS
    if "leader_id" in changes:
        changes["leader_id"] = parse_id(changes["leader_id"], "leaderId")
    if "member_ids" in changes:
        changes["member_ids"] = distinct_ids(changes["member_ids"], "memberIds")
    return await teams.update_team(
        context.db, context.backend.config, context.scope, parse_id(input.id), changes, input.expected_version
    )


async def delete_team(info: Info, id: Id) -> DeletePayload:
    await teams.delete_team(info.context.db, info.context.scope, team_id := parse_id(id))
    return deleted(team_id)


@strawberry.type
class TeamMutations:
    create_team: TeamPayload = field("Makes a team.", create_team, ADMIN)
    update_team: TeamPayload = field("Edits a team.", update_team, ADMIN)
    delete_team: DeletePayload = field("Deletes a team and frees its handle. Its agents stay.", delete_team, ADMIN)
