"""Turns an ACP agent's session updates into our events."""

import asyncio
import shlex
from collections.abc import Callable
from dataclasses import dataclass, field

from acp import schema

from gql_server.base.values import Json, new_id
from gql_server.engine.providers.command_log import CommandLog
from gql_server.engine.providers.interface import (
    Answer,
    Ask,
    CommandFinished,
    CommandStarted,
    ProviderEvent,
    Reasoning,
    Text,
    ToolFinished,
    ToolStarted,
)

_Emit = Callable[[ProviderEvent], None]
_CallUpdate = schema.ToolCallStart | schema.ToolCallProgress | schema.ToolCallUpdate


class Command:
    def __init__(self, emit: _Emit, line: str, characters: int) -> None:
        self._emit = emit
        self._log = CommandLog(characters)
        emit(CommandStarted(self._log.id, line))

    def write(self, text: str) -> None:
        for event in self._log.output(text):
            self._emit(event)

    def finish(self, exit_code: int | None) -> None:
        self._emit(CommandFinished(self._log.id, exit_code))


@dataclass(slots=True)
class _Call:
    id: str
    # The protocol's fields so far: an update holds only those that changed.
    fields: dict[str, Json] = field(default_factory=dict)
    shown_as: ToolStarted | None = None
    command: Command | None = None
    # One of our terminals writes and finishes its command.
    in_terminal: bool = False
    streams_output: bool = False
    written: str = ""
    exit_code: int | None = None
    finished: bool = False

    @property
    def line(self) -> str:
        match self.fields.get("rawInput"):
            case {"command": str(line)}:
                return line
            case {"command": list(words)}:
                return shlex.join(map(str, words))
        return str(self.fields.get("title", ""))

    @property
    def text(self) -> str:
        output: Json = self.fields.get("rawOutput", {})
        match output:
            case {"aggregated_output": str(text)} | {"formatted_output": str(text)} | {"output": str(text)} | str(text):
                return text
            case {"stdout": str(text)} as streams:
                return text + str(streams.get("stderr") or "")
        blocks = [item.get("content", {}) for item in self.fields.get("content", [])]
        return "\n".join(block["text"] for block in blocks if "text" in block)


class Timeline:
    """A call of kind `execute` shows as a command, and also as a tool call if it needs a permission."""

    def __init__(self, emit: _Emit, output_characters: int) -> None:
        self._emit = emit
        self._characters = output_characters
        self._calls: dict[str, _Call] = {}
        self._terminal_ids: set[str] = set()

    def update(self, update: object) -> None:
        """User text, which agents echo, is among what it leaves out."""
        match update:
            case schema.AgentMessageChunk(content=schema.TextContentBlock(text=text)):
                self._emit(Text(text))
            case schema.AgentThoughtChunk(content=schema.TextContentBlock(text=text)):
                self._emit(Reasoning(text))
            case schema.ToolCallStart() | schema.ToolCallProgress():
                call = self._merge(update)
                if not call.finished:
                    self._advance(call, update.field_meta or {})

    def ask(self, update: schema.ToolCallUpdate, options: list[schema.PermissionOption]) -> asyncio.Future[Answer]:
        call = self._merge(update)
        shown = self._show(call)
        request = {
            "tool": shown.name,
            "arguments": shown.arguments,
            "message": call.fields.get("title"),
            "options": [{"id": option.option_id, "name": option.name, "kind": option.kind} for option in options],
        }
        reply: asyncio.Future[Answer] = asyncio.Future()
        self._emit(Ask(new_id(), "APPROVAL", request, call_id=call.id, reply=reply))
        # An agent that withdraws its request must not cancel a future that the worker is going to resolve.
        return asyncio.shield(reply)

    def refuse(self, call_id: str, answer: Answer) -> None:
        call = self._calls[call_id]
        call.finished = True
        if call.command and not call.in_terminal:
            call.command.finish(None)
        # Any other answer has closed the call already.
        if answer.approved:
            self._emit(ToolFinished(call.id, "The agent cannot make the call as it was approved.", failed=True))

    def terminal(self, terminal_id: str, line: str) -> Command:
        """A terminal names no call, so it takes over the command of the call that it most likely runs."""
        self._terminal_ids.add(terminal_id)
        waiting = [
            call
            for call in self._calls.values()
            if call.fields.get("kind") == "execute" and not (call.finished or call.in_terminal)
        ]
        call = waiting[0] if len(waiting) == 1 else next((call for call in waiting if call.line in line), None)
        if call is None:
            return Command(self._emit, line, self._characters)
        call.in_terminal = True
        call.command = call.command or Command(self._emit, line, self._characters)
        return call.command

    def _merge(self, update: _CallUpdate) -> _Call:
        call = self._calls.setdefault(update.tool_call_id, _Call(update.tool_call_id))
        call.fields |= update.model_dump(by_alias=True, exclude_none=True)
        return call

    def _show(self, call: _Call) -> ToolStarted:
        name = call.fields.get("name") or call.fields.get("title") or "tool"
        shown = ToolStarted(call.id, name, call.fields.get("rawInput"))
        if shown != call.shown_as:
            call.shown_as = shown
            self._emit(shown)
        return shown

    def _advance(self, call: _Call, meta: dict[str, Json]) -> None:
        status = call.fields.get("status")
        call.finished = status in ("completed", "failed")
        if call.fields.get("kind") != "execute":
            self._show(call)
        elif not call.in_terminal:
            self._advance_command(call, meta)
        if call.finished:
            if call.shown_as:
                result = call.fields.get("rawOutput", call.text or call.fields.get("content"))
                self._emit(ToolFinished(call.id, result, failed=status == "failed"))
            call.fields.clear()

    def _advance_command(self, call: _Call, meta: dict[str, Json]) -> None:
        if not call.command and any(
            item.get("terminalId") in self._terminal_ids for item in call.fields.get("content", ())
        ):
            call.in_terminal = True
            return
        streamed = ""
        match meta:
            case {"terminal_output": {"data": str(data)}} | {"terminal_output_delta": {"data": str(data)}}:
                streamed, call.streams_output = data, True
        for report in (call.fields.get("rawOutput"), meta.get("terminal_exit")):
            match report:
                case {"exit_code": int(code)} | {"exitCode": int(code)}:
                    call.exit_code = code
        # While it is pending, its command line may still be on its way.
        if call.fields.get("status", "pending") == "pending" and not streamed:
            return
        call.command = call.command or Command(self._emit, call.line, self._characters)
        if call.streams_output:
            call.command.write(streamed)
        elif (text := call.text).startswith(call.written) or call.finished:
            # Each update holds all of the output so far.
            call.command.write(text.removeprefix(call.written))
            call.written = text
        if call.finished:
            succeeded = call.fields["status"] == "completed"
            call.command.finish(0 if call.exit_code is None and succeeded else call.exit_code)
