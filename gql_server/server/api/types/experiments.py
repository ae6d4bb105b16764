"""Cases, and the experiments that try a draft on them."""

from collections.abc import Awaitable
from datetime import datetime
from enum import Enum
from typing import Annotated, cast, get_args

import strawberry
from strawberry.scalars import JSON
from strawberry.utils.str_converters import to_camel_case

from gql_server.base.errors import BadInput
from gql_server.base.values import parse_id
from gql_server.catalog.agents.listing import authors_by_id
from gql_server.conversations.experiments import cases, listing, rows, store, summary
from gql_server.conversations.sessions.listing import messages_by_id
from gql_server.server.api.context import Info
from gql_server.server.api.permissions import ADMIN
from gql_server.server.api.types.agents import Agent
from gql_server.server.api.types.common import DeletePayload, Node, RunError, deleted, itself
from gql_server.server.api.types.connections import After, Before, Connection, First, Last, connect, paged
from gql_server.server.api.types.fields import Id, about, distinct_ids, field, in_utc, optional_id, related
from gql_server.server.api.types.messages import Message
from gql_server.storage.db.paging import Listing, Page

AgentId = Annotated[strawberry.ID, about("The agent.")]


@strawberry.enum(description="Where an experiment stands.")
class ExperimentStatus(Enum):
    RUNNING = strawberry.enum_value("RUNNING", description="Some trials have not ended.")
    COMPLETED = strawberry.enum_value("COMPLETED", description="Every trial has its result.")
    FAILED = strawberry.enum_value("FAILED", description="It stopped early, as at its cap. `error` says why.")
    CANCELLED = strawberry.enum_value("CANCELLED", description="An admin stopped it.")


@strawberry.enum(description="The sign that a reply went wrong.")
class CaseSource(Enum):
    RATED_DOWN = strawberry.enum_value("RATED_DOWN", description="The user or staff gave it a thumbs-down.")
    TAKEOVERS = strawberry.enum_value("TAKEOVERS", description="It was the agent's last before staff stepped in.")
    DENIED_APPROVALS = strawberry.enum_value("DENIED_APPROVALS", description="One of its calls was denied.")


@strawberry.enum(description="How a call was answered in an experiment.")
class CallSource(Enum):
    RECORDING = strawberry.enum_value("RECORDING", description="With the result of an identical call of the original.")
    LIVE = strawberry.enum_value("LIVE", description="It was not in the recording, and a read-only tool ran.")
    NOT_RECORDED = strawberry.enum_value("NOT_RECORDED", description="It was not in the recording, and not made.")


@strawberry.enum(description="What the interval of an experiment's difference shows.")
class Conclusion(Enum):
    BETTER = strawberry.enum_value("BETTER", description="All of it lies above 0.")
    WORSE = strawberry.enum_value("WORSE", description="All of it lies below 0.")
    INCONCLUSIVE = strawberry.enum_value("INCONCLUSIVE", description="Chance may explain the difference, if any.")


@strawberry.enum(description="The order of an experiment's results.")
class ResultOrder(Enum):
    CASE = strawberry.enum_value("CASE", description="That of the cases.")
    WORSE_FIRST = strawberry.enum_value(
        "WORSE_FIRST",
        description="Trials that fail where the original passed, other failures, those without a verdict, those that "
        "pass where the original failed, and then the rest.",
    )


@strawberry.input(one_of=True, description="One thing that a reply must do.")
class CheckInput:
    contains: strawberry.Maybe[str] = strawberry.field(description="Its text holds this, in upper or lower case.")
    lacks: strawberry.Maybe[str] = strawberry.field(description="Its text does not hold this, in any case.")
    matches: strawberry.Maybe[str] = strawberry.field(description="This regular expression is found in its text.")
    calls_tool: strawberry.Maybe[str] = strawberry.field(description="It calls the tool of this name.")
    avoids_tool: strawberry.Maybe[str] = strawberry.field(description="It does not call the tool of this name.")
    judge: strawberry.Maybe[str] = strawberry.field(description="`experiments.judge_model` finds that this holds.")
    function: strawberry.Maybe[str] = strawberry.field(description="This one of `experiments.functions` accepts it.")


def _checks(inputs: list[CheckInput] | None) -> list[rows.Check]:
    kinds = get_args(rows.CheckKind)
    return [rows.Check(kind, given.value) for one in inputs or () for kind in kinds if (given := getattr(one, kind))]


def check_kind(root: rows.Check) -> str:
    return to_camel_case(root.kind)


@strawberry.type(description="One thing that a reply must do.")
class Check:
    kind: str = field("The field of `CheckInput` that it was given in.", check_kind)
    value: str = field("What was given there.")


@strawberry.type(description="What one check made of a reply.")
class CheckVerdict:
    check: Check = field("The check.")
    passed: bool | None = field("Null if the judge or the function failed.")
    reason: str | None = field("The judge's reason, or why there is no verdict.")


def content(root: rows.Case) -> str | None:
    return root.script.turns[-1] if root.script else None


@strawberry.type(
    description="A situation in which an agent is tried. One from a past reply is deleted with that reply."
)
class Case(Node):
    agent: Agent = related("The agent that it is for.", authors_by_id, "agent_id", required=True)
    name: str | None = field("What an admin calls it.")
    message: Message | None = related("The past reply that is made again.", messages_by_id, "message_id")
    content: str | None = field("The user's message, in a case without a past reply.", content)
    checks: list[Check] = field("What the reply must do.")
    created_at: datetime = field("When it was made.")


@strawberry.type(description="A tool call that a compared reply asked for.")
class ComparedCall:
    name: str = field("The tool.")
    arguments: JSON | None = field("Its arguments.")
    source: CallSource | None = field("Null in an original, and where no tool was reached, as for a subagent.")


def reply_error(root: rows.ComparedReply) -> RunError | None:
    return RunError(code=root.error_code, message=root.error_message or "") if root.error_code else None


@strawberry.type(description="All that an agent, its subagents and its teammates made of one message.")
class ComparedReply:
    text: str = field("The text of the reply, and of the hand-offs that followed.")
    calls: list[ComparedCall] = field("The tool calls, with those of subagents.")
    verdicts: list[CheckVerdict] = field("One for each check. There are none if the run failed.")
    tokens: int | None = field("Input and output together, without the judge's. Null if no run wrote the reply.")
    cost: float | None = field("US dollars, without the judge's. Null if a price is not known.")
    seconds: float | None = field("How long its runs worked. Waits for a person or a worker are left out.")
    error: RunError | None = field("Why its run failed.", reply_error)


def text(root: rows.ExperimentResult) -> str | None:
    return root.replayed.text if root.replayed else None


def original_text(root: rows.ExperimentResult) -> str | None:
    return root.original.text if root.original else None


@strawberry.type(description="One trial of one case. It is deleted when a message of its session is deleted or edited.")
class ExperimentResult:
    case: Case | None = related("Null for one of `recentTurns`.", listing.cases_by_id, "case_id")
    message: Message | None = related("The past reply that was made again.", messages_by_id, "message_id")
    trial: int = field("Which of the case's trials it is, from 1.")
    text: str | None = field("The new reply's text.", text)
    original_text: str | None = field("The past reply's text.", original_text)
    passed: bool | None = field("Null where there is no check, or where no verdict could be had.")
    original_passed: bool | None = field("The same for the past reply.")
    replayed: ComparedReply | None = field("The new reply.")
    original: ComparedReply | None = field("The past reply.")


@strawberry.type(description="By how much the share of replies that pass has changed, from -1 to 1.")
class Difference:
    mean: float = field("The mean over the cases that were compared.")
    low: float = field("The lower end of its 95% interval.")
    high: float = field("The upper end of its 95% interval.")


@strawberry.type(description="An experiment's results so far, summed up.")
class ExperimentSummary:
    trials: int = field("How many trials it has in all.")
    finished: int = field("The trials that have a result.")
    passed: int = field("The trials that passed all checks.")
    failed: int = field("The trials that did not.")
    errors: int = field("The trials whose run failed.")
    better: int = field("The cases whose new replies passed more often than the original.")
    worse: int = field("The cases whose new replies passed less often than the original.")
    unchanged: int = field("The cases whose new replies passed as often as the original.")
    not_compared: int = field("The cases that lack an original, or a verdict on either side.")
    difference: Difference | None = field("Null if no case was compared.")
    conclusion: Conclusion = field("Whether the difference is more than noise.")


@paged
def results(
    root: rows.Experiment,
    info: Info,
    passed: Annotated[bool | None, about("Only those that passed, or only those that did not.")] = None,
    order_by: Annotated[ResultOrder, about("Their order.")] = ResultOrder.CASE,
) -> Listing[rows.ExperimentResult]:
    return listing.list_results(info.context.scope, passed, worse_first=order_by is ResultOrder.WORSE_FIRST)


@strawberry.type(description="A try of one version of an agent on cases, of which no customer notices anything.")
class Experiment(Node):
    agent: Agent = related("The agent.", authors_by_id, "agent_id", required=True)
    agent_version: int = field("The version that is tried. That of a draft is negative.")
    status: ExperimentStatus = field("Where it stands.")
    error: str | None = field("Why it failed.")
    checks: list[Check] = field("The checks that apply to every case, beside its own.")
    summary: ExperimentSummary = related(
        "The results so far, summed up.", summary.summaries_by_experiment, "id", required=True
    )
    results: Connection[ExperimentResult] = field("The trials that have ended.", results)
    tokens: float = field("The tokens used, with the judge's. While it runs, this lags by some seconds.")
    cost: float | None = field("The same in US dollars. Null if a price is not known.")
    created_at: datetime = field("When it was started.")
    finished_at: datetime | None = field("When it ended.")


@strawberry.input(description="Give `messageId`, a past reply that is to be made again, or `content`, a first message.")
class CreateCaseInput:
    agent_id: strawberry.ID = field("The agent that it is for.")
    message_id: strawberry.ID | None = field("A past reply.", default=None)
    content: str | None = field("A user's first message.", default=None)
    checks: list[CheckInput] | None = field("What the reply must do.", default=None)
    name: str | None = field("A name for people.", default=None)
    id: strawberry.ID | None = field(
        "A UUID made by the client. Sending the same input again returns the first result.", default=None
    )


@strawberry.input(description="Which of an agent's replies become cases.")
class CreateCasesInput:
    agent_id: strawberry.ID = field("The agent.")
    source: CaseSource = field("What marks the replies.")
    since: datetime | None = field("Only turns from this time on.", default=None, name="from")
    until: datetime | None = field("Only turns before this time.", default=None, name="to")
    checks: list[CheckInput] | None = field("What each reply must do.", default=None)


@strawberry.input(description="Runs the draft on these cases, on the agent's latest turns, or else on all its cases.")
class StartExperimentInput:
    agent_id: strawberry.ID = field("The agent.")
    case_ids: list[strawberry.ID] | None = field("Some of its cases.", default=None)
    recent_turns: int | None = field("So many of its latest completed turns, in place of cases.", default=None)
    trials: int = field("How often each is played.", default=1)
    checks: list[CheckInput] | None = field("Checks for every case, beside its own.", default=None)
    max_cost: float | None = field(
        f"It stops at so many US dollars: {store.DEFAULT_MAX_COST:g} by default.", default=None
    )
    max_tokens: int = field("It stops at so many tokens.", default=store.DEFAULT_MAX_TOKENS)
    allows_read_only_tools: bool = field("A read-only tool runs for a call that the recording lacks.", default=False)
    allows_outside_agents: bool = field("Outside agents may run, although their own tools then do.", default=False)
    uses_live_version: bool = field("Tries the live version in place of the draft, as a control.", default=False)
    id: strawberry.ID | None = field(
        "A UUID made by the client. If the agent has an experiment with this id, that is returned.", default=None
    )


@strawberry.type(description="A case that was made.")
class CasePayload:
    case: Case = field("The case.", itself)


@strawberry.type(description="The cases that were made.")
class CasesPayload:
    cases: list[Case] = field("The new cases.", itself)


@strawberry.type(description="An experiment that was started or stopped.")
class ExperimentPayload:
    experiment: Experiment = field("The experiment.", itself)


def experiment(info: Info, id: Id) -> Awaitable[rows.Experiment | None]:
    return info.context.loaders.find(listing.experiments_by_id, parse_id(id))


def experiments(
    info: Info, agent_id: AgentId, first: First = None, after: After = None, last: Last = None, before: Before = None
) -> Awaitable[Page[rows.Experiment]]:
    found = listing.list_experiments(info.context.scope)
    return connect(info, found, first, after, last, before, parent=parse_id(agent_id, "agentId"))


def cases_of(
    info: Info,
    agent_id: AgentId,
    message_id: Annotated[strawberry.ID | None, about("Only those of this past reply.")] = None,
    first: First = None,
    after: After = None,
    last: Last = None,
    before: Before = None,
) -> Awaitable[Page[rows.Case]]:
    found = listing.list_cases(info.context.scope, optional_id(message_id, "messageId"))
    return connect(info, found, first, after, last, before, parent=parse_id(agent_id, "agentId"))


async def create_case(info: Info, input: Annotated[CreateCaseInput, about("The new case.")]) -> rows.Case:
    if (input.message_id is None) == (input.content is None):
        raise BadInput("Give exactly one of messageId and content.", field="messageId")
    source = (
        rows.ScriptedChat([input.content or ""])
        if input.message_id is None
        else parse_id(input.message_id, "messageId")
    )
    context, agent_id = info.context, parse_id(input.agent_id, "agentId")
    checks, id = _checks(input.checks), optional_id(input.id, "id")
    return await cases.create_case(context.backend, context.scope, agent_id, source, checks, input.name, id)


async def create_cases(info: Info, input: Annotated[CreateCasesInput, about("Which replies.")]) -> list[rows.Case]:
    context, period = info.context, (in_utc(input.since, "from"), in_utc(input.until, "to"))
    agent_id, checks = parse_id(input.agent_id, "agentId"), _checks(input.checks)
    source = cast(cases.CaseSource, input.source.name)
    return await cases.create_cases(context.backend, context.scope, agent_id, source, *period, checks)


async def delete_case(info: Info, id: Id) -> DeletePayload:
    await cases.delete_case(info.context.backend, info.context.scope, case_id := parse_id(id))
    return deleted(case_id)


async def start_experiment(
    info: Info, input: Annotated[StartExperimentInput, about("What to try.")]
) -> rows.Experiment:
    new = store.NewExperiment(
        agent_id=parse_id(input.agent_id, "agentId"),
        id=optional_id(input.id, "id"),
        case_ids=None if input.case_ids is None else distinct_ids(input.case_ids, "caseIds"),
        recent_turns=input.recent_turns,
        trials=input.trials,
        checks=_checks(input.checks),
        max_cost=input.max_cost,
        max_tokens=input.max_tokens,
        allows_read_only_tools=input.allows_read_only_tools,
        allows_outside_agents=input.allows_outside_agents,
        uses_live_version=input.uses_live_version,
    )
    return await store.start_experiment(info.context.backend, info.context.scope, new)


async def cancel_experiment(info: Info, id: Id) -> rows.Experiment:
    return await store.cancel_experiment(info.context.backend, info.context.scope, parse_id(id))


async def delete_experiment(info: Info, id: Id) -> DeletePayload:
    return deleted(
        (await store.cancel_experiment(info.context.backend, info.context.scope, parse_id(id), delete=True)).id
    )


@strawberry.type
class ExperimentQueries:
    experiment: Experiment | None = field("The experiment with this id. Admins only.", experiment, ADMIN)
    experiments: Connection[Experiment] = field(
        "An agent's experiments, newest first. Admins only.", experiments, ADMIN
    )
    cases: Connection[Case] = field("An agent's cases, oldest first. Admins only.", cases_of, ADMIN)


@strawberry.type
class ExperimentMutations:
    create_case: CasePayload = field("Makes a case. Admins only.", create_case, ADMIN)
    create_cases: CasesPayload = field(
        f"Makes cases from the newest {cases.CASES_AT_ONCE:,} such replies that are none yet. Admins only.",
        create_cases,
        ADMIN,
    )
    delete_case: DeletePayload = field("Deletes a case and its results. Admins only.", delete_case, ADMIN)
    start_experiment: ExperimentPayload = field(
        "Starts an experiment, in which no tool that acts is called. Admins only.", start_experiment, ADMIN
    )
    cancel_experiment: ExperimentPayload = field(
        "Stops an experiment, unless it has ended. Its results so far stay. Admins only.", cancel_experiment, ADMIN
    )
    delete_experiment: DeletePayload = field(
        "Stops and deletes an experiment, with its results. Admins only.", delete_experiment, ADMIN
    )
