"""Follows a turn until it rests, and reports how its text changes."""

import asyncio
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from dataclasses import dataclass, replace

from gql_server.client import generated
from gql_server.client.errors import api_error
from gql_server.client.generated import Agent, MessageChanged, MessageChangedMessage, MessageDelta, TextPart
from gql_server.client.transport import Transport
from gql_server.client.turns import Turn, TurnTimeout


@dataclass(frozen=True)
class TextAdded:
    """A reply has grown by `text`. After a hand-off, `message_id` and `agent` are new."""

    text: str
    message_id: str
    agent: Agent | None


@dataclass(frozen=True)
class TextWithdrawn:
    """The end of a reply, `text`, was taken back, as when a failed attempt is made again. `kept` is what remains."""

    text: str
    kept: str
    message_id: str


TextChange = TextAdded | TextWithdrawn


class _Reply:
    """The text that has been reported of one reply."""

    def __init__(self, message: generated.Message, text: str = "") -> None:
        self.id = message.id
        self.agent = message.agent
        self.revision = -1
        self.pieces = [text]
        self.text_part_ids: set[str] = set()

    def become(self, message: generated.Message | MessageChangedMessage) -> Iterator[TextChange]:
        if message.revision > self.revision:
            self.revision = message.revision
            if isinstance(message, MessageChangedMessage):
                self.text_part_ids = {part.id for part in message.parts if part.typename == "TextPart"}
            else:
                self.text_part_ids = {part.id for part in message.parts if isinstance(part, TextPart)}
            yield from self.show(message.content)

    def show(self, text: str) -> Iterator[TextChange]:
        shown, self.pieces = "".join(self.pieces), [text]
        kept = shown if text.startswith(shown) else text[: _common_length(shown, text)]
        if kept != shown:
            yield TextWithdrawn(shown[len(kept) :], kept, self.id)
        if kept != text:
            yield TextAdded(text[len(kept) :], self.id, self.agent)

    def grow(self, delta: MessageDelta) -> Iterator[TextChange]:
        if delta.revision == self.revision + 1:
            self.revision = delta.revision
            if delta.text and delta.part_id in self.text_part_ids:
                self.pieces.append(delta.text)
                yield TextAdded(delta.text, self.id, self.agent)


def _common_length(one: str, other: str) -> int:
    differences = (place for place, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differences, min(len(one), len(other)))


async def read_turn(transport: Transport, turn: Turn) -> Turn:
    async def read(run_id: str) -> Turn:
        run = generated.ReadTurn.model_validate(await transport.execute(generated.READ_TURN, {"id": run_id})).run
        if run is None:
            raise api_error("NOT_FOUND", "The turn does not exist, or is not yours. Its session may have been deleted.")
        return await read(run.joined_run.id) if run.joined_run else turn.updated(run)

    present = await read(turn.run_id)
    # A run is read before its session, so it may have started and asked something itself in between.
    return await read(present.run_id) if present.status == "BLOCKED" else present


class Follower:
    """Subscribes first and then reads the turn, so a new stream and a resumed one work alike."""

    def __init__(self, transport: Transport, turn: Turn, *, until_end: bool, with_text: bool) -> None:
        self._transport = transport
        self._turn = turn
        self._until_end = until_end
        self._with_text = with_text
        self._replies = {reply.id: _Reply(reply, reply.content) for reply in turn.replies if with_text}

    async def updates(self, timeout: float) -> AsyncGenerator[TextChange | Turn, None]:
        """Ends with the turn."""
        deadline = asyncio.get_running_loop().time() + timeout
        async with aclosing(self._changes()) as changes:
            while True:
                try:
                    async with asyncio.timeout_at(deadline):
                        change = await anext(changes, None)
                except TimeoutError:
                    raise TurnTimeout(self._turn_as_reported()) from None
                if change is None:
                    break
                yield change
        yield self._turn

    def _turn_as_reported(self) -> Turn:
        """With the text that has come since it was read, so that a new stream repeats none."""
        texts = {id: "".join(reply.pieces) for id, reply in self._replies.items()}
        replies = [one.model_copy(update={"content": texts.get(one.id, one.content)}) for one in self._turn.replies]
        return replace(self._turn, replies=replies)

    async def _changes(self) -> AsyncGenerator[TextChange, None]:
        events = self._transport.subscribe(generated.FOLLOW_SESSION, lambda: {"id": self._turn.session_id})
        async with aclosing(events):
            async for data in events:
                event = generated.FollowSession.model_validate(data).session_events if data else None
                if isinstance(event, MessageDelta):
                    changes = reply.grow(event) if (reply := self._replies.get(event.message_id)) else iter(())
                elif isinstance(event, MessageChanged) and (reply := self._replies.get(event.message.id)):
                    changes = reply.become(event.message)
                elif isinstance(event, MessageChanged) and not self._with_text:
                    continue
                else:
                    self._turn = await read_turn(self._transport, self._turn)
                    changes = self._differences()
                    if self._turn.has_ended or (self._turn.interrupts and not self._until_end):
                        for change in changes:
                            yield change
                        return
                for change in changes:
                    yield change
        raise api_error("NOT_FOUND", "The session was deleted.")

    def _differences(self) -> Iterator[TextChange]:
        messages = {message.id: message for message in self._turn.replies} if self._with_text else {}
        for id in [id for id in self._replies if id not in messages]:
            yield from self._replies.pop(id).show("")
        for id, message in messages.items():
            yield from self._replies.setdefault(id, _Reply(message)).become(message)
