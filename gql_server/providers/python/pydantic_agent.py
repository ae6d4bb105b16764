"""Runs the operator's pydantic-ai agent, with its own model and tools. Its deferred calls become interrupts."""

from collections.abc import AsyncGenerator, Iterator
from typing import Any, cast

from pydantic_ai import (
    AgentRunResult,
    AgentRunResultEvent,
    DeferredToolRequests,
    DeferredToolResults,
    ModelSettings,
    ToolApproved,
    ToolDenied,
)
from pydantic_ai import messages as ai
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.capabilities import ReinjectSystemPrompt
from pydantic_ai.exceptions import ModelAPIError

from gql_server.providers.history import as_text, jsonable, parse_arguments
from gql_server.providers.hosted.pydantic_messages import PartStream, model_failure, model_messages
from gql_server.providers.interface import (
    Ask,
    ProviderEvent,
    Request,
    SaveState,
    Text,
    ToolFinished,
    ToolStarted,
    Usage,
)
from gql_server.providers.model_settings import model_settings
from gql_server.providers.python.turn import Turn
from gql_server.runs.rows import InterruptKind
from gql_server.sessions.parts import (
    joined_text,
)
from gql_server.values import Json

_UNANSWERED = "Nobody answered."


def is_agent(target: object) -> bool:
    return isinstance(target, AbstractAgent)


async def agent_events(
    name: str, agent: AbstractAgent[Any, Any], request: Request, turn: Turn
) -> AsyncGenerator[ProviderEvent, None]:
    resumes = bool(request.state and request.answers)
    conversation = [said for said in request.history if said.role != "SYSTEM"]
    prompt = None
    if resumes:
        history = ai.ModelMessagesTypeAdapter.validate_python(request.state["messages"])
    else:
        # After a crash it ends with the calls that were finished, and the agent goes on from them.
        if conversation and conversation[-1].role == "USER":
            prompt = joined_text(conversation.pop().parts)
        history = model_messages(conversation, getattr(agent.model, "system", None))
    shown = {answer.key for answer in request.answers}
    # As instructions, because a system message in the history would displace the agent's own system prompt.
    instructions = [request.instructions, *(text for role, text in turn.history if role == "system")]
    parts = PartStream()
    has_text = False
    try:
        async with agent.run_stream_events(
            prompt,
            message_history=history,
            deferred_tool_results=_results(request) if resumes else None,
            instructions=[text for text in instructions if text],
            model_settings=cast(ModelSettings, model_settings(request.settings)),
            deps=turn,
            # With a history, pydantic-ai would leave the agent's own system prompt out.
            capabilities=[ReinjectSystemPrompt()],
        ) as stream:
            async for received in stream:
                for event in _read(received, parts, has_text):
                    has_text = has_text or isinstance(event, Text)
                    if not (isinstance(event, ToolStarted) and event.call_id in shown):
                        yield event
    except ModelAPIError as error:
        raise model_failure(name, error, []) from None


def _read(received: object, parts: PartStream, has_text: bool) -> Iterator[ProviderEvent]:
    match received:
        case ai.FunctionToolCallEvent(part=call):
            yield from parts.end()
            yield ToolStarted(call.tool_call_id, call.tool_name, _arguments(call))
        case ai.FunctionToolResultEvent(part=result):
            failed = getattr(result, "outcome", None) != "success"
            yield ToolFinished(result.tool_call_id, jsonable(result.content), failed)
        case AgentRunResultEvent(result=result):
            yield from parts.end()
            yield from _end(result, has_text)
        case _:
            yield from parts.read(received)


def _end(result: AgentRunResult[Any], has_text: bool) -> Iterator[ProviderEvent]:
    yield Usage(result.usage.input_tokens, result.usage.output_tokens)
    output = result.output
    if isinstance(output, DeferredToolRequests):
        messages = ai.ModelMessagesTypeAdapter.dump_python(result.all_messages(), mode="json")
        yield SaveState({"messages": messages, "approval_ids": [call.tool_call_id for call in output.approvals]})
        for call in (*output.approvals, *output.calls):
            request = {"tool": call.tool_name, "arguments": _arguments(call)}
            yield ToolStarted(call.tool_call_id, call.tool_name, request["arguments"])
            kind: InterruptKind = "APPROVAL" if call in output.approvals else "CLIENT_TOOL"
            yield Ask(call.tool_call_id, kind, request, call_id=call.tool_call_id)
    elif output is not None and (not has_text or result.response.tool_calls):
        # It came from an output tool, so it has not been streamed.
        yield Text(as_text(jsonable(output)))


def _results(request: Request) -> DeferredToolResults:
    results = DeferredToolResults()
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
