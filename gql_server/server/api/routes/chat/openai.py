"""`/v1`: OpenAI's chat completions, where `model` is an agent's handle. The agent's own tool calls are not shown."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Literal

import orjson
from pydantic import ConfigDict, Field
from starlette.responses import Response
from starlette.routing import Route

from gql_server.base.errors import ApiError, BadInput, Conflict, NotFound
from gql_server.base.values import Json, parse_id
from gql_server.catalog.agents.listing import list_agents
from gql_server.catalog.agents.serving import Recipient, served_agents
from gql_server.conversations.runs import control
from gql_server.conversations.runs.rows import Interrupt
from gql_server.conversations.runs.turn_state import TurnState
from gql_server.conversations.sessions.addressing import Addressee, agent_by_handle
from gql_server.conversations.sessions.inputs import ClientTool
from gql_server.conversations.sessions.parts import TextPart
from gql_server.server.api.gateway import Gateway
from gql_server.server.api.routes.chat import following
from gql_server.server.api.routes.chat.endpoint import ChatEndpoint, ChatRequest, ErrorShape, EventStream, json_response
from gql_server.server.api.routes.chat.following import TurnFollower
from gql_server.server.api.routes.chat.openai_history import History, Input, SentMessage, call_id_of, follow_results
from gql_server.server.api.transport.responses import Refusal
from gql_server.storage.db import paging

_ID_PREFIX = "chatcmpl-"
_PARAGRAPH = "\n\n"


class _RunFailed(ApiError):
    code = "RUN_FAILED"


class _ReplyWithdrawn(ApiError):
    code = "REPLY_WITHDRAWN"


def _error_body(error: ApiError, status: int = 500) -> Json:
    kind = "server_error" if status >= 500 else "invalid_request_error"
    return {"error": {"message": error.message, "type": kind, "param": error.field, "code": error.code.lower()}}


def _error_response(error: ApiError, status: int) -> Response:
    # OpenAI's SDKs would otherwise send the message again, and so start another run.
    headers = {"x-should-retry": "false"} if status in (409, 500, 502) else {}
    return json_response(_error_body(error, status), status, headers)


_ERRORS = ErrorShape(_error_response, _error_body)


class _Function(Input):
    name: str
    description: str | None = None
    parameters: Json = None


class _Tool(Input):
    type: Literal["function"]
    function: _Function


class _StreamOptions(Input):
    include_usage: bool | None = None


class _JsonSchema(Input):
    wanted: dict[str, Json] | None = Field(None, alias="schema")


class _ResponseFormat(Input):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: _JsonSchema | None = None


class _Body(Input):
    """Any other field, such as `temperature`, is the agent's to decide. The response names it in a header."""

    model_config = ConfigDict(extra="allow")

    model: str
    messages: list[SentMessage] = Field(min_length=1)
    stream: bool | None = None
    stream_options: _StreamOptions | None = None
    tools: list[_Tool] | None = None
    user: str | None = None
    # Other values of these would change the shape of the answer.
    n: Literal[1] | None = None
    tool_choice: Literal["auto", "none"] | None = None
    response_format: _ResponseFormat | None = None


def routes(gateway: Gateway) -> list[Route]:
    return [
        Route("/v1/chat/completions", ChatEndpoint(gateway, _ERRORS, _complete, waits=True), methods=["POST"]),
        Route("/v1/chat/completions/{id}/cancel", ChatEndpoint(gateway, _ERRORS, _cancel), methods=["POST"]),
        Route("/v1/models", ChatEndpoint(gateway, _ERRORS, _list_models), methods=["GET"]),
        Route("/v1/models/{handle}", ChatEndpoint(gateway, _ERRORS, _retrieve_model), methods=["GET"]),
    ]


async def _models(request: ChatRequest) -> list[Json]:
    scope, models, after = request.caller.scope, [], None
    agents = list_agents(scope)
    while True:
        window = paging.open_window(agents.order, "", paging.MAX_PAGE_SIZE, after, None, None)
        page = (await paging.read_pages(request.backend.db, scope, [""], agents, window))[""]
        models += [
            {"id": row.handle, "object": "model", "created": int(row.created_at.timestamp()), "owned_by": scope.tenant}
            for row in page.rows
        ]
        if not page.has_more:
            return models
        after = page.cursors()[-1]


async def _list_models(request: ChatRequest) -> Response:
    return json_response({"object": "list", "data": await _models(request)})


async def _retrieve_model(request: ChatRequest) -> Response:
    for model in await _models(request):
        if model["id"].lower() == request.path["handle"].lower():
            return json_response(model)
    raise NotFound("agent")


async def _cancel(request: ChatRequest) -> Response:
    id = parse_id(request.path["id"].removeprefix(_ID_PREFIX), f"What follows {_ID_PREFIX}")
    run = await control.cancel_run(request.backend, request.caller.scope, id)
    return json_response({"id": _ID_PREFIX + run.id, "status": run.status.lower()})


async def _complete(request: ChatRequest) -> Response | EventStream:
    body = request.parsed(_Body)
    db, scope = request.backend.db, request.caller.scope
    addressee = await agent_by_handle(db, scope, None, body.model)
    served = await served_agents(db, scope.tenant, Recipient(scope.subject), [addressee.agent_id])
    schema = next((agent.output_schema for agent in served), None)
    _check_format(body.response_format, schema)
    follower = await _start(request, body, addressee)
    turn = follower.turn
    headers = {"x-session-id": turn.session.id}
    extra = (body.model_extra or {}).items()
    ignored = [name[:40] for name, value in extra if value is not None and name.isascii() and name.isidentifier()]
    if ignored:
        headers["x-ignored-parameters"] = ", ".join(ignored[:40])
    if turn.went_to_staff:
        raise Conflict(f"Staff have taken session {turn.session.id} over. They have the message, and no agent answers.")
    envelope = {"id": _ID_PREFIX + turn.id, "created": int(turn.chain[0].created_at.timestamp()), "model": body.model}
    if body.stream:
        with_usage = bool(body.stream_options and body.stream_options.include_usage)
        return EventStream(_chunks(follower, envelope, with_usage=with_usage, as_json=schema is not None), headers)
    return json_response(envelope | await _completion(follower, as_json=schema is not None), headers=headers)


def _check_format(asked: _ResponseFormat | None, own: Json) -> None:
    """The agent's schema decides the answer. SDKs rewrite a schema, so only its properties' names are compared."""
    if asked is None or asked.type == "text":
        return
    if own is None:
        raise BadInput("This agent has no outputSchema, so it answers in text. Give it one.", field="response_format")
    wanted = ((asked.json_schema and asked.json_schema.wanted) or {}).get("properties")
    if isinstance(wanted, dict) and "properties" in own and wanted.keys() != own["properties"].keys():
        raise BadInput(
            "This schema has other properties than the agent's outputSchema, which decides the answer.",
            field="response_format",
        )


def _output_of(turn: TurnState) -> str | None:
    """The JSON that an agent with an output schema has ended its turn with."""
    return None if turn.questions else orjson.dumps(turn.chain[0].output).decode()


async def _start(request: ChatRequest, body: _Body, addressee: Addressee) -> TurnFollower:
    if body.messages[-1].role == "tool":
        return await follow_results(request, body.messages)
    if next((sent.role for sent in body.messages[::-1] if sent.role not in ("system", "developer")), None) != "user":
        raise BadInput("The last message must be a user's, or a tool's result.", field="messages")
    functions = [tool.function for tool in body.tools or () if body.tool_choice != "none"]
    tools = [ClientTool(name=f.name, description=f.description or "", parameters=f.parameters) for f in functions]
    return await History(request, addressee, body.user, body.messages).start_turn(tools)


async def _completion(follower: TurnFollower, *, as_json: bool) -> dict[str, Json]:
    texts: dict[str, str] = {}
    async with aclosing(follower.changes()) as changes:
        async for change in changes:
            match change:
                case following.ProseAdded(run, TextPart() as part, text) if not run.parent_id:
                    texts[part.id] = texts.get(part.id, "") + text
                case following.StepWithdrawn(parts=withdrawn):
                    for gone in withdrawn:
                        texts.pop(gone.id, None)
    calls, reason = _ending(follower.turn)
    content = _output_of(follower.turn) if as_json else _PARAGRAPH.join(texts.values())
    message = {"role": "assistant", "content": content or (None if calls else "")}
    choice = {"index": 0, "message": message | ({"tool_calls": calls} if calls else {}), "finish_reason": reason}
    return {"object": "chat.completion", "choices": [choice], "usage": _usage(follower)}


async def _chunks(
    follower: TurnFollower, envelope: dict[str, Json], *, with_usage: bool, as_json: bool
) -> AsyncGenerator[Json, None]:
    envelope = envelope | {"object": "chat.completion.chunk"}

    def chunk(delta: Json, reason: str | None = None) -> Json:
        return envelope | {"choices": [{"index": 0, "delta": delta, "finish_reason": reason}]}

    yield chunk({"role": "assistant", "content": ""})
    text = _AppendOnlyText(follower.turn.session.id)
    async with aclosing(follower.changes()) as changes:
        async for change in changes:
            if not (as_json or change.run.parent_id) and (added := text.apply(change)):
                yield chunk({"content": added})
    calls, reason = _ending(follower.turn)
    text.require_whole()
    # It goes out whole, because an answer that does not fit is withdrawn, and a stream can take nothing back.
    if as_json and (output := _output_of(follower.turn)):
        yield chunk({"content": output})
    if calls:
        yield chunk({"tool_calls": [{"index": index, **call} for index, call in enumerate(calls)]})
    yield chunk({}, reason)
    if with_usage:
        yield envelope | {"choices": [], "usage": _usage(follower)}
    yield b"[DONE]"


class _AppendOnlyText:
    """This protocol can take nothing back. A retry that repeats what was sent goes on from there; any other fails."""

    def __init__(self, session_id: str) -> None:
        self._session_id = session_id
        self._pieces: dict[str, list[str]] = {}
        self._to_repeat = ""

    def apply(self, change: following.Change) -> str:
        """The text to send."""
        match change:
            case following.StepWithdrawn(parts=parts):
                withdrawn = [piece for part in parts for piece in self._pieces.pop(part.id, ())]
                self._to_repeat = "".join(withdrawn) + self._to_repeat
            case following.ProseAdded(part=TextPart(id=id), text=text):
                if self._pieces and id not in self._pieces:
                    text = _PARAGRAPH + text
                self._pieces.setdefault(id, []).append(text)
                count = min(len(text), len(self._to_repeat))
                if text[:count] != self._to_repeat[:count]:
                    self.require_whole()
                self._to_repeat = self._to_repeat[count:]
                return text[count:]
        return ""

    def require_whole(self) -> None:
        if self._to_repeat:
            raise _ReplyWithdrawn(
                "The model failed in mid-reply, and its next attempt says something else. Discard this text. "
                f"The new reply is in session {self._session_id}."
            )


def _ending(turn: TurnState) -> tuple[list[Json], str]:
    """The calls for the client to make, and the finish reason."""
    if failed := turn.failed_run:
        raise Refusal(502, _RunFailed(f"{failed.error_message} ({failed.error_code})"))
    if turn.was_aborted:
        raise Conflict("The run was cancelled.")
    if any(asked.kind == "APPROVAL" for asked in turn.questions):
        raise Conflict(
            f"The agent needs an approval, which this protocol can't give. It waits in session {turn.session.id}."
        )
    if turn.questions:
        return [_tool_call(asked) for asked in turn.questions], "tool_calls"
    return [], "length" if turn.was_cut_by_length else "stop"


def _tool_call(asked: Interrupt) -> Json:
    request = asked.request if isinstance(asked.request, dict) else {}
    name, arguments = request.get("tool", "ask_user"), request.get("arguments", request)
    if asked.kind == "AUTHORIZATION":
        name, arguments = "sign_in", {"toolServer": request["toolServer"], "url": request["url"]}
    function = {"name": name, "arguments": orjson.dumps(arguments).decode()}
    return {"id": call_id_of(asked), "type": "function", "function": function}


def _usage(follower: TurnFollower) -> Json:
    read, written = follower.new_tokens
    return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
