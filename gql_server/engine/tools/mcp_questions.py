"""MCP's elicitation as our questions, and the search for the call that an older server's question belongs to."""

import asyncio
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from mcp import types

from gql_server.base.errors import ToolError
from gql_server.base.values import Json, storable_json
from gql_server.engine.tools.asking import ASKER, Asker, UserAnswer
from gql_server.engine.tools.interface import ToolContext

logger = logging.getLogger(__name__)

NOBODY_TO_ASK = "The tool has a question for the user, which can't be asked in the background."
# How long a question waits for the calls that did not ask it to end.
_DOUBT_SECONDS = 10
# How long a server may be at work on a call that we have given up.
_ABANDONED_SECONDS = 60


def question_for(server: str, params: types.ElicitRequestParams) -> dict[str, Json]:
    """Gives the `request` of the interrupt. Raises `ToolError` for a link that no client should open."""
    request: dict[str, Json] = {"question": params.message, "toolServer": server}
    if isinstance(params, types.ElicitRequestURLParams):
        if not params.url.lower().startswith(("https://", "http://")):
            raise ToolError("The tool asked the user to open a link that is no web address.")
        request["url"] = params.url
    else:
        # Postgres does not keep the order of an object's keys.
        request |= {"schema": params.requested_schema, "fields": list(params.requested_schema.get("properties", {}))}
    return dict(storable_json(request))


def elicit_result(answer: UserAnswer) -> types.ElicitResult:
    return types.ElicitResult(action=answer.action, content=answer.content)


@dataclass(eq=False, slots=True)
class _Call:
    # With its tenant. An owner would not do: a relay may own the sessions of many people.
    session: tuple[str, str]
    asker: Asker | None
    # How many of its questions wait for the user.
    waiting: int = 0
    abandoned_at: float | None = None
    ended: asyncio.Future[None] = field(default_factory=asyncio.Future)


# Over HTTP, the SDK handles what arrives on a request's own stream in that request's context.
_CALL: ContextVar[_Call | None] = ContextVar("mcp_call", default=None)


class OpenCalls:
    """The calls in flight on one connection, which all users share.

    Before 2026-07-28 a server asks by a request of its own, and over stdio nothing says which call that is for. A
    question is refused if it could be another session's.
    """

    def __init__(self, server: str) -> None:
        self._server = server
        self._calls: set[_Call] = set()
        self._abandoned: list[_Call] = []
        # How many questions have had an answer or a refusal.
        self._responses = 0

    @contextmanager
    def including(self, context: ToolContext) -> Iterator[None]:
        self._calls.add(call := _Call((context.tenant, context.session_id), ASKER.get()))
        token = _CALL.set(call)
        try:
            yield
        except asyncio.CancelledError:
            call.abandoned_at = time.monotonic()
            self._abandoned = [*self._recently_abandoned(), call]
            raise
        finally:
            _CALL.reset(token)
            self._calls.remove(call)
            call.ended.set_result(None)
            call.asker = None

    async def ask(self, context: object, params: types.ElicitRequestParams) -> types.ElicitResult | types.ErrorData:
        """The SDK's callback for a server's request."""
        try:
            return await self._response_to(params)
        finally:
            self._responses += 1

    async def _response_to(self, params: types.ElicitRequestParams) -> types.ElicitResult | types.ErrorData:
        if not (call := _CALL.get() or await self._only_possible_call()):
            logger.warning(
                "Tool server '%s' asked a question that may belong to several calls, so nobody was asked. "
                "Reach it by url, or have it speak MCP 2026-07-28.",
                self._server,
            )
            return _refusal("The user was not asked, because the question may belong to another call. Try again.")
        if not call.asker:
            return _refusal(NOBODY_TO_ASK)
        call.waiting += 1
        try:
            return elicit_result(await call.asker.ask(question_for(self._server, params)))
        except ToolError as error:
            return _refusal(str(error))
        finally:
            call.waiting -= 1

    async def _only_possible_call(self) -> _Call | None:
        """The call that asks can't end before it has an answer, so it is the one that the others leave behind.

        A call that already waits for an answer, or that we have given up, may ask too, and its end proves nothing.
        """
        possible = [call for call in self._calls if not call.waiting]
        doubtful = [*(call for call in self._calls if call.waiting), *self._recently_abandoned()]
        deadline, responses = time.monotonic() + _DOUBT_SECONDS, self._responses
        while len(left := [call for call in possible if not call.ended.done()]) > 1:
            ends, seconds = [call.ended for call in left], deadline - time.monotonic()
            if not (await asyncio.wait(ends, timeout=seconds, return_when=asyncio.FIRST_COMPLETED))[0]:
                return None
        if self._responses != responses:  # a call that asked twice may have ended on its other question
            return None
        doubtful += [call for call in possible if call.abandoned_at]
        return left[0] if left and all(call.session == left[0].session for call in doubtful) else None

    def _recently_abandoned(self) -> list[_Call]:
        return [call for call in self._abandoned if time.monotonic() - (call.abandoned_at or 0) < _ABANDONED_SECONDS]


def _refusal(message: str) -> types.ErrorData:
    return types.ErrorData(code=types.INVALID_REQUEST, message=message)
