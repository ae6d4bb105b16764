"""Gets one answer for the agent loop: with a shorter prompt if that is refused, or from a fallback model."""

import logging
from dataclasses import dataclass, replace
from functools import partial

from gql_server.base.errors import ApiError, RunFailure
from gql_server.base.scope import Scope
from gql_server.base.tasks import outlast_outage
from gql_server.base.values import Json
from gql_server.conversations.backend import Backend
from gql_server.conversations.runs.attempts import may_have_acted_outside
from gql_server.conversations.runs.rows import Run
from gql_server.conversations.sessions.change import SessionChange
from gql_server.conversations.sessions.parts import calls_among
from gql_server.conversations.sessions.shared_state import merge_edit
from gql_server.conversations.sessions.store import read_session
from gql_server.engine.providers.history import files_in
from gql_server.engine.providers.interface import (
    ContextOverflow,
    EditSharedState,
    HeldBack,
    HistoryMessage,
    PromptRejected,
    ProviderEvent,
    Request,
    SaveThread,
    Text,
    ToolCallRejected,
    Truncated,
    Usage,
)
from gql_server.engine.providers.labels import label
from gql_server.engine.providers.model_settings import model_settings
from gql_server.engine.providers.stored_messages import user_message
from gql_server.engine.stored_requests import copy_of
from gql_server.engine.worker.agent_threads import AgentThreads
from gql_server.engine.worker.assignment import Assignment
from gql_server.engine.worker.models import Models, Receiver
from gql_server.engine.worker.prompt.building import Prompt, PromptBuilder
from gql_server.engine.worker.prompt.fitting import fit
from gql_server.engine.worker.prompt.window import ContextWindow, window_of
from gql_server.engine.worker.reply import Reply
from gql_server.engine.worker.reply.findings import AnsweredBy, PromptLimit

logger = logging.getLogger(__name__)

_UNAVAILABLE = ("PROVIDER_UNAVAILABLE", "PROVIDER_STALLED", "RATE_LIMITED")
# These concern the run and not the model, so no other model is tried.
_RUN_LIMITS = ("REPLY_TOO_LARGE", "BUDGET_EXCEEDED")
# No model's window is so small that it refuses a prompt of fewer bytes.
_LONG_PROMPT = 2_000
_MOST_REJECTED_CALLS = 3
_SHRINK_IF_TOO_LONG = 0.7
_SHRINK_IF_UNEXPLAINED = 0.4


@dataclass(slots=True)
class StepResult:
    """What is known of an answer beside its parts, which are in the reply."""

    was_cut: bool = False
    input_tokens: int = 0


class _ProbeTaken(RunFailure):
    """Ends a request of which it matters only that the model began to answer."""


async def _edit_state(edit: EditSharedState, change: SessionChange, _: Run) -> None:
    try:
        merge_edit(change, edit.before, edit.after)
    except ApiError as error:
        raise RunFailure("AGENT_ERROR", f"The agent's state can't be stored: {error.message}") from None


class Steps:
    def __init__(self, backend: Backend, models: Models, assignment: Assignment, reply: Reply) -> None:
        self._config = backend.config
        self._db = backend.db
        self._models = models
        self._assignment = assignment
        self._reply = reply
        self._prompts = PromptBuilder(backend, models, assignment, reply)
        self._threads = AgentThreads(assignment.session, assignment.run)
        self._windows: dict[str, ContextWindow] = {}
        # The model that answered last comes first, so an attempt does not wait on a failed one at every step.
        self._candidates = [assignment.agent.model, *assignment.agent.fallback_models]
        self._fallback_model = assignment.run.fallback_model
        self._last_prompt: Prompt | None = None

    async def shown_history(self) -> list[HistoryMessage]:
        """What the model was last shown. If that was in an earlier attempt, it is built again."""
        if not self._last_prompt:
            window = await self._window(model := self._candidates[0])
            self._last_prompt = await self._prompts.build(model, window.prompt_bytes, [], tentative=False)
        return self._last_prompt.request.history

    async def take(self, corrections: list[HistoryMessage]) -> StepResult:
        """Records one answer in the reply. If every model fails, it raises the first one's `RunFailure`."""
        failures: list[tuple[str, RunFailure]] = []
        kept = len(self._reply.parts)
        for model in self._candidates:
            if failures:
                await self._reply.withdraw_parts(kept)
            try:
                answer = await self._ask_until_calls_are_taken(model, corrections)
            except RunFailure as failure:
                if failure.code in _RUN_LIMITS or not (failures or failure.code in _UNAVAILABLE):
                    raise
                # A fallback would not know of such a call, and the next attempt will.
                parts = self._reply.parts
                if any(map(may_have_acted_outside, [*parts[kept:], *(c for c in calls_among(parts) if c.is_open)])):
                    raise
                failures.append((model, failure))
                continue
            self._note_who_answered(model, failures)
            return answer
        (_, first), *later = failures
        causes = "".join(f" The fallback {model} failed with {failure.code}." for model, failure in later)
        raise RunFailure(first.code, first.message + causes, transient=first.transient, retry_after=first.retry_after)

    async def _ask_until_calls_are_taken(self, model: str, corrections: list[HistoryMessage]) -> StepResult:
        kept = len(self._reply.parts)
        refused: list[HistoryMessage] = []
        for _ in range(_MOST_REJECTED_CALLS - 1):
            try:
                return await self._ask_until_it_fits(model, [*corrections, *refused])
            except ToolCallRejected as refusal:
                await self._reply.withdraw_parts(kept)
                advice = f"Your last tool call was not made. Correct it, or answer without it. {refusal.message}"
                refused = [user_message("rejected-call", label("notice", advice))]
        return await self._ask_until_it_fits(model, [*corrections, *refused])

    async def _ask_until_it_fits(self, model: str, corrections: list[HistoryMessage]) -> StepResult:
        known = window = await self._window(model)
        prompt = await self._prompts.build(model, window.prompt_bytes, corrections, tentative=False)
        recorded, is_probed = len(self._reply.parts), False
        try:
            while True:
                try:
                    answer = await self._ask(model, prompt)
                    break
                except PromptRejected as refusal:
                    explained = isinstance(refusal, ContextOverflow)
                    if len(self._reply.parts) > recorded:
                        raise
                    if not explained and any(map(files_in, prompt.request.history)):
                        self._prompts.attachments.send_fewer(model, prompt.request.history, refusal.message)
                        prompt = await self._prompts.build(model, window.prompt_bytes, corrections, tentative=True)
                        continue
                    if not (explained or await self._may_be_too_long(model, prompt, is_probed=is_probed)):
                        raise
                    is_probed = True
                    shrink = _SHRINK_IF_TOO_LONG if explained else _SHRINK_IF_UNEXPLAINED
                    window = replace(window, byte_limit=int(prompt.size * shrink))
                    shorter = await self._prompts.build(model, window.prompt_bytes, corrections, tentative=True)
                    if shorter.size >= prompt.size:
                        raise
                    prompt = shorter
        except RunFailure:
            self._prompts.discard_tentative()
            raise
        await self._prompts.keep_tentative()
        self._last_prompt = prompt
        if (window := window.corrected(prompt.size, answer.input_tokens)) != known:
            self._windows[model] = window
            self._reply.add_finding(PromptLimit(model, window.as_json()))
        return answer

    async def _may_be_too_long(self, model: str, prompt: Prompt, *, is_probed: bool) -> bool:
        if prompt.size < _LONG_PROMPT or not (await self._models.provider_of(model)).is_model:
            return False
        return is_probed or await self._takes_the_last_turn(model, prompt.request)

    async def _takes_the_last_turn(self, model: str, request: Request) -> bool:
        """Probes with the shortest prompt there could be. If that is refused too, no summary is worth its cost."""
        roles = [message.role for message in request.history]
        if roles.count("USER") < 2:  # there is nothing to summarise
            return True
        last_turn = request.history[len(roles) - 1 - roles[::-1].index("USER") :]
        probe = replace(request, history=fit(last_turn, 0).messages, output_schema=None)

        async def stop_at_first_output(event: ProviderEvent) -> None:
            if event not in (HeldBack(0), Text("")):
                raise _ProbeTaken("ABORTED", "This request only tested whether the model takes a shorter prompt.")

        try:
            run, stored = self._assignment.run, copy_of(probe)
            call = await self._models.ask(model, run, probe, stop_at_first_output, purpose="STEP", stored=stored)
            self._reply.add_finding(call)
        except PromptRejected:
            return False
        except _ProbeTaken:
            pass
        return True

    async def _ask(self, model: str, prompt: Prompt) -> StepResult:
        answer, reports_one_request = StepResult(), (await self._models.provider_of(model)).is_model

        async def receive(event: ProviderEvent) -> None:
            if isinstance(event, Truncated):
                answer.was_cut = True
            elif isinstance(event, SaveThread):
                await self._reply.commit(partial(self._threads.store, model, event.thread))
            elif isinstance(event, EditSharedState):
                await self._reply.commit(partial(_edit_state, event))
            elif isinstance(event, Usage) and reports_one_request:
                answer.input_tokens = event.input_tokens
            await self._reply.record(self._assignment.tool_list.from_model(event))

        request, recorded = prompt.request, len(self._reply.parts)
        try:
            await self._call(model, prompt, request, receive)
        except PromptRejected as refusal:
            if (
                request.output_schema is None
                or isinstance(refusal, ContextOverflow)
                or len(self._reply.parts) > recorded
            ):
                raise
            # Providers enforce only some schemas. The instructions hold it too, and the answer is validated anyway.
            await self._call(model, prompt, replace(request, output_schema=None), receive)
        return answer

    async def _call(self, model: str, prompt: Prompt, request: Request, receive: Receiver) -> None:
        reply, run, stored = self._reply, self._assignment.run, self._prompts.for_the_record(prompt, request)
        await reply.commit_if_needed()
        history = self._assignment.tool_list.for_model(request.history)
        request = replace(request, history=history, thread=self._threads.of(model), reply_id=reply.message_id)
        if not (await self._models.provider_of(model)).is_model:
            request = replace(request, shared_state=await self._shared_state())
        reply.add_finding(await self._models.ask(model, run, request, receive, purpose="STEP", stored=stored))

    async def _shared_state(self) -> Json:
        """Gives the session's state, which is read anew after a step, since a tool may have changed it."""
        session = self._assignment.session
        if self._reply.finished_steps:
            read = partial(read_session, self._db, Scope.admin(session.tenant_id), session.id)
            if present := await outlast_outage(read):
                return present.shared_state
        return session.shared_state

    async def _window(self, model: str) -> ContextWindow:
        if model not in self._windows:
            provider = await self._models.provider_of(model)
            settings = model_settings(self._assignment.agent.configuration or {}) if provider.is_model else {}
            learnt = (self._assignment.session.prompt_sizes or {}).get(model)
            self._windows[model] = await window_of(self._config, provider, model, settings.get("max_tokens"), learnt)
        return self._windows[model]

    def _note_who_answered(self, model: str, failures: list[tuple[str, RunFailure]]) -> None:
        run = self._assignment.run
        for failed, failure in failures:
            fields = {"run_id": run.id, "session_id": run.session_id}
            logger.warning("%s failed with %s, and a fallback answered", failed, failure.code, extra=fields)
        self._candidates.sort(key=lambda candidate: candidate != model)
        fallback_model = None if model == self._assignment.agent.model else model
        if fallback_model != self._fallback_model:
            self._fallback_model = fallback_model
            self._reply.add_finding(AnsweredBy(fallback_model))
