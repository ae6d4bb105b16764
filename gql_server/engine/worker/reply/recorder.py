"""Turns any provider's events into message parts, child runs and interrupts."""

from collections.abc import Sequence

import orjson

from gql_server.base.errors import RunFailure
from gql_server.base.values import Json, new_id, storable_json, storable_text
from gql_server.conversations.runs.ending import end_run, fail_run
from gql_server.conversations.runs.leases import Action
from gql_server.conversations.runs.rows import Run
from gql_server.conversations.runs.state import get_run
from gql_server.conversations.runs.subagents import note_outside_subagent
from gql_server.conversations.sessions.change import SessionChange
from gql_server.conversations.sessions.effects import record_effects
from gql_server.conversations.sessions.parts import (
    CallPart,
    CallStatus,
    CommandPart,
    ReasoningPart,
    SubagentPart,
    TextPart,
    ToolCallPart,
    is_script,
)
from gql_server.engine.providers import interface as events
from gql_server.engine.worker.reply.buffer import Buffers, ReplyBuffer
from gql_server.engine.worker.reply.questions import Questions
from gql_server.engine.worker.reply.writer import Writer

_DEEPEST_OUTSIDE_SUBAGENT = 32
_LARGEST_INT = 2**31 - 1


def recording_effects(calls: Sequence[CallPart], *, settled: bool) -> Action | None:
    """The action that puts these calls of one reply on the record of those that acted. Scripts don't count."""
    acting = [call for call in calls if not (isinstance(call, CommandPart) and is_script(call))]
    return (lambda change, _: record_effects(change, acting, settled=settled)) if acting else None


class Recorder:
    def __init__(self, buffers: Buffers, writer: Writer, questions: Questions, byte_limit: int) -> None:
        # The calls that the model has asked the server to make in this step. They become parts when it is finished.
        self._requested_calls: list[events.ToolCall] = []
        self._buffers = buffers
        self._writer = writer
        self._questions = questions
        self._state: Json = buffers.main.checkpoint.provider_state
        self._byte_limit = byte_limit
        self._size = 0
        self._held_back = 0

    @property
    def has_requested_calls(self) -> bool:
        return bool(self._requested_calls)

    def forget_requested_calls(self) -> None:
        self._requested_calls.clear()
        self._buffers.main.arguments.forget_unfinished()

    async def record(self, event: events.ProviderEvent) -> None:
        writer, subagents = self._writer, self._buffers.subagents
        buffer = subagents.get(event.subagent or "", self._buffers.main)
        match event:
            case events.Text(text) if text:
                self._stream(buffer, TextPart, text)
            case events.Reasoning(text):
                self._stream(buffer, ReasoningPart, text)
            case events.EndPart(None):
                buffer.close_part()
            case events.EndPart(provider_data):
                buffer.close_part(self._json(provider_data))
                writer.store_soon()
            case events.HeldBack(size):
                self._held_back += size
                self._check_size(self._held_back)
                if isinstance(event, events.CallWritten):
                    self._stream_arguments(event)
            case events.ToolCall():
                self._json(event.arguments)
                self._requested_calls.append(event)
            case events.ToolStarted(call_id, name, arguments):
                started = self._start_call(buffer, ToolCallPart, call_id, name)
                started.arguments = self._json(arguments)
                await writer.commit(recording_effects([started], settled=False))
            case events.ArgumentsCorrected(call_id, arguments) if call := buffer.find_call(storable_text(call_id)):
                call.arguments = self._json(arguments)
                buffer.mark_changed(call)
            case events.KeepWithReply(provider_data) if buffer.parts:
                last = buffer.parts[-1]
                last.provider_data = (last.provider_data or {}) | self._json(provider_data)
                buffer.mark_changed(last)
            case events.CommandStarted(call_id, command):
                started = self._start_call(buffer, CommandPart, call_id, command)
                await writer.commit(recording_effects([started], settled=False))
            case events.CommandOutput(call_id, text):
                if isinstance(call := buffer.find_call(storable_text(call_id)), CommandPart):
                    buffer.append(call, self._text(text))
                    writer.store_soon()
            case events.ToolFinished(call_id, result, failed) if call := buffer.find_call(storable_text(call_id)):
                call.result = self._json(result)
                await self._finish_call(buffer, call, "FAILED" if failed else "SUCCEEDED")
            case events.CommandFinished(call_id, code) if call := buffer.find_call(storable_text(call_id)):
                if isinstance(call, CommandPart):
                    call.exit_code = code if abs(code or 0) <= _LARGEST_INT else None
                await self._finish_call(buffer, call, "SUCCEEDED" if code == 0 else "FAILED")
            case events.SubagentStarted() if event.key not in subagents:
                await self._start_subagent(buffer, event)
            case events.SubagentFinished() if event.key in subagents:
                await self._finish_subagent(event)
            case events.ApprovalsSent():
                await self._questions.start_approved_calls()
            case events.ApprovalsRefused():
                self._questions.take_back_approved_calls()
            case events.Ask():
                await self._questions.ask(buffer, event)
            case events.SaveState(state):
                self._state = storable_json(state)

    def finish_step(self) -> None:
        """Makes parts of the requested calls. From the next commit on, no retry withdraws what was recorded so far."""
        main = self._buffers.main
        calls, self._requested_calls = self._requested_calls, []
        for call in calls:
            call_id = storable_text(call.call_id)
            unique_id = call_id if call_id and not main.find_call(call_id) else f"call_{new_id()[-12:]}"
            part = main.add_part(ToolCallPart, main.arguments.finish(call.call_id))
            part.call_id, part.name = unique_id, storable_text(call.name)
            part.arguments, part.provider_data = storable_json(call.arguments), storable_json(call.provider_data)
            part.approver = call.approver
            if call.refusal:
                part.finish("DENIED", call.refusal)
            main.mark_changed(part)
        for buffer in self._buffers.all:
            buffer.finish_step(self._state if buffer is main else None)
        self._questions.finish_step()

    def _count(self, size: int) -> None:
        self._size += size
        self._check_size(self._size)

    def _check_size(self, size: int) -> None:
        if size > self._byte_limit:
            raise RunFailure("REPLY_TOO_LARGE", f"The reply grew past {self._byte_limit:,} bytes (runs.reply_bytes).")

    def _json(self, value: Json) -> Json:
        value = storable_json(value)
        self._count(len(orjson.dumps(value)))
        return value

    def _text(self, text: str) -> str:
        self._count(len(text.encode(errors="replace")))
        return text

    def _stream(self, buffer: ReplyBuffer, part_class: type[TextPart | ReasoningPart], text: str) -> None:
        buffer.stream(part_class, self._text(text))
        self._writer.store_soon()

    def _stream_arguments(self, event: events.CallWritten) -> None:
        main = self._buffers.main
        if event.name in main.disclosure.offered:
            shown = main.disclosure.of_arguments(main.run, event.name)
            main.arguments.add(event.call_id, event.name, event.text, main.checkpoint.step, shown)
            self._writer.store_soon()

    def _start_call(
        self, buffer: ReplyBuffer, part_class: type[ToolCallPart | CommandPart], call_id: str, name: str
    ) -> ToolCallPart | CommandPart:
        self._count(len(call_id) + len(name))
        call_id = storable_text(call_id)
        call = buffer.find_call(call_id)
        if not (isinstance(call, part_class) and call.is_open):
            call = buffer.add_part(part_class)
            call.call_id, call.outside = call_id, True
            call.start()
        call.name = storable_text(name)
        buffer.mark_changed(call)
        return call

    async def _finish_call(self, buffer: ReplyBuffer, call: ToolCallPart | CommandPart, status: CallStatus) -> None:
        call.finish(call.status if call.status in ("DENIED", "ABORTED") else status, call.result)
        buffer.mark_changed(call)
        if not is_script(call) and not self._requested_calls:
            self.finish_step()
        await self._writer.commit(recording_effects([call], settled=True))

    async def _start_subagent(self, parent: ReplyBuffer, event: events.SubagentStarted) -> None:
        if parent.run.depth >= _DEEPEST_OUTSIDE_SUBAGENT:
            raise RunFailure("AGENT_ERROR", f"The agent nested subagents more than {_DEEPEST_OUTSIDE_SUBAGENT} deep.")
        call = parent.find_call(event.call_id)
        part = call if isinstance(call, ToolCallPart) and not call.subrun_id else parent.add_part(SubagentPart)
        part.subrun_id = new_id()
        if isinstance(part, SubagentPart):
            part.shown = parent.disclosure.of_tool(event.name)
        parent.mark_changed(part)
        started: list[Run] = []

        async def start(change: SessionChange, _: Run) -> None:
            key, name = storable_text(event.key), storable_text(event.name)
            started.append(await note_outside_subagent(change, parent.run.id, key, name, part))

        await self._writer.commit(start)
        self._buffers.subagents[event.key] = buffer = ReplyBuffer(started[-1])
        buffer.disclosure = parent.disclosure

    async def _finish_subagent(self, event: events.SubagentFinished) -> None:
        buffer = self._buffers.subagents[event.key]
        buffer.close_part()

        async def finish(change: SessionChange, _: Run) -> None:
            if (run := await get_run(change, buffer.run.id)) and not run.finished_at:
                if event.error is None:
                    await end_run(change, run, "COMPLETED")
                else:
                    await fail_run(change, run, "AGENT_ERROR", event.error)

        await self._writer.commit(finish)
        self._buffers.drop_subagent(event.key)
