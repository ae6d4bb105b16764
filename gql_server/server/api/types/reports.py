"""How an agent has done, by version and period."""

from collections.abc import Awaitable
from datetime import datetime
from typing import Annotated

import strawberry

from gql_server.base.errors import NotFound
from gql_server.base.values import parse_id
from gql_server.catalog.agents.listing import authors_by_id
from gql_server.catalog.agents.rows import Agent
from gql_server.catalog.reports import labels, sums
from gql_server.catalog.reports.rows import Labelling
from gql_server.conversations.sessions import rows
from gql_server.conversations.sessions.listing import SessionFilter, list_sessions
from gql_server.server.api.context import Info
from gql_server.server.api.permissions import ADMIN
from gql_server.server.api.types.agent_mutations import AgentPayload
from gql_server.server.api.types.connections import After, Before, Connection, First, Last, connect
from gql_server.server.api.types.fields import about, field, in_utc
from gql_server.server.api.types.labels import model_labelled
from gql_server.server.api.types.sessions import Session
from gql_server.storage.db.paging import Page


def labelled_sessions(
    root: labels.LabelCount,
    info: Info,
    first: First = None,
    after: After = None,
    last: Last = None,
    before: Before = None,
) -> Awaitable[Page[rows.Session]]:
    found = list_sessions(info.context.scope, "CREATED", SessionFilter(label=root))
    return connect(info, found, first, after, last, before)


@strawberry.type(description="How many of the sampled sessions got one label.")
class LabelCount:
    name: str = field("The question's name.")
    value: str = field("The answer.")
    model_labelled: bool = field("True: a model gave these labels, and no person has checked them.", model_labelled)
    count: int = field("The number of sessions, with those that were deleted since.")
    sessions: Connection[Session] = field("Those that still exist, newest first.", labelled_sessions)


async def label_counts(
    root: sums.Report,
    info: Info,
    name: Annotated[str | None, about("Only the answers to this question.")] = None,
    value: Annotated[str | None, about("Only this answer.")] = None,
) -> list[labels.LabelCount]:
    counts = await labels.label_counts(info.context.db, root.selection)
    return [count for count in counts if name in (None, count.name) and value in (None, count.value)]


def counted_sessions(
    root: sums.Report, info: Info, first: First = None, after: After = None, last: Last = None, before: Before = None
) -> Awaitable[Page[rows.Session]]:
    found = list_sessions(info.context.scope, "CREATED", SessionFilter(counted_in=root.selection))
    return connect(info, found, first, after, last, before)


async def by_version(root: sums.Report, info: Info) -> list[sums.Report]:
    return await sums.reports_by_version(info.context.db, root.selection) if root.version is None else [root]


@strawberry.type(description="Counts of an agent's work for customers. Test chats and experiments are left out.")
class AgentReport:
    version: int | None = field("The version that it covers. Null if it covers all.")
    sessions: int = field("Sessions, each under the version and the day of the agent's first run in it.")
    sessions_without_staff: int = field("Those of them in which staff were never involved.")
    staff_requests: int = field("How often the agent asked for a person.")
    rated_up: int = field("Replies that have their owner's thumbs-up.")
    rated_down: int = field("Replies that have their owner's thumbs-down.")
    completed_runs: int = field("Runs that completed.")
    failed_runs: int = field("Runs that failed. One that is retried counts each time that it ends.")
    cost: float | None = field("What its runs' model calls cost, in dollars. Null if any of them has no price.")
    known_cost: float = field("The same for the calls that have a price.")
    labels: list[LabelCount] = field("A judge's labels on a sample of the sessions, commonest first.", label_counts)
    counted_sessions: Connection[Session] = field(
        "Those of `sessions` that still exist, newest first.", counted_sessions
    )
    by_version: list["AgentReport"] = field(
        f"The same report for each version that worked in the period: the newest {sums.MOST_VERSIONS}, newest first.",
        by_version,
    )


async def agent_report(
    info: Info,
    agent_id: Annotated[strawberry.ID, about("The agent, which may have been deleted.")],
    version: Annotated[int | None, about("Only this version.")] = None,
    since: Annotated[datetime | None, strawberry.argument(name="from", description="From this UTC day on.")] = None,
    until: Annotated[
        datetime | None, strawberry.argument(name="to", description="Up to the UTC day just before this moment.")
    ] = None,
) -> sums.Report:
    context, id = info.context, parse_id(agent_id, "agentId")
    if not await context.loaders.find(authors_by_id, id):
        raise NotFound("agent", field="agentId")
    return await sums.agent_report(context.db, context.scope, id, version, in_utc(since, "from"), in_utc(until, "to"))


@strawberry.input(description="A question that a judge answers about a session.")
class LabelQuestionInput:
    name: str = field("The label's name, such as `topic`.")
    question: str = field("What the judge is asked.")
    values: list[str] = field("The 2 to 50 answers that it may give.")


@strawberry.input(description="How a judge labels an agent's sessions.")
class SetAgentLabellingInput:
    id: strawberry.ID = field("The agent.")
    questions: list[LabelQuestionInput] = field("Up to 10, each of which costs a model call. None ends the labelling.")
    percent: int = field("The share of sessions to label, from 1 to 100.", default=10)
    idle_seconds: int = field("How long a session must be silent to count as finished.", default=1800)


async def set_agent_labelling(info: Info, input: Annotated[SetAgentLabellingInput, about("The settings.")]) -> Agent:
    context, id = info.context, parse_id(input.id)
    questions = [labels.Question(name=one.name, question=one.question, values=one.values) for one in input.questions]
    labelling = Labelling(context.scope.tenant, id, questions, input.percent, input.idle_seconds)
    return await labels.set_labelling(context.db, context.backend.config, context.scope, labelling)


@strawberry.type
class ReportQueries:
    agent_report: AgentReport = field("How an agent has done, by version and period.", agent_report, ADMIN)


@strawberry.type
class ReportMutations:
    set_agent_labelling: AgentPayload = field(
        "Has `experiments.judge_model` label a sample of the agent's new sessions.", set_agent_labelling, ADMIN
    )
