"""The configuration file, and the settings that come from flags."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    HttpUrl,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

Command = Annotated[list[str], Field(min_length=1)]
MIB = 1024 * 1024

BUILT_IN_TOOLS = ("read_file", "write_file", "list_files", "ask_user")
# Hosted providers need no configuration, only their usual key variable.
HOSTED_PROVIDERS = {
    "openai": "OPENAI_API_KEY",
    "anthropic": "ANTHROPIC_API_KEY",
    "google": "GOOGLE_API_KEY",
    "groq": "GROQ_API_KEY",
    "mistral": "MISTRAL_API_KEY",
    "deepseek": "DEEPSEEK_API_KEY",
    "openrouter": "OPENROUTER_API_KEY",
}


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class ProviderSection(Section):
    concurrency: PositiveInt | None = None
    context_tokens: PositiveInt | None = None


class HostedProvider(ProviderSection):
    kind: Literal["hosted"]


class OpenAIProvider(ProviderSection):
    kind: Literal["openai"]
    base_url: str
    api_key_env: str | None = None


class AguiProvider(ProviderSection):
    kind: Literal["agui"]
    url: str
    api_key_env: str | None = None


class AcpProvider(ProviderSection):
    kind: Literal["acp"]
    command: Command
    pass_env: list[str] = []


class PythonProvider(ProviderSection):
    kind: Literal["python"]
    target: str


ProviderConfig = Annotated[
    HostedProvider | OpenAIProvider | AguiProvider | AcpProvider | PythonProvider, Field(discriminator="kind")
]


class ToolServer(Section):
    command: Command | None = None
    pass_env: list[str] = []
    url: str | None = None
    api_key_env: str | None = None


class Script(Section):
    command: Command
    pass_env: list[str] = []
    timeout_seconds: PositiveFloat = 600


class Files(Section):
    roots: list[Path] = []


class Jwt(Section):
    issuer: str
    audience: str
    jwks_url: HttpUrl | None = None
    secret_env: str | None = None
    audience_claim: str = "aud"
    tenant_claim: str | None = None
    subject_claim: str = "sub"
    role_claim: str | None = None
    admin_role: str = "admin"

    @model_validator(mode="after")
    def _has_one_source_of_keys(self) -> "Jwt":
        if (self.jwks_url is None) == (self.secret_env is None):
            raise ValueError("give exactly one of jwks_url and secret_env")
        return self


def _as_browsers_send_it(origin: str) -> str:
    if origin == "*":
        return origin
    parts = re.fullmatch(r"([a-z][a-z0-9+.-]*)://([^/*?#@\s]+)/?", origin.lower())
    if not parts:
        raise ValueError('an origin is a scheme and a host, as in "https://app.example.com", or "*"')
    scheme, host = parts.groups()
    return f"{scheme}://{host.removesuffix({'http': ':80', 'https': ':443'}.get(scheme, ''))}"


class Auth(Section):
    jwt: Jwt | None = None
    allowed_origins: list[Annotated[str, AfterValidator(_as_browsers_send_it)]] = []


class Limits(Section):
    request_bytes: PositiveInt = 8 * MIB
    message_bytes: PositiveInt = MIB
    metadata_bytes: PositiveInt = 64 * 1024
    json_depth: PositiveInt = 64
    query_depth: PositiveInt = 20
    query_aliases: PositiveInt = 100
    query_tokens: PositiveInt = 10_000
    query_characters: PositiveInt = MIB
    query_cost: PositiveInt = 200_000
    list_items: PositiveInt = 10_000
    response_characters: PositiveInt = 256 * MIB
    subscriptions_per_socket: PositiveInt = 100
    sockets_per_user: PositiveInt = 1_000
    sockets_per_admin: PositiveInt = 50_000
    user_enqueues_per_minute: PositiveInt = 1_200
    admin_enqueues_per_minute: PositiveInt = 120_000
    queued_runs_per_session: PositiveInt = 100
    statement_seconds: PositiveFloat = 30
    document_bytes: PositiveInt = 4 * MIB
    import_bytes: PositiveInt = 4096 * MIB
    import_line_bytes: PositiveInt = 64 * MIB


class Runs(Section):
    concurrency: PositiveInt = 500
    attempts: PositiveInt = 5
    lease_seconds: PositiveFloat = 10
    backoff_seconds: PositiveFloat = 1
    stall_seconds: PositiveFloat = 120
    timeout_seconds: PositiveFloat = 3_600
    drain_seconds: PositiveFloat = 20
    steps: PositiveInt = 50
    tool_seconds: PositiveFloat = 120
    tool_result_bytes: PositiveInt = 100_000
    reply_bytes: PositiveInt = 16 * MIB
    subagent_depth: PositiveInt = 4
    interrupt_seconds: PositiveFloat = 7 * 86_400
    context_tokens: PositiveInt = 128_000


class Retention(Section):
    delta_seconds: PositiveFloat = 60
    event_days: PositiveFloat = 7
    message_days: PositiveFloat | None = None
    interval_seconds: PositiveFloat = 10


class Pool(Section):
    size: PositiveInt = 10
    wait_seconds: PositiveFloat = 3
    listener_ping_seconds: PositiveFloat = 3


class Config(Section):
    providers: dict[str, ProviderConfig] = {}
    tool_servers: dict[str, ToolServer] = {}
    scripts: dict[str, Script] = {}
    files: Files = Files()
    auth: Auth = Auth()
    limits: Limits = Limits()
    runs: Runs = Runs()
    retention: Retention = Retention()
    database: Pool = Pool()


@dataclass(frozen=True, kw_only=True)
class Settings:
    database_url: str
    # A direct connection for LISTEN, where `database_url` is a transaction-mode pooler.
    listen_url: str | None = None
    config: Config = field(default_factory=Config)
    # The model of each tenant's first agent.
    model: str = "echo"
    worker: bool = True
    require_auth: bool = False
