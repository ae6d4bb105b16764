"""What the server's configuration offers to agents."""

from collections.abc import Iterable

import strawberry

from gql_server.catalog.agents.checks import providers_of, tool_names
from gql_server.catalog.credentials.rows import CredentialKind, Slot, destination_of
from gql_server.server.api.context import Info
from gql_server.server.api.permissions import ADMIN
from gql_server.server.api.types.fields import field


@strawberry.type(description="A source of models or outside agents.")
class Provider:
    name: str = field("What an agent's `model` begins with.")
    kind: str = field("`echo`, `hosted`, `openai`, `agui`, `acp` or `python`.")


@strawberry.type(description="The names that agents and sessions may use. Commands, URLs and secrets are never shown.")
class Capabilities:
    providers: list[Provider] = field("Built-in and configured providers.")
    tools: list[str] = field("Built-in tools and configured tool servers.")
    guards: list[str] = field("Built-in and configured guards.")
    scripts: list[str] = field("Configured set-up and clean-up scripts.")
    file_roots: list[str] = field("The directories under which `accessiblePaths` must lie.")
    has_judge: bool = field("Whether `experiments.judge_model` is set, which a `judge` check and labels need.")
    account_tools: list[str] = field("Those of `tools` that take each user's own token.")
    key_providers: list[str] = field("Those of `providers` that can be given a key of the tenant's own.")


def capabilities(info: Info) -> Capabilities:
    config, tenant = info.context.backend.config, info.context.scope.tenant
    providers, tools = providers_of(config, tenant), tool_names(config, tenant)

    def taking_credentials(kind: CredentialKind, names: Iterable[str]) -> list[str]:
        return [name for name in names if destination_of(config, Slot(tenant, "", kind, name))]

    return Capabilities(
        providers=[Provider(name=name, kind=kind) for name, kind in providers.items()],
        tools=tools,
        guards=config.guard_names,
        scripts=list(config.scripts),
        file_roots=[str(root) for root in config.files.roots],
        has_judge=bool(config.experiments.judge_model),
        account_tools=taking_credentials("TOOL_SERVER", tools),
        key_providers=taking_credentials("PROVIDER", providers),
    )


@strawberry.type
class CapabilityQueries:
    capabilities: Capabilities = field("What this server offers to agents.", capabilities, ADMIN)
