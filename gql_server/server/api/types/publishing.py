"""Saves, discards and publishes drafts of agents."""

from typing import Annotated

import strawberry

from gql_server.base.values import parse_id
from gql_server.catalog.agents import drafts, publishing, rows
from gql_server.server.api.context import Info
from gql_server.server.api.permissions import ADMIN
from gql_server.server.api.types.agent_mutations import AgentPayload, UpdateAgentInput, settings_in
from gql_server.server.api.types.fields import Id, about, field


@strawberry.input(description="What to publish, and to how many.")
class PublishAgentInput:
    id: strawberry.ID = field("The agent.")
    percent: int = field("The share of owners who get it, from 1 to 100. Under 100, that is a rollout.", default=100)
    version: int | None = field(
        "The `version` of the draft or of the running rollout, whichever you mean. If it is stale, the request fails "
        "with CONFLICT. It is required where the agent has both."
    )


async def save_agent_draft(info: Info, input: Annotated[UpdateAgentInput, about("The edit.")]) -> rows.Agent:
    context, changes = info.context, settings_in(input)
    return await drafts.save_draft(
        context.db, context.backend.config, context.scope, parse_id(input.id), changes, input.expected_version
    )


async def discard_agent_draft(info: Info, id: Id) -> rows.Agent:
    return await drafts.discard_draft(info.context.db, info.context.scope, parse_id(id))


async def publish_agent(info: Info, input: Annotated[PublishAgentInput, about("What to publish.")]) -> rows.Agent:
    context = info.context
    return await publishing.publish_agent(
        context.db, context.backend.config, context.scope, parse_id(input.id), input.percent, input.version
    )


async def roll_back_agent(info: Info, id: Id) -> rows.Agent:
    return await publishing.roll_back_agent(info.context.db, info.context.scope, parse_id(id))


@strawberry.type
class PublishingMutations:
    save_agent_draft: AgentPayload = field(
        "Edits the agent's draft, which begins as a copy of the live version. No customer meets it. "
        "`expectedVersion` may be the agent's or the draft's.",
        save_agent_draft,
        ADMIN,
    )
    discard_agent_draft: AgentPayload = field("Drops the agent's draft, if it has one.", discard_agent_draft, ADMIN)
    publish_agent: AgentPayload = field(
        "Makes the draft a version, for all owners or a share of them, or widens the running rollout. Fails with "
        "CONFLICT if the agent was edited after the draft was begun.",
        publish_agent,
        ADMIN,
    )
    roll_back_agent: AgentPayload = field(
        "Stops the agent's running rollout, so that every owner gets the live version.", roll_back_agent, ADMIN
    )
