"""Agents and teams as they are stored."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from gql_server.base.values import Json
from gql_server.storage.db.tables import Table

DEFAULT_AGENT_HANDLE = "default"
DEFAULT_MAX_HANDOFFS = 20

Visibility = Literal["PUBLIC", "PRIVATE"]
RolloutStatus = Literal["RUNNING", "COMPLETED", "ROLLED_BACK"]


@dataclass(slots=True)
class Agent:
    tenant_id: str
    id: str
    handle: str
    name: str
    model: str
    created_at: datetime
    updated_at: datetime
    description: str | None = None
    avatar: str | None = None
    instructions: str | None = None
    tools: list[str] = field(default_factory=list)
    approval_tools: list[str] = field(default_factory=list)
    subagent_ids: list[str] = field(default_factory=list)
    knowledge_base_ids: list[str] = field(default_factory=list)
    setup_scripts: list[str] = field(default_factory=list)
    cleanup_scripts: list[str] = field(default_factory=list)
    configuration: Json = None
    version: int = 1
    deleted: bool = False
    fallback_models: list[str] = field(default_factory=list)
    output_schema: Json = None
    summarize_history: bool = True
    visibility: Visibility = "PUBLIC"
    staff_approval_tools: list[str] = field(default_factory=list)
    visible_tools: list[str] = field(default_factory=list)
    show_reasoning: bool = False
    guards: list[str] = field(default_factory=list)
    # Who saved this version. None if the server did.
    saved_by: str | None = None

    def is_open_to(self, only_agents: tuple[str, ...] | None) -> bool:
        """Whether a user can choose it, whose scope has these `only_agents`."""
        return self.visibility == "PUBLIC" and (only_agents is None or self.handle.lower() in only_agents)

    @property
    def provider(self) -> str:
        return self.model.partition(":")[0]


@dataclass(slots=True)
class Draft:
    tenant_id: str
    agent_id: str
    # Its latest state in `agent_versions`, and the live version from which it was begun.
    version: int
    base_version: int


@dataclass(slots=True)
class Rollout:
    tenant_id: str
    agent_id: str
    # The version that its share of owners gets, and the live one, which the others get.
    version: int
    base_version: int
    percent: int
    started_at: datetime
    status: RolloutStatus = "RUNNING"
    reason: str | None = None
    ended_at: datetime | None = None


@dataclass(slots=True)
class Team:
    tenant_id: str
    id: str
    handle: str
    name: str
    leader_id: str
    # The leader is one of them.
    member_ids: list[str]
    created_at: datetime
    updated_at: datetime
    description: str | None = None
    max_handoffs: int = DEFAULT_MAX_HANDOFFS
    version: int = 1


AGENTS = Table("agents", Agent)
AGENT_VERSIONS = Table("agent_versions", Agent, key=("tenant_id", "id", "version"), append_only=True)
DRAFTS = Table("agent_drafts", Draft, key=("tenant_id", "agent_id"))
ROLLOUTS = Table("rollouts", Rollout, key=("tenant_id", "agent_id"))
TEAMS = Table("teams", Team)
