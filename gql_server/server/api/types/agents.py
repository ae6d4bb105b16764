"""Agents and teams, as they are read."""

from collections.abc import Awaitable, Callable, Mapping
from datetime import datetime
from typing import Annotated, TypeVar

import strawberry
from strawberry.scalars import JSON

from gql_server.base.errors import BadInput
from gql_server.base.scope import Scope
from gql_server.base.values import Json, parse_id
from gql_server.catalog.agents import rows
from gql_server.catalog.agents.drafts import drafts_by_agent
from gql_server.catalog.agents.handles import holder_of
from gql_server.catalog.agents.listing import (
    agents_by_id,
    authors_by_id,
    latest_versions,
    list_agents,
    list_teams,
    teams_by_id,
    versions_by_number,
)
from gql_server.catalog.agents.rollouts import rollouts_by_agent
from gql_server.catalog.agents.tool_listings import listings_by_server, servers_of
from gql_server.catalog.knowledge.listing import knowledge_bases_by_id
from gql_server.conversations.runs.rows import Run
from gql_server.conversations.sessions.rows import Message
from gql_server.engine.agent_warnings import warnings_for
from gql_server.server.api.context import Info
from gql_server.server.api.permissions import ANY_CALLER
from gql_server.server.api.types.common import Node
from gql_server.server.api.types.connections import Connection, First, paged
from gql_server.server.api.types.enums import AgentVisibility, RolloutStatus
from gql_server.server.api.types.fields import about, field, related
from gql_server.server.api.types.knowledge import KnowledgeBase
from gql_server.server.api.types.labels import Labelling, labelling
from gql_server.storage.db.database import Reader
from gql_server.storage.db.paging import Listing, page_size

Holder = TypeVar("Holder", rows.Agent, rows.Team)
OptionalId = Annotated[strawberry.ID | None, about("Its id.")]
OptionalHandle = Annotated[str | None, about("Its handle, in any letter case.")]


def author(root: Message | Run, info: Info) -> Awaitable[rows.Agent | None] | None:
    return info.context.loaders.find(authors_by_id, root.agent_id) if root.agent_id else None


def instructions(root: rows.Agent, info: Info) -> str | None:
    return root.instructions if info.context.scope.is_admin else None


def configuration(root: rows.Agent, info: Info) -> Json:
    return root.configuration if info.context.scope.is_admin else None


def fallback_models(root: rows.Agent, info: Info) -> list[str]:
    return root.fallback_models if info.context.scope.is_admin else []


async def warnings(root: rows.Agent, info: Info) -> list[str]:
    if not info.context.scope.is_admin:
        return []
    config = info.context.backend.config
    return await warnings_for(
        config, root, await info.context.loaders.each(listings_by_server, servers_of(config, root))
    )


def subagents(root: rows.Agent, info: Info) -> Awaitable[list[rows.Agent]]:
    return info.context.loaders.each(agents_by_id, root.subagent_ids)


def knowledge_bases(root: rows.Agent, info: Info) -> object:
    return info.context.loaders.each(knowledge_bases_by_id, root.knowledge_base_ids)


@strawberry.type(description="An agent as it was after one edit. For admins.")
class AgentVersion:
    version: int = field("Its number, from 1. Each saved state of a draft has a negative one, from -1.")
    name: str = field("The agent's name for display.")
    description: str | None = field("What the agent was for.")
    avatar: str | None = field("A URL or an emoji.")
    visibility: AgentVisibility = field("Who could reach it.")
    model: str = field("`provider` or `provider:model`.")
    instructions: str | None = field("The system prompt.")
    fallback_models: list[str] = field(
        "Tried in order when `model` is unavailable or rate-limited. Empty unless the caller is an admin.",
        fallback_models,
    )
    output_schema: JSON | None = field("A JSON Schema that each reply must satisfy. `Run.output` has the value.")
    summarize_history: bool = field("Whether turns that no longer fit the model's window are summarised, or left out.")
    tools: list[str] = field("Built-in tools and configured tool servers, by name.")
    approval_tools: list[str] = field("The tools that waited for a person's approval.")
    staff_approval_tools: list[str] = field("The tools that waited for an admin's approval.")
    guards: list[str] = field("The guards that checked what went in and out.")
    visible_tools: list[str] = field("The tools whose arguments and results a user was shown.")
    show_reasoning: bool = field("Whether a user was shown the model's reasoning.")
    subagents: list["Agent"] = field("The agents that it could call, without those that were deleted since.", subagents)
    knowledge_bases: list[KnowledgeBase] = field(
        "What it could search, without the bases that were deleted since.", knowledge_bases
    )
    setup_scripts: list[str] = field("The scripts that ran before each of its runs, in order.")
    cleanup_scripts: list[str] = field("The scripts that ran after each of its runs, in order.")
    configuration: JSON | None = field("Model settings such as `temperature`.")
    warnings: list[str] = field("What would not work as it reads on this server, as in `Agent.warnings`.", warnings)
    saved_by: str | None = field(
        "Who saved it, by their credential. Null if the server did, or if it is not known.", name="author"
    )
    updated_at: datetime = field("When this version was saved.", name="createdAt")


def guards(root: rows.Agent, info: Info) -> list[str]:
    return root.guards if info.context.scope.sees_workings else []


def versions(
    root: rows.Agent,
    info: Info,
    first: First = None,
    before: Annotated[int | None, about("Only versions with a lower number.")] = None,
) -> Awaitable[list[rows.Agent]] | list[rows.Agent]:
    count = page_size(first, "first")
    return info.context.loaders.get(latest_versions, root.id, count, before) if info.context.scope.is_admin else []


def agent_snapshot(root: Run, info: Info) -> Awaitable[rows.Agent | None] | None:
    if not (info.context.scope.is_admin and root.agent_id and root.agent_version):
        return None
    return info.context.loaders.find(versions_by_number, (root.agent_id, root.agent_version))


def draft(root: rows.Agent, info: Info) -> Awaitable[rows.Agent | None] | None:
    return info.context.loaders.find(drafts_by_agent, root.id) if info.context.scope.is_admin else None


def rollout(root: rows.Agent, info: Info) -> Awaitable[rows.Rollout | None] | None:
    return info.context.loaders.find(rollouts_by_agent, root.id) if info.context.scope.is_admin else None


@strawberry.type(description="A version of an agent that a share of owners gets first. For admins.")
class Rollout:
    version: int = field("The new version.")
    base_version: int = field("The version that the other owners get meanwhile.")
    percent: int = field("The share of owners who get the new version, or got it last.")
    status: RolloutStatus = field("How far it has come.")
    reason: str | None = field("Why it was rolled back.")
    started_at: datetime = field("When it began.")
    ended_at: datetime | None = field("When it was completed or rolled back.")


@strawberry.type(description="A model with instructions and tools, which answers messages.")
class Agent(Node):
    handle: str = field("Unique in its tenant, case-insensitive; what `@handle` addresses.")
    name: str = field("Its name for display.")
    description: str | None = field("What it is for. Agents that may call it, or hand work to it, are told.")
    avatar: str | None = field("A URL or an emoji for your app to show. The server never fetches it.")
    visibility: AgentVisibility = field("Who can reach it.")
    instructions: str | None = field(
        "Its system prompt. Null, without an error, unless the caller is an admin.", instructions
    )
    model: str = field("`provider` or `provider:model`; the server's configuration names the providers.")
    fallback_models: list[str] = field(
        "Tried in order when `model` is unavailable or rate-limited. Empty unless the caller is an admin.",
        fallback_models,
    )
    output_schema: JSON | None = field("A JSON Schema that each reply must satisfy. `Run.output` has the value.")
    summarize_history: bool = field("Whether turns that no longer fit the model's window are summarised, or left out.")
    tools: list[str] = field("Built-in tools and configured tool servers, by name.")
    approval_tools: list[str] = field("Those of its tools that wait for a person's approval.")
    staff_approval_tools: list[str] = field("Those of its tools that wait for an admin's approval.")
    guards: list[str] = field(
        "The guards that check what goes in and out, also for its subagents and hand-offs. Empty for a user.", guards
    )
    visible_tools: list[str] = field(
        "Tools whose arguments and results a user is shown: names, tool servers, or `*`. Empty by default."
    )
    show_reasoning: bool = field("Whether a user is shown the model's reasoning. False by default.")
    subagents: list["Agent"] = field("Agents that it may call as subagents.", subagents)
    knowledge_bases: list[KnowledgeBase] = field(
        "What it can search. Empty unless the caller is an admin.", knowledge_bases
    )
    setup_scripts: list[str] = field("Configured scripts that run before each of its runs, in order.")
    cleanup_scripts: list[str] = field("Configured scripts that run after each of its runs, in order.")
    configuration: JSON | None = field(
        "Model settings such as `temperature`. Null unless the caller is an admin.", configuration
    )
    warnings: list[str] = field(
        "What was saved and will not work as it reads, such as a setting that reaches no model. Each begins with "
        "the name of the input field that causes it, and a colon. Empty unless the caller is an admin.",
        warnings,
    )
    version: int = field("Grows with each edit; a run keeps the version that it started with.")
    versions: list[AgentVersion] = field("Its versions, newest first. Empty unless the caller is an admin.", versions)
    draft: AgentVersion | None = field("Its unpublished settings. Null unless the caller is an admin.", draft)
    rollout: Rollout | None = field("Its latest rollout. Null unless the caller is an admin.", rollout)
    labelling: Labelling | None = field(
        "How a judge labels its sessions. Null unless the caller is an admin.", labelling
    )
    deleted: bool = field("A deleted agent is found only through the messages and runs that it left.")
    created_at: datetime = field("When it was made.")
    updated_at: datetime = field("When it was last edited.")


def members(root: rows.Team, info: Info) -> Awaitable[list[rows.Agent]]:
    return info.context.loaders.each(agents_by_id, root.member_ids)


@strawberry.type(description="A named set of agents that hand work to each other.")
class Team(Node):
    handle: str = field("Unique among its tenant's agents and teams, case-insensitive. `@handle` addresses its leader.")
    name: str = field("Its name for display.")
    description: str | None = field("What it is for.")
    leader: Agent = related("The member who answers a message to the team.", authors_by_id, "leader_id", required=True)
    members: list[Agent] = field("Its agents, the leader included. A user sees the public ones.", members)
    max_handoffs: int = field("The most hand-offs that one message may lead to.")
    version: int = field("Grows with each edit.")
    created_at: datetime = field("When it was made.")
    updated_at: datetime = field("When it was last edited.")


async def _by_id_or_handle(
    info: Info,
    read: Callable[[Reader, Scope, list[str]], Awaitable[Mapping[str, Holder]]],
    id: str | None,
    handle: str | None,
) -> Holder | None:
    context = info.context
    if id is not None and handle is None:
        return await context.loaders.find(read, parse_id(id))
    if handle is not None and id is None:
        holder_id = await holder_of(context.db, context.scope.tenant, handle)
        return await context.loaders.find(read, holder_id) if holder_id else None
    raise BadInput("Give exactly one of id and handle.")


async def agent(info: Info, id: OptionalId = None, handle: OptionalHandle = None) -> rows.Agent | None:
    return await _by_id_or_handle(info, agents_by_id, id, handle)


async def team(info: Info, id: OptionalId = None, handle: OptionalHandle = None) -> rows.Team | None:
    return await _by_id_or_handle(info, teams_by_id, id, handle)


@paged
def agents(info: Info) -> Listing[rows.Agent]:
    return list_agents(info.context.scope)


@paged
def teams(info: Info) -> Listing[rows.Team]:
    return list_teams(info.context.scope)


@strawberry.type
class AgentQueries:
    agent: Agent | None = field("One agent. Give exactly one of `id` and `handle`.", agent, ANY_CALLER)
    agents: Connection[Agent] = field("The agents that the caller can see, oldest first.", agents, ANY_CALLER)
    team: Team | None = field("One team. Give exactly one of `id` and `handle`.", team, ANY_CALLER)
    teams: Connection[Team] = field("The teams whose leader the caller can see, oldest first.", teams, ANY_CALLER)
