"""`/agui/{handle}`: AG-UI. One AG-UI run lasts until the turn ends or needs an answer from the client."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from functools import partial

from ag_ui import core
from pydantic import BaseModel, Field
from starlette.responses import Response
from starlette.routing import Route

from gql_server.base.errors import ApiError, BadInput
from gql_server.base.tasks import outlast_outage
from gql_server.base.values import Json
from gql_server.conversations.backend import Backend
from gql_server.conversations.runs.rows import Interrupt, Run
from gql_server.conversations.sessions.inputs import ClientTool
from gql_server.conversations.sessions.shared_state import note_client_state, put_client_state
from gql_server.server.api.gateway import Gateway
from gql_server.server.api.routes.chat.agui_events import Encoder
from gql_server.server.api.routes.chat.endpoint import ChatEndpoint, ChatRequest, ErrorShape, EventStream, json_response
from gql_server.server.api.routes.chat.following import StateChanged, TurnFollower
from gql_server.server.api.routes.chat.messages import Attachment, ClientAnswer, UserMessage
from gql_server.server.api.routes.chat.threads import Thread, answer_and_follow, follow

CHANNEL = "ag-ui"


def _run_error(error: ApiError) -> Json:
    return {"type": "RUN_ERROR", "message": error.message, "code": error.code}


_ERRORS = ErrorShape(lambda error, status: json_response(_run_error(error), status), _run_error)


class _Cancel(BaseModel):
    thread_id: str = Field(alias="threadId")


def routes(gateway: Gateway) -> list[Route]:
    return [
        Route("/agui/{handle}", ChatEndpoint(gateway, _ERRORS, _run, waits=True), methods=["POST"]),
        Route("/agui/{handle}/cancel", ChatEndpoint(gateway, _ERRORS, _cancel), methods=["POST"]),
    ]


async def _cancel(request: ChatRequest) -> Response:
    thread = await Thread.find(request, CHANNEL, request.parsed(_Cancel).thread_id)
    return json_response({"stopped": await thread.stop()})


async def _run(request: ChatRequest) -> EventStream:
    given = request.parsed(core.RunAgentInput)
    thread = await Thread.find(request, CHANNEL, given.thread_id)
    pending = {asked.id: asked for asked in await thread.pending()}
    resumed = [_answer_to(pending[id], entry) for entry in given.resume or () if (id := entry.interrupt_id) in pending]
    last = given.messages[-1] if given.messages else None
    await _take_state(thread, given)

    if isinstance(last, core.UserMessage) and not (given.resume and await thread.stored(last.id)):
        if not all(answer.cancels for answer in resumed):
            await answer_and_follow(request, await thread.run_to_continue(), resumed, (), ())
            thread = await Thread.find(request, CHANNEL, given.thread_id)
        follower = await follow(request.backend, request.caller, await _send(thread, given, last))
    else:
        results = [message for message in given.messages if isinstance(message, core.ToolMessage)]
        answers = [*resumed, *(_result(message) for message in results)]
        replies = [message for message in given.messages if isinstance(message, core.AssistantMessage)]
        part_ids = {message.id for message in given.messages}
        part_ids |= {call.id for reply in replies for call in reply.tool_calls or ()}
        result_ids = {message.tool_call_id for message in results}
        follower = await answer_and_follow(request, await thread.run_to_continue(), answers, part_ids, result_ids)
    encoder = Encoder(given.thread_id, given.run_id, request.body["messages"])
    return EventStream(_events(request.backend, follower, encoder, given.state))


def _state_in(given: core.RunAgentInput) -> Json:
    """An empty state is that of a client that has none yet, and not an edit."""
    return given.state if given.state and isinstance(given.state, dict) else None


async def _take_state(thread: Thread, given: core.RunAgentInput) -> None:
    """A chat's first message brings the state itself. A request that is only sent again has no new edit."""
    if not (thread.session and (state := _state_in(given))):
        return
    last = given.messages[-1] if given.messages else None
    is_repeat = isinstance(last, core.UserMessage) and thread.session.head_run_id and await thread.stored(last.id)
    if given.resume or not is_repeat:
        await put_client_state(thread.request.backend, thread.request.caller.scope, thread.session.id, state)


async def _send(thread: Thread, given: core.RunAgentInput, message: core.UserMessage) -> Run:
    """A known message asks for another reply, unless its turn is still under way."""
    context = {name: thread.request.body.get(name) for name in ("context", "state", "forwardedProps")}
    return await thread.send(
        message.id,
        _user_message(message),
        intent="SEND" if thread.session and thread.session.head_run_id else "REGENERATE",
        tools=[ClientTool(name=t.name, description=t.description, parameters=t.parameters) for t in given.tools or ()],
        context={name: value for name, value in context.items() if value} or None,
        model_context=context["context"] or None,
        client_state=None if thread.session else _state_in(given),
    )


def _user_message(message: core.UserMessage) -> UserMessage:
    if isinstance(message.content, str):
        return UserMessage(message.content)
    files = [_attachment(part.source, part.metadata) for part in message.content if not isinstance(part, core.TextPart)]
    return UserMessage("\n\n".join(part.text for part in message.content if isinstance(part, core.TextPart)), files)


def _attachment(source: core.DataSource | core.UrlSource | core.FileSource, metadata: Json) -> Attachment:
    name = metadata.get("filename") if isinstance(metadata, dict) else None
    if isinstance(source, core.DataSource):
        url = f"data:{source.mime_type};base64,{source.value}"
    else:
        url = f"/files/{source.value}" if isinstance(source, core.FileSource) else source.value
    return Attachment(url, name if isinstance(name, str) else None)


def _answer_to(asked: Interrupt, entry: core.ResumeEntry) -> ClientAnswer:
    if entry.status == "cancelled":
        return ClientAnswer(asked.id, cancels=True)
    match asked.kind, entry.payload:
        case "APPROVAL", {"approved": bool(approved), **rest}:
            return ClientAnswer(asked.id, approved, rest.get("reason"), rest.get("editedArgs"))
        case "APPROVAL", _:
            raise BadInput('The payload of an approval is {"approved": true} or {"approved": false}.', field="resume")
    return ClientAnswer(asked.id, response=entry.payload)


def _result(message: core.ToolMessage) -> ClientAnswer:
    if message.error:
        return ClientAnswer(message.tool_call_id, response={"error": message.error})
    return ClientAnswer(message.tool_call_id, response=message.model_dump(mode="json", exclude_none=True)["content"])


async def _events(
    backend: Backend, follower: TurnFollower, encoder: Encoder, client_state: Json
) -> AsyncGenerator[Json, None]:
    yield encoder.start(follower.turn)
    async with aclosing(follower.changes(with_arguments=True, with_state=True)) as changes:
        async for change in changes:
            if isinstance(change, StateChanged) and change.state == client_state:
                continue
            for event in encoder.encode(change):
                yield event
            if isinstance(change, StateChanged):
                client_state = change.state
                await outlast_outage(partial(note_client_state, backend.db, follower.turn.session, client_state))
    for event in encoder.finish(follower.turn):
        yield event
