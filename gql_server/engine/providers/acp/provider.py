"""A command-line coding agent over the Agent Client Protocol: one process for each attempt of a run."""

import asyncio
import logging
import tempfile
from asyncio.subprocess import Process
from collections.abc import AsyncGenerator, Iterator
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import assert_never, cast

import acp
from acp import schema
from acp.client import ClientSideConnection
from pydantic import ValidationError

from gql_server.base.config import AcpProvider, Config
from gql_server.base.errors import RunFailure
from gql_server.base.processes.launching import environment, kept_command, passed_secrets, process_tree
from gql_server.base.values import as_text
from gql_server.base.workspace import Workspace
from gql_server.conversations.runs.replies import CUT_SHORT, UNKNOWN_OUTCOME
from gql_server.conversations.sessions.parts import (
    CommandPart,
    FilePart,
    Part,
    ReasoningPart,
    SubagentPart,
    TextPart,
    ToolCallPart,
)
from gql_server.engine.providers.acp.client import AcpClient
from gql_server.engine.providers.acp.timeline import Timeline
from gql_server.engine.providers.failures import agent_error, http_failure, redact, unavailable
from gql_server.engine.providers.history import files_in, in_words
from gql_server.engine.providers.interface import (
    FileKind,
    HistoryMessage,
    NativeFile,
    Provider,
    ProviderEvent,
    Request,
    Truncated,
    Usage,
)

logger = logging.getLogger(__name__)

# Long enough for `npx` to fetch the agent.
_START_SECONDS = 120
_GOODBYE_SECONDS = 0.2
_AUTH_REQUIRED = -32000
_METHOD_NOT_FOUND = -32601
_GO_ON = "Continue your last reply, which a restart cut off. Check what its last step did before you repeat it."
# `terminal_output` asks agents that run commands themselves to stream the output and the exit code.
_CAPABILITIES = schema.ClientCapabilities(terminal=True, field_meta={"terminal_output": True})


class Acp(Provider):
    is_model = False

    def __init__(self, name: str, section: AcpProvider, config: Config) -> None:
        self._name = name
        self._section = section
        self._config = config
        self._about = schema.Implementation(name="gql-server", version=version("gql-server"))

    async def file_kinds(self, model: str) -> frozenset[FileKind]:
        return frozenset({"image"})

    async def stream(self, request: Request) -> AsyncGenerator[ProviderEvent, None]:
        command = kept_command(self._section.command, self._config.directory, f"Provider '{self._name}'")
        env = environment(self._section.pass_env)
        workspace = Workspace(self._config.files.roots, request.accessible_paths)
        events: asyncio.Queue[ProviderEvent | None] = asyncio.Queue()
        async with AsyncExitStack() as stack:
            directory = await asyncio.to_thread(workspace.working_directory)
            if directory is None:
                scratch = tempfile.TemporaryDirectory(prefix="gql-server-", ignore_cleanup_errors=True)
                stack.push_async_callback(asyncio.to_thread, scratch.cleanup)
                directory = Path(scratch.name).resolve()
                workspace = Workspace([directory], [str(directory)])
            process = await stack.enter_async_context(process_tree(command, env, directory))
            client = AcpClient(Timeline(events.put_nowait, self._config.runs.tool_result_bytes), workspace, env)
            stack.push_async_callback(client.close)
            connection = acp.connect_to_agent(cast(acp.Client, client), process.stdin, process.stdout)
            turn = asyncio.create_task(self._converse(connection, request, directory))
            turn.add_done_callback(lambda _: events.put_nowait(None))
            stack.push_async_callback(_hang_up, connection, turn)
            while event := await events.get():
                yield event
            response = await self._outcome(turn, process)
        if usage := _usage_in(response):
            yield usage
        if response.stop_reason == "max_tokens":
            yield Truncated()
        if response.stop_reason in ("refusal", "cancelled"):
            raise agent_error(self._name, f"the agent stopped with '{response.stop_reason}'.")

    async def _converse(self, agent: ClientSideConnection, request: Request, directory: Path) -> schema.PromptResponse:
        async with asyncio.timeout(_START_SECONDS):
            hello = await agent.initialize(acp.PROTOCOL_VERSION, _CAPABILITIES, self._about)
            if hello.protocol_version != acp.PROTOCOL_VERSION:
                raise agent_error(self._name, f"it speaks ACP {hello.protocol_version}, not {acp.PROTOCOL_VERSION}.")
            session = await agent.new_session(cwd=str(directory), mcp_servers=[])
            if request.model:
                await self._choose_model(agent, session, request.model)
        takes = hello.agent_capabilities and hello.agent_capabilities.prompt_capabilities
        try:
            return await agent.prompt(session.session_id, [*_blocks(request, with_images=bool(takes and takes.image))])
        except asyncio.CancelledError:
            with suppress(OSError):
                async with asyncio.timeout(_GOODBYE_SECONDS):
                    await agent.cancel(session.session_id)
            raise

    async def _choose_model(self, agent: ClientSideConnection, session: schema.NewSessionResponse, model: str) -> None:
        for option in session.config_options or ():
            if option.category == "model":
                await agent.set_config_option(option.id, session.session_id, model)
                return
        try:
            # Gemini CLI has this older method, which the SDK no longer offers.
            await agent._conn.send_request("session/set_model", {"sessionId": session.session_id, "modelId": model})
        except acp.RequestError as error:
            if error.code != _METHOD_NOT_FOUND:
                raise
            logger.warning("Provider '%s' offers no choice of model, so it uses its own", self._name)

    async def _outcome(self, turn: asyncio.Task[schema.PromptResponse], process: Process) -> schema.PromptResponse:
        try:
            return turn.result()
        except TimeoutError:
            raise unavailable(self._name, f"did not start within {_START_SECONDS} seconds.") from None
        except acp.RequestError as error:
            cause = redact(f"{error} {as_text(error.data or '')}", passed_secrets(self._section.pass_env))
            if error.code == _AUTH_REQUIRED:
                message = f"Provider '{self._name}' is not logged in: {cause}. Name its key variable in pass_env."
                raise RunFailure("PROVIDER_AUTH", message) from None
            if error.code in (429, 503):  # Gemini CLI passes on its API's status
                raise http_failure(self._name, error.code, cause) from None
            raise agent_error(self._name, cause) from None
        except ValidationError:
            raise agent_error(self._name, "its answer does not follow the Agent Client Protocol.") from None
        except OSError:
            with suppress(TimeoutError):
                await asyncio.wait_for(process.wait(), 2)
            cause = f"its process ended with exit code {process.returncode}. The server's log has its error output."
            raise agent_error(self._name, cause) from None


def _usage_in(response: schema.PromptResponse) -> Usage | None:
    if usage := response.usage:
        read, written = usage.input_tokens, usage.output_tokens
        cached, cache_write = usage.cached_read_tokens or 0, usage.cached_write_tokens or 0
        # Claude's adapter counts the cache beside the input, and Codex's within it. The total tells which.
        if cached + cache_write > read or usage.total_tokens >= read + written + cached + cache_write:
            read += cached + cache_write
        return Usage(read, max(written, usage.total_tokens - read), cached, cache_write)
    match response.field_meta:
        case {"quota": {"token_count": {"input_tokens": int(read), "output_tokens": int(written)}}}:  # Gemini CLI
            return Usage(read, written)
    return None


async def _hang_up(connection: ClientSideConnection, turn: asyncio.Task[schema.PromptResponse]) -> None:
    turn.cancel()
    await asyncio.gather(turn, return_exceptions=True)
    with suppress(OSError):
        async with asyncio.timeout(_GOODBYE_SECONDS):
            await connection.close()


def _blocks(request: Request, *, with_images: bool) -> Iterator[schema.TextContentBlock | schema.ImageContentBlock]:
    for text in _prompt(request, with_images):
        yield schema.TextContentBlock(type="text", text=text)
    for message in request.history if with_images else ():
        for file in files_in(message):
            yield schema.ImageContentBlock(type="image", data=file.as_base64, mime_type=file.media_type)


def _in_words(parts: list[Part], with_images: bool) -> str:
    if not with_images:
        return in_words(parts)
    return in_words(
        replace(part, text=f"\n[Image: {part.name}]") if isinstance(part, NativeFile) else part for part in parts
    )


def _prompt(request: Request, with_images: bool) -> Iterator[str]:
    """The transcript goes as text: a session that the agent kept would know nothing of edits, branches or replicas."""
    if request.instructions:
        yield f"<instructions>\n{request.instructions}\n</instructions>"
    earlier, last = request.history, _GO_ON
    if earlier and earlier[-1].role == "USER":
        earlier, last = earlier[:-1], _in_words(earlier[-1].parts, with_images)
    if earlier:
        quoted = "\n".join(_quoted(message, with_images) for message in earlier)
        yield f"<earlier_conversation>\n{quoted}\n</earlier_conversation>"
    yield last


def _quoted(message: HistoryMessage, with_images: bool) -> str:
    lines = []
    for part in message.parts:
        match part:
            case TextPart() | FilePart():
                lines.append(_in_words([part], with_images))
            case CommandPart() | ToolCallPart() if part.result in (UNKNOWN_OUTCOME, CUT_SHORT):
                lines.append(f"[Began `{part.name}`. {part.result}]")
            case CommandPart():
                lines.append(f"[Ran `{part.name}`: exit code {part.exit_code}]")
            case ToolCallPart():
                lines.append(f"[Called {part.name}: {part.status.lower()}]")
            case ReasoningPart() | SubagentPart():
                pass
            case _:
                assert_never(part)
    role = message.role.lower()
    return "\n".join([f"<{role}>", *lines, f"</{role}>"])
