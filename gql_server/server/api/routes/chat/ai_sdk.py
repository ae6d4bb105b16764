"""`/chat/{handle}`: the AI SDK's UI message stream, as `useChat` speaks it with its default transport."""

from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from gql_server.base.errors import BadInput, Conflict
from gql_server.base.values import Json
from gql_server.conversations.runs.turn_state import TurnState
from gql_server.conversations.sessions.inputs import ClientTool
from gql_server.conversations.sessions.parts import Part, TextPart
from gql_server.server.api.gateway import Gateway
from gql_server.server.api.routes.chat import following
from gql_server.server.api.routes.chat.endpoint import ChatEndpoint, ChatRequest, ErrorShape, EventStream, json_response
from gql_server.server.api.routes.chat.following import TurnFollower, step_of
from gql_server.server.api.routes.chat.messages import Attachment, ClientAnswer, UserMessage
from gql_server.server.api.routes.chat.threads import Thread, answer_and_follow, follow
from gql_server.server.api.routes.chat.ui_messages import (
    DATA_PARTS,
    call_input,
    call_outcome,
    question_call,
    sign_in_part,
    sources_of,
    ui_messages,
)

CHANNEL = "ai-sdk"

# `useChat` shows the body of a failed response as the error's message.
_ERRORS = ErrorShape(
    lambda error, status: PlainTextResponse(error.message, status, {"x-content-type-options": "nosniff"}),
    lambda error: {"type": "error", "errorText": error.message},
)


class _Input(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, strict=True)


class _Approval(_Input):
    id: str
    approved: bool | None = None
    reason: str | None = None


class _Part(_Input):
    type: str
    id: str | None = None
    data: Json = None
    text: str = ""
    url: str = ""
    filename: str | None = None
    tool_call_id: str | None = None
    state: str | None = None
    output: Json = None
    error_text: str | None = None
    approval: _Approval | None = None


class _Message(_Input):
    id: str
    role: Literal["system", "user", "assistant"]
    parts: list[_Part]


class _Tool(_Input):
    description: str | None = None
    parameters: Json = None


class _Body(_Input):
    id: str
    messages: list[_Message] = Field(min_length=1)
    trigger: Literal["submit-message", "regenerate-message"] = "submit-message"
    message_id: str | None = None
    tools: dict[str, _Tool] = {}
    context: Json = None


def routes(gateway: Gateway) -> list[Route]:
    return [
        Route("/chat/{handle}", ChatEndpoint(gateway, _ERRORS, _send, waits=True), methods=["POST"]),
        Route("/chat/{handle}/{id:path}/stream", ChatEndpoint(gateway, _ERRORS, _resume, waits=True), methods=["GET"]),
        Route("/chat/{handle}/{id:path}/stop", ChatEndpoint(gateway, _ERRORS, _stop), methods=["POST"]),
        Route("/chat/{handle}/{id:path}", ChatEndpoint(gateway, _ERRORS, _load), methods=["GET"]),
    ]


async def _send(request: ChatRequest) -> EventStream:
    body = request.parsed(_Body)
    thread, last = await Thread.find(request, CHANNEL, body.id), body.messages[-1]
    if last.role == "assistant" and body.trigger == "submit-message":
        return await _continue(thread, last)
    if last.role != "user":
        raise BadInput("The last message must be a user's, or a reply with answers to its tool calls.")
    is_edit = body.message_id == last.id
    data = [
        part.model_dump(include={"type", "id", "data"}, exclude_unset=True)
        for part in last.parts
        if part.type.startswith("data-")
    ]
    run = await thread.send(
        last.id,
        _user_message(last),
        intent="REGENERATE" if body.trigger == "regenerate-message" else "EDIT" if is_edit else "SEND",
        tools=[
            ClientTool(name=name, description=tool.description or "", parameters=tool.parameters)
            for name, tool in body.tools.items()
        ],
        context=body.context,
        metadata={DATA_PARTS: data} if data else None,
    )
    return _stream(request, await follow(request.backend, request.caller, run))


def _user_message(message: _Message) -> UserMessage:
    for part in message.parts:
        if part.type not in ("text", "file") and not part.type.startswith("data-"):
            raise BadInput(f"A user's message can have text, file and data parts, but not {part.type[:100]!r}.")
    return UserMessage(
        "\n\n".join(part.text for part in message.parts if part.type == "text"),
        [Attachment(part.url, part.filename) for part in message.parts if part.type == "file"],
    )


async def _continue(thread: Thread, reply: _Message) -> EventStream:
    run = await thread.run_to_continue()
    if reply.id != (run.origin_id or run.id):
        raise Conflict("The chat has gone on since this reply. Load it again.")
    calls = {part.tool_call_id: part for part in reply.parts if part.tool_call_id}
    answers = [answer for id, part in calls.items() if (answer := _answer_in(id, part))]
    results = [id for id, part in calls.items() if (part.state or "").startswith("output-")]
    follower = await answer_and_follow(thread.request, run, answers, calls, results)
    # A stand-in for a subagent's call has no stored result, so its approval is what ends it.
    closing = [
        {"type": "tool-output-available", "toolCallId": answer.id, "output": "Approved."}
        if answer.approved
        else {"type": "tool-output-denied", "toolCallId": answer.id}
        for answer in answers
        if answer.id in calls and answer.approved is not None
    ]
    return _stream(thread.request, follower, *closing)


def _answer_in(call_id: str, part: _Part) -> ClientAnswer | None:
    if part.state == "approval-responded" and part.approval:
        return ClientAnswer(part.approval.id, approved=part.approval.approved, response=part.approval.reason)
    if part.state == "output-available":
        return ClientAnswer(call_id, response=part.output)
    if part.state == "output-error":
        return ClientAnswer(call_id, response={"error": part.error_text})
    return None


async def _resume(request: ChatRequest) -> Response | EventStream:
    """Replays the unfinished turn from its start, in place of what the client has of it."""
    run = await (await Thread.find(request, CHANNEL, request.path["id"])).current_run()
    if run and not run.finished_at:
        follower = await follow(request.backend, request.caller, run)
        return _stream(request, follower)
    return Response(status_code=204, headers={"cache-control": "no-store"})


async def _stop(request: ChatRequest) -> Response:
    return json_response({"stopped": await (await Thread.find(request, CHANNEL, request.path["id"])).stop()})


async def _load(request: ChatRequest) -> Response:
    return json_response(await ui_messages(await Thread.find(request, CHANNEL, request.path["id"])))


def _stream(request: ChatRequest, follower: TurnFollower, *opening: Json) -> EventStream:
    return EventStream(_chunks(request, follower, opening), {"x-vercel-ai-ui-message-stream": "v1"})


async def _chunks(
    request: ChatRequest, follower: TurnFollower, opening: tuple[Json, ...]
) -> AsyncGenerator[Json, None]:
    """A turn is one message, whose id is that of the turn's first run."""
    turn, encoder = follower.turn, _Encoder()
    if turn.went_to_staff:
        yield {"type": "data-takenOver", "data": {"sessionId": turn.session.id}, "transient": True}
        yield {"type": "finish", "finishReason": "other"}
    else:
        yield {"type": "start", "messageId": turn.id, "messageMetadata": {"sessionId": turn.session.id}}
        for chunk in opening:
            yield chunk
        async with aclosing(follower.changes(with_arguments=True)) as changes:
            async for change in changes:
                for chunk in () if change.run.parent_id else encoder.encode(change):
                    yield chunk
        turn = follower.turn
        replies = [reply for run in turn.chain for reply in turn.replies_of(run)] if turn.has_ended else []
        for sources in (await sources_of(request, replies)).values():
            for source in sources:
                yield source
        for chunk in encoder.finish(turn):
            yield chunk
    yield b"[DONE]"


class _Encoder:
    def __init__(self) -> None:
        self._step: tuple[str, int] | None = None

    def encode(self, change: following.Change) -> Iterator[Json]:
        match change:
            case following.ProseStarted(part=part):
                yield from self._enter(step_of(part))
                yield {"type": f"{_kind(part)}-start", "id": part.id}
            case following.ProseAdded(part=part, text=text):
                yield {"type": f"{_kind(part)}-delta", "id": part.id, "delta": text}
            case following.ProseEnded(part=part):
                yield {"type": f"{_kind(part)}-end", "id": part.id}
            case following.ArgumentsAdded(part=begun, text=text, is_first=is_first):
                if is_first:
                    yield from self._enter(step_of(begun))
                    start = {"toolCallId": begun.id, "toolName": begun.name, "providerExecuted": True}
                    yield {"type": "tool-input-start", **start}
                yield {"type": "tool-input-delta", "toolCallId": begun.id, "inputTextDelta": text}
            case following.CallStarted(part=call):
                yield from self._enter(step_of(call))
                yield {"type": "tool-input-available", **call_input(call)}
            case following.CallEnded(part=call):
                state, fields = call_outcome(call)
                yield {"type": f"tool-{state}", "toolCallId": call.id, **fields}
            case following.StepWithdrawn():
                yield {"type": "reset-step"}

    def finish(self, turn: TurnState) -> Iterator[Json]:
        yield from self._questions(turn)
        if turn.has_ended and self._step is None:
            # A client whose last step holds only answered calls would send them again, for ever.
            yield from self._enter((turn.id, 0))
        if self._step:
            yield {"type": "finish-step"}
        if failed := turn.failed_run:
            yield {"type": "error", "errorText": failed.error_message}
            return
        if turn.was_aborted:
            yield {"type": "abort"}
        reason = "tool-calls" if turn.questions else "length" if turn.was_cut_by_length else "stop"
        usage = dict(zip(("inputTokens", "outputTokens"), turn.tokens, strict=True))
        yield {
            "type": "finish",
            "finishReason": "other" if turn.was_aborted else reason,
            "messageMetadata": {"usage": usage},
        }

    def _questions(self, turn: TurnState) -> Iterator[Json]:
        """Clients answer once every call of the last step is settled, so stand-ins get a step of their own."""
        calls = [(asked, question_call(asked, turn.parts_of(*turn.chain))) for asked in turn.questions]
        for asked, call in sorted(calls, key=lambda pair: pair[1]["toolCallId"] == pair[0].id):
            is_stand_in = call["toolCallId"] == asked.id
            if is_stand_in:
                yield from self._enter((turn.id, -1))
            # An outside agent's call was sent before it asked, when its arguments may have been hidden.
            if is_stand_in or asked.kind not in ("APPROVAL", "AUTHORIZATION") or asked.outside_key:
                yield {"type": "tool-input-available", **call}
            if asked.kind == "APPROVAL":
                yield {"type": "tool-approval-request", "approvalId": asked.id, "toolCallId": call["toolCallId"]}
            elif asked.kind == "AUTHORIZATION":
                yield sign_in_part(asked)

    def _enter(self, step: tuple[str, int]) -> Iterator[Json]:
        if step != self._step:
            if self._step:
                yield {"type": "finish-step"}
            self._step = step
            yield {"type": "start-step"}


def _kind(part: Part) -> str:
    return "text" if isinstance(part, TextPart) else "reasoning"
