"""The set-up and clean-up scripts that run around an agent's run."""

import asyncio
import codecs
from collections.abc import AsyncGenerator

from gql_server.base.config import Config
from gql_server.base.errors import misconfigured
from gql_server.base.processes.launching import environment, kept_command, process_tree
from gql_server.base.workspace import Workspace
from gql_server.engine.providers.command_log import CommandLog
from gql_server.engine.providers.interface import CommandFinished, CommandOutput, CommandStarted, ProviderEvent

_READ_BYTES = 64 * 1024


async def run_script(config: Config, name: str, accessible_paths: list[str]) -> AsyncGenerator[ProviderEvent, None]:
    """Ends with `CommandFinished`, whose exit code is None if time ran out. Raises `RunFailure` if it cannot start."""
    script = config.scripts.get(name)
    if script is None:
        raise misconfigured(f"This worker has no script '{name}'. Add it to the configuration, or edit the agent.")
    command = kept_command(script.command, config.directory, f"Script '{name}'")
    directory = (
        await asyncio.to_thread(Workspace(config.files.roots, accessible_paths).working_directory) or config.directory
    )
    log = CommandLog(config.runs.tool_result_bytes)
    # Its name, not its command line: that may hold a secret, and the session's owner sees this.
    yield CommandStarted(log.id, name)
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    deadline = asyncio.get_running_loop().time() + script.timeout_seconds
    exit_code = None
    async with process_tree(command, environment(script.pass_env), directory, merge_stderr=True) as process:
        assert process.stdin and process.stdout
        process.stdin.close()
        try:
            while exit_code is None:
                async with asyncio.timeout_at(deadline):
                    chunk = await process.stdout.read(_READ_BYTES)
                    exit_code = None if chunk else await process.wait()
                for event in log.output(decoder.decode(chunk, final=not chunk)):
                    yield event
        except TimeoutError:
            yield CommandOutput(log.id, f"\n[Stopped after {script.timeout_seconds:g} seconds.]\n")
    yield CommandFinished(log.id, exit_code)
