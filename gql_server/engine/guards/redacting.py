"""Applies patterns to the texts of an answer while they stream."""

from dataclasses import dataclass, replace

from gql_server.catalog.guards.interface import GuardStage
from gql_server.catalog.guards.patterns import PATTERNS, Redactor
from gql_server.conversations.runs.run_guards import RunGuards
from gql_server.engine.providers import interface as events
from gql_server.engine.worker.models import Receiver

Delta = events.Text | events.Reasoning | events.CommandOutput
# A subagent's key and a command's id, where there is one.
_Key = tuple[str | None, str | None]

_STAGES: dict[type, GuardStage] = {events.Text: "reply", events.Reasoning: "reasoning", events.CommandOutput: "result"}
# Text that follows one of these begins a new part, so the text before it is complete.
_ENDS_A_PART = (
    events.EndPart
    | events.ToolStarted
    | events.ToolFinished
    | events.CommandStarted
    | events.CommandFinished
    | events.SubagentStarted
    | events.Ask
    | events.KeepWithReply
)


@dataclass(slots=True)
class _Stream:
    first: Delta
    redactors: list[tuple[str, Redactor]]


class Redacting:
    """Passes an answer's events on to `receive`. Call `finish` at its end: an answer that fails loses what is held."""

    def __init__(self, guards: RunGuards, receive: Receiver) -> None:
        self._guards = guards
        self._receive = receive
        self._names = [name for name in guards.names if name in PATTERNS]
        self._streams: dict[_Key, _Stream] = {}
        self._recorded: set[tuple[GuardStage, str]] = set()

    async def receive(self, event: events.ProviderEvent) -> None:
        if not isinstance(event, Delta):
            event = await self._end_texts_before(event)
        elif event.text:
            key = event.subagent, event.call_id if isinstance(event, events.CommandOutput) else None
            stream = self._streams.get(key)
            if not stream or type(stream.first) is not type(event):
                await self._end(key)
                stream = self._streams[key] = _Stream(event, [(n, Redactor(PATTERNS[n])) for n in self._names])
            text = event.text
            for _, redactor in stream.redactors:
                text = redactor.feed(text)
            if text != event.text:
                await self._pass_on(stream, text)
                return
        elif isinstance(event, events.Reasoning):  # it opens a part, for a signature
            stream = self._streams.get((event.subagent, None))
            if stream and isinstance(stream.first, events.Text):
                await self._end((event.subagent, None))
        await self._receive(event)

    async def finish(self) -> None:
        for key in list(self._streams):
            await self._end(key)

    async def _end_texts_before(self, event: events.ProviderEvent) -> events.ProviderEvent:
        if isinstance(event, events.CommandFinished):
            await self._end((event.subagent, event.call_id))
        if isinstance(event, events.SubagentFinished):
            for key in [key for key in self._streams if key[0] == event.key]:
                await self._end(key)
        elif isinstance(event, _ENDS_A_PART):
            was_changed = await self._end((event.subagent, None))
            if was_changed and isinstance(event, events.EndPart):
                # A provider refuses a signature that no longer fits its text.
                return replace(event, provider_data=None)
        return event

    async def _end(self, key: _Key) -> bool:
        """Passes on what is held of a text. True if anything in the whole text was replaced."""
        if not (stream := self._streams.pop(key, None)):
            return False
        text = ""
        for _, redactor in stream.redactors:
            text = redactor.feed(text, is_last=True)
        await self._pass_on(stream, text)
        return any(redactor.has_matched for _, redactor in stream.redactors)

    async def _pass_on(self, stream: _Stream, text: str) -> None:
        stage = _STAGES[type(stream.first)]
        for name, redactor in stream.redactors:
            if redactor.has_matched and (stage, name) not in self._recorded:
                self._recorded.add((stage, name))
                await self._guards.record_rewrite(stage, name)
        if text:
            await self._receive(replace(stream.first, text=text))
