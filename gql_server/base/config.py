"""What the configuration file may hold, and the settings that come from flags."""

import difflib
import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    PrivateAttr,
    StrictBool,
    ValidationInfo,
    model_validator,
)
from pydantic_core import PydanticCustomError

from gql_server.base.scope import DEFAULT_TENANT, is_guest

MIB = 1024 * 1024
SECRET_KEY_VARIABLE = "GQL_SECRET_KEY"

_BUILT_IN_TOOLS = (
    *("read_file", "write_file", "list_files", "ask_user"),
    *("set_reminder", "remember", "forget", "search_sessions", "update_state", "ask_for_human"),
)
BUILT_IN_GUARDS = ("cards", "secrets")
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


def _matching(pattern: str, cause: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(cause)
        return text

    return AfterValidator(check)


def _check_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("must be a URL that starts with http:// or https://")
    return url


def _directory(context: Any) -> Path:
    return Path(context["directory"]) if context else Path.cwd()


def _from_the_file(path: Path, info: ValidationInfo) -> Path:
    return _directory(info.context) / os.path.expanduser(path)  # noqa: PTH111 (Path's raises for an unknown user)


PositiveInt = Annotated[int, Field(gt=0, strict=True)]
PositiveFloat = Annotated[float, Field(gt=0, strict=True, allow_inf_nan=False)]
# Postgres takes these as 32-bit milliseconds.
ShortSeconds = Annotated[PositiveFloat, Field(le=86_400)]
RelativePath = Annotated[Path, AfterValidator(_from_the_file)]
Command = Annotated[list[str], Field(min_length=1)]
Url = Annotated[str, AfterValidator(_check_url)]
Variable = Annotated[str, _matching(r"[A-Za-z_]\w*", "must be the name of an environment variable, not its value")]
Name = Annotated[str, _matching(r"[\w.-]+", "a name may hold only letters, digits, '_', '-' and '.'")]
Target = Annotated[str, _matching(r".+:[\w.]+", 'must be "module:attribute"')]
# What the strictest of the model APIs takes.
_TOOL_NAME = r"[A-Za-z_][A-Za-z0-9_-]{0,63}"
_TOOL_NAME_RULE = "a tool's name has up to 64 ASCII letters, digits, '_' and '-', and begins with a letter or '_'"


class Section(BaseModel):
    model_config = ConfigDict(frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, table: Any) -> Any:
        for key in table if isinstance(table, dict) else ():
            if key not in cls.model_fields:
                near = difflib.get_close_matches(key.lower(), cls.model_fields, n=1, cutoff=0.7)
                hint = f"the nearest is {near[0]}" if near else f"the keys here are {', '.join(cls.model_fields)}"
                raise PydanticCustomError("unknown_key", "unknown key ({hint})", {"key": key, "hint": hint})
        return table

    def _need_one_of(self, first: str, second: str) -> Self:
        if (getattr(self, first) is None) == (getattr(self, second) is None):
            raise ValueError(f"give exactly one of {first} and {second}")
        return self


class ForTenants(Section):
    """A section that `tenants` can keep from all other tenants."""

    tenants: Annotated[list[str], Field(min_length=1)] | None = None

    def allows(self, tenant: str) -> bool:
        return self.tenants is None or tenant in self.tenants


class ProviderSection(ForTenants):
    concurrency: PositiveInt | None = None
    context_tokens: PositiveInt | None = None


class HostedProvider(ProviderSection):
    kind: Literal["hosted"]


class OpenAIProvider(ProviderSection):
    kind: Literal["openai"]
    base_url: Url
    api_key_env: Variable | None = None
    inputs: list[Literal["image", "pdf"]] | None = None


class AguiProvider(ProviderSection):
    kind: Literal["agui"]
    url: Url
    api_key_env: Variable | None = None
    send_caller: StrictBool | None = None
    inputs: list[Literal["image", "pdf"]] = ["image", "pdf"]
    shared_state: list[str] = []


class AcpProvider(ProviderSection):
    kind: Literal["acp"]
    command: Command
    pass_env: list[Variable] = []


class PythonProvider(ProviderSection):
    kind: Literal["python"]
    target: Target
    deps: Target | None = None


ProviderConfig = Annotated[
    HostedProvider | OpenAIProvider | AguiProvider | AcpProvider | PythonProvider, Field(discriminator="kind")
]


class OAuth(Section):
    redirect_url: Url
    client_name: str = "gql-server"
    scopes: list[Annotated[str, _matching(r"[!#-\[\]-~]+", "a scope is one word, in ASCII")]] | None = None
    issuer: Url | None = None
    client_id: str | None = None
    client_secret_env: Variable | None = None

    @model_validator(mode="after")
    def _whole_client(self) -> Self:
        if (self.client_secret_env and not self.client_id) or (self.client_id and not self.issuer):
            raise ValueError("client_secret_env needs client_id, and client_id needs the issuer that gave it")
        return self


class CallRules(Section):
    """How the calls of one tool are made."""

    background: StrictBool = False
    timeout_seconds: Annotated[float, Field(gt=0, le=365 * 86_400)] | None = None
    idempotent: StrictBool = False

    @model_validator(mode="after")
    def _only_jobs_are_repeated(self) -> Self:
        if self.idempotent and not self.background:
            raise ValueError("idempotent has no effect without background = true")
        return self


class ToolServer(ForTenants):
    auth: Literal["user"] | None = None
    oauth: OAuth | None = None
    command: Command | None = None
    pass_env: list[Variable] = []
    url: Url | None = None
    api_key_env: Variable | None = None
    send_caller: StrictBool | None = None
    wait_seconds: PositiveFloat | None = None
    # By the server's own names for its tools.
    tools: dict[str, CallRules] = {}

    @model_validator(mode="after")
    def _one_way_to_reach_it(self) -> Self:
        return self._need_one_of("command", "url")

    @model_validator(mode="after")
    def _one_source_of_tokens(self) -> Self:
        if self.auth and (self.api_key_env or not self.url):
            raise ValueError('auth = "user" needs url, and takes the place of api_key_env')
        if self.oauth and not self.auth:
            raise ValueError('oauth has no effect without auth = "user"')
        return self


class FunctionTool(CallRules):
    target: Target
    read_only: StrictBool = False


class GivenFunction(FunctionTool):
    """A tool that was passed to `create_app`. Its `target` only names it in errors."""

    function: Callable[..., Any]


class GuardSection(Section):
    """A function, or a rule on one tool's arguments."""

    target: Target | None = None
    stages: Annotated[list[Literal["message", "arguments", "result", "reply"]], Field(min_length=1)] = [
        "message",
        "arguments",
        "result",
        "reply",
    ]
    timeout_seconds: ShortSeconds = 10
    tool: Annotated[str, Field(min_length=1)] | None = None
    when: dict[str, Any] | None = None
    then: Literal["staff", "owner", "deny"] | None = None

    @model_validator(mode="after")
    def _function_or_rule(self) -> Self:
        self._need_one_of("target", "tool")
        kind, others = ("target", {"when", "then"}) if self.target else ("tool", {"stages", "timeout_seconds"})
        if misplaced := sorted(others & self.model_fields_set):
            raise ValueError(f"{misplaced[0]} has no effect with {kind}")
        if self.tool and not self.then:
            raise ValueError('a rule needs then = "staff", "owner" or "deny"')
        return self


class Script(Section):
    command: Command
    pass_env: list[Variable] = []
    timeout_seconds: PositiveFloat = 600


WebhookEvent = Literal[
    "message.completed",
    "run.completed",
    "run.failed",
    "interrupt.created",
    "interrupt.resolved",
    "session.needs_staff",
    "session.taken_over",
    "budget.exceeded",
    "rollout.rolled_back",
]


class Webhook(Section):
    url: Url
    secret_env: Variable
    events: Annotated[list[WebhookEvent], Field(min_length=1)]
    tenants: Annotated[list[str], Field(min_length=1)] | None = None
    timeout_seconds: ShortSeconds = 15
    concurrency: PositiveInt = 16


Dollars = Annotated[float, Field(ge=0, le=1e9, strict=True, allow_inf_nan=False)]


class Price(Section):
    """US dollars for a million tokens."""

    input: Dollars
    output: Dollars
    cached_input: Dollars | None = None
    cache_write: Dollars | None = None
    cache_write_1h: Dollars | None = None


class Files(Section):
    roots: list[RelativePath] = []


class Tenants(Section):
    manifest: RelativePath | None = None


class Knowledge(Section):
    embedding_model: Annotated[str, _matching(r"[^:]+:.+", 'must be "PROVIDER:MODEL" or "onnx:MODEL"')] | None = None
    query_prefix: str = ""
    passage_prefix: str = ""
    query_seconds: PositiveFloat = 5
    embedding_threads: PositiveInt = 1

    @model_validator(mode="after")
    def _needs_a_model(self) -> Self:
        if self.model_fields_set and not self.embedding_model:
            raise ValueError("its other keys have no effect without embedding_model")
        return self


class Uploads(Section):
    bucket: (
        Annotated[str, _matching(r"s3://[^/\s]+(/\S*)?", 'must be "s3://BUCKET" or "s3://BUCKET/PREFIX"')] | None
    ) = None
    public_url: Url | None = None
    url_seconds: PositiveFloat = 3_600
    unused_seconds: Annotated[PositiveFloat, Field(le=365 * 86_400)] = 86_400
    extraction_seconds: ShortSeconds = 60
    extraction_memory_bytes: Annotated[PositiveInt, Field(ge=64 * MIB)] = 1024 * MIB
    extraction_concurrency: PositiveInt = 2
    image_pixels: PositiveInt = 1_568


class Jwt(Section):
    issuer: str
    audience: str
    jwks_url: Url | None = None
    secret_env: Variable | None = None
    audience_claim: str = "aud"
    tenant_claim: str | None = None
    subject_claim: str = "sub"
    role_claim: str | None = None
    admin_role: str = "admin"
    staff_role: str | None = None
    groups_claim: str | None = None
    tool_claims: list[str] = []
    allow_anonymous: bool = False

    @model_validator(mode="after")
    def _one_source_of_keys(self) -> Self:
        return self._need_one_of("jwks_url", "secret_env")


def _as_browsers_send_it(origin: str) -> str:
    if origin == "*":
        return origin
    parts = re.fullmatch(r"([a-z][a-z0-9+.-]*)://([^/*?#@\s]+)/?", origin.lower())
    if not parts:
        raise ValueError('an origin is a scheme and a host, as in "https://app.example.com", or "*"')
    scheme, host = parts.groups()
    return f"{scheme}://{host.removesuffix({'http': ':80', 'https': ':443'}.get(scheme, ''))}"


class GuestBudget(Section):
    """What all guests together may spend."""

    period: Literal["day", "month"] = "day"
    tokens: PositiveInt | None = None
    cost: Annotated[Dollars, Field(gt=0)] | None = None

    @model_validator(mode="after")
    def _caps_something(self) -> Self:
        if self.tokens is None and self.cost is None:
            raise ValueError("give tokens, cost or both")
        return self


def _named_origin(origin: str) -> str:
    if origin == "*":
        raise ValueError('guests come from named origins only, such as "https://shop.example.com"')
    return _as_browsers_send_it(origin)


class Guests(Section):
    agents: Annotated[list[Annotated[Name, AfterValidator(str.lower)]], Field(min_length=1)]
    origins: Annotated[list[Annotated[str, AfterValidator(_named_origin)]], Field(min_length=1)]
    budget: GuestBudget
    budget_share: Annotated[PositiveFloat, Field(le=1)] = 0.1
    tenant: Annotated[str, _matching(r"[^\x00-\x1f]{1,255}", "must be a tenant's name")] = DEFAULT_TENANT
    proxies: Annotated[int, Field(ge=0, strict=True)] = 0
    tokens_per_hour: PositiveInt = 1_000
    tokens_per_address_per_hour: PositiveInt = 20
    token_days: Annotated[PositiveFloat, Field(le=3_650)] = 30


def _manifest_path(path: Path, info: ValidationInfo) -> Path:
    """The name "widget" stands for the manifest that is built with the server's own widget."""
    if path == Path("widget"):
        return Path(__file__).parents[1] / "static/widget/operations.json"
    return _from_the_file(path, info)


class Auth(Section):
    jwt: Jwt | None = None
    guests: Guests | None = None
    allowed_origins: list[Annotated[str, AfterValidator(_as_browsers_send_it)]] = []
    # Manifests of the only operations that users may run.
    allowed_operations: list[Annotated[Path, AfterValidator(_manifest_path)]] | None = Field(default=None, min_length=1)

    @property
    def origins(self) -> list[str]:
        """Those of all web pages that may call the server."""
        return [*self.allowed_origins, *(self.guests.origins if self.guests else ())]

    def agents_open_to(self, owner: str) -> tuple[str, ...] | None:
        """The handles to which a guest is confined, in lower case. None for any other owner."""
        return tuple(self.guests.agents if self.guests else ()) if is_guest(owner) else None


class Federation(Section):
    prefix: Annotated[str, _matching(r"[A-Z][A-Za-z0-9]*", 'must be a name that begins with a capital, such as "Chat"')]


class Limits(Section):
    request_bytes: PositiveInt = 8 * MIB
    message_bytes: PositiveInt = MIB
    metadata_bytes: PositiveInt = 64 * 1024
    json_depth: PositiveInt = 64
    query_depth: PositiveInt = 20
    query_aliases: PositiveInt = 100
    query_tokens: PositiveInt = 10_000
    persisted_query_bytes: PositiveInt = 32 * MIB
    query_characters: PositiveInt = MIB
    query_cost: PositiveInt = 200_000
    search_characters: PositiveInt = 10_000
    list_items: PositiveInt = 10_000
    response_characters: PositiveInt = 256 * MIB
    subscriptions_per_socket: PositiveInt = 100
    subscription_bytes_per_user: PositiveInt = 64 * MIB
    sockets_per_user: PositiveInt = 1_000
    sockets_per_admin: PositiveInt = 50_000
    transfers_per_caller: PositiveInt = 8
    user_costly_seconds_per_minute: ShortSeconds = 1
    user_enqueues_per_minute: PositiveInt = 1_200
    admin_enqueues_per_minute: PositiveInt = 120_000
    sessions_per_guest: PositiveInt = 20
    queued_runs_per_session: PositiveInt = 100
    pending_calls_per_owner: PositiveInt = 20
    calls_per_budget: PositiveInt = 4
    reminders_per_owner: PositiveInt = 20
    statement_seconds: ShortSeconds = 30
    document_bytes: PositiveInt = 4 * MIB
    user_document_bytes: PositiveInt = 256 * 1024
    user_documents_per_minute: PositiveInt = 20
    file_bytes: Annotated[PositiveInt, Field(le=1024 * MIB)] = 25 * MIB
    files_per_message: PositiveInt = 20
    files_per_owner: PositiveInt = 10_000
    file_bytes_per_owner: PositiveInt = 1024 * MIB
    files_per_guest: PositiveInt = 20
    file_bytes_per_guest: PositiveInt = 25 * MIB
    uploads_per_caller: PositiveInt = 32
    import_bytes: PositiveInt = 4096 * MIB
    import_line_bytes: PositiveInt = 64 * MIB


class Runs(Section):
    concurrency: PositiveInt = 500
    attempts: PositiveInt = 5
    lease_seconds: ShortSeconds = 10
    backoff_seconds: PositiveFloat = 1
    stall_seconds: PositiveFloat = 120
    timeout_seconds: PositiveFloat = 3_600
    drain_seconds: PositiveFloat = 20
    steps: PositiveInt = 50
    tool_seconds: PositiveFloat = 120
    background_seconds: Annotated[float, Field(gt=0, le=365 * 86_400)] = 3_600
    background_concurrency: PositiveInt = 100
    account_connections: PositiveInt = 100
    listed_tools: PositiveInt = 40
    tool_result_bytes: PositiveInt = 100_000
    reply_bytes: PositiveInt = 16 * MIB
    subagent_depth: PositiveInt = 4
    interrupt_seconds: PositiveFloat = 7 * 86_400
    context_tokens: PositiveInt = 128_000
    output_attempts: PositiveInt = 3
    summary_model: str | None = None
    title_model: str | None = None


class Experiments(Section):
    judge_model: str | None = None
    concurrency: PositiveInt = 4
    functions: dict[Name, Target] = {}


class Retention(Section):
    delta_seconds: PositiveFloat = 60
    event_days: PositiveFloat = 7
    message_days: PositiveFloat | None = None
    request_days: PositiveFloat = 30
    webhook_days: PositiveFloat = 7
    audit_days: PositiveFloat | None = None
    interval_seconds: PositiveFloat = 10


class Pool(Section):
    size: PositiveInt = 10
    wait_seconds: PositiveFloat = 3
    listener_ping_seconds: PositiveFloat = 3


class Config(Section):
    providers: dict[Name, ProviderConfig] = {}
    tools: dict[Name, FunctionTool] = {}
    tool_servers: dict[Name, ToolServer] = {}
    guards: dict[Name, GuardSection] = {}
    scripts: dict[Name, Script] = {}
    webhooks: dict[Name, Webhook] = {}
    prices: dict[str, Price] = {}
    files: Files = Files()
    tenants: Tenants = Tenants()
    uploads: Uploads = Uploads()
    knowledge: Knowledge = Knowledge()
    auth: Auth = Auth()
    federation: Federation | None = None
    limits: Limits = Limits()
    runs: Runs = Runs()
    experiments: Experiments = Experiments()
    retention: Retention = Retention()
    database: Pool = Pool()
    _directory: Path = PrivateAttr()

    def model_post_init(self, context: Any) -> None:
        self._directory = _directory(context)

    @property
    def directory(self) -> Path:
        """The file's directory: where its commands start, and its Python targets are looked for."""
        return self._directory

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        for name, provider in self.providers.items():
            if name == "echo":
                raise ValueError("providers.echo: that provider is built in; choose another name")
            if provider.kind == "hosted" and name not in HOSTED_PROVIDERS:
                raise ValueError(f'providers.{name}.kind: "hosted" is only for {", ".join(HOSTED_PROVIDERS)}')
        for model in self.prices:
            if model.partition(":")[0] not in {"echo", *HOSTED_PROVIDERS, *self.providers}:
                raise ValueError(f'prices.{model}: no such provider; name a model as agents do, "provider:model"')
        for name in self.guards.keys() & BUILT_IN_GUARDS:
            raise ValueError(f"guards.{name}: that guard is built in; choose another name")
        for name in self.tools:
            self._check_function_name(name)
        return self

    @model_validator(mode="after")
    def _check_accounts(self) -> Self:
        for key, model in (
            ("runs.summary_model", self.runs.summary_model),
            ("runs.title_model", self.runs.title_model),
            ("experiments.judge_model", self.experiments.judge_model),
            ("knowledge.embedding_model", self.knowledge.embedding_model),
        ):
            if model and (provider := self.providers.get(model.partition(":")[0])) and provider.tenants:
                raise ValueError(f"{key}: this model works for every tenant, so its provider can't have tenants")
        # With one path for two, a tool server could be handed the code that the other's sign-in gave.
        paths = [urlsplit(server.oauth.redirect_url).path for server in self.tool_servers.values() if server.oauth]
        if len(set(paths)) < len(paths):
            raise ValueError("tool_servers: each oauth.redirect_url needs a path of its own, such as /signed-in/NAME")
        return self

    def allows_provider(self, tenant: str, name: str) -> bool:
        return name not in self.providers or self.providers[name].allows(tenant)

    def allows_tool(self, tenant: str, name: str) -> bool:
        return name not in self.tool_servers or self.tool_servers[name].allows(tenant)

    @property
    def built_in_tools(self) -> list[str]:
        """Those that no function or tool server of the same name has replaced."""
        return [name for name in _BUILT_IN_TOOLS if name not in self.tools and name not in self.tool_servers]

    @property
    def guard_names(self) -> list[str]:
        return [*BUILT_IN_GUARDS, *self.guards]

    def _check_function_name(self, name: str) -> None:
        if not re.fullmatch(_TOOL_NAME, name):
            raise ValueError(f"tools.{name}: {_TOOL_NAME_RULE}")
        if name in self.tool_servers:
            raise ValueError(f"tools.{name}: a tool server has that name; choose another")

    def with_functions(self, functions: Iterable[Callable[..., Any]], *, read_only: bool = False) -> Self:
        """A copy with these as further tools, each under its own name. Raises ValueError for a name that can't be."""
        tools = dict(self.tools)
        for function in functions:
            name = getattr(function, "__name__", repr(function))
            self._check_function_name(name)
            if name in tools:
                raise ValueError(f"tools.{name}: two tools have that name; rename one")
            tools[name] = GivenFunction(target=f"{function.__module__}:{name}", function=function, read_only=read_only)
        return self.model_copy(update={"tools": tools})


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
    # The keys of stored secrets, separated by commas. The first encrypts.
    secret_key: str = field(default_factory=lambda: os.environ.get(SECRET_KEY_VARIABLE, ""), repr=False)

    @property
    def is_open(self) -> bool:
        """Whether a local request without a credential is an admin's."""
        return not (self.require_auth or self.config.auth.jwt or self.config.auth.guests)
