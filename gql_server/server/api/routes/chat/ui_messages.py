"""Stored messages as the AI SDK's UI messages, and the pieces of them that its stream has too."""

from collections.abc import Iterable, Iterator

from gql_server.base.values import Json, as_text
from gql_server.catalog.files.rows import files_by_id
from gql_server.catalog.files.urls import signed_url
from gql_server.conversations.runs.listing import runs_by_id
from gql_server.conversations.runs.rows import Interrupt
from gql_server.conversations.sessions.attachments import file_ids_in
from gql_server.conversations.sessions.citations import markers_in, passages_shown
from gql_server.conversations.sessions.client_ids import client_id_of
from gql_server.conversations.sessions.messages import load_parts
from gql_server.conversations.sessions.parts import FilePart, Part, ReasoningPart, TextPart, joined_text
from gql_server.conversations.sessions.rows import Message
from gql_server.conversations.sessions.visibility import shown_messages
from gql_server.server.api.routes.chat.endpoint import ChatRequest
from gql_server.server.api.routes.chat.following import Call, name_and_input, output_of
from gql_server.server.api.routes.chat.threads import Thread

# The key in a user message's metadata that holds its `data-*` parts. As in the AI SDK, no model is shown them.
DATA_PARTS = "dataParts"
_STAND_IN_NAMES = {"APPROVAL": "approval", "AUTHORIZATION": "sign_in"}


def call_input(call: Call) -> dict[str, Json]:
    """Gives a call's input. `providerExecuted` keeps the client's `onToolCall` from being asked for a result."""
    name, arguments = name_and_input(call)
    return {"toolCallId": call.id, "toolName": name, "input": arguments, "providerExecuted": True}


def call_outcome(call: Call) -> tuple[str, dict[str, Json]]:
    """An ended call's state, and the fields that go with it."""
    if call.status in ("SUCCEEDED", "PENDING"):
        return "output-available", {"output": output_of(call)}
    if call.status == "DENIED":
        return "output-denied", {}
    return "output-error", {"errorText": "The call failed." if (output := output_of(call)) is None else as_text(output)}


def question_call(asked: Interrupt, shown: Iterable[Part]) -> dict[str, Json]:
    """The call that asks. One that is not shown, such as a subagent's, gets a stand-in with the interrupt's id.

    So does a tool server's question, which is not in its call's arguments.
    """
    shown = () if asked.is_from_tool_server else shown
    if call := next((part for part in shown if isinstance(part, Call) and part.id == asked.part_id), None):
        fields = call_input(call)
    else:
        request = asked.request if isinstance(asked.request, dict) else {}
        name = request.get("tool") or _STAND_IN_NAMES.get(asked.kind, "ask_user")
        fields = {"toolCallId": asked.id, "toolName": str(name), "input": request.get("arguments", asked.request)}
    return fields | {"providerExecuted": asked.kind in ("APPROVAL", "AUTHORIZATION")}


def sign_in_part(asked: Interrupt) -> Json:
    """The protocol has no request to sign in, so the link travels as data."""
    return {"type": "data-authorization", "id": asked.id, "data": asked.request}


async def sources_of(request: ChatRequest, messages: list[Message]) -> dict[str, list[Json]]:
    """The passages that each reply cites, as source parts."""
    markers = {
        reply.id: found
        for reply in messages
        if reply.role == "ASSISTANT" and (found := markers_in(joined_text(reply.parts or ())))
    }
    passages = await passages_shown(request.backend.db, request.caller.scope, list(markers)) if markers else {}
    return {
        id: [
            {"type": "source-document", "sourceId": str(marker), "mediaType": "text/plain", "title": cited.title}
            | ({"filename": cited.source} if cited.source else {})
            | {"providerMetadata": {"gqlServer": {"text": cited.text, "page": cited.page}}}
            for marker in markers[id]
            if (cited := shown.get(marker))
        ]
        for id, shown in passages.items()
    }


async def ui_messages(thread: Thread) -> list[Json]:
    """The end of the transcript. The replies of one turn are one message, as they were when it streamed."""
    backend, scope = thread.request.backend, thread.request.caller.scope
    messages = [message for message in await thread.transcript() if message.role != "SYSTEM"]
    if not messages:
        return []
    await load_parts(backend.db, messages)
    messages = shown_messages(scope, messages)
    parts = [part for message in messages for part in message.parts or ()]
    runs = await runs_by_id(backend.db, scope, [message.run_id for message in messages if message.run_id])
    files = await files_by_id(backend.db, scope, file_ids) if (file_ids := file_ids_in(parts)) else {}
    file_parts = {
        id: {"type": "file", "mediaType": file.media_type, "filename": file.name}
        | {"url": signed_url(file, backend.config.uploads)}
        for id, file in files.items()
    }
    sources = await sources_of(thread.request, messages)
    pending = [asked for asked in await thread.pending() if not asked.for_staff]
    questions = {call["toolCallId"]: (asked, call) for asked in pending if (call := question_call(asked, parts))}

    shown: dict[tuple[str, str], Json] = {}
    for message in messages:
        run = runs.get(message.run_id or "") if message.role == "ASSISTANT" else None
        id, role = (run.origin_id or run.id) if run else client_id_of(message), message.role.lower()
        metadata = {"sessionId": message.session_id} | ({"fromStaff": True} if message.from_staff else {})
        entry = shown.setdefault((role, id), {"id": id, "role": role, "metadata": metadata, "parts": []})
        entry["parts"] += [
            *_ui_parts(message, file_parts, questions),
            *sources.get(message.id, ()),
            *_data_parts(message),
        ]
    stand_ins = [_question_part(asked, call) for id, (asked, call) in questions.items() if id == asked.id]
    links = [sign_in_part(asked) for asked in pending if asked.kind == "AUTHORIZATION"]
    if (stand_ins or links) and (run := await thread.current_run()):
        id = run.origin_id or run.id
        entry = shown.setdefault(("assistant", id), {"id": id, "role": "assistant", "parts": []})
        entry["parts"] += [{"type": "step-start"}, *stand_ins, *links] if stand_ins else links
    return list(shown.values())


def _ui_parts(
    message: Message, file_parts: dict[str, Json], questions: dict[str, tuple[Interrupt, Json]]
) -> Iterator[Json]:
    step = None
    for part in message.parts or ():
        if message.role == "ASSISTANT" and part.step != step:
            step = part.step
            yield {"type": "step-start"}
        if isinstance(part, TextPart | ReasoningPart) and part.text:
            yield {"type": part.kind.lower(), "text": part.text}
        elif isinstance(part, FilePart) and part.file_id in file_parts:
            yield file_parts[part.file_id]
        elif part.id in questions:
            yield _question_part(*questions[part.id])
        elif isinstance(part, Call):
            state, fields = ("input-available", {}) if part.is_open else call_outcome(part)
            if part.status == "DENIED":
                fields = {"approval": {"id": part.id, "approved": False}}
            yield _tool_part(call_input(part), state) | fields


def _data_parts(message: Message) -> list[Json]:
    """Through GraphQL, metadata can be set to anything."""
    stored = message.metadata.get(DATA_PARTS) if isinstance(message.metadata, dict) else None
    parts = stored if isinstance(stored, list) else []
    return [part for part in parts if isinstance(part, dict) and str(part.get("type")).startswith("data-")]


def _question_part(asked: Interrupt, call: dict[str, Json]) -> Json:
    if asked.kind == "APPROVAL":
        return _tool_part(call, "approval-requested") | {"approval": {"id": asked.id}}
    return _tool_part(call, "input-available")


def _tool_part(call: dict[str, Json], state: str) -> dict[str, Json]:
    fields = {name: value for name, value in call.items() if name != "toolName"}
    return {"type": f"tool-{call['toolName']}", "state": state, **fields}
