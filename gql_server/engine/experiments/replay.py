"""The two wrappers that keep a run in a sandbox from reaching the world. Other runs pass through them untouched."""

from collections import Counter
from dataclasses import dataclass, field, replace
from functools import partial

from gql_server.base.errors import RunFailure, ToolError, misconfigured
from gql_server.base.sandboxes import experiment_id_of, is_sandbox, real_tenant
from gql_server.base.scope import Scope
from gql_server.base.tasks import outlast_outage
from gql_server.base.values import Json, as_stored, as_text
from gql_server.catalog.agents.rows import Agent
from gql_server.catalog.usage.budgets import budget_refusal
from gql_server.catalog.usage.calls import ModelCall, Purpose, StoredRequest
from gql_server.conversations.backend import Backend
from gql_server.conversations.experiments.listing import cases_by_id, experiments_by_id
from gql_server.conversations.experiments.rows import (
    RESULTS,
    THIS_RESULT,
    CallSource,
    Experiment,
    ExperimentResult,
    RecordedCall,
)
from gql_server.conversations.experiments.sandbox import NEEDS_REPLAY
from gql_server.conversations.experiments.store import cap_reached, is_outside_agent, spent_by
from gql_server.conversations.experiments.turns import PlayedTurn
from gql_server.conversations.runs.leases import LeaseLost
from gql_server.conversations.runs.rows import Run
from gql_server.conversations.sessions.rows import Session
from gql_server.engine.providers.interface import Request, ToolSpec
from gql_server.engine.tools.asking import AnswerRequired
from gql_server.engine.tools.interface import Tool, ToolContext, ToolResult
from gql_server.engine.tools.toolbox import Toolbox
from gql_server.engine.worker.models import ModelsWrapper, Receiver
from gql_server.engine.worker.offers import ASK_USER, client_tool_specs
from gql_server.storage.db.database import Reader

NOT_RECORDED = "This call was not made, and no result is available for it."

_NOTE_SOURCE = f"""UPDATE experiment_results SET call_sources = call_sources || jsonb_build_object($4::text, $5::text)
WHERE {THIS_RESULT}"""


async def _experiment_of(db: Reader, run: Run) -> Experiment:
    """Raises `LeaseLost` if it has ended, because the run has been deleted then."""
    id = experiment_id_of(run.tenant_id)
    experiment = (await experiments_by_id(db, Scope.admin(real_tenant(run.tenant_id)), [id])).get(id)
    if not experiment or experiment.status != "RUNNING":
        raise LeaseLost
    return experiment


async def reason_to_stop(db: Reader, experiment: Experiment) -> str | None:
    """Why the experiment may spend no more, if that is so."""
    refusal = await budget_refusal(db, experiment.tenant_id, "")
    return refusal.message if refusal else cap_reached(experiment, await spent_by(db, experiment))


class SandboxModels(ModelsWrapper):
    """Holds an experiment to its caps, and keeps it from outside agents."""

    async def ask(
        self, model: str, run: Run, request: Request, receive: Receiver, *, purpose: Purpose, stored: StoredRequest
    ) -> ModelCall:
        if is_sandbox(run.tenant_id):
            db = self._backend.db
            experiment = await outlast_outage(partial(_experiment_of, db, run))
            if is_outside_agent(self._backend.config, model) and not experiment.allows_outside_agents:
                raise misconfigured(f"{model} is an outside agent, and this experiment does not allow those.")
            if reason := await outlast_outage(partial(reason_to_stop, db, experiment)):
                raise RunFailure("BUDGET_EXCEEDED", reason)
            # The ledger outlasts the fork, and so must not name its owner.
            run, request = replace(run, owner=""), replace(request, tenant=experiment.tenant_id)
        return await self._inner.ask(model, run, request, receive, purpose=purpose, stored=stored)


@dataclass(slots=True)
class _Replay:
    """Answers the calls of one attempt."""

    db: Reader
    result: ExperimentResult
    recording: list[RecordedCall]
    # How often each call has been asked for, by the place of its first match in the recording.
    asked: Counter[int] = field(default_factory=Counter)

    def tool(self, original: Tool, *, may_run: bool) -> Tool:
        """It is made anew, so that nothing but `may_run` leads to the original's `call`, and no rule to a job."""
        return Tool(
            original.spec,
            original.source,
            partial(self._answer, original.spec.name, original if may_run else None),
            other_names=original.other_names,
            server_instructions=original.server_instructions,
            read_only=True,
            is_available=original.is_available,
        )

    def stand_in(self, spec: ToolSpec) -> Tool:
        """For what a person or a browser would answer."""
        return Tool(spec, spec.name, partial(self._answer, spec.name, None), read_only=True)

    def _match(self, name: str, arguments: Json) -> RecordedCall | None:
        """Identical calls get their results in order, and the last one from there on."""
        places = [
            place
            for place, call in enumerate(self.recording)
            if call.name == name and call.arguments in (None, arguments)
        ]
        if not places:
            return None
        self.asked[places[0]] += 1
        return self.recording[places[min(self.asked[places[0]], len(places)) - 1]]

    async def _answer(
        self, name: str, live: Tool | None, arguments: dict[str, Json], context: ToolContext
    ) -> ToolResult:
        recorded = self._match(name, as_stored(arguments))
        source: CallSource = "RECORDING" if recorded else "LIVE" if live else "NOT_RECORDED"
        await outlast_outage(partial(self.db.fetch, _NOTE_SOURCE, *self.result.key, context.call_id, source))
        if recorded and recorded.failed:
            raise ToolError(recorded.text or as_text(recorded.result))
        if recorded:
            return ToolResult(recorded.result, recorded.text)
        if not live:
            raise ToolError(NOT_RECORDED)
        try:
            # A file would be stored, and so outlast the fork.
            return replace(await live.call(arguments, replace(context, tenant=self.result.tenant_id)), files=())
        except AnswerRequired:
            raise ToolError("The tool had a question for the user, who can't be asked.") from None


class ReplayToolbox:
    """Answers a sandbox's calls from the recording. Of the real tools, it calls only those that read, if it may."""

    def __init__(self, backend: Backend, inner: Toolbox) -> None:
        self._backend = backend
        self._inner = inner

    async def tools_for(self, agent: Agent, session: Session, run: Run) -> list[Tool]:
        if not is_sandbox(run.tenant_id):
            return await self._inner.tools_for(agent, session, run)
        experiment, replay = await _experiment_of(self._backend.db, run), await self._replay_of(run)
        tenant, names = experiment.tenant_id, [name for name in agent.tools if name != NEEDS_REPLAY]
        # Under the original's id, a search of the owner's other sessions does not find how this one went on.
        originals = await self._inner.tools_for(
            replace(agent, tenant_id=tenant, tools=names),
            replace(session, tenant_id=tenant, id=replay.result.session_id or session.id),
            run,
        )
        may_read = experiment.allows_read_only_tools
        tools = [replay.tool(tool, may_run=may_read and self._is_harmless(tool)) for tool in originals]
        asks = ASK_USER.name in names and ASK_USER.name in self._backend.config.built_in_tools
        return tools + [replay.stand_in(spec) for spec in [*[ASK_USER] * asks, *client_tool_specs(run)]]

    def _is_harmless(self, tool: Tool) -> bool:
        """A call with the owner's own account is on record there, and may start a sign-in."""
        server = self._backend.config.tool_servers.get(tool.source)
        return tool.read_only and not (tool.ends_outside or tool.is_sign_in or (server and server.auth))

    async def _replay_of(self, run: Run) -> _Replay:
        db, tenant = self._backend.db, real_tenant(run.tenant_id)
        if not (results := await RESULTS.read(db, "tenant_id = $1 AND fork_id = $2", tenant, run.session_id)):
            raise LeaseLost
        if (result := results[0]).message_id:
            return _Replay(db, result, (await PlayedTurn.of_reply(db, tenant, result.message_id)).recording())
        cases = await cases_by_id(db, Scope.admin(tenant), list(filter(None, [result.case_id])))
        return _Replay(db, result, [call for case in cases.values() if case.script for call in case.script.calls])
