"""The whole API. `schema.graphql` is printed from it."""

import strawberry

from gql_server.base.values import parse_id
from gql_server.catalog.agents.listing import agents_by_id, teams_by_id
from gql_server.catalog.files.rows import files_by_id
from gql_server.catalog.knowledge.listing import documents_by_id, knowledge_bases_by_id
from gql_server.catalog.usage.calls import calls_by_id
from gql_server.conversations.experiments.listing import cases_by_id, experiments_by_id
from gql_server.conversations.memory.notes import memories_by_id
from gql_server.conversations.runs.listing import interrupts_by_id, runs_by_id
from gql_server.conversations.schedules.listing import schedules_by_id
from gql_server.conversations.sessions.listing import messages_by_id, sessions_by_id
from gql_server.server.api.context import Info
from gql_server.server.api.permissions import ANY_CALLER
from gql_server.server.api.types import knowledge
from gql_server.server.api.types.agent_mutations import AgentMutations
from gql_server.server.api.types.agents import AgentQueries
from gql_server.server.api.types.audit import AuditQueries
from gql_server.server.api.types.capabilities import CapabilityQueries
from gql_server.server.api.types.common import Node
from gql_server.server.api.types.credentials import CredentialMutations, CredentialQueries
from gql_server.server.api.types.events import EVENT_TYPES
from gql_server.server.api.types.experiments import ExperimentMutations, ExperimentQueries
from gql_server.server.api.types.fields import Id, field
from gql_server.server.api.types.guards import GuardQueries
from gql_server.server.api.types.guests import GuestMutations
from gql_server.server.api.types.keys import KeyMutations, KeyQueries
from gql_server.server.api.types.memories import MemoryMutations, MemoryQueries
from gql_server.server.api.types.message_mutations import MessageMutations
from gql_server.server.api.types.messages import MessageQueries
from gql_server.server.api.types.own_documents import OwnDocumentMutations, OwnDocumentQueries
from gql_server.server.api.types.parts import PART_TYPES
from gql_server.server.api.types.publishing import PublishingMutations
from gql_server.server.api.types.reports import ReportMutations, ReportQueries
from gql_server.server.api.types.run_mutations import RunMutations
from gql_server.server.api.types.runs import RunQueries
from gql_server.server.api.types.schedules import ScheduleMutations, ScheduleQueries
from gql_server.server.api.types.session_mutations import SessionMutations
from gql_server.server.api.types.sessions import SessionQueries
from gql_server.server.api.types.subscriptions import FeedQueries, Subscription
from gql_server.server.api.types.team_mutations import TeamMutations
from gql_server.server.api.types.usage import UsageMutations, UsageQueries
from gql_server.server.api.types.webhooks import WebhookMutations, WebhookQueries
from gql_server.storage.webhooks.deliveries import deliveries_by_id

_NODE_READS = (
    sessions_by_id,
    messages_by_id,
    runs_by_id,
    agents_by_id,
    interrupts_by_id,
    teams_by_id,
    knowledge_bases_by_id,
    documents_by_id,
    files_by_id,
    schedules_by_id,
    deliveries_by_id,
    calls_by_id,
    memories_by_id,
    cases_by_id,
    experiments_by_id,
)


async def node(info: Info, id: Id) -> object:
    node_id = parse_id(id)
    for read in _NODE_READS:
        if row := await info.context.loaders.find(read, node_id):
            return row
    return None


@strawberry.type(description="Reads. What is not the caller's looks as if it did not exist.")
class Query(
    AgentQueries,
    ReportQueries,
    SessionQueries,
    MessageQueries,
    FeedQueries,
    RunQueries,
    knowledge.Query,
    CapabilityQueries,
    KeyQueries,
    AuditQueries,
    CredentialQueries,
    ScheduleQueries,
    WebhookQueries,
    GuardQueries,
    UsageQueries,
    MemoryQueries,
    OwnDocumentQueries,
    ExperimentQueries,
):
    node: Node | None = field("The object with this id, of whatever type.", node, ANY_CALLER)


@strawberry.type(description="Writes. Each is one transaction, and those of one request run in order.")
class Mutation(
    AgentMutations,
    PublishingMutations,
    ReportMutations,
    TeamMutations,
    SessionMutations,
    MessageMutations,
    RunMutations,
    knowledge.Mutation,
    KeyMutations,
    GuestMutations,
    CredentialMutations,
    ScheduleMutations,
    WebhookMutations,
    UsageMutations,
    MemoryMutations,
    OwnDocumentMutations,
    ExperimentMutations,
):
    pass


schema = strawberry.Schema(Query, Mutation, Subscription, types=(*PART_TYPES, *EVENT_TYPES))
