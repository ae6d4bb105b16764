"""Makes one call of a tool, in a run or in a job, and turns whatever comes of it into an outcome."""

import asyncio
import io
import logging
import mimetypes
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext

from gql_server.base.config import Runs
from gql_server.base.errors import ApiError, CallInDoubt, ToolError
from gql_server.base.values import Json, as_stored, as_text, storable_json
from gql_server.conversations.backend import Backend
from gql_server.conversations.runs.callers import RunCaller
from gql_server.conversations.runs.pending_calls import Outcome
from gql_server.conversations.sessions.parts import ToolCallPart
from gql_server.engine.tools.asking import AnswerRequired
from gql_server.engine.tools.interface import LeftPending, SignInRequired, Tool, ToolContext, ToolResult
from gql_server.engine.tools.progress import ProgressStore, storing_progress
from gql_server.engine.tools.tool_files import ToolFile

logger = logging.getLogger(__name__)

# Given a call's time limit, it makes the context in which the call can ask its user.
Asking = Callable[[asyncio.Timeout], AbstractAsyncContextManager[object]]


def time_limit_of(config: Runs, tool: Tool) -> float:
    return tool.rules.timeout_seconds or (config.background_seconds if tool.rules.background else config.tool_seconds)


async def make_call(
    backend: Backend,
    caller: RunCaller,
    tool: Tool,
    call: ToolCallPart,
    store_progress: ProgressStore,
    asking: Asking = nullcontext,
) -> Outcome:
    """Calls a tool. Raises `SignInRequired`, `AnswerRequired` (with `asking`) or `LeftPending` (if it may)."""
    async with storing_progress(call.id, store_progress, tool.judge_progress):
        return await _outcome(backend, caller, tool, call, asking)


async def _outcome(backend: Backend, caller: RunCaller, tool: Tool, call: ToolCallPart, asking: Asking) -> Outcome:
    seconds = time_limit_of(backend.config.runs, tool)
    time_limit = asyncio.timeout(seconds)
    try:
        async with asking(time_limit), time_limit:
            result = await tool.call(call.arguments, ToolContext.of(caller, call.id))
        return await _success(backend, caller, tool, call, result)
    except (SignInRequired, AnswerRequired, LeftPending):
        raise
    except ToolError as error:
        return Outcome("FAILED", str(error), made="IN_DOUBT" if isinstance(error, CallInDoubt) else "YES")
    except Exception:
        if time_limit.expired():
            cause = f"The tool timed out after {seconds:g} seconds. It may still have taken effect."
        else:
            logger.exception("A tool failed", extra={"run_id": caller.run_id, "session_id": caller.session_id})
            cause = "The tool failed with an internal error."
        return Outcome("FAILED", cause, made="IN_DOUBT")


async def _success(backend: Backend, caller: RunCaller, tool: Tool, call: ToolCallPart, result: ToolResult) -> Outcome:
    text, most_files = result.text, backend.config.limits.files_per_message
    # Built-in tools rank in lists, and a second copy of what they quote would outlive its deletion.
    if not text and (tool.source in backend.config.tools or tool.source in backend.config.tool_servers):
        text = _text_if_reordered(storable_json(result.value))
    files = [await _save(backend, caller, call, given) for given in result.files[:most_files]]
    if len(result.files) > most_files:
        text = f"[Only the first {most_files} files are kept.]\n{text or as_text(result.value)}"
    return Outcome("SUCCEEDED", result.value, text, files)


def _text_if_reordered(value: Json) -> str:
    """Spells a result out if storing it would reorder its keys, because their order may be a ranking."""
    return text if (text := as_text(value)) != as_text(as_stored(value)) else ""


async def _save(backend: Backend, caller: RunCaller, call: ToolCallPart, given: ToolFile) -> tuple[str, str]:
    """Stores a tool's file as one of the session's owner, within their limits."""
    name = given.name or call.name + (mimetypes.guess_extension(given.media_type) or "")
    try:
        file = await backend.files.save(caller.tenant, caller.owner, name, given.media_type, io.BytesIO(given.content))
    except ApiError as error:
        raise CallInDoubt(f"The call was made, but its file could not be kept. {error.message}") from None
    return file.id, file.name
