"""Makes, edits and deletes agents."""

from typing import Annotated, Any

import strawberry
from strawberry.scalars import JSON

from gql_server.base.values import parse_id
from gql_server.catalog.agents import rows, store
from gql_server.conversations.deletion import agents as deletion
from gql_server.server.api.context import Info
from gql_server.server.api.permissions import ADMIN
from gql_server.server.api.types.agents import Agent
from gql_server.server.api.types.common import DeletePayload, deleted, itself
from gql_server.server.api.types.enums import AgentVisibility
from gql_server.server.api.types.fields import Id, about, change, changes_in, distinct_ids, field


@strawberry.input
class _AgentSettings:
    description: str | None = change("What it is for. Agents that may call it, or hand work to it, are told.")
    avatar: str | None = change("A URL or an emoji for your app to show.")
    visibility: AgentVisibility | None = change("Who can reach it. The default is PUBLIC.")
    instructions: str | None = change("Its system prompt.")
    fallback_models: list[str] | None = change("Models to try in order when `model` is unavailable or rate-limited.")
    output_schema: JSON | None = change("A JSON Schema that each reply must satisfy.")
    summarize_history: bool | None = change(
        "False leaves out turns that no longer fit the window. The default is true."
    )
    tools: list[str] | None = change("Built-in tools and configured tool servers, by name; see `capabilities`.")
    approval_tools: list[str] | None = change("Tools, or whole tool servers, whose calls wait for approval.")
    staff_approval_tools: list[str] | None = change("Tools, or whole tool servers, whose calls an admin must approve.")
    guards: list[str] | None = change("`cards`, `secrets` and configured guards, by name; see `capabilities`.")
    visible_tools: list[str] | None = change(
        "Tools, tool servers, subagents' handles and scripts whose workings a user is shown. `*` shows all."
    )
    show_reasoning: bool | None = change("Whether a user is shown the model's reasoning. The default is false.")
    subagent_ids: list[strawberry.ID] | None = change("Agents that it may call as subagents.")
    knowledge_base_ids: list[strawberry.ID] | None = change("Knowledge bases that it can search.")
    setup_scripts: list[str] | None = change("Configured scripts to run before each of its runs.")
    cleanup_scripts: list[str] | None = change("Configured scripts to run after each of its runs.")
    configuration: JSON | None = change("An object of model settings, such as `temperature`.")


@strawberry.input(description="A new agent.")
class CreateAgentInput(_AgentSettings):
    handle: str = field("1 to 64 letters, digits, `-` or `_`, beginning with a letter or a digit.")
    name: str = field("Its name for display.")
    model: str = field("`provider` or `provider:model`; see `capabilities`.")


@strawberry.input(description="A field left out stays as it is; null clears it, where it can be cleared.")
class UpdateAgentInput(_AgentSettings):
    id: strawberry.ID = field("The agent.")
    expected_version: int | None = field("If given and stale, the edit fails with CONFLICT.")
    handle: str | None = change("A new handle. The old one becomes free.")
    name: str | None = change("Its name for display.")
    model: str | None = change("`provider` or `provider:model`; see `capabilities`.")


@strawberry.type(description="An agent after a change.")
class AgentPayload:
    agent: Agent = field("The agent.", itself)


def settings_in(settings: _AgentSettings) -> dict[str, Any]:
    values = changes_in(
        settings, required=("handle", "name", "model", "summarize_history", "show_reasoning", "visibility")
    )
    if "visibility" in values:
        values["visibility"] = values["visibility"].value
    for name, public_name in (("subagent_ids", "subagentIds"), ("knowledge_base_ids", "knowledgeBaseIds")):
        if name in values:
            values[name] = distinct_ids(values[name], public_name)
    for name in values.keys() & {
        "fallback_models",
        "tools",
        "approval_tools",
        "staff_approval_tools",
        "guards",
        "visible_tools",
        "setup_scripts",
        "cleanup_scripts",
    }:
        values[name] = list(dict.fromkeys(values[name] or ()))
    return values


async def create_agent(info: Info, input: Annotated[CreateAgentInput, about("The agent.")]) -> rows.Agent:
    context = info.context
    values = settings_in(input) | {"handle": input.handle, "name": input.name, "model": input.model}
    return await store.create_agent(context.db, context.backend.config, context.scope, values)


async def update_agent(info: Info, input: Annotated[UpdateAgentInput, about("The edit.")]) -> rows.Agent:
    context = info.context
    return await store.update_agent(
        context.db,
        context.backend.config,
        context.scope,
        parse_id(input.id),
        settings_in(input),
        input.expected_version,
    )


async def restore_agent(
    info: Info,
    id: Id,
    version: Annotated[int, about("The version to go back to.")],
    expected_version: Annotated[int | None, about("If given and stale, the restore fails with CONFLICT.")] = None,
) -> rows.Agent:
    context = info.context
    return await store.restore_agent(
        context.db, context.backend.config, context.scope, parse_id(id), version, expected_version
    )


async def delete_agent(info: Info, id: Id) -> DeletePayload:
    await deletion.delete_agent(info.context.backend, info.context.scope, agent_id := parse_id(id))
    return deleted(agent_id)


@strawberry.type
class AgentMutations:
    create_agent: AgentPayload = field("Makes an agent.", create_agent, ADMIN)
    update_agent: AgentPayload = field(
        "Edits an agent. Runs that have started keep their version.", update_agent, ADMIN
    )
    restore_agent: AgentPayload = field(
        "Saves an old version as the newest. The handle stays, and subagents and knowledge bases that have been "
        "deleted since are left out.",
        restore_agent,
        ADMIN,
    )
    delete_agent: DeletePayload = field(
        "Ends the agent's runs, frees its handle, and takes it out of teams and subagents. What it wrote stays.",
        delete_agent,
        ADMIN,
    )
