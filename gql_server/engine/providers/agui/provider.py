"""An AG-UI endpoint: one request for each stream."""

from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing

from ag_ui import core as ag
from pydantic import TypeAdapter, ValidationError

from gql_server.base.config import AguiProvider
from gql_server.base.values import Json, as_text, new_id
from gql_server.conversations.runs.callers import RunCaller
from gql_server.conversations.sessions.parts import (
    ReasoningPart,
    TextPart,
    joined_text,
)
from gql_server.engine.providers.agui.events import Translator
from gql_server.engine.providers.agui.interrupts import Parked, langgraph_command, resume_entries
from gql_server.engine.providers.endpoint import Endpoint
from gql_server.engine.providers.failures import agent_error, cut_short, redact
from gql_server.engine.providers.history import arguments_of, call_id_of, files_in, result_text, steps_of
from gql_server.engine.providers.interface import (
    FileKind,
    HistoryMessage,
    NativeFile,
    Provider,
    ProviderEvent,
    Request,
    Usage,
)

_EVENT: TypeAdapter[ag.Event] = TypeAdapter(ag.Event)
_KNOWN_TYPES = {kind.value for kind in ag.EventType}


class Agui(Provider):
    is_model = False

    def __init__(self, name: str, section: AguiProvider) -> None:
        self._name = name
        self._send_caller = section.send_caller
        self._inputs = frozenset(section.inputs)
        self._endpoint = Endpoint(name, section.url, section.api_key_env)

    async def file_kinds(self, model: str) -> frozenset[FileKind]:
        return self._inputs

    async def stream(self, request: Request) -> AsyncGenerator[ProviderEvent, None]:
        sent = _input(request, self._send_caller)
        translator = Translator(request, sent)
        async with aclosing(
            self._endpoint.events(sent.model_dump(by_alias=True, exclude_none=True), request.keep_alive)
        ) as stream:
            async for read in stream:
                for received in map(self._parse, read):
                    for event in self._read(received, translator):
                        yield event
                    if isinstance(received, ag.RunFinishedEvent):
                        return
        raise cut_short(self._name)

    async def close(self) -> None:
        await self._endpoint.close()

    def _parse(self, data: Json) -> ag.Event | None:
        """None for an event of a later version of the protocol."""
        if not isinstance(data, dict) or str(data.get("type")) not in _KNOWN_TYPES:
            return None
        try:
            return _EVENT.validate_python(data)
        except ValidationError as error:
            fault = error.errors()[0]
            cause = f"it sent a malformed event. {'.'.join(map(str, fault['loc']))}: {fault['msg']}."
            raise agent_error(self._name, redact(cause)) from None

    def _read(self, received: ag.Event | None, translator: Translator) -> Iterator[ProviderEvent]:
        if isinstance(received, ag.RunFinishedEvent | ag.RunErrorEvent):
            for usage in received.usage or ():
                cache = usage.cached_input_tokens or 0, usage.cache_write_input_tokens or 0
                yield Usage(usage.input_tokens or 0, usage.output_tokens or 0, *cache)
        match received:
            case ag.RunErrorEvent():
                raise agent_error(self._name, redact(received.message, self._endpoint.secrets))
            case ag.SubagentErrorEvent():
                received.message = redact(received.message, self._endpoint.secrets)
            case ag.RunFinishedEvent(outcome=ag.RunFinishedCancelledOutcome()):
                raise agent_error(self._name, "the agent cancelled its run.")
        yield from translator.read(received)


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


def _input(request: Request, send_caller: bool | None) -> ag.RunAgentInput:
    parked = Parked(**request.state or {})
    messages: dict[str, ag.Message] = {}
    if request.instructions:
        messages["instructions"] = ag.SystemMessage(id="instructions", content=request.instructions)
    for message in request.history:
        answered_by_resume = parked.call_ids if request.answers and message is request.history[-1] else []
        for sent in _messages(message, answered_by_resume):
            # An agent that uses an id twice must not lose the earlier message by it.
            sent.id = f"{message.id}:{len(messages)}" if sent.id in messages else sent.id
            messages[sent.id] = sent
    about = {"agent": request.agent_handle, "model": request.model} | _caller(request).for_another_server(send_caller)
    return ag.RunAgentInput(
        thread_id=request.session_id,
        run_id=new_id(),
        protocol_version=ag.PROTOCOL_VERSION,
        state={} if parked.state is None else parked.state,
        messages=list(messages.values()),
        tools=[ag.Tool(name=t.name, description=t.description, parameters=t.parameters) for t in request.tools],
        context=[],
        forwarded_props={**request.settings, **langgraph_command(request.answers, parked), "gqlServer": about},
        resume=resume_entries(request.answers, parked) or None,
    )


def _user_message(id: str, text: str, files: list[NativeFile]) -> ag.UserMessage:
    parts: list[ag.ContentPart] = [ag.TextPart(text=text)] if text else []
    for file in files:
        source = ag.DataSource(value=file.as_base64, mime_type=file.media_type)
        parts.append(ag.ImagePart(source=source) if file.is_image else ag.DocumentPart(source=source))
    return ag.UserMessage(id=id, content=parts if files else text)


def _messages(message: HistoryMessage, answered_by_resume: list[str]) -> Iterator[ag.Message]:
    if message.role == "SYSTEM":
        yield ag.SystemMessage(id=message.id, content=joined_text(message.parts))
        return
    if message.role == "USER":
        yield _user_message(message.id, joined_text(message.parts), files_in(message))
        return
    kept = [part.provider_data for part in message.parts if isinstance(part.provider_data, dict)]
    encrypted = {data["agui_entity"]: data["encrypted_value"] for data in kept if "agui_entity" in data}
    for step in steps_of(message, open_calls=bool(answered_by_resume)):
        for part in step.said:
            if isinstance(part, ReasoningPart) and (part.provider_data or {}).get("is_reasoning"):
                id = part.provider_data["agui_entity"]
                yield ag.ReasoningMessage(id=id, content=part.text, encrypted_value=encrypted[id])
        # Under the agent's own ids, by which one that keeps its threads knows the messages that it has.
        said = [
            ag.AssistantMessage(id=(part.provider_data or {}).get("agui_id") or part.id, content=part.text)
            for part in step.said
            if isinstance(part, TextPart)
        ] or [ag.AssistantMessage(id=step.calls[0].id)]
        said[-1].tool_calls = [
            ag.ToolCall(
                id=call_id_of(call), function=ag.FunctionCall(name=call.name, arguments=as_text(arguments_of(call)))
            )
            for call in step.calls
        ] or None
        entities: list[ag.AssistantMessage | ag.ToolCall] = [*said, *(said[-1].tool_calls or ())]
        for entity in entities:
            entity.encrypted_value = encrypted.get(entity.id)
        yield from said
        for call in step.calls:
            if not call.is_open and call.call_id not in answered_by_resume:
                yield ag.ToolMessage(id=f"{call.id}:result", tool_call_id=call_id_of(call), content=result_text(call))
        if step.files:
            yield _user_message(step.files[0].id, "", step.files)
