"""Finds what a tenant has and its manifest lacks, and deletes that."""

from dataclasses import dataclass

from gql_server.base.scope import Scope
from gql_server.catalog.agents.rows import DEFAULT_AGENT_HANDLE, Agent, Team
from gql_server.catalog.agents.teams import remove_team
from gql_server.catalog.knowledge.rows import KnowledgeBase
from gql_server.catalog.knowledge.store import remove_document, remove_knowledge_base
from gql_server.catalog.manifest.reading import LoadedManifest
from gql_server.catalog.manifest.stored import lock_stored
from gql_server.conversations.deletion.agents import remove_agent
from gql_server.storage.db.database import Transaction


@dataclass(frozen=True)
class Undeclared:
    teams: list[Team]
    agents: list[Agent]
    bases: list[KnowledgeBase]
    # What to call each, by its id. Only in knowledge bases that have a folder, and none that has an owner.
    documents: dict[str, str]

    @property
    def subjects(self) -> list[str]:
        return [
            *(f"team {team.handle}" for team in self.teams),
            *(f"agent {agent.handle}" for agent in self.agents),
            *(f"knowledge base {base.name}" for base in self.bases),
            *self.documents.values(),
        ]


async def find_undeclared(tx: Transaction, tenant: str, loaded: LoadedManifest) -> Undeclared:
    """The manifest must have been applied. The default agent counts as declared, because sessions fall back on it."""
    manifest, stored = loaded.manifest, await lock_stored(tx, tenant)
    documents = {}
    for base in stored.bases.values():
        if base.name in loaded.folders:
            for id, label in await tx.fetch(
                """SELECT id, coalesce(source, title) FROM documents WHERE tenant_id = $1 AND knowledge_base_id = $2
                AND owner IS NULL AND (source IS NULL OR source <> ALL ($3)) ORDER BY created_at, id""",
                tenant,
                base.id,
                list(loaded.folders[base.name]),
            ):
                documents[id] = f"document {label} in {base.name}"
    return Undeclared(
        [team for team in stored.teams.values() if team.handle not in manifest.teams],
        [
            agent
            for agent in stored.agents.values()
            if agent.handle not in manifest.agents and agent.handle.lower() != DEFAULT_AGENT_HANDLE
        ],
        [base for base in stored.bases.values() if base.name not in manifest.knowledge_bases],
        documents,
    )


async def prune(tx: Transaction, scope: Scope, undeclared: Undeclared) -> None:
    """Deletes what the manifest does not declare. After the commit, the caller aborts the agents' runs."""
    for team in undeclared.teams:
        await remove_team(tx, team)
    for agent in undeclared.agents:
        await remove_agent(tx, scope, agent.id)
    for base in undeclared.bases:
        await remove_knowledge_base(tx, scope, base.id)
    for id in undeclared.documents:
        await remove_document(tx, scope, id)
