"""The client's operations."""

import asyncio
import copy
import math
import re
import uuid
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from contextlib import aclosing
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, Self, Unpack

from pydantic.alias_generators import to_camel

from gql_server.client import generated
from gql_server.client.errors import api_error
from gql_server.client.following import Follower, TextChange, read_turn
from gql_server.client.generated import AgentMessageEvent, AnswerOptions, File, Interrupt, Message, Role, SendOptions
from gql_server.client.transport import Token, Transport
from gql_server.client.turns import Turn

WAIT_SECONDS = 300
# How often a quiet feed's cursor is moved past the events that its filter leaves out.
QUIET_SECONDS = 3600


def _as_input(options: Mapping[str, Any]) -> dict[str, Any]:
    return {to_camel(name): value for name, value in options.items()}


class AsyncClient:
    """A client of the server at `url`, such as "http://127.0.0.1:8000".

    `token` is a key or a JWT, or a function that is asked for one before each request. While the server is out of
    reach, an operation is tried again for `retry_seconds`. `http_options` go to `httpx2.AsyncClient`.
    """

    def __init__(
        self,
        url: str,
        token: Token | None = None,
        *,
        retry_seconds: float = 30,
        http_options: Mapping[str, Any] | None = None,
    ) -> None:
        if not re.match(r"https?://[^/]", url):
            raise ValueError(f"The server's URL must begin with http:// or https://, and {url!r} does not.")
        self._transport = Transport(url.rstrip("/").removesuffix("/graphql"), token, retry_seconds, http_options or {})

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Closes the connections. One from `on_behalf_of` leaves them to the client that it came from."""
        if self._transport.owner is None:
            await self._transport.close()

    def on_behalf_of(self, owner: str) -> Self:
        """A client that acts as that user, with this admin's credential and connections."""
        # HTTP would drop the spaces, and so name another user.
        if not owner or owner != owner.strip() or re.search(r"[\x00-\x1f\x7f]", owner):
            raise ValueError(f"{owner!r} is empty, has a control character, or begins or ends with a space.")
        client = copy.copy(self)
        client._transport = replace(self._transport, owner=owner)
        return client

    async def ask(
        self, content: str, *, agent: str | None = None, timeout: float = WAIT_SECONDS, **options: Unpack[SendOptions]
    ) -> Turn:
        """Sends a message, and waits for its turn."""
        return await self.wait(await self.send(content, agent=agent, **options), timeout=timeout)

    async def send(self, content: str, *, agent: str | None = None, **options: Unpack[SendOptions]) -> Turn:
        """Sends a message, once however often it is tried. `agent` is a handle. Gives the turn as it was queued."""
        input = _as_input(options) | {"content": content, "id": options.get("id") or str(uuid.uuid4())}
        if agent is not None:
            if options.get("agent_id"):
                raise ValueError("Name the agent by `agent` or by `agent_id`, not by both.")
            input["agentId"] = await self._id_of(agent)
        data = await self._transport.execute(generated.SEND, {"input": input})
        sent = generated.Send.model_validate(data).enqueue_message
        return Turn(sent.session.id, sent.message.id, sent.run.id)

    async def wait(self, turn: Turn, *, timeout: float = WAIT_SECONDS, until_end: bool = False) -> Turn:
        """Gives the turn once it and its hand-offs have ended or, unless `until_end`, once it waits for an answer."""
        follower = Follower(self._transport, turn, until_end=until_end, with_text=False)
        [rested] = [update async for update in follower.updates(timeout) if isinstance(update, Turn)]
        return rested

    def stream(
        self, turn: Turn, *, timeout: float = WAIT_SECONDS, until_end: bool = False
    ) -> AsyncGenerator[TextChange | Turn, None]:
        """Gives each change of the replies' text since `turn` was read, and at last what `wait` gives."""
        return Follower(self._transport, turn, until_end=until_end, with_text=True).updates(timeout)

    async def answer(self, interrupt: Interrupt | str, **answer: Unpack[AnswerOptions]) -> None:
        """Answers an interrupt, or the one with that id. Its turn goes on once all of its interrupts are answered."""
        id = interrupt if isinstance(interrupt, str) else interrupt.id
        await self._transport.execute(generated.ANSWER, {"input": _as_input(answer) | {"id": id}})

    async def cancel(self, turn: Turn) -> None:
        """Stops the turn and its hand-offs, unless they have ended."""
        runs = (await read_turn(self._transport, turn)).runs
        if run := next((run for run in runs if not run.finished_at), None):
            await self._transport.execute(generated.CANCEL, {"id": run.id})

    async def upload(
        self, file: Path | str | bytes | IO[bytes], *, name: str | None = None, media_type: str | None = None
    ) -> str:
        """Uploads the file at a path, or bytes or an open file under a `name`. Gives the id for `file_ids`."""
        if isinstance(file, Path | str):
            name, file = name or Path(file).name, await asyncio.to_thread(Path(file).read_bytes)
        elif not isinstance(file, bytes):
            file = await asyncio.to_thread(file.read)
        if not name:
            raise ValueError("Bytes and open files need a `name`, such as invoice.pdf.")
        return str((await self._transport.upload(name, file, media_type))["id"])

    async def download(self, file: File) -> bytes:
        """Reads a file of a message. Its link is short-lived, so do that soon after reading the message."""
        return await self._transport.download(file.url)

    async def message(self, id: str) -> Message | None:
        """Reads a message as this caller is shown it. Gives None if there is none, or if it is someone else's."""
        data = await self._transport.execute(generated.READ_MESSAGE, {"id": id})
        return generated.ReadMessage.model_validate(data).message

    async def agent_message_cursor(self) -> str:
        """The present end of the feed of messages."""
        data = await self._transport.execute(generated.FEED_CURSOR, {})
        return generated.FeedCursor.model_validate(data).agent_message_cursor

    async def agent_messages(
        self,
        after: str | None = None,
        *,
        channel: str | None = None,
        session_id: str | None = None,
        agent: str | None = None,
        roles: Sequence[Role] = ("ASSISTANT",),
        timeout: float | None = None,
        on_quiet: Callable[[str], object] | None = None,
    ) -> AsyncGenerator[AgentMessageEvent, None]:
        """Gives each finished message once and in order, after a cursor or else from now on.

        Raises TimeoutError if there is a `timeout`, and no message comes for that many seconds. While none comes,
        `on_quiet` is given a newer cursor to store, at the start and each hour, because an old one expires.
        """
        variables: dict[str, Any] = {
            "after": await self.agent_message_cursor() if after is None else after,
            "agentId": None if agent is None else await self._id_of(agent),
            "channel": channel,
            "sessionId": session_id,
            "roles": list(roles),
        }
        patience = left = math.inf if timeout is None else timeout
        while True:
            page = generated.PeekFeed.model_validate(await self.execute(generated.PEEK_FEED, variables)).agent_messages
            if not page.events:
                variables["after"] = page.cursor
                if on_quiet:
                    on_quiet(page.cursor)
            seconds = min(left, QUIET_SECONDS)
            try:
                async with aclosing(self.subscribe(generated.FOLLOW_FEED, variables, timeout=seconds)) as events:
                    async for data in events:
                        event = generated.FollowFeed.model_validate(data).agent_message
                        variables["after"], left = event.cursor, patience
                        yield event
                return
            except TimeoutError:
                if (left := left - seconds) <= 0:
                    raise

    async def execute(
        self, document: str, variables: Mapping[str, Any] | None = None, *, idempotent: bool = False
    ) -> dict[str, Any]:
        """Runs any query or mutation, and gives its data. A mutation is repeated only if it is `idempotent`."""
        repeatable = idempotent or not re.search(r"\bmutation\b", document)
        return dict(await self._transport.execute(document, variables or {}, repeatable=repeatable))

    async def subscribe(
        self, document: str, variables: Mapping[str, Any] | None = None, *, timeout: float | None = None
    ) -> AsyncGenerator[dict[str, Any], None]:
        """Runs any subscription, and gives each event's data. `timeout` is as for `agent_messages`.

        One that takes `$after` and selects `cursor` goes on from its last event after a broken connection. Where there
        is no cursor to go on from, that raises UNAVAILABLE, because events may have been missed.
        """
        present, has_begun = dict(variables or {}), False
        can_resume = bool(re.search(r"\$after\b", document))

        def next_variables() -> Mapping[str, Any]:
            if has_begun and not (can_resume and present.get("after")):
                raise api_error(
                    "UNAVAILABLE", "The connection broke, and the subscription has no cursor to resume from."
                )
            return present

        async with aclosing(self._transport.subscribe(document, next_variables)) as events:
            while True:
                try:
                    async with asyncio.timeout(timeout):
                        while (data := await anext(events)) is None:
                            has_begun = True
                except StopAsyncIteration:
                    return
                if can_resume:
                    [event] = data.values()
                    present["after"] = event.get("cursor")
                yield data

    async def _id_of(self, handle: str) -> str:
        data = await self._transport.execute(generated.FIND_AGENT, {"handle": handle})
        if agent := generated.FindAgent.model_validate(data).agent:
            return agent.id
        raise api_error("NOT_FOUND", f"No agent has the handle {handle!r}.")
