"""What is refused when an agent or a team is saved. An agent may name only what the configuration offers."""

from collections.abc import Collection, Iterable

import orjson

from gql_server.base.config import HOSTED_PROVIDERS, Config
from gql_server.base.errors import BadInput, LimitExceeded
from gql_server.catalog.agents.output_schemas import check_output_schema
from gql_server.catalog.agents.rows import Agent
from gql_server.catalog.agents.tool_listings import sources_of

_LONGEST_NAME = 200
_MOST_FALLBACKS = 10
# The kinds of provider that are agents, with tools of their own.
OUTSIDE_KINDS = ("python", "agui", "acp")


def provider_kinds(config: Config) -> dict[str, str]:
    configured = {name: provider.kind for name, provider in config.providers.items()}
    return {"echo": "echo", **dict.fromkeys(HOSTED_PROVIDERS, "hosted"), **configured}


def providers_of(config: Config, tenant: str) -> dict[str, str]:
    """The kind of each provider that the tenant may see and use."""
    return {name: kind for name, kind in provider_kinds(config).items() if config.allows_provider(tenant, name)}


def tool_names(config: Config, tenant: str) -> list[str]:
    servers = [name for name in config.tool_servers if config.allows_tool(tenant, name)]
    return [*config.built_in_tools, *config.tools, *servers]


def check_model(config: Config, model: str, field: str = "model", tenant: str | None = None) -> None:
    provider, _, name = model.partition(":")
    kinds = provider_kinds(config) if tenant is None else providers_of(config, tenant)
    _check_known([provider], kinds, "provider", field)
    _check_length(model, field)
    if kinds[provider] == "hosted" and not name.strip():
        raise BadInput(f"Name one of the provider's models, as in {provider}:MODEL.", field=field)


def check_name(name: str) -> None:
    if not name.strip():
        raise BadInput("name can't be blank.", field="name")
    _check_length(name, "name")


def check_description(config: Config, description: str | None) -> None:
    _check_size(config, (description or "").encode(), "metadata_bytes", "description")


def check_agent(config: Config, agent: Agent, changed: Collection[str]) -> None:
    """Checks an agent. Only what changed must fit the configuration, so one whose tool is gone can be edited."""
    check_name(agent.name)
    check_description(config, agent.description)
    _check_size(config, (agent.avatar or "").encode(), "metadata_bytes", "avatar")
    _check_size(config, (agent.instructions or "").encode(), "message_bytes", "instructions")
    _check_size(config, orjson.dumps(agent.configuration), "metadata_bytes", "configuration")
    if not isinstance(agent.configuration, dict | None):
        raise BadInput('configuration must be an object, such as {"temperature": 0.2}.', field="configuration")
    if "model" in changed:
        check_model(config, agent.model, tenant=agent.tenant_id)
    if "fallback_models" in changed:
        if len(agent.fallback_models) > _MOST_FALLBACKS:
            raise LimitExceeded(f"An agent has at most {_MOST_FALLBACKS} fallback models.", field="fallbackModels")
        for model in agent.fallback_models:
            check_model(config, model, "fallbackModels", agent.tenant_id)
    if "output_schema" in changed and agent.output_schema is not None:
        _check_size(config, orjson.dumps(agent.output_schema), "metadata_bytes", "outputSchema")
        check_output_schema(agent.output_schema)
    if "tools" in changed:
        _check_known(sources_of(agent), tool_names(config, agent.tenant_id), "tool or tool server", "tools")
        for entry in agent.tools:
            _check_length(entry, "tools")
            server, slash, tool = entry.partition("/")
            if slash and not (tool and server in config.tool_servers):
                raise BadInput(f"{entry!r} is no tool of a tool server. Write SERVER/TOOL.", field="tools")
    if "guards" in changed:
        _check_known(agent.guards, config.guard_names, "guard", "guards")
    if "setup_scripts" in changed:
        _check_known(agent.setup_scripts, config.scripts, "script", "setupScripts")
    if "cleanup_scripts" in changed:
        _check_known(agent.cleanup_scripts, config.scripts, "script", "cleanupScripts")
    # The tools of a tool server or of an outside agent are known only once it runs, so any name might be one of them.
    if all(tool in config.built_in_tools or tool in config.tools for tool in agent.tools):
        kind = provider_kinds(config).get(agent.provider)
        if "approval_tools" in changed and kind != "python":
            _check_known(agent.approval_tools, agent.tools, "tool of this agent", "approvalTools")
        if "staff_approval_tools" in changed and kind not in OUTSIDE_KINDS:
            _check_known(agent.staff_approval_tools, agent.tools, "tool of this agent", "staffApprovalTools")


def _check_known(names: Iterable[str], known: Collection[str], kind: str, field: str) -> None:
    for name in names:
        if name not in known:
            choices = f"Choose from: {', '.join(known)}." if known else "There are none to choose from."
            raise BadInput(f"{name[:_LONGEST_NAME]!r} is no {kind}. {choices}", field=field)


def _check_length(text: str, field: str) -> None:
    if len(text) > _LONGEST_NAME:
        raise LimitExceeded(f"{field} is longer than {_LONGEST_NAME} characters. Shorten it.", field=field)


def _check_size(config: Config, value: bytes, limit: str, field: str) -> None:
    if len(value) > (most := getattr(config.limits, limit)):
        raise LimitExceeded(f"{field} is larger than {most} bytes (limits.{limit}). Shorten it.", field=field)
