"""Finds what was saved on an agent and will not work as it reads."""

import asyncio
import difflib
from collections.abc import Iterator

from pydantic.alias_generators import to_snake

from gql_server.base.config import Config, PythonProvider
from gql_server.base.errors import RunFailure
from gql_server.base.values import Json
from gql_server.catalog.agents.checks import OUTSIDE_KINDS, provider_kinds
from gql_server.catalog.agents.placeholders import placeholder_warnings
from gql_server.catalog.agents.rows import Agent
from gql_server.catalog.agents.tool_listings import (
    SEARCH_KNOWLEDGE,
    ToolListing,
    has_server_tool,
    servers_of,
    unmatched_names,
)
from gql_server.conversations.sessions.visibility import EVERY_TOOL
from gql_server.engine.providers.hosted.limits import dropped_settings
from gql_server.engine.providers.model_settings import SETTING_NAMES, model_settings, setting_named
from gql_server.engine.providers.openai.listed_models import unlisted_models
from gql_server.engine.providers.python.provider import is_function
from gql_server.engine.tools.names import possible_names


async def warnings_for(config: Config, agent: Agent, listings: list[ToolListing]) -> list[str]:
    """Lists what will not work as the agent reads. `listings` are those of its tool servers that were tried."""
    unlisted = await unlisted_models(config, [agent.model, *agent.fallback_models])
    # In a thread, because a model's profile or a Python agent may have to be imported.
    return await asyncio.to_thread(lambda: list(dict.fromkeys(_warnings(config, agent, listings, unlisted))))


def _warnings(config: Config, agent: Agent, listings: list[ToolListing], unlisted: dict[str, str]) -> Iterator[str]:
    """Gives the warnings. Each begins with the name of the field that causes it, and a colon."""
    kinds = provider_kinds(config)
    for field, model in [("model", agent.model), *(("fallbackModels", model) for model in agent.fallback_models)]:
        provider, _, name = model.partition(":")
        if (kind := kinds.get(provider)) is None:
            yield f"{field}: The configuration has no provider '{provider}'."
        elif kind == "openai" and not name.strip():
            yield f"{field}: '{model}' names no model, and most servers need one. Write {provider}:MODEL."
        elif model in unlisted:
            yield f"{field}: {unlisted[model]}"
        if kind in ("openai", "hosted", "echo", "acp"):  # the others are given the whole configuration
            yield from _about_configuration(agent, model, kind)
    yield from _about_tools(config, agent, kinds.get(agent.provider))
    yield from (f"tools: {problem}" for listing in listings for problem in listing.problems)
    for listing in listings:
        for server, _, tool in (entry.partition("/") for entry in agent.tools):
            if tool and server == listing.server and listing.tools and tool not in listing.tools:
                yield f"tools: Tool server '{server}' has no tool '{tool}'. Correct the name, or remove it."
    reached = [_chosen_names(agent, listing) for listing in listings if listing.names or not listing.problems]
    yield from _about_approvals(config, agent, reached, kinds.get(agent.provider))
    if len(reached) == len(servers_of(config, agent)) and kinds.get(agent.provider) not in OUTSIDE_KINDS:
        yield from _about_visible_tools(agent, reached)
    yield from _about_guards(config, agent, kinds.get(agent.provider), reached)
    yield from placeholder_warnings(agent.instructions or "", config.auth.jwt.tool_claims if config.auth.jwt else [])


def _chosen_names(agent: Agent, listing: ToolListing) -> list[str]:
    if (server := listing.server) in agent.tools:
        return listing.names
    chosen = [tool for tool in listing.tools if has_server_tool(agent, server, tool)]
    return [server, *(name for tool in chosen for name in possible_names(server, tool))]


def _about_configuration(agent: Agent, model: str, kind: str) -> Iterator[str]:
    configuration = agent.configuration or {}
    settings: dict[str, Json] = {}
    for key, value in configuration.items():
        if setting_named(key) is None:
            near = difflib.get_close_matches(to_snake(key), SETTING_NAMES, n=1, cutoff=0.75)
            advice = f"Did you mean {near[0]}?" if near else "To send it to the server, put it in extra_body."
            yield f"configuration: '{key}' is stored, but reaches no model. {advice}"
            continue
        try:
            settings |= model_settings({key: value})
        except RunFailure as failure:
            yield f"configuration: {failure.message} Runs will fail."
    if kind == "hosted":
        provider, _, name = model.partition(":")
        dropped = dropped_settings(provider, name, settings)
    else:
        dropped = {"cache"} & settings.keys() if kind == "openai" else set(settings)
    for key in configuration:
        if setting_named(key) in dropped:
            yield f"configuration: '{key}' is not sent, because {model} does not take it."


def _about_tools(config: Config, agent: Agent, kind: str | None) -> Iterator[str]:
    section = config.providers.get(agent.provider)
    given = {
        "tools": agent.tools,
        "approvalTools": agent.approval_tools,
        "knowledgeBaseIds": agent.knowledge_base_ids,
        "subagentIds": agent.subagent_ids,
    }
    if not (fields := [field for field, values in given.items() if values]):
        return
    try:
        if kind in ("echo", "acp") or (
            isinstance(section, PythonProvider) and is_function(agent.provider, section, config.directory)
        ):
            for field in fields:
                yield f"{field}: This has no effect, because '{agent.provider}' is not offered the server's tools."
    except RunFailure as failure:
        yield f"model: {failure.message}"


def _about_approvals(config: Config, agent: Agent, listings: list[list[str]], kind: str | None) -> Iterator[str]:
    if "ask_user" in agent.staff_approval_tools and "ask_user" in config.built_in_tools:
        yield "staffApprovalTools: 'ask_user' has no effect, because a question always goes to the session's owner."
    servers = servers_of(config, agent)
    # The name may be that of a tool that is not known here: an outside agent's own, or one of a server not yet reached.
    if len(listings) < len(servers) or (kind in OUTSIDE_KINDS and not servers):
        return
    server_tools = {name for listing in listings for name in listing}
    effect = f", so every call to {', '.join(servers)} needs this approval" if servers else ""
    for field, names in (("approvalTools", agent.approval_tools), ("staffApprovalTools", agent.staff_approval_tools)):
        for name in unmatched_names(names, agent, server_tools):
            binds_subagents = agent.subagent_ids and field == "staffApprovalTools"
            advice = "Unless it is a subagent's tool, correct" if binds_subagents else "Correct"
            yield f"{field}: '{name}' matches none of the agent's tools{effect}. {advice} the name, or remove it."


def _about_guards(config: Config, agent: Agent, kind: str | None, listings: list[list[str]]) -> Iterator[str]:
    known = {SEARCH_KNOWLEDGE, *agent.tools}.union(*listings)
    knows_all_tools = len(listings) == len(servers_of(config, agent)) and not agent.subagent_ids
    for name in agent.guards:
        if name not in config.guard_names:
            yield f"guards: '{name}' is not in the server's configuration, so it blocks everything."
        elif name in config.guards and (tool := config.guards[name].tool) and tool not in known:
            if kind in OUTSIDE_KINDS:
                yield f"guards: '{name}' can't hold back a call that '{agent.provider}' makes itself. It fails the run."
            elif knows_all_tools:
                advice = "Unless it is a client's or a teammate's tool, correct the name."
                yield f"guards: '{name}' is for the tool '{tool}', which the agent does not have. {advice}"


def _about_visible_tools(agent: Agent, listings: list[list[str]]) -> Iterator[str]:
    if agent.subagent_ids:  # any name may be a subagent's handle
        return
    known = {EVERY_TOOL, SEARCH_KNOWLEDGE, *agent.tools, *agent.setup_scripts, *agent.cleanup_scripts}
    known.update(*listings)
    for name in agent.visible_tools:
        if name not in known:
            yield f"visibleTools: '{name}' matches none of the agent's tools or scripts. Correct or remove it."
