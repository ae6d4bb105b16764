"""Creates and edits a tenant's agents, teams and knowledge bases until they match a manifest. It deletes nothing."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import asdict, replace
from pathlib import PurePosixPath
from typing import Any, TypeVar

from gql_server.base.clock import database_time
from gql_server.base.config import Config
from gql_server.base.errors import BadInput
from gql_server.base.scope import Scope
from gql_server.base.values import new_id
from gql_server.catalog.agents.drafts import base_version_of, draft_of, put_draft, remove_draft
from gql_server.catalog.agents.rows import Agent, Team
from gql_server.catalog.agents.store import save_agent
from gql_server.catalog.agents.teams import save_team
from gql_server.catalog.agents.versions import differences, next_version, settings_of
from gql_server.catalog.knowledge.audiences import checked_groups
from gql_server.catalog.knowledge.rows import DOCUMENTS, KnowledgeBase
from gql_server.catalog.knowledge.store import add_document, change_document, ids_with_source, save_knowledge_base
from gql_server.catalog.manifest.changes import Change
from gql_server.catalog.manifest.format import AgentEntry, KnowledgeBaseEntry, TeamEntry
from gql_server.catalog.manifest.reading import FolderDocument, LoadedManifest, at_key
from gql_server.catalog.manifest.stored import Stored, lock_stored, store_applied_keys
from gql_server.storage.db.database import Database, Transaction

Entry = TypeVar("Entry", AgentEntry, TeamEntry, KnowledgeBaseEntry)


class _RollBack(Exception):
    pass


@asynccontextmanager
async def rehearsal(db: Database) -> AsyncIterator[Transaction]:
    """A transaction that meets every check, and is then rolled back."""
    with suppress(_RollBack):
        async with db.transaction() as tx:
            yield tx
            await tx.flush()
            raise _RollBack


async def apply_manifest(tx: Transaction, config: Config, tenant: str, loaded: LoadedManifest) -> list[Change]:
    """Makes the tenant match the manifest. Raises a StartupError that names a key which the API would refuse."""
    return await _Application(tx, config, tenant, loaded, await lock_stored(tx, tenant)).run()


def _groups_of(source: str, folder_groups: dict[str, list[str]]) -> list[str] | None:
    """Those of the nearest path above it, or None if none is listed."""
    paths = map(str, (PurePosixPath(source), *PurePosixPath(source).parents))
    return next((folder_groups[path] for path in paths if path in folder_groups), None)


def _check_folder_groups(folder_groups: dict[str, list[str]], files: dict[str, FolderDocument] | None) -> None:
    for path, groups in folder_groups.items():
        checked_groups(groups)
        # A mistyped or renamed folder would otherwise be open to everyone.
        if files is not None and not any(PurePosixPath(source).is_relative_to(path) for source in files):
            raise BadInput(f"the folder has no document under {path!r}. Correct that path, or take it out.")


async def draft_manifest(tx: Transaction, config: Config, tenant: str, loaded: LoadedManifest) -> list[Change]:
    """Makes each agent's draft what `apply_manifest` would make the agent, and changes nothing that is live."""
    return await _Application(tx, config, tenant, loaded, await lock_stored(tx, tenant)).run_as_drafts()


class _Application:
    def __init__(self, tx: Transaction, config: Config, tenant: str, loaded: LoadedManifest, stored: Stored) -> None:
        self._tx, self._config, self._scope = tx, config, Scope.admin(tenant)
        self._loaded, self._stored = loaded, stored
        self._as_drafts = False
        self._changes: list[Change] = []
        self._base_ids: dict[str, str] = {}
        # New agents get their ids first, so that any agent can name any other as a subagent.
        self._agent_ids = {handle.lower(): new_id() for handle in loaded.manifest.agents}
        self._agent_ids |= {agent.handle.lower(): agent.id for agent in stored.agents.values()}

    async def run(self) -> list[Change]:
        path, manifest = self._loaded.path, self._loaded.manifest
        for name, base in manifest.knowledge_bases.items():
            with at_key(path, f"knowledge_bases.{name}"):
                await self._apply_base(name, base)
        for handle, agent in manifest.agents.items():
            with at_key(path, f"agents.{handle}"):
                await self._apply_agent(handle, agent)
        for handle, team in manifest.teams.items():
            with at_key(path, f"teams.{handle}"):
                await self._apply_team(handle, team)
        return self._changes

    async def run_as_drafts(self) -> list[Change]:
        self._as_drafts = True
        path, manifest = self._loaded.path, self._loaded.manifest
        self._base_ids = {name: base.id for name in manifest.knowledge_bases if (base := self._stored.base_named(name))}
        new = [f"knowledge_bases.{name}" for name in manifest.knowledge_bases if name not in self._base_ids]
        new += [
            f"agents.{name}" for name in manifest.agents if self._agent_ids[name.lower()] not in self._stored.agents
        ]
        for key in new:
            with at_key(path, key):
                raise BadInput("it does not exist yet, and --draft makes nothing live. Apply it without --draft first.")
        for handle, agent in manifest.agents.items():
            with at_key(path, f"agents.{handle}"):
                await self._draft_agent(handle, agent)
        if manifest.teams or manifest.knowledge_bases:
            self._changes.append(Change("leave", "teams, knowledge bases and documents, which have no drafts"))
        return self._changes

    async def _draft_agent(self, handle: str, entry: AgentEntry) -> None:
        live = self._stored.agents[self._agent_ids[handle.lower()]]
        entry, wanted = await self._wanted_agent(handle, entry)
        draft = await draft_of(self._tx, live)
        if not differences(live, wanted):
            if draft:
                await remove_draft(self._tx, live)
                self._changes.append(Change("delete", f"draft of agent {handle}"))
        elif (
            draft is None
            or differences(draft, settings_of(replace(live, **wanted)))
            or await base_version_of(self._tx, live) != live.version
        ):
            await put_draft(self._tx, self._config, live, replace(live, **wanted), live.version)
            self._note(f"draft of agent {handle}", live, entry)

    async def _apply_base(self, name: str, entry: KnowledgeBaseEntry) -> None:
        now, stored = database_time(), self._stored.base_named(name)
        base = stored or KnowledgeBase(self._scope.tenant, new_id(), name, entry.description, now, now)
        self._base_ids[name] = base.id
        entry = await self._with_kept_keys(f"knowledge base {name}", base.id, stored, entry)
        wanted = replace(
            base,
            description=entry.description,
            folder_groups=base.folder_groups if entry.groups is None else entry.groups,
            documents_per_user=entry.documents_per_user or 0,
        )
        files = self._loaded.folders.get(name)
        with at_key(self._loaded.path, f"knowledge_bases.{name}.groups"):
            _check_folder_groups(wanted.folder_groups, files)
        if wanted != stored:
            save_knowledge_base(self._tx, replace(wanted, updated_at=now))
            self._note(f"knowledge base {name}", stored, self._stored.entry_of(wanted))
        for source, document in (files or {}).items():
            changes = asdict(document)
            # Groups that came from the API stay, on a file to which no manifest has given any.
            if _groups_of(source, base.folder_groups | wanted.folder_groups) is not None:
                changes["groups"] = _groups_of(source, wanted.folder_groups) or []
            with at_key(self._loaded.path, f"knowledge_bases.{name}.folder: {source}"):
                await self._apply_document(base, source, changes)
        if wanted.folder_groups:
            await self._restrict_other_documents(wanted)

    async def _apply_document(self, base: KnowledgeBase, source: str, wanted: dict[str, Any]) -> None:
        tx, scope, limits, subject = self._tx, self._scope, self._config.limits, f"document {source} in {base.name}"
        newest = (await ids_with_source(tx, scope, base.id, source))[-1:]
        match await tx.select(DOCUMENTS, "tenant_id = $1 AND id = ANY ($2)", scope.tenant, newest):
            case []:
                await add_document(tx, scope, limits, base.id, source=source, **wanted)
                self._changes.append(Change("create", subject))
            case [stored] if replace(stored, **wanted) != stored:
                await change_document(tx, scope, limits, stored.id, wanted)
                self._changes.append(Change("update", subject))

    async def _restrict_other_documents(self, base: KnowledgeBase) -> None:
        """A stored document gets its folder's groups even if its file has gone. It is never opened to everyone."""
        for id, source, groups in await self._tx.fetch(
            """SELECT id, source, groups FROM documents
            WHERE tenant_id = $1 AND knowledge_base_id = $2 AND owner IS NULL AND source IS NOT NULL""",
            base.tenant_id,
            base.id,
        ):
            if (wanted := _groups_of(source, base.folder_groups)) and wanted != groups:
                await change_document(self._tx, self._scope, self._config.limits, id, {"groups": wanted})
                self._changes.append(Change("update", f"document {source} in {base.name}"))

    async def _wanted_agent(self, handle: str, entry: AgentEntry) -> tuple[AgentEntry, dict[str, Any]]:
        """The entry with the keys that it keeps, and the same as attributes of `Agent`."""
        id = self._agent_ids[handle.lower()]
        stored = self._stored.agents.get(id)
        keeps_bases = not self._decides(id, entry, "knowledge_bases")
        entry = await self._with_kept_keys(f"agent {handle}", id, stored, entry)
        wanted: dict[str, Any] = dict(entry, handle=handle)
        del wanted["instructions_file"]
        wanted["subagent_ids"] = self._ids_of(wanted.pop("subagents"))
        names = wanted.pop("knowledge_bases")
        if not keeps_bases:  # A tenant's own bases are not in the file, and may share a name.
            wanted["knowledge_base_ids"] = [self._base_ids[name] for name in names]
        return entry, wanted

    async def _apply_agent(self, handle: str, entry: AgentEntry) -> None:
        id = self._agent_ids[handle.lower()]
        stored = self._stored.agents.get(id)
        entry, wanted = await self._wanted_agent(handle, entry)
        if changed := differences(stored, wanted) if stored else wanted:
            agent = next_version(stored, changed) if stored else Agent(**self._new_row(id), **wanted)
            await save_agent(self._tx, self._config, agent, changed)
            self._note(f"agent {handle}", stored, entry)

    async def _apply_team(self, handle: str, entry: TeamEntry) -> None:
        stored = next((team for team in self._stored.teams.values() if team.handle.lower() == handle.lower()), None)
        id = stored.id if stored else new_id()
        keeps_members = not self._decides(id, entry, "members")
        entry = await self._with_kept_keys(f"team {handle}", id, stored, entry)
        wanted: dict[str, Any] = dict(entry, handle=handle)
        [wanted["leader_id"]] = leader = self._ids_of([wanted.pop("leader")])
        members = self._ids_of(wanted.pop("members"))
        if stored and keeps_members and stored.leader_id not in leader:  # It was a member by being the leader.
            members = [member for member in members if member != stored.leader_id]
        wanted["member_ids"] = members if wanted["leader_id"] in members else leader + members
        if changed := differences(stored, wanted) if stored else wanted:
            team = next_version(stored, changed) if stored else Team(**self._new_row(id), **wanted)
            await save_team(self._tx, self._config, self._scope, team)
            self._note(f"team {handle}", stored, entry)

    def _decides(self, id: str, entry: Entry, key: str) -> bool:
        """Whether the file sets this key, or set it the last time, so that it goes back to its default."""
        return key in entry.model_fields_set or key in self._stored.applied_keys.get(id, ())

    async def _with_kept_keys(
        self, subject: str, id: str, stored: Agent | Team | KnowledgeBase | None, entry: Entry
    ) -> Entry:
        """The entry, with the stored value of each key that the file does not decide. Records the keys that it sets."""
        applied = self._stored.applied_keys.get(id)
        # A draft may never be published, so a key that it drops must still count as dropped the next time.
        keys = entry.model_fields_set | (applied or set()) if self._as_drafts else entry.model_fields_set
        if applied != keys:
            await store_applied_keys(self._tx, self._scope.tenant, id, keys)
        if stored is None:
            return entry
        kept = {
            key: value
            for key, value in self._stored.entry_of(stored)
            if not self._decides(id, entry, key) and value != getattr(entry, key)
        }
        # Release 0.2.0 kept no record, so one of these may be a key that the file has just dropped.
        named = [key for key, value in kept.items() if not (isinstance(entry, TeamEntry) and value == [entry.leader])]
        if named and applied is None:
            self._changes.append(Change("leave", f"{', '.join(named)} of {subject}, which the file does not set"))
        return entry.model_copy(update=kept)

    def _ids_of(self, handles: list[str]) -> list[str]:
        return list(dict.fromkeys(self._agent_ids[handle.lower()] for handle in handles))

    def _new_row(self, id: str) -> dict[str, Any]:
        now = database_time()
        return {"tenant_id": self._scope.tenant, "id": id, "created_at": now, "updated_at": now}

    def _note(
        self,
        subject: str,
        stored: Agent | Team | KnowledgeBase | None,
        entry: AgentEntry | TeamEntry | KnowledgeBaseEntry,
    ) -> None:
        before = self._stored.entry_of(stored) if stored else None
        self._changes.append(Change("update" if stored else "create", subject, before, entry))
