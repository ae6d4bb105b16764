"""Runs the operator's pydantic-ai agent, with its own model and tools. Its deferred calls become interrupts."""

import asyncio
import inspect
from collections import defaultdict
from collections.abc import AsyncGenerator, Callable, Container, Iterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, aclosing
from dataclasses import replace
from itertools import dropwhile
from typing import Any

from pydantic_ai import (
    AgentRunResult,
    AgentRunResultEvent,
    DeferredToolRequests,
    DeferredToolResults,
    ExternalToolset,
    FunctionToolset,
    RunContext,
    ToolApproved,
    ToolDefinition,
    ToolDenied,
)
from pydantic_ai import messages as ai
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.capabilities import Hooks, PrepareTools, ReinjectSystemPrompt
from pydantic_ai.exceptions import ModelAPIError

from gql_server.base.errors import misconfigured
from gql_server.base.values import Json, as_text
from gql_server.conversations.runs.replies import CUT_SHORT, UNKNOWN_OUTCOME
from gql_server.conversations.runs.rows import InterruptKind
from gql_server.conversations.sessions.parts import (
    ToolCallPart,
    calls_among,
)
from gql_server.engine.providers.conversation import UserTurn, conversation_of, id_rule_for
from gql_server.engine.providers.history import jsonable, parse_arguments, result_text
from gql_server.engine.providers.hosted.pydantic_messages import (
    PartStream,
    model_failure,
    model_messages,
    pydantic_settings,
    usage_of,
    user_content,
)
from gql_server.engine.providers.interface import (
    ApprovalsSent,
    Ask,
    ProviderEvent,
    Request,
    SaveState,
    Text,
    ToolCall,
    ToolFinished,
    ToolStarted,
    Truncated,
)
from gql_server.engine.providers.python.turn import Turn

_UNANSWERED = "Nobody answered."


def is_agent(target: object) -> bool:
    return isinstance(target, AbstractAgent)


async def agent_events(
    name: str, agent: AbstractAgent[Any, Any], make_deps: Callable[[Turn], Any], request: Request, turn: Turn
) -> AsyncGenerator[ProviderEvent, None]:
    """Runs a pydantic-ai agent. `make_deps` gives its deps, or an awaitable or async context manager of them."""
    async with AsyncExitStack() as stack:
        deps = make_deps(turn)
        if inspect.isawaitable(deps):
            deps = await deps
        elif isinstance(deps, AbstractAsyncContextManager):
            deps = await stack.enter_async_context(deps)
        try:
            async for event in await stack.enter_async_context(aclosing(_events(name, agent, deps, request))):
                yield event
        except AttributeError as error:
            if error.obj is not turn or deps is not turn:
                raise
            cause = f"the agent's deps are a Turn, which has no `{error.name}`"
            raise misconfigured(
                f"Provider '{name}': {cause}. Set deps = \"module:function\" to make its own."
            ) from None


class _StoredCalls:
    """Holds each call back until it is stored as started, so that no restart can lose it and make it again."""

    def __init__(self) -> None:
        self._stored: defaultdict[str, asyncio.Event] = defaultdict(asyncio.Event)

    def add(self, call_id: str) -> None:
        self._stored[call_id].set()

    async def wait(self, context: RunContext[Any], /, *, call: ai.ToolCallPart, tool_def: Any, args: Any) -> Any:
        responses = [message for message in context.messages if isinstance(message, ai.ModelResponse)]
        # A call that another tool makes is in no response, and has no event.
        if any(call.tool_call_id == made.tool_call_id for last in responses[-1:] for made in last.tool_calls):
            await self._stored[call.tool_call_id].wait()
            del self._stored[call.tool_call_id]
        return args


def _resumes(request: Request) -> bool:
    """Whether to go on from the saved state. Not if an attempt has done so, and was cut off in a call."""
    if not (request.state and request.answers):
        return False
    answered = {answer.key for answer in request.answers}
    since = dropwhile(lambda call: call.call_id not in answered, calls_among(request.history[-1].parts))
    return not any(call.result in (UNKNOWN_OUTCOME, CUT_SHORT) for call in since)


async def _events(
    name: str, agent: AbstractAgent[Any, Any], deps: object, request: Request
) -> AsyncGenerator[ProviderEvent, None]:
    resumes = _resumes(request)
    model_name = str(getattr(agent.model, "model_name", ""))
    conversation = conversation_of(request.instructions, request.history, id_rule_for(model_name))
    prompt = None
    if resumes:
        history = ai.ModelMessagesTypeAdapter.validate_python(request.state["messages"])
    else:
        # After a crash, or a call that the server made, it ends with results, and the agent goes on from them.
        if isinstance(last := conversation.turns[-1], UserTurn):
            prompt = user_content(last)
            conversation.turns.pop()
        history = model_messages(conversation, getattr(agent.model, "system", None))
    shown = {*(answer.key for answer in request.answers), *request.state.get("server_ids", ())} if resumes else set()
    offered = _offered_tools(agent, request)
    output_type: Any = [agent.output_type, DeferredToolRequests] if offered or request.approval_tools else None
    parts = PartStream()
    has_text = False
    stored = _StoredCalls()
    if resumes:
        yield ApprovalsSent()
    try:
        async with agent.run_stream_events(
            prompt,
            message_history=history,
            deferred_tool_results=_results(request) if resumes else None,
            # As instructions, because a system message in the history would displace the agent's own system prompt.
            instructions=conversation.system or None,
            model_settings=pydantic_settings(request.settings),
            deps=deps,
            toolsets=[ExternalToolset(list(offered.values()))] if offered else None,
            output_type=output_type,
            capabilities=[
                # With a history, pydantic-ai would leave the agent's own system prompt out.
                ReinjectSystemPrompt(),
                PrepareTools(lambda _, tools: _gated(tools, request.approval_tools)),
                Hooks(before_tool_execute=stored.wait),
            ],
        ) as stream:
            async for received in stream:
                for event in _read(received, parts, has_text, offered):
                    has_text = has_text or isinstance(event, Text)
                    if not (isinstance(event, ToolStarted) and (event.call_id in shown or event.name in offered)):
                        yield event
                    if isinstance(event, ToolStarted):
                        stored.add(event.call_id)
    except ModelAPIError as error:
        raise model_failure(name, error, []) from None


def _offered_tools(agent: AbstractAgent[Any, Any], request: Request) -> dict[str, ToolDefinition]:
    """The server's tools, which the server calls. A function of the agent's own keeps its name."""
    own = {name for toolset in agent.toolsets if isinstance(toolset, FunctionToolset) for name in toolset.tools}
    return {
        spec.name: ToolDefinition(name=spec.name, description=spec.description, parameters_json_schema=spec.parameters)
        for spec in request.tools
        if spec.name not in own
    }


def _gated(tools: list[ToolDefinition], names: list[str]) -> list[ToolDefinition]:
    return [
        replace(tool, kind="unapproved") if tool.kind == "function" and tool.name in names else tool for tool in tools
    ]


def _read(received: object, parts: PartStream, has_text: bool, offered: Container[str]) -> Iterator[ProviderEvent]:
    match received:
        case ai.FunctionToolCallEvent(part=call):
            yield from parts.end()
            yield ToolStarted(call.tool_call_id, call.tool_name, _arguments(call))
        case ai.FunctionToolResultEvent(part=result) if result.tool_name not in offered:
            failed = getattr(result, "outcome", None) != "success"
            yield ToolFinished(result.tool_call_id, jsonable(result.content), failed)
        case AgentRunResultEvent(result=result):
            yield from parts.end()
            yield from _end(result, has_text, offered)
        case _:
            yield from parts.read(received)


def _end(result: AgentRunResult[Any], has_text: bool, offered: Container[str]) -> Iterator[ProviderEvent]:
    yield usage_of(result.usage)
    if result.response.finish_reason == "length":
        yield Truncated()
    output = result.output
    if isinstance(output, DeferredToolRequests):
        ours = [call for call in output.calls if call.tool_name in offered]
        for call in ours:
            yield ToolCall(call.tool_call_id, call.tool_name, _arguments(call))
        if asked := [call for call in (*output.approvals, *output.calls) if call not in ours]:
            yield SaveState(
                {
                    "messages": ai.ModelMessagesTypeAdapter.dump_python(result.all_messages(), mode="json"),
                    "approval_ids": [call.tool_call_id for call in output.approvals],
                    "server_ids": [call.tool_call_id for call in ours],
                }
            )
        for call in asked:
            request = {"tool": call.tool_name, "arguments": _arguments(call)}
            yield ToolStarted(call.tool_call_id, call.tool_name, request["arguments"])
            kind: InterruptKind = "APPROVAL" if call in output.approvals else "CLIENT_TOOL"
            yield Ask(call.tool_call_id, kind, request, call_id=call.tool_call_id)
    elif output is not None and (not has_text or result.response.tool_calls):
        # It came from an output tool, so it has not been streamed.
        yield Text(as_text(jsonable(output)))


def _results(request: Request) -> DeferredToolResults:
    results = DeferredToolResults()
    for part in request.history[-1].parts:
        if isinstance(part, ToolCallPart) and part.call_id in request.state.get("server_ids", ()):
            results.calls[part.call_id] = result_text(part)
    for answer in request.answers:
        resolved = answer.status == "RESOLVED"
        if answer.key not in request.state["approval_ids"]:
            results.calls[answer.key] = answer.response if resolved else _UNANSWERED
        elif resolved and answer.approved:
            results.approvals[answer.key] = ToolApproved(override_args=answer.arguments)
        else:
            reason = (answer.response or "The call was denied.") if resolved else _UNANSWERED
            results.approvals[answer.key] = ToolDenied(as_text(reason))
    return results


def _arguments(call: ai.ToolCallPart) -> Json:
    return parse_arguments(call.args_as_json_str())
