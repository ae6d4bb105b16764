"""Where an import's sessions go, and which of the tenant's agents and teams stand for those that a file names."""

from dataclasses import dataclass

from gql_server.base.clock import database_time
from gql_server.base.scope import Scope
from gql_server.catalog.agents.handles import HANDLE, holder_of
from gql_server.catalog.agents.listing import authors_by_id, teams_by_id
from gql_server.catalog.agents.rows import AGENTS, Agent
from gql_server.conversations.backend import Backend
from gql_server.conversations.sessions.inputs import check_label
from gql_server.conversations.transfer.lines import BadLine, quoted
from gql_server.conversations.transfer.records import AgentRecord, TeamRecord
from gql_server.conversations.transfer.report import Warnings
from gql_server.conversations.transfer.writer import id_taken, on_line
from gql_server.storage.db.database import Transaction
from gql_server.storage.db.ids import reserve_id

MOST_AUTHORS = 200


@dataclass(frozen=True, slots=True)
class Destination:
    backend: Backend
    scope: Scope
    # Takes the place of the owners in the file.
    owner: str | None
    # For a session that names no agent of this tenant.
    agent_ids: list[str]

    @property
    def default_owner(self) -> str:
        return self.owner or self.scope.subject


class Authors:
    """Those of one conversation. Each is found by its id, else by its handle."""

    def __init__(self, tx: Transaction, scope: Scope, warnings: Warnings) -> None:
        self._tx = tx
        self._scope = scope
        self._warnings = warnings
        self._agents: dict[str, Agent] = {}
        self._team_ids: dict[str, str | None] = {}

    async def agent(self, record: AgentRecord, line: int) -> Agent:
        """An unknown agent is stored as a deleted one, so that what it wrote keeps its author."""
        if record.id not in self._agents:
            self._check_room(line)
            holder_id = None if record.deleted else await holder_of(self._tx, self._scope.tenant, record.handle)
            found = await authors_by_id(self._tx, self._scope, [record.id, holder_id or record.id])
            same, namesake = found.get(record.id), found.get(holder_id or "")
            agent = (same if same and not same.deleted else namesake or same) or await self._store_deleted(record, line)
            if agent.deleted and not record.deleted:
                self._warnings.add(line, f"There is no agent {quoted(record.handle)} here; it is kept as a deleted one")
            self._agents[record.id] = agent
        return self._agents[record.id]

    async def team_id(self, record: TeamRecord, line: int) -> str | None:
        if record.id not in self._team_ids:
            self._check_room(line)
            ids = [record.id, await holder_of(self._tx, self._scope.tenant, record.handle) or record.id]
            found = await teams_by_id(self._tx, self._scope, ids)
            self._team_ids[record.id] = next((id for id in ids if id in found), None)
        if self._team_ids[record.id] is None:
            self._warnings.add(line, f"There is no team {quoted(record.handle)} here, so a run lost its link to it")
        return self._team_ids[record.id]

    def _check_room(self, line: int) -> None:
        if len(self._agents) + len(self._team_ids) >= MOST_AUTHORS:
            raise BadLine(line, f"A session can name at most {MOST_AUTHORS} agents and teams.")

    async def _store_deleted(self, record: AgentRecord, line: int) -> Agent:
        if not HANDLE.fullmatch(record.handle):
            raise BadLine(line, f"{quoted(record.handle)} is no handle: 1 to 64 letters, digits, - or _.")
        with on_line(line):
            check_label(record.name, "An agent's name")
        if await reserve_id(self._tx, self._scope.tenant, record.id):
            now = database_time()
            agent = Agent(self._scope.tenant, record.id, record.handle, record.name, "unknown", now, now, deleted=True)
            self._tx.put(AGENTS, agent)
            return agent
        # Another import may have stored it while this one waited.
        if stored := (await authors_by_id(self._tx, self._scope, [record.id])).get(record.id):
            return stored
        raise id_taken(line, record.id)
