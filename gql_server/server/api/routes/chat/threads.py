"""A chat as its client names it, and the use cases that a request to it comes down to."""

import uuid
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal, Self

from gql_server.base.errors import BadInput, Conflict, NotFound
from gql_server.base.values import Json, fingerprint, parse_id
from gql_server.catalog.auth.caller import Caller
from gql_server.catalog.guards.patterns import is_stored_form
from gql_server.conversations.backend import Backend
from gql_server.conversations.runs import control, interrupts, regenerating, turns
from gql_server.conversations.runs.listing import pending_interrupts
from gql_server.conversations.runs.rows import Interrupt, Run
from gql_server.conversations.runs.turn_state import current_run, read_turn, run_answering
from gql_server.conversations.sessions.addressing import agent_by_handle, sender_key_of
from gql_server.conversations.sessions.client_ids import CLIENT_ID, session_of_sender, user_message_known_as
from gql_server.conversations.sessions.inputs import ClientTool, Enqueue, check_label
from gql_server.conversations.sessions.listing import list_transcript
from gql_server.conversations.sessions.rows import Message, Session
from gql_server.conversations.sessions.store import read_session
from gql_server.server.api.auditing import record_read
from gql_server.server.api.routes.chat.endpoint import ChatRequest
from gql_server.server.api.routes.chat.following import TurnFollower
from gql_server.server.api.routes.chat.messages import ClientAnswer, UserMessage, store_files
from gql_server.storage.db import paging

Intent = Literal["SEND", "REGENERATE", "EDIT"]


async def follow(backend: Backend, caller: Caller, run: Run) -> TurnFollower:
    await record_read(backend, caller, run)
    return TurnFollower(backend, caller.scope, await read_turn(backend.db, caller.scope, run))


async def answer_and_follow(
    request: ChatRequest, run: Run, answers: list[ClientAnswer], part_ids: Collection[str], result_ids: Collection[str]
) -> TurnFollower:
    """Goes on with a turn of which the client has these parts and results.

    Clients send old answers along, and another client may have answered first, so only pending interrupts count.
    Staff answer through GraphQL: an app that relays its users' requests with an admin's key must not lend them that.
    """
    backend, caller = request.backend, request.caller
    follower = await follow(backend, caller, run)
    by_id = {answer.id: answer for answer in answers}
    answered = [
        (interrupt, answer)
        for interrupt in follower.turn.pending
        if not interrupt.for_staff and (answer := by_id.get(interrupt.id) or _result_for(interrupt, by_id))
    ]
    follower.skip(part_ids, result_ids)
    if not answered:
        return follower
    follower.skip_all()
    for interrupt, answer in answered:
        if answer.cancels:
            await interrupts.cancel_interrupt(backend, caller.scope, interrupt.id)
        else:
            await interrupts.resolve_interrupt(
                backend, caller.scope, interrupt.id, answer.approved, answer.response, answer.arguments
            )
    await follower.refresh()
    return follower


def _result_for(interrupt: Interrupt, answers: dict[str, ClientAnswer]) -> ClientAnswer | None:
    return None if interrupt.kind == "APPROVAL" else answers.get(interrupt.part_id or "")


@dataclass(frozen=True, slots=True)
class Thread:
    """The client's id for the chat is the `sender` of its messages, which continues a session for each owner apart."""

    request: ChatRequest
    channel: str
    id: str
    agent_id: str
    # None until the first message.
    session: Session | None

    @classmethod
    async def find(cls, request: ChatRequest, channel: str, id: str) -> Self:
        """The id of a session that the caller can see names that session."""
        db, scope = request.backend.db, request.caller.scope
        check_label(id, "The chat's id")
        session = None
        with suppress(BadInput):
            session = await read_session(db, scope, parse_id(id))
        if session is None and scope.key_id and not scope.subject:
            raise BadInput(
                "This API key names no user, so all who chose this chat's id would share one chat. "
                "Name the user in the header X-On-Behalf-Of, or use a session's id as the chat's."
            )
        agent_id = (await agent_by_handle(db, scope, session, request.path["handle"])).agent_id
        session = session or await session_of_sender(db, scope, sender_key_of(agent_id, channel, id))
        if session:
            await record_read(request.backend, request.caller, session)
        return cls(request, channel, id, agent_id, session)

    async def stored(self, message_id: str) -> Message | None:
        """The user message to which the client gave this id."""
        check_label(message_id, "A message's id")
        return await user_message_known_as(self.request.backend.db, self.session, message_id) if self.session else None

    async def current_run(self) -> Run | None:
        return await current_run(self.request.backend.db, self.session) if self.session else None

    async def run_to_continue(self) -> Run:
        if run := await self.current_run():
            return run
        raise BadInput("This chat has no turn to go on with. End the messages with a user's.", field="messages")

    async def send(
        self,
        id: str,
        message: UserMessage,
        *,
        intent: Intent = "SEND",
        tools: list[ClientTool] | None = None,
        context: Json = None,
        model_context: Json = None,
        client_state: Json = None,
        metadata: dict[str, Json] | None = None,
    ) -> Run:
        """A known id with other text is an edit. With the same text, to SEND it again only finds its run."""
        backend, caller = self.request.backend, self.request.caller
        stored = await self.stored(id)
        is_same = stored is not None and is_stored_form(stored.content, message.text) and intent != "EDIT"
        if stored and is_same and intent == "SEND" and (run := await run_answering(backend.db, stored)):
            return run
        if stored and is_same and (reply := await self._reply_to(stored)):
            await self.stop()
            return await regenerating.regenerate_message(backend, caller.scope, reply.id)

        owner = self.session.owner if self.session else caller.scope.subject
        new = Enqueue(
            content=message.text,
            file_ids=await store_files(backend, caller.scope.tenant, owner, message.files),
            agent_id=self.agent_id,
            channel=self.channel,
            metadata={CLIENT_ID: id, **(metadata or {})},
            client_tools=tools or None,
            context=context,
            model_context=model_context,
            client_state=client_state,
            # A user's chats are all theirs. An admin may be relaying each chat for another person.
            memory_key=None if caller.scope.is_admin else "",
        )
        by_session_id = self.session is not None and self.session.id == self.id.lower()
        new = replace(new, session_id=self.id.lower()) if by_session_id else replace(new, sender=self.id)
        if stored:
            new = replace(new, replaces_id=stored.id, if_busy="INTERRUPT")
        else:
            # So that two copies of one request, sent at once, make one message.
            key = fingerprint([caller.scope.subject, self.agent_id, self.channel, self.id, id])
            new = replace(new, id=str(uuid.UUID(key, version=4)))
            if await self._waits_for_owner():
                new = replace(new, if_busy="INTERRUPT")
        try:
            return (await turns.enqueue_message(backend, caller.scope, new)).run
        except Conflict as error:
            if error.field != "id":
                raise
            raise Conflict("This message's id was used before in this chat. Make a new id.", field="id") from None

    async def stop(self) -> bool:
        """Cancels the turn that is at work. False if there is none."""
        if not (self.session and self.session.head_run_id):
            return False
        with suppress(NotFound):
            await control.cancel_run(self.request.backend, self.request.caller.scope, self.session.head_run_id)
        return True

    async def transcript(self, *, after: int | None = None, first: int | None = None) -> list[Message]:
        """The `first` messages after that sequence number, or else as much of the end as a page holds."""
        if not self.session:
            return []
        scope, id = self.request.caller.scope, self.session.id
        listing = list_transcript(scope, after)
        window = paging.open_window(listing.order, id, first, None, None if first else paging.MAX_PAGE_SIZE, None)
        return (await paging.read_pages(self.request.backend.db, scope, [id], listing, window))[id].rows

    async def pending(self) -> list[Interrupt]:
        if not (self.session and self.session.status == "INTERRUPTED"):
            return []
        found = await pending_interrupts(self.request.backend.db, self.request.caller.scope, [self.session.id])
        return found[self.session.id]

    async def _waits_for_owner(self) -> bool:
        """A user who writes on and leaves a question open would otherwise wait behind it until it expires."""
        pending = await self.pending()
        return bool(pending) and not any(interrupt.for_staff for interrupt in pending)

    async def _reply_to(self, message: Message) -> Message | None:
        following = await self.transcript(after=message.sequence, first=1) if message.sequence else []
        return next((reply for reply in following if reply.role == "ASSISTANT"), None)
