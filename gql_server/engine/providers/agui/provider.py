"""An AG-UI endpoint: one request for each stream."""

import asyncio
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from dataclasses import asdict, replace

from ag_ui import core as ag
from pydantic import TypeAdapter, ValidationError

from gql_server.base.config import AguiProvider
from gql_server.base.errors import RunFailure
from gql_server.base.values import Json, as_text, new_id
from gql_server.conversations.runs.callers import RunCaller
from gql_server.conversations.runs.replies import UNKNOWN_OUTCOME
from gql_server.conversations.sessions.parts import (
    Part,
    ReasoningPart,
    TextPart,
    ToolCallPart,
    joined_text,
)
from gql_server.engine.providers.agui.events import Translator
from gql_server.engine.providers.agui.interrupts import Parked, langgraph_command, resume_entries
from gql_server.engine.providers.agui.message_ids import MessageIds
from gql_server.engine.providers.agui.shared_state import SharedKeys
from gql_server.engine.providers.agui.threads import choose_thread, thread_after
from gql_server.engine.providers.conversation import NO_REPLY
from gql_server.engine.providers.endpoint import Endpoint
from gql_server.engine.providers.failures import agent_error, cut_short, redact
from gql_server.engine.providers.history import Step, arguments_of, call_id_of, files_in, result_text, steps_of
from gql_server.engine.providers.interface import (
    ApprovalsRefused,
    ApprovalsSent,
    Ask,
    EditSharedState,
    FileKind,
    HistoryMessage,
    NativeFile,
    Provider,
    ProviderEvent,
    Request,
    SaveThread,
    Text,
    Usage,
)

_EVENT: TypeAdapter[ag.Event] = TypeAdapter(ag.Event)
_KNOWN_TYPES = {kind.value for kind in ag.EventType}


class Agui(Provider):
    is_model = False

    def __init__(self, name: str, section: AguiProvider) -> None:
        self._name = name
        self._send_caller = section.send_caller
        self._shared = SharedKeys(section.shared_state)
        self._inputs = frozenset(section.inputs)
        self._endpoint = Endpoint(name, section.url, section.api_key_env)

    async def file_kinds(self, model: str) -> frozenset[FileKind]:
        return self._inputs

    async def stream(self, request: Request) -> AsyncGenerator[ProviderEvent, None]:
        choice = choose_thread(request)
        sent = _input(request if choice.resumes else replace(request, answers=[]), choice.thread.id, self._send_caller)
        sent.state = self._shared.state_to_send(sent.state, request.shared_state)
        translator = Translator(request, sent)
        written: list[str] = []
        waits = was_taken = False
        refused = asyncio.Event()
        if choice.resumes:
            yield ApprovalsSent()
        yield SaveThread(asdict(replace(choice.thread, status="running")))
        body = sent.model_dump(by_alias=True, exclude_none=True)
        try:
            async with aclosing(
                self._endpoint.events(body, request.keep_alive, request.api_key, refused.set)
            ) as stream:
                async for read in stream:
                    was_taken = True
                    for received in map(self._parse, read):
                        for event in self._read(received, translator, request.api_key):
                            if isinstance(event, Text) and not event.subagent:
                                written.append(event.text)
                            waits = waits or isinstance(event, Ask)
                            yield event
                        if isinstance(received, ag.RunFinishedEvent):
                            yield SaveThread(asdict(thread_after(choice, request, "".join(written), waits=waits)))
                            return
        except RunFailure:
            if choice.resumes and refused.is_set():
                yield ApprovalsRefused()
            if not was_taken:
                yield SaveThread(asdict(choice.thread))
            raise
        raise cut_short(self._name)

    async def close(self) -> None:
        await self._endpoint.close()

    def _parse(self, data: Json) -> ag.Event | None:
        """Validates an event. None for one of a later version of the protocol."""
        if not isinstance(data, dict) or str(data.get("type")) not in _KNOWN_TYPES:
            return None
        try:
            return _EVENT.validate_python(data)
        except ValidationError as error:
            fault = error.errors()[0]
            cause = f"it sent a malformed event. {'.'.join(map(str, fault['loc']))}: {fault['msg']}."
            raise agent_error(self._name, redact(cause)) from None

    def _read(self, received: ag.Event | None, translator: Translator, key: str | None) -> Iterator[ProviderEvent]:
        if isinstance(received, ag.RunFinishedEvent | ag.RunErrorEvent):
            for usage in received.usage or ():
                cache = usage.cached_input_tokens or 0, usage.cache_write_input_tokens or 0
                yield Usage(usage.input_tokens or 0, usage.output_tokens or 0, *cache)
        match received:
            case ag.RunErrorEvent():
                raise agent_error(self._name, redact(received.message, self._endpoint.secrets(key)))
            case ag.SubagentErrorEvent():
                received.message = redact(received.message, self._endpoint.secrets(key))
            case ag.RunFinishedEvent(outcome=ag.RunFinishedCancelledOutcome()):
                raise agent_error(self._name, "the agent cancelled its run.")
        state = translator.state
        yield from translator.read(received)
        if translator.state is not state:
            before, after = self._shared.part_of(state), self._shared.part_of(translator.state)
            if before != after:
                yield EditSharedState(before, after)


def _caller(request: Request) -> RunCaller:
    return RunCaller(
        tenant=request.tenant,
        owner=request.owner,
        session_id=request.session_id,
        run_id=request.run_id,
        claims=request.claims,
        private_metadata=request.private_metadata,
        untrusted_context=request.untrusted_context,
    )


def _input(request: Request, thread_id: str, send_caller: bool | None) -> ag.RunAgentInput:
    parked = Parked(**request.state or {})
    messages: dict[str, ag.Message] = {}
    if request.instructions:
        messages["instructions"] = ag.SystemMessage(id="instructions", content=request.instructions)
    for message in request.history:
        answered_by_resume = parked.call_ids if message is request.history[-1] else []
        for sent in _messages(message, answered_by_resume if request.answers else None):
            # An agent that uses an id twice must not lose the earlier message by it.
            sent.id = f"{message.id}:{len(messages)}" if sent.id in messages else sent.id
            messages[sent.id] = sent
        if message.id != request.reply_id and _was_stopped_in_a_call(message):
            # Some models take no user's message right after a tool's result.
            messages[f"{message.id}:end"] = ag.AssistantMessage(id=f"{message.id}:end", content=NO_REPLY)
    about = {"agent": request.agent_handle, "model": request.model} | _caller(request).for_another_server(send_caller)
    return ag.RunAgentInput(
        thread_id=thread_id,
        run_id=new_id(),
        protocol_version=ag.PROTOCOL_VERSION,
        state={} if parked.state is None else parked.state,
        messages=list(messages.values()),
        tools=[ag.Tool(name=t.name, description=t.description, parameters=t.parameters) for t in request.tools],
        context=[],
        forwarded_props={**request.settings, **langgraph_command(request.answers, parked), "gqlServer": about},
        resume=resume_entries(request.answers, parked) or None,
    )


def _was_stopped_in_a_call(message: HistoryMessage) -> bool:
    return any(isinstance(last, ToolCallPart) and last.status == "ABORTED" for last in message.parts[-1:])


def _user_message(id: str, text: str, files: list[NativeFile]) -> ag.UserMessage:
    parts: list[ag.ContentPart] = [ag.TextPart(text=text)] if text else []
    for file in files:
        source = ag.DataSource(value=file.as_base64, mime_type=file.media_type)
        parts.append(ag.ImagePart(source=source) if file.is_image else ag.DocumentPart(source=source))
    return ag.UserMessage(id=id, content=parts if files else text)


def _messages(message: HistoryMessage, answered_by_resume: list[str] | None) -> list[ag.Message]:
    """Turns a message into AG-UI's. `answered_by_resume` is None unless the request resumes a thread."""
    if message.role == "SYSTEM":
        return [ag.SystemMessage(id=message.id, content=joined_text(message.parts))]
    if message.role == "USER":
        return [_user_message(message.id, joined_text(message.parts), files_in(message))]
    kept = [part.provider_data for part in message.parts if isinstance(part.provider_data, dict)]
    encrypted = {data["agui_entity"]: data["encrypted_value"] for data in kept if "agui_entity" in data}
    ids, sent = MessageIds(message.parts), list[ag.Message]()
    if answered_by_resume is None:
        message = replace(message, parts=list(map(_with_subagent_ended, message.parts)))
    for step in steps_of(message, open_calls=bool(answered_by_resume)):
        for part in step.said:
            if isinstance(part, ReasoningPart) and (part.provider_data or {}).get("is_reasoning"):
                id = part.provider_data["agui_entity"]
                sent.append(ag.ReasoningMessage(id=id, content=part.text, encrypted_value=encrypted[id]))
        _add_step(sent, step, ids, encrypted)
        for call in step.calls:
            if not call.is_open and call.call_id not in (answered_by_resume or ()):
                id = ids.take_for_result(call.call_id) or f"{call.id}:result"
                sent.append(ag.ToolMessage(id=id, tool_call_id=call_id_of(call), content=result_text(call)))
        if step.files:
            sent.append(_user_message(step.files[0].id, "", step.files))
    return sent


def _with_subagent_ended(part: Part) -> Part:
    """Fails a subagent's open call. Without a resume the agent won't go on with it, and must not repeat it."""
    if isinstance(part, ToolCallPart) and part.is_open and part.subrun_id:
        return replace(part, status="FAILED", result=UNKNOWN_OUTCOME)
    return part


def _add_step(sent: list[ag.Message], step: Step, ids: MessageIds, encrypted: dict[str, str]) -> None:
    """Adds its texts and calls, in the messages and under the ids that the agent had for them."""

    def add(id: str, text: str | None = None) -> ag.AssistantMessage:
        sent.append(message := ag.AssistantMessage(id=id, content=text, encrypted_value=encrypted.get(id)))
        return message

    holder = None
    for part in step.said:
        if isinstance(part, TextPart):
            holder = add(
                ids.take_for_text(part.text) or (part.provider_data or {}).get("agui_id") or part.id, part.text
            )
    for call in step.calls:
        if id := ids.take_for_call(call.call_id):
            # The server stores its own calls after the agent's, so results may lie between the calls of one message.
            last = next((message for message in reversed(sent) if message.role != "tool"), None)
            holder = last if isinstance(last, ag.AssistantMessage) and last.id == id else add(id)
        holder = holder or add(call.id)
        function = ag.FunctionCall(name=call.name, arguments=as_text(arguments_of(call)))
        made = ag.ToolCall(id=call_id_of(call), function=function, encrypted_value=encrypted.get(call_id_of(call)))
        holder.tool_calls = [*(holder.tool_calls or ()), made]
