"""Turns any provider's events into message parts, child runs and interrupts."""

import orjson

from gql_server.backend import Backend
from gql_server.errors import RunFailure
from gql_server.providers import interface as events
from gql_server.runs.ending import end_run, fail_run
from gql_server.runs.rows import RUNS, Run
from gql_server.runs.state import get_run
from gql_server.runs.subagents import note_outside_subagent
from gql_server.sessions.change import SessionChange
from gql_server.sessions.rows import CallStatus, Part, PartKind
from gql_server.values import Json, new_id, storable_json, storable_text
from gql_server.worker.asking import Asking
from gql_server.worker.draft import Draft
from gql_server.worker.writing import Writer

_DEEPEST_OUTSIDE_SUBAGENT = 32
_LARGEST_INT = 2**31 - 1
# Marks the commands of set-up and clean-up scripts, which finish no step and are in no prompt.
SCRIPT_CALL = "script:"


def _added(total: int | None, tokens: int) -> int:
    """The counts are another server's word, and must still fit their column."""
    return min((total or 0) + max(int(tokens), 0), _LARGEST_INT)


class Recorder:
    def __init__(self, backend: Backend, writer: Writer) -> None:
        self.writer = writer
        self.asking = Asking(backend, writer)
        writer.along = self._store_step
        # The stream's calls for the server to make; they become parts when it ends.
        self.calls: list[events.ToolCall] = []
        self.state: Json = writer.main.run.provider_state
        self._step_state = self.state
        self._limit = backend.config.runs.reply_bytes
        self._size = 0

    async def record(self, event: events.ProviderEvent) -> None:
        draft = self.writer.subagents.get(event.subagent or "", self.writer.main)
        match event:
            case events.Text(text) if text:
                self._stream(draft, "TEXT", text)
            case events.Reasoning(text):
                self._stream(draft, "REASONING", text)
            case events.EndPart(provider_data):
                if draft.open_part and provider_data is not None:
                    draft.open_part.provider_data = self._json(provider_data)
                    draft.touch(draft.open_part)
                    self.writer.store_soon(draft)
                draft.close_part()
            case events.ToolCall():
                self._json(event.arguments)
                self.calls.append(event)
            case events.ToolStarted(call_id, name, arguments):
                self._start_call(draft, "TOOL_CALL", call_id, name).arguments = self._json(arguments)
                await self.writer.commit()
            case events.CommandStarted(call_id, command):
                self._start_call(draft, "COMMAND", call_id, command)
                await self.writer.commit()
            case events.CommandOutput(call_id, text) if part := draft.call(storable_text(call_id)):
                self._append(draft, part, text)
            case events.ToolFinished(call_id, result, failed) if part := draft.call(storable_text(call_id)):
                part.result = self._json(result)
                await self._finish_call(draft, part, "FAILED" if failed else "SUCCEEDED")
            case events.CommandFinished(call_id, code) if part := draft.call(storable_text(call_id)):
                part.exit_code = code if abs(code or 0) <= _LARGEST_INT else None
                await self._finish_call(draft, part, "SUCCEEDED" if code == 0 else "FAILED")
            case events.SubagentStarted() if event.key not in self.writer.subagents:
                await self._start_subagent(draft, event)
            case events.SubagentFinished() if event.key in self.writer.subagents:
                await self._finish_subagent(event)
            case events.Ask():
                await self.asking.ask(draft, event)
            case events.Usage(input_tokens, output_tokens):
                draft.usage = (_added(draft.usage[0], input_tokens), _added(draft.usage[1], output_tokens))
            case events.SaveState(state):
                self.state = storable_json(state)

    def finish_step(self) -> None:
        """From the next commit on, no retry withdraws what was recorded so far."""
        main = self.writer.main
        calls, self.calls = self.calls, []
        for call in calls:
            call_id = storable_text(call.call_id)
            unique_id = call_id if call_id and not main.call(call_id) else f"call_{new_id()[-12:]}"
            part = main.add_part("TOOL_CALL")
            part.call_id, part.name, part.status = unique_id, storable_text(call.name), "RUNNING"
            part.arguments, part.provider_data = storable_json(call.arguments), storable_json(call.provider_data)
        for draft in self.writer.drafts:
            draft.close_part()
            draft.step += 1
        self._step_state = self.state
        self.asking.finish_step()

    async def _store_step(self, change: SessionChange, run: Run) -> None:
        if run.provider_state != self._step_state:
            run.provider_state = self._step_state
            change.tx.put(RUNS, run)
        await self.asking.store_deliveries(change)

    def _count(self, size: int) -> None:
        self._size += size
        if self._size > self._limit:
            raise RunFailure("REPLY_TOO_LARGE", f"The reply grew past {self._limit:,} bytes (runs.reply_bytes).")

    def _json(self, value: Json) -> Json:
        value = storable_json(value)
        self._count(len(orjson.dumps(value)))
        return value

    def _stream(self, draft: Draft, kind: PartKind, text: str) -> None:
        if draft.open_part is None or draft.open_part.kind != kind:
            draft.open_part = draft.add_part(kind)
        self._append(draft, draft.open_part, text)

    def _append(self, draft: Draft, part: Part, text: str) -> None:
        self._count(len(text.encode(errors="replace")))
        draft.append(part, text)
        self.writer.store_soon(draft)

    def _start_call(self, draft: Draft, kind: PartKind, call_id: str, name: str) -> Part:
        self._count(len(call_id) + len(name))
        call_id = storable_text(call_id)
        part = draft.call(call_id)
        if part is None or part.kind != kind or not part.is_open:
            part = draft.add_part(kind)
            part.call_id, part.status, part.outside, part.started = call_id, "RUNNING", True, True
        part.name = storable_text(name)
        draft.touch(part)
        return part

    async def _finish_call(self, draft: Draft, part: Part, status: CallStatus) -> None:
        if part.status not in ("DENIED", "ABORTED"):
            part.status = status
        draft.touch(part)
        if not part.call_id.startswith(SCRIPT_CALL) and not self.calls:
            self.finish_step()
        await self.writer.commit()

    async def _start_subagent(self, parent: Draft, event: events.SubagentStarted) -> None:
        if parent.run.depth >= _DEEPEST_OUTSIDE_SUBAGENT:
            raise RunFailure("AGENT_ERROR", f"The agent nested subagents more than {_DEEPEST_OUTSIDE_SUBAGENT} deep.")
        part = parent.call(event.call_id)
        if part is None or part.subrun_id or part.kind != "TOOL_CALL":
            part = parent.add_part("SUBAGENT")
        id = part.subrun_id = new_id()
        parent.touch(part)
        started: list[Run] = []

        async def start(change: SessionChange, _: Run) -> None:
            key, name = storable_text(event.key), storable_text(event.name)
            started.append(await note_outside_subagent(change, parent.run.id, key, name, id))

        await self.writer.commit(start)
        self.writer.subagents[event.key] = Draft(started[-1])

    async def _finish_subagent(self, event: events.SubagentFinished) -> None:
        subagents = self.writer.subagents
        draft = subagents[event.key]
        draft.close_part()

        async def finish(change: SessionChange, _: Run) -> None:
            if (run := await get_run(change, draft.run.id)) and not run.finished_at:
                if event.error is None:
                    await end_run(change, run, "COMPLETED")
                else:
                    await fail_run(change, run, "AGENT_ERROR", event.error)

        await self.writer.commit(finish)
        ended = {draft.run.id}
        for key, other in sorted(subagents.items(), key=lambda item: item[1].run.depth):
            if other.run.id in ended or other.run.parent_id in ended:
                ended.add(subagents.pop(key).run.id)
