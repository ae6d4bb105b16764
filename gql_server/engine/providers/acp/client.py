"""What an ACP agent may call on us: updates, permission requests and terminals."""

import asyncio
import codecs
import shlex
from pathlib import Path

from acp import RequestError, schema

from gql_server.base.config import MIB
from gql_server.base.errors import ToolError
from gql_server.base.processes.launching import kept_command, process_tree
from gql_server.base.values import Json, new_id
from gql_server.base.workspace import Workspace
from gql_server.engine.providers.acp.timeline import Command, Timeline
from gql_server.engine.providers.interface import Answer


class AcpClient:
    """The SDK finds these methods by name, and passes the protocol's fields as keywords."""

    def __init__(self, timeline: Timeline, workspace: Workspace, env: dict[str, str]) -> None:
        self._timeline = timeline
        self._workspace = workspace
        self._env = env
        self._terminals: dict[str, _Terminal] = {}

    async def session_update(self, session_id: str, update: object, **_: Json) -> None:
        self._timeline.update(update)

    async def request_permission(
        self, session_id: str, tool_call: schema.ToolCallUpdate, options: list[schema.PermissionOption], **_: Json
    ) -> schema.RequestPermissionResponse:
        answer = await self._timeline.ask(tool_call, options)
        option = _chosen(options, answer)
        if option is None or option.kind.startswith("reject"):
            self._timeline.refuse(tool_call.tool_call_id, answer)
        if option is None:
            return schema.RequestPermissionResponse(outcome=schema.DeniedOutcome(outcome="cancelled"))
        outcome = schema.AllowedOutcome(outcome="selected", option_id=option.option_id)
        return schema.RequestPermissionResponse(outcome=outcome)

    async def create_terminal(
        self,
        session_id: str,
        command: str,
        args: list[str] | None = None,
        env: list[schema.EnvVariable] | None = None,
        cwd: str | None = None,
        output_byte_limit: int | None = None,
        **_: Json,
    ) -> schema.CreateTerminalResponse:
        try:
            directory = await asyncio.to_thread(self._workspace.resolve, cwd or ".")
        except ToolError as error:
            raise RequestError.invalid_params({"cwd": str(error)}) from None
        # Agents that give no arguments give a whole shell line as the command.
        line = shlex.join([command, *args]) if args else command
        terminal_id = new_id()
        self._terminals[terminal_id] = _Terminal(
            line,
            self._env | {variable.name: variable.value for variable in env or ()},
            directory,
            MIB if output_byte_limit is None else min(output_byte_limit, 16 * MIB),
            self._timeline.terminal(terminal_id, line),
        )
        return schema.CreateTerminalResponse(terminal_id=terminal_id)

    async def terminal_output(self, session_id: str, terminal_id: str, **_: Json) -> schema.TerminalOutputResponse:
        terminal = self._terminal(terminal_id)
        return schema.TerminalOutputResponse(
            output=terminal.tail.decode(errors="ignore"),
            truncated=terminal.truncated,
            exit_status=schema.TerminalExitStatus(**terminal.exit_status()) if terminal.task.done() else None,
        )

    async def wait_for_terminal_exit(
        self, session_id: str, terminal_id: str, **_: Json
    ) -> schema.WaitForTerminalExitResponse:
        terminal = self._terminal(terminal_id)
        await asyncio.wait([terminal.task])
        return schema.WaitForTerminalExitResponse(**terminal.exit_status())

    async def kill_terminal(self, session_id: str, terminal_id: str, **_: Json) -> None:
        await self._terminal(terminal_id).kill()

    async def release_terminal(self, session_id: str, terminal_id: str, **_: Json) -> None:
        await self._terminal(terminal_id).kill()
        self._terminals.pop(terminal_id, None)

    async def close(self) -> None:
        await asyncio.gather(*(terminal.kill() for terminal in self._terminals.values()))

    def _terminal(self, terminal_id: str) -> "_Terminal":
        if terminal_id not in self._terminals:
            raise RequestError.resource_not_found(terminal_id)
        return self._terminals[terminal_id]


class _Terminal:
    def __init__(self, line: str, env: dict[str, str], directory: Path, kept_bytes: int, shown: Command) -> None:
        self.tail = bytearray()
        self.truncated = False
        self._kept_bytes = kept_bytes
        self._shown = shown
        self._exit_code: int | None = None
        self.task = asyncio.create_task(self._run(line, env, directory))
        self.task.add_done_callback(lambda _: shown.finish(self._exit_code))

    def exit_status(self) -> dict[str, Json]:
        return {"signal": "SIGTERM"} if self._exit_code is None else {"exit_code": self._exit_code}

    async def kill(self) -> None:
        if not self.task.cancelling():
            self.task.cancel()
        await asyncio.wait([self.task])

    async def _run(self, line: str, env: dict[str, str], directory: Path) -> None:
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        command = kept_command(["/bin/sh", "-c", line], directory, "The terminal")
        try:
            async with process_tree(command, env, directory, merge_stderr=True) as process:
                assert process.stdin and process.stdout
                process.stdin.close()
                while chunk := await process.stdout.read(64 * 1024):
                    self._add(decoder.decode(chunk))
                self._exit_code = await process.wait()
        except (OSError, ValueError) as error:
            self._add(f"The command could not be started: {error}\n")
            self._exit_code = 127

    def _add(self, text: str) -> None:
        self._shown.write(text)
        self.tail += text.encode(errors="replace")
        if (excess := len(self.tail) - self._kept_bytes) > 0:
            del self.tail[:excess]
            self.truncated = True


def _chosen(options: list[schema.PermissionOption], answer: Answer) -> schema.PermissionOption | None:
    # The protocol cannot carry edited arguments, and the call as it stands is not what was approved.
    allowed = answer.status == "RESOLVED" and answer.approved and answer.arguments is None
    fitting = [option for option in options if option.kind.startswith("allow" if allowed else "reject")]
    fitting.sort(key=lambda option: (option.option_id != answer.response, not option.kind.endswith("once")))
    return next(iter(fitting), None)
