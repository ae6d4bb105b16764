"""Turns the messages of a chat completion request into a turn, in the session that they came from or in a new one."""

import asyncio
import uuid
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Literal

import orjson
from pydantic import BaseModel, ConfigDict

from gql_server.base.errors import ApiError, BadInput, Conflict, Forbidden, SessionBusy
from gql_server.base.pacing import paced
from gql_server.base.values import Json, fingerprint, storable_json
from gql_server.catalog.guards.patterns import redacted_by
from gql_server.conversations.runs import turns
from gql_server.conversations.runs.listing import interrupts_by_id, runs_by_id
from gql_server.conversations.runs.rows import Interrupt, Run
from gql_server.conversations.sessions.addressing import Addressee
from gql_server.conversations.sessions.appending import append_message
from gql_server.conversations.sessions.forking import fork_session
from gql_server.conversations.sessions.histories import id_for_history, reply_that_followed
from gql_server.conversations.sessions.inputs import ClientTool, Enqueue, NewMessage, NewPart, NewSession
from gql_server.conversations.sessions.store import create_session, delete_session, read_session
from gql_server.server.api.routes.chat.endpoint import ChatRequest
from gql_server.server.api.routes.chat.following import TurnFollower
from gql_server.server.api.routes.chat.messages import Attachment, ClientAnswer, UserMessage, store_files
from gql_server.server.api.routes.chat.threads import answer_and_follow, follow

CHANNEL = "openai"
# Each is a transaction of its own.
_MOST_STORED_MESSAGES = 500


class Input(BaseModel):
    model_config = ConfigDict(strict=True)


class _ImageUrl(Input):
    url: str


class _File(Input):
    file_data: str = ""
    file_id: str | None = None
    filename: str | None = None


class _ContentPart(Input):
    type: Literal["text", "image_url", "file"]
    text: str = ""
    image_url: _ImageUrl | None = None
    file: _File | None = None


class _Function(Input):
    name: str
    arguments: str


class _ToolCall(Input):
    id: str
    function: _Function


class SentMessage(Input):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[_ContentPart] | None = None
    tool_calls: list[_ToolCall] | None = None
    tool_call_id: str | None = None

    @property
    def text(self) -> str:
        if isinstance(self.content, list):
            return "\n\n".join(part.text for part in self.content if part.type == "text")
        return self.content or ""

    @property
    def files(self) -> list[Attachment]:
        parts = self.content if isinstance(self.content, list) else []
        return [_attachment(part) for part in parts if part.type != "text"]


def _attachment(part: _ContentPart) -> Attachment:
    if file := part.file:
        return Attachment(f"/files/{file.file_id}" if file.file_id else file.file_data, file.filename)
    return Attachment(part.image_url.url if part.image_url else "")


@dataclass(frozen=True, slots=True)
class _Block:
    """Messages that follow each other from one side. Tool results count as the assistant's."""

    is_user: bool
    messages: list[SentMessage]

    @property
    def text(self) -> str:
        return "\n\n".join(message.text for message in self.messages if message.role != "tool" and message.text)

    @property
    def as_user_message(self) -> UserMessage:
        return UserMessage(self.text, [file for message in self.messages for file in message.files])

    @property
    def gist(self) -> UserMessage | str:
        """A reply is without its whitespace, and without its calls, which many clients do not send back."""
        return self.as_user_message if self.is_user else "".join(self.text.split())


def call_id_of(asked: Interrupt) -> str:
    return f"call_{uuid.UUID(asked.id).hex}"


async def _results_at_end(
    request: ChatRequest, messages: list[SentMessage]
) -> tuple[list[ClientAnswer], list[Interrupt]]:
    """The last tool messages as answers, and the calls of this server that they are for."""
    answers = []
    for message in reversed(messages):
        if message.role != "tool":
            break
        with suppress(ValueError):
            id = uuid.UUID((message.tool_call_id or "").removeprefix("call_"))
            answers.append(ClientAnswer(str(id), response=message.text))
    ids = [answer.id for answer in answers]
    found = await interrupts_by_id(request.backend.db, request.caller.scope, ids) if ids else {}
    return answers, [asked for asked in found.values() if asked.kind != "APPROVAL"]


async def follow_results(request: ChatRequest, messages: list[SentMessage]) -> TurnFollower:
    """Goes on with the turn whose calls the last messages answer."""
    db, scope = request.backend.db, request.caller.scope
    answers, calls = await _results_at_end(request, messages)
    if not calls:
        raise BadInput("The last tool messages answer no call that this server made.", field="messages")
    # A sign-in ends by other means, before its call is answered here.
    if all(asked.status != "PENDING" and asked.kind != "AUTHORIZATION" for asked in calls):
        raise Conflict("These tool calls were answered before, or have expired. Send the user's message again.")
    run = (await runs_by_id(db, scope, [calls[0].run_id]))[calls[0].run_id]
    root = (await runs_by_id(db, scope, [run.root_id]))[run.root_id]
    return await answer_and_follow(request, root, answers, (), ())


class History:
    """A request's messages, which end with a user's."""

    def __init__(
        self, request: ChatRequest, addressee: Addressee, user: str | None, messages: list[SentMessage]
    ) -> None:
        self._backend, self._caller, self._scope = request.backend, request.caller, request.caller.scope
        self._request = request
        self._agent_id, self._guards = addressee.agent_id, addressee.guards
        self._user = user
        self._instructions = "\n\n".join(sent.text for sent in messages if sent.role in ("system", "developer"))
        said = [sent for sent in messages if sent.role not in ("system", "developer")]
        self._blocks = [_Block(key, list(group)) for key, group in groupby(said, lambda sent: sent.role == "user")]

    async def start_turn(self, tools: list[ClientTool]) -> TurnFollower:
        if self._instructions and not self._scope.is_admin:
            raise Forbidden("Only an admin can send system or developer messages.", field="messages")
        message = self._blocks[-1].as_user_message
        said = [block.gist async for block in paced(self._blocks)]
        # The message's id holds a hash of this, from which a card's number could be found by trying them all.
        redacted = await asyncio.to_thread(self._redacted, said) if self._guards else said
        new = Enqueue(
            id=id_for_history(self._scope, self._key(redacted)),
            content=message.text,
            file_ids=await store_files(self._backend, self._scope.tenant, self._scope.subject, message.files),
            agent_id=self._agent_id,
            channel=CHANNEL,
            metadata={"user": self._user} if self._user else None,
            memory_key=fingerprint([self._user]) if self._user else None,
            client_tools=tools or None,
        )
        before = self._blocks[-2].messages if len(self._blocks) > 1 else []
        _, calls = await _results_at_end(self._request, before)
        if waiting := next((asked for asked in calls if asked.status == "PENDING"), None):
            # Tool messages hold only text, so clients send a tool's image in a user's message after them.
            # It is queued first, for the model to see both in one step.
            steering = replace(new, if_busy="STEER", client_tools=None, tool_results_follow=True)
            await self._enqueue(steering, waiting.session_id)
            return await follow_results(self._request, before)
        run = await self._continue_session(new, redacted)
        if not run and redacted != said:  # the agent may have got its guards since the last reply
            run = await self._continue_session(new, said)
        return await follow(self._backend, self._caller, run or await self._start_session(new))

    def _redacted(self, said: list[UserMessage | str]) -> list[UserMessage | str]:
        return [
            gist if isinstance(gist, str) else replace(gist, text=redacted_by(self._guards, gist.text)) for gist in said
        ]

    def _key(self, said: list[UserMessage | str]) -> Json:
        return [self._agent_id, self._user, self._instructions, said]

    async def _enqueue(self, new: Enqueue, session_id: str | None) -> Run:
        return (await turns.enqueue_message(self._backend, self._scope, replace(new, session_id=session_id))).run

    async def _continue_session(self, new: Enqueue, said: list[UserMessage | str]) -> Run | None:
        """In the session that gave the last reply. If that has gone on since, in a fork of it."""
        if len(self._blocks) < 3:
            return None
        db, key = self._backend.db, self._key(said[:-2])
        if not (found := await reply_that_followed(db, self._scope, key, self._blocks[-2].text)):
            return None
        session_id, reply_id = found
        session = await read_session(db, self._scope, session_id)
        if session and (session.last_message_id == reply_id or session.taken_over):
            with suppress(SessionBusy):
                return await self._enqueue(replace(new, if_busy="REJECT"), session_id)
        return await self._fill(new, (await fork_session(self._backend, self._scope, reply_id)).id, [])

    async def _start_session(self, new: Enqueue) -> Run:
        earlier = self._blocks[:-1]
        if not (earlier or self._instructions):
            return await self._enqueue(new, None)
        if not self._scope.is_admin:
            raise Forbidden(
                "This history has a reply that this agent did not give you, and only an admin can write replies. "
                "Send the conversation unchanged, or begin a new one.",
                field="messages",
            )
        if len(earlier) > _MOST_STORED_MESSAGES:
            raise BadInput(f"A history that is new can have {_MOST_STORED_MESSAGES} messages.", field="messages")
        fresh = NewSession(agent_ids=[self._agent_id], instructions=self._instructions or None)
        return await self._fill(new, (await create_session(self._backend, self._scope, fresh)).id, earlier)

    async def _fill(self, new: Enqueue, session_id: str, earlier: list[_Block]) -> Run:
        """A session that was made for a message goes again if that is refused."""
        try:
            for block in earlier:
                await append_message(self._backend, self._scope, await self._stored(block, session_id))
            return await self._enqueue(new, session_id)
        except ApiError:
            await delete_session(self._backend, self._scope, session_id)
            raise

    async def _stored(self, block: _Block, session_id: str) -> NewMessage:
        message = NewMessage(session_id=session_id, role="USER", agent_id=self._agent_id, channel=CHANNEL)
        if not block.is_user:
            return replace(message, role="ASSISTANT", parts=_parts_of(block))
        files = await store_files(self._backend, self._scope.tenant, self._scope.subject, block.as_user_message.files)
        return replace(message, content=block.text, file_ids=files or None)


def _parts_of(block: _Block) -> list[NewPart]:
    results = {sent.tool_call_id: sent.text for sent in block.messages if sent.role == "tool"}
    parts = []
    for sent in block.messages:
        if sent.role == "assistant" and sent.text:
            parts.append(NewPart(kind="TEXT", text=sent.text))
        for call in sent.tool_calls or ():
            if call.id not in results:
                raise BadInput("Each tool call in the history needs a tool message with its result.", field="messages")
            arguments: Json = call.function.arguments
            with suppress(orjson.JSONDecodeError):
                arguments = storable_json(orjson.loads(arguments))
            name, result = call.function.name, results[call.id]
            parts.append(NewPart(kind="TOOL_CALL", name=name, call_id=call.id, arguments=arguments, result=result))
    return parts
