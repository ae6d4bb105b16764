"""Has guards judge the whole pieces of an answer: its calls, their results and, if one asks for it, its whole text."""

from dataclasses import fields, replace

import orjson

from gql_server.base.errors import RunFailure
from gql_server.base.values import Json
from gql_server.catalog.guards.interface import Block, Retry
from gql_server.catalog.guards.judging import Judgement
from gql_server.conversations.runs.run_guards import RunGuards, withheld
from gql_server.engine.guards.redacting import Delta
from gql_server.engine.providers import interface as events
from gql_server.engine.worker.models import Receiver

_Prose = events.Text | events.Reasoning
# These can wait for the verdict on the text before them. An outside agent goes on only once any other is stored.
_CAN_WAIT = _Prose | events.EndPart | events.ToolCall | events.KeepWithReply | events.Truncated | events.SaveState
_COUNTS = events.Usage | events.InputCounted | events.HeldBack
_IDENTIFIERS = ("subagent", "call_id", "key")
# The user reads what these are given, whatever else the agent hides.
_SPEAK_TO_USER = ("ask_user", "update_state")


class GuardRefusal(RunFailure):
    """A guard has refused an answer. The message is stored, and so lacks the guard's reason, which may quote."""

    def __init__(self, judgement: Judgement, what: str) -> None:
        verdict = judgement.verdicts[-1]
        how = "failed, and so blocked" if verdict.action == "FAIL" else "blocked"
        super().__init__("GUARD_BLOCKED", f"The guard '{verdict.guard}' {how} {what}.")
        self.advice = judgement.reason if isinstance(judgement.refusal, Retry) else None


class Reviewing:
    """Passes an answer's events on to `receive`. Call `finish` at its end. Raises `GuardRefusal`."""

    def __init__(self, guards: RunGuards, request: events.Request, receive: Receiver) -> None:
        self._guards = guards
        self._request = request
        self._receive = receive
        self._holds_text = guards.needs_whole("reply")
        self._held: list[events.ProviderEvent] = []
        # The tools of an outside agent's calls, by call id. Only its first report of a call names one.
        self._outside_tools: dict[str, str] = {}

    async def receive(self, event: events.ProviderEvent) -> None:
        if self._holds_text and isinstance(event, _CAN_WAIT):
            self._held.append(event)
            if isinstance(event, _Prose):
                await self._receive(events.HeldBack(len(event.text)))
        elif isinstance(event, events.CallWritten):  # arguments are shown only once they have been judged
            await self._receive(events.HeldBack(event.size))
        elif isinstance(event, Delta | _COUNTS):
            await self._receive(event)
        else:
            await self.finish()
            await self._receive(await self._reviewed(event))

    async def finish(self) -> None:
        """Judges the text that is held, and passes it on with the events that waited for it."""
        held, self._held = self._held, []
        for kind, subagent in dict.fromkeys((type(one), one.subagent) for one in held if isinstance(one, _Prose)):
            held = await self._with_judged_text(held, kind, subagent)
        for event in held:
            await self._receive(event if isinstance(event, _Prose) else await self._reviewed(event))

    async def _with_judged_text(
        self, held: list[events.ProviderEvent], kind: type[_Prose], subagent: str | None
    ) -> list[events.ProviderEvent]:
        text = "".join(one.text for one in held if isinstance(one, kind) and one.subagent == subagent)
        if not text:
            return held
        judgement = await self._guards.judge("reply" if kind is events.Text else "reasoning", text)
        if judgement.refusal and kind is events.Text:
            raise GuardRefusal(judgement, "the reply")
        rewritten = "" if judgement.refusal else judgement.value
        if rewritten == text:
            return held
        kept: list[events.ProviderEvent] = []
        is_in_part = False
        for event in held:
            if event.subagent == subagent and isinstance(event, _Prose):
                if is_in_part := isinstance(event, kind):
                    kept += [kind(rewritten, subagent=subagent)] if rewritten else []
                    rewritten = ""
                    continue
            elif event.subagent == subagent and isinstance(event, events.EndPart) and is_in_part:
                event = replace(event, provider_data=None)  # its signature, or its copy, is of the old text
            kept.append(event)
        return kept

    async def _reviewed(self, event: events.ProviderEvent) -> events.ProviderEvent:
        match event:
            case events.ToolCall():
                return await self._reviewed_call(event)
            case events.ToolStarted(arguments=arguments):
                self._outside_tools[event.call_id] = event.name
                if arguments:
                    return replace(event, arguments=await self._outside_arguments(arguments, event.name))
            case events.ArgumentsCorrected(arguments=arguments):
                tool = self._outside_tools.get(event.call_id)
                return replace(event, arguments=await self._outside_arguments(arguments, tool))
            case events.Ask(kind="QUESTION"):
                return replace(event, request=await self._outside_arguments(event.request, "ask_user"))
            case events.ToolFinished():
                judgement = await self._guards.judge("result", event.result, self._outside_tools.get(event.call_id))
                return replace(event, result=withheld(judgement) if judgement.refusal else judgement.value)
        # Whatever else an event holds is stored too, such as an outside agent's own copy of the conversation.
        values = {field.name: getattr(event, field.name) for field in fields(event) if field.name not in _IDENTIFIERS}
        texts = {name: value for name, value in values.items() if isinstance(value, str | dict | list)}
        return replace(event, **await self._guards.redact("reply", texts)) if texts else event

    async def _reviewed_call(self, call: events.ToolCall) -> events.ToolCall:
        # A model can even have the relay call the relay.
        while (real := self._request.from_model(call)) is not call and isinstance(real, events.ToolCall):
            call = real
        called = self._request.called_tools.get(call.name)
        judgement = await self._guards.judge("arguments", call.arguments, call.name, called)
        if self._holds_text and call.name in _SPEAK_TO_USER and not judgement.refusal:
            judgement = await self._judged_as_reply(judgement, call.name)
        if judgement.refusal:
            refusal = f"A guard refused this call, so it was not made. {judgement.reason}".strip()
            return replace(call, arguments={}, refusal=refusal)
        return replace(call, arguments=judgement.value, approver=judgement.approver)

    async def _judged_as_reply(self, arguments: Judgement, tool: str) -> Judgement:
        """A guard of replies takes a text, so it gets the arguments as JSON."""
        judgement = await self._guards.judge("reply", orjson.dumps(arguments.value).decode(), tool)
        try:
            return replace(judgement, value=orjson.loads(judgement.value), approver=arguments.approver)
        except orjson.JSONDecodeError:
            return replace(judgement, refusal=judgement.refusal or Block())

    async def _outside_arguments(self, arguments: Json, tool: str | None) -> Json:
        """The server can't hold back a call that an outside agent makes itself, so it can only end the run."""
        judgement = await self._guards.judge("arguments", arguments, tool)
        if judgement.refusal or judgement.approver:
            raise GuardRefusal(judgement, "a call of the outside agent, which may have been made")
        return judgement.value
