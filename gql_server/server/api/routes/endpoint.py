"""What the plain HTTP routes share: their errors, their parameters and their streamed responses."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from gql_server.base.errors import ApiError, BadInput
from gql_server.base.tasks import cancel_all
from gql_server.base.values import UNSTORABLE
from gql_server.server.api.gateway import Gateway
from gql_server.server.api.transport.responses import Refusal, error_response

logger = logging.getLogger(__name__)

Handler = Callable[[Gateway, Request, AsyncExitStack], Awaitable[Response]]


class HttpEndpoint:
    """Serves a route and words its errors. What the handler puts on the stack lives until the response ends."""

    def __init__(self, gateway: Gateway, handler: Handler) -> None:
        self._gateway = gateway
        self._handler = handler

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with AsyncExitStack() as stack:
            try:
                response = await self._handler(self._gateway, Request(scope, receive), stack)
            except Refusal as refusal:
                response = error_response(refusal.error, refusal.status)
            except ApiError as error:
                response = error_response(error)
            except ClientDisconnect:
                return
            await response(scope, receive, send)


class StreamedResponse(StreamingResponse):
    """Cancels its source once when the client goes. Starlette does so at every await, which breaks a rollback."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        sending = asyncio.create_task(self.stream_response(send))
        tasks = [sending, asyncio.create_task(self.listen_for_disconnect(receive))]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            if sending.done():
                sending.result()
        except ApiError as error:
            logger.warning("A download was cut short: %s", error.message)
        finally:
            await cancel_all(tasks)


def check_parameters(request: Request, *known: str) -> None:
    for name, value in request.query_params.multi_items():
        if name not in known:
            raise BadInput(f"The URL has an unknown parameter. It may have {', '.join(known)}.")
        if UNSTORABLE.search(value):
            raise BadInput(f"{name} holds U+0000.", field=name)
