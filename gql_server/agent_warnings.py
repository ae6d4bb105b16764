"""Finds what was saved on an agent and will not work as it reads."""

import asyncio
import difflib
from collections.abc import Iterator

from pydantic.alias_generators import to_snake

from gql_server.agents.checks import provider_kinds
from gql_server.agents.rows import Agent
from gql_server.config import Config, PythonProvider
from gql_server.errors import RunFailure
from gql_server.providers.hosted.limits import dropped_settings
from gql_server.providers.model_settings import SETTING_NAMES, model_settings, setting_named
from gql_server.providers.python.provider import is_function
from gql_server.values import Json


async def warnings_for(config: Config, agent: Agent) -> list[str]:
    # In a thread, because a model's profile or a Python agent may have to be imported.
    return await asyncio.to_thread(lambda: list(dict.fromkeys(_warnings(config, agent))))


def _warnings(config: Config, agent: Agent) -> Iterator[str]:
    """Each begins with the name of the field that causes it, and a colon."""
    kinds = provider_kinds(config)
    for field, model in [("model", agent.model), *(("fallbackModels", model) for model in agent.fallback_models)]:
        provider, _, name = model.partition(":")
        if (kind := kinds.get(provider)) is None:
            yield f"{field}: The configuration has no provider '{provider}'."
        elif kind == "openai" and not name.strip():
            yield f"{field}: '{model}' names no model, and most servers need one. Write {provider}:MODEL."
        if kind in ("openai", "hosted", "echo", "acp"):  # the others are given the whole configuration
            yield from _about_configuration(agent, model, kind)
    yield from _about_tools(config, agent, kinds.get(agent.provider))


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
