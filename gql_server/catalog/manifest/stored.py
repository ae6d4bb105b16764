"""A tenant's agents, teams and knowledge bases as they are stored, and the same as entries of a manifest."""

from dataclasses import dataclass

from gql_server.base.errors import BadInput, Conflict
from gql_server.catalog.agents.handles import lock_roster
from gql_server.catalog.agents.rows import AGENTS, TEAMS, Agent, Team
from gql_server.catalog.agents.versions import settings_of
from gql_server.catalog.knowledge.rows import KNOWLEDGE_BASES, KnowledgeBase
from gql_server.catalog.manifest.format import AgentEntry, KnowledgeBaseEntry, Manifest, TeamEntry
from gql_server.storage.db.database import Database, Transaction


@dataclass
class Stored:
    """Each by its id, oldest first."""

    agents: dict[str, Agent]
    teams: dict[str, Team]
    bases: dict[str, KnowledgeBase]
    # The keys that the latest manifest set on each of those. A row that no manifest is known to have set is missing.
    applied_keys: dict[str, set[str]]

    def base_named(self, name: str) -> KnowledgeBase | None:
        found = [base for base in self.bases.values() if base.name == name]
        if len(found) > 1:
            raise Conflict(f"The tenant has {len(found)} knowledge bases named {name!r}. Rename all but one.")
        return found[0] if found else None

    def entry_of(self, row: Agent | Team | KnowledgeBase) -> AgentEntry | TeamEntry | KnowledgeBaseEntry:
        if isinstance(row, KnowledgeBase):
            return KnowledgeBaseEntry(
                description=row.description,
                groups=row.folder_groups or None,
                documents_per_user=row.documents_per_user or None,
            )
        values = settings_of(row)
        del values["handle"]
        if isinstance(row, Team):
            values["leader"] = self.agents[values.pop("leader_id")].handle
            values["members"] = [self.agents[id].handle for id in values.pop("member_ids")]
            return TeamEntry(**values)
        values["subagents"] = [self.agents[id].handle for id in values.pop("subagent_ids")]
        values["knowledge_bases"] = [self.bases[id].name for id in values.pop("knowledge_base_ids")]
        return AgentEntry(**values)


async def lock_stored(tx: Transaction, tenant: str) -> Stored:
    """Nobody else changes these rows until the transaction ends."""
    await tx.lock("manifest", tenant)
    # Before the roster, which is the order in which a knowledge base's deletion takes them.
    bases = await tx.select(KNOWLEDGE_BASES, "tenant_id = $1 ORDER BY created_at, id FOR NO KEY UPDATE", tenant)
    await lock_roster(tx, tenant)
    agents = await tx.select(AGENTS, "tenant_id = $1 AND NOT deleted ORDER BY created_at, id", tenant)
    teams = await tx.select(TEAMS, "tenant_id = $1 ORDER BY created_at, id", tenant)
    applied = await tx.fetch("SELECT id, keys FROM manifest_keys WHERE tenant_id = $1", tenant)
    return Stored(
        {row.id: row for row in agents},
        {row.id: row for row in teams},
        {row.id: row for row in bases},
        {id: set(keys) for id, keys in applied},
    )


async def store_applied_keys(tx: Transaction, tenant: str, id: str, keys: set[str]) -> None:
    await tx.fetch(
        """INSERT INTO manifest_keys (tenant_id, id, keys) VALUES ($1, $2, $3)
        ON CONFLICT (tenant_id, id) DO UPDATE SET keys = excluded.keys""",
        tenant,
        id,
        sorted(keys),
    )


async def dump_manifest(db: Database, tenant: str) -> Manifest:
    async with db.transaction() as tx:
        stored = await lock_stored(tx, tenant)
    if not (stored.agents or stored.bases):
        raise BadInput(f"The tenant {tenant!r} has no agents or knowledge bases. Check --tenant.")
    for base in stored.bases.values():
        stored.base_named(base.name)  # refuses a name that two share
    return Manifest.model_validate(
        {
            "agents": {agent.handle: stored.entry_of(agent) for agent in stored.agents.values()},
            "teams": {team.handle: stored.entry_of(team) for team in stored.teams.values()},
            "knowledge_bases": {base.name: stored.entry_of(base) for base in stored.bases.values()},
        }
    )
