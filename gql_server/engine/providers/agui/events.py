"""Turns AG-UI events into ours, without the history that an agent echoes."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace

import jsonpatch
import jsonpointer
from ag_ui import core as ag

from gql_server.base.values import Json
from gql_server.conversations.sessions.parts import StreamedPart, calls_among
from gql_server.engine.providers.agui.interrupts import Parked, ask_for, langgraph_interrupt
from gql_server.engine.providers.agui.message_ids import MessageIds
from gql_server.engine.providers.history import parse_arguments
from gql_server.engine.providers.interface import (
    ArgumentsCorrected,
    EndPart,
    HeldBack,
    KeepWithReply,
    ProviderEvent,
    Reasoning,
    Request,
    SaveState,
    SubagentFinished,
    SubagentStarted,
    Text,
    ToolCall,
    ToolFinished,
    ToolStarted,
)


@dataclass(slots=True)
class _Message:
    id: str
    subagent: str | None
    is_reply: bool
    # The text that we sent under this id. While the deltas spell it they are held back, as an echo.
    sent_text: str | None
    deltas: list[str] = field(default_factory=list)


@dataclass(slots=True)
class _Call:
    id: str
    name: str
    subagent: str | None
    is_echo: bool
    deltas: list[str] = field(default_factory=list)
    shown: ToolStarted | None = None
    # See `_langgraph_opening`.
    opening: str = ""

    @property
    def arguments(self) -> Json:
        told = "".join(self.deltas)
        whole = parse_arguments(self.opening + told) if self.opening else None
        return whole if isinstance(whole, dict) else parse_arguments(told)


def _langgraph_opening(event: ag.BaseEvent) -> str:
    """The arguments that a model sent along with the tool's name, which ag-ui-langgraph has only in the raw event.

    The snapshot has them too, but it never comes if the call fails or is cut off.
    """
    match event.raw_event:
        case {"data": {"chunk": {"tool_call_chunks": [{"args": str(opening)}, *_]}}}:
            return opening
    return ""


class Translator:
    def __init__(self, request: Request, sent: ag.RunAgentInput) -> None:
        self._offered = {tool.name for tool in request.tools}
        self._state = sent.state
        # A call whose result we send is settled, though the agent's snapshot will show that result.
        settled = {message.tool_call_id for message in sent.messages if isinstance(message, ag.ToolMessage)}
        parked_calls = Parked(**request.state or {}).open_calls
        self._open_calls = {id: by for id, by in parked_calls.items() if sent.resume or id not in settled}
        self._sent_texts = {message.id: str(message.content or "") for message in sent.messages}
        self._sent_call_ids = {call.call_id for message in request.history for call in calls_among(message.parts)}
        own_parts = [part for message in request.history[-1:] if message.role == "ASSISTANT" for part in message.parts]
        self._own_texts = {part.text for part in own_parts if isinstance(part, StreamedPart)}
        self._own_call_ids = {call.call_id for call in calls_among(own_parts)} | set(self._open_calls)
        self._messages: dict[str, _Message] = {}
        self._calls: dict[str, _Call] = {}
        # By subagent: what a chunk without an id goes on with, and the message whose part is open.
        self._last_message: dict[str | None, str] = {}
        self._last_call: dict[str | None, str] = {}
        self._writing: dict[str | None, str] = {}
        # By subagent: the reasoning message whose part is open.
        self._thinking: dict[str | None, str | None] = {}
        self._snapshot: list[ag.Message] = []
        self._ids = MessageIds()
        self._langgraph_interrupts: list[ag.Interrupt] = []

    @property
    def state(self) -> object:
        return self._state

    def read(self, event: ag.Event | None) -> Iterator[ProviderEvent]:
        match event:
            case ag.TextMessageContentEvent():
                yield from self._write(self._message(event.message_id, event.subagent_run_id), event.delta)
            case ag.TextMessageStartEvent():
                self._messages.pop(event.message_id, None)
                self._message(event.message_id, event.subagent_run_id, event.role)
            case ag.TextMessageChunkEvent():
                message_id = event.message_id or self._last_message.get(event.subagent_run_id, "")
                yield from self._write(self._message(message_id, event.subagent_run_id, event.role), event.delta or "")
            case ag.TextMessageEndEvent():
                message = self._message(event.message_id, event.subagent_run_id)
                if self._writing.get(message.subagent) == message.id:
                    yield from self._end_text(message.subagent)
            case ag.ReasoningMessageContentEvent() | ag.ReasoningMessageChunkEvent() if event.delta:
                yield from self._end_text(event.subagent_run_id)
                self._thinking[event.subagent_run_id] = event.message_id or self._thinking.get(event.subagent_run_id)
                yield Reasoning(event.delta, subagent=event.subagent_run_id)
            case ag.ReasoningEncryptedValueEvent():
                yield from self._keep_encrypted_value(event)
            case ag.CustomEvent(name="on_interrupt"):
                self._langgraph_interrupts.append(langgraph_interrupt(event, len(self._langgraph_interrupts)))
            case ag.ToolCallStartEvent() | ag.ToolCallChunkEvent():
                yield from self._add_to_call(event)
            case ag.ToolCallArgsEvent() if call := self._calls.get(event.tool_call_id):
                call.deltas.append(event.delta)
                yield HeldBack(len(event.delta))
            case ag.ToolCallEndEvent() if (call := self._calls.get(event.tool_call_id)) and call.shown:
                yield from self._show(call)
            case ag.ToolCallResultEvent():
                if event.tool_call_id in self._open_calls:
                    self._ids.note_result(event.tool_call_id, event.message_id)
                yield from self._finish_call(event.tool_call_id, event.model_dump(by_alias=True)["content"])
            case ag.SubagentStartedEvent():
                parent = event.parent_subagent_run_id
                yield from self._end_text(parent)
                yield SubagentStarted(event.subagent_run_id, event.name, event.parent_tool_call_id, subagent=parent)
            case ag.SubagentFinishedEvent() if not isinstance(event.outcome, ag.SubagentFinishedSuspendedOutcome):
                self._writing.pop(event.subagent_run_id, None)
                yield SubagentFinished(event.subagent_run_id)
            case ag.SubagentErrorEvent():
                self._writing.pop(event.subagent_run_id, None)
                yield SubagentFinished(event.subagent_run_id, event.message or "The subagent failed.")
            case ag.MessagesSnapshotEvent():
                self._snapshot = event.messages
            case ag.StateSnapshotEvent(subagent_run_id=None):
                self._state = event.snapshot
            case ag.StateDeltaEvent(subagent_run_id=None):
                with suppress(jsonpatch.JsonPatchException, jsonpointer.JsonPointerException, TypeError):
                    self._state = jsonpatch.apply_patch(self._state, event.model_dump(by_alias=True)["delta"])
            case ag.RunFinishedEvent():
                outcome = event.outcome
                yield from self._end(outcome.interrupts if isinstance(outcome, ag.RunFinishedInterruptOutcome) else [])

    def _message(self, message_id: str, subagent: str | None, role: str | None = None) -> _Message:
        if message_id not in self._messages:
            is_reply = role in (None, "assistant")
            # An echo comes before the agent's new work.
            has_called = any(not call.is_echo for call in self._calls.values())
            sent_text = None if has_called else self._sent_texts.get(message_id)
            self._messages[message_id] = _Message(message_id, subagent, is_reply, sent_text)
        self._last_message[subagent] = message_id
        return self._messages[message_id]

    def _write(self, message: _Message, delta: str) -> Iterator[ProviderEvent]:
        if not (message.is_reply and delta):
            return
        if message.sent_text is not None and message.sent_text.startswith(delta):
            message.sent_text = message.sent_text[len(delta) :]
            message.deltas.append(delta)
            return
        message.deltas.append(delta)
        if message.sent_text is not None:
            message.sent_text, delta = None, "".join(message.deltas)
        if self._writing.get(message.subagent) != message.id:
            yield from self._end_text(message.subagent)
            self._writing[message.subagent] = message.id
            self._thinking.pop(message.subagent, None)
        yield Text(delta, subagent=message.subagent)

    def _end_text(self, subagent: str | None) -> Iterator[ProviderEvent]:
        if subagent in self._writing:
            yield EndPart({"agui_id": self._writing.pop(subagent)}, subagent=subagent)

    def _keep_encrypted_value(self, event: ag.ReasoningEncryptedValueEvent) -> Iterator[ProviderEvent]:
        """Stores an encrypted value with its reasoning, if that part is still open, or else with an empty one."""
        subagent = event.subagent_run_id
        if self._thinking.pop(subagent, None) != event.entity_id:
            yield from self._end_text(subagent)
            yield EndPart(subagent=subagent)
            yield Reasoning("", subagent=subagent)
        is_reasoning = event.subtype == "message" and event.entity_id not in self._messages
        kept = {"agui_entity": event.entity_id, "encrypted_value": event.encrypted_value, "is_reasoning": is_reasoning}
        yield EndPart(kept, subagent=subagent)

    def _add_to_call(self, event: ag.ToolCallStartEvent | ag.ToolCallChunkEvent) -> Iterator[ProviderEvent]:
        subagent = event.subagent_run_id
        call_id = self._last_call[subagent] = event.tool_call_id or self._last_call.get(subagent, "")
        if call_id not in self._calls:
            # Some models number their calls from zero in each turn, so an old id alone is no echo.
            is_echo = call_id in self._own_call_ids or (
                call_id in self._sent_call_ids and event.parent_message_id in self._sent_texts
            )
            if event.parent_message_id and not is_echo:
                self._ids.note_call(call_id, event.parent_message_id)
            name, opening = event.tool_call_name or "", _langgraph_opening(event)
            yield from self._begin_call(_Call(call_id, name, subagent, is_echo, opening=opening))
        if isinstance(event, ag.ToolCallChunkEvent):
            self._calls[call_id].deltas.append(event.delta or "")
            yield HeldBack(len(event.delta or ""))

    def _begin_call(self, call: _Call) -> Iterator[ProviderEvent]:
        self._calls[call.id] = call
        if not call.is_echo:
            self._open_calls[call.id] = call.subagent
            self._thinking.pop(call.subagent, None)
            yield from self._end_text(call.subagent)
            # One of the tools that we offered is ours to make, unless the agent gives its result.
            if call.subagent or call.name not in self._offered:
                yield from self._show(call)

    def _show(self, call: _Call) -> Iterator[ProviderEvent]:
        shown = ToolStarted(call.id, call.name, call.arguments, subagent=call.subagent)
        if shown != call.shown and not call.is_echo:
            call.shown = shown
            yield shown

    def _finish_call(self, call_id: str, result: object, failed: bool = False) -> Iterator[ProviderEvent]:
        if call_id in self._open_calls:
            if call := self._calls.get(call_id):
                yield from self._show(call)
            yield ToolFinished(call_id, result, failed, subagent=self._open_calls.pop(call_id))

    def _read_snapshot(self) -> Iterator[ProviderEvent]:
        """Takes what the agent told only there. It may use other ids than in its events, so the text counts too."""
        ours = [message for message in self._snapshot if message.subagent_run_id is None]
        start = max((place + 1 for place, message in enumerate(ours) if message.role == "user"), default=0)
        said = self._own_texts | {"".join(message.deltas) for message in self._messages.values()}
        self._ids.note_snapshot(ours[start:])
        yield from self._correct_arguments(ours[start:])
        for message in ours[start:]:
            if isinstance(message, ag.ToolMessage):
                result = message.error or message.model_dump(by_alias=True)["content"]
                yield from self._finish_call(message.tool_call_id, result, bool(message.error))
            elif isinstance(message, ag.AssistantMessage) and self._sent_texts.get(message.id) != (
                message.content or ""
            ):
                if message.id not in self._messages and message.content not in said:
                    yield from self._write(self._message(message.id, None), message.content or "")
                for call in message.tool_calls or ():
                    if call.id not in self._calls and call.id not in self._sent_call_ids:
                        yield from self._begin_call(
                            _Call(call.id, call.function.name, None, False, [call.function.arguments])
                        )

    def _correct_arguments(self, snapshot: list[ag.Message]) -> Iterator[ProviderEvent]:
        """ag-ui-langgraph leaves out of its events the arguments that a model sends along with the tool's name."""
        replies = [message for message in snapshot if isinstance(message, ag.AssistantMessage)]
        for told in (told for reply in replies for told in reply.tool_calls or ()):
            call, arguments = self._calls.get(told.id), parse_arguments(told.function.arguments)
            if call and not call.is_echo and arguments != call.arguments:
                call.opening, call.deltas = "", [told.function.arguments]
                if call.shown:
                    call.shown = replace(call.shown, arguments=arguments)
                    yield ArgumentsCorrected(call.id, arguments)

    def _repeated_reply(self) -> Iterator[ProviderEvent]:
        """A lone message is the reply, even where its id and its text are those of an earlier one."""
        if len(self._messages) == 1 and not (self._calls or self._own_texts):
            [message] = self._messages.values()
            if message.sent_text is not None:
                held, message.sent_text, message.deltas = "".join(message.deltas), None, []
                yield from self._write(message, held)

    def _end(self, interrupts: list[ag.Interrupt]) -> Iterator[ProviderEvent]:
        is_langgraph = bool(self._langgraph_interrupts and not interrupts)
        interrupts = interrupts or self._langgraph_interrupts
        yield from self._read_snapshot()
        yield from self._repeated_reply()
        yield from self._end_text(None)
        call_ids = [interrupt.tool_call_id for interrupt in interrupts if interrupt.tool_call_id]
        ids = self._ids.as_json() or None
        for call in self._calls.values():
            if call.id not in self._open_calls or call.is_echo:
                continue
            if call.shown or call.id in call_ids:
                yield from self._show(call)
            else:
                del self._open_calls[call.id]
                yield ToolCall(call.id, call.name, call.arguments, ids)
                ids = None
        if ids:
            yield KeepWithReply(ids)
        shown = {call.id: call.shown for call in self._calls.values()}
        asks = [ask_for(interrupt, shown.get(interrupt.tool_call_id or "")) for interrupt in interrupts]
        approval_ids = [ask.key for ask in asks if ask.kind == "APPROVAL"]
        yield SaveState(asdict(Parked(self._state, approval_ids, call_ids, self._open_calls, is_langgraph)))
        yield from asks
