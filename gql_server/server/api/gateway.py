"""The way in: /graphql and /subgraph over every transport, and the checks before it."""

from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager, closing
from dataclasses import replace
from functools import cache

import strawberry
from starlette.datastructures import Headers
from starlette.requests import HTTPConnection
from starlette.routing import BaseRoute, Route, WebSocketRoute
from starlette.types import ASGIApp, Receive, Scope, Send

from gql_server.base.errors import ApiError, Forbidden
from gql_server.base.tracing import is_tracing, span
from gql_server.base.upkeep import running_upkeep
from gql_server.catalog.auth.caller import Caller
from gql_server.conversations.backend import Backend
from gql_server.conversations.transfer.limiter import TransferLimiter
from gql_server.server.api.auditing import audit_route
from gql_server.server.api.auth_headers import AuthHeaders
from gql_server.server.api.authenticator import Authenticator
from gql_server.server.api.execution import Engine
from gql_server.server.api.permissions import not_for_staff
from gql_server.server.api.transport.connections import Connections
from gql_server.server.api.transport.http import accepted, serve_request
from gql_server.server.api.transport.origins import OriginCheck
from gql_server.server.api.transport.persisted import PersistedQueries
from gql_server.server.api.transport.resources import ApiResources
from gql_server.server.api.transport.responses import Refusal, error_response
from gql_server.server.api.transport.ws_protocols import serve_socket


async def _in_span(app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
    """Joins the trace that the request names, if it names one."""
    attributes = {"http.request.method": "POST", "url.path": scope["path"], "url.scheme": scope.get("scheme")}
    with span("POST", attributes, "SERVER", Headers(scope=scope)):
        await app(scope, receive, send)


async def _serve(service: ApiResources, graphiql: ASGIApp | None, scope: Scope, receive: Receive, send: Send) -> None:
    if scope["type"] == "websocket":
        await serve_socket(service, scope, receive, send)
        return
    headers = dict(scope["headers"])
    if graphiql and scope["method"] == "GET" and accepted(headers.get(b"accept", b"")).html:
        await graphiql(scope, receive, send)
        return
    try:
        await serve_request(service, headers, scope, receive, send)
    except Refusal as refusal:
        await error_response(refusal.error, refusal.status)(scope, receive, send)
    except ApiError as error:
        await error_response(error)(scope, receive, send)


class _SubgraphEndpoint:
    service: ApiResources

    def __call__(self, scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        return _serve(self.service, None, scope, receive, send)


class Gateway:
    """The API's routes and its check of origins. They can be mounted at once, and work inside `serving`."""

    _service: ApiResources

    def __init__(
        self, schema: strawberry.Schema, graphiql: ASGIApp | None = None, subgraph: strawberry.Schema | None = None
    ) -> None:
        self._schema = schema
        self._subgraph = subgraph
        self._graphiql = graphiql
        self.routes: list[BaseRoute] = [Route("/graphql", self), WebSocketRoute("/graphql", self)]
        self._subgraph_endpoint = endpoint = _SubgraphEndpoint()
        if subgraph:
            self.routes += [Route("/subgraph", endpoint), WebSocketRoute("/subgraph", endpoint)]

    @asynccontextmanager
    async def serving(self, backend: Backend) -> AsyncIterator[None]:
        with closing(Authenticator(backend)) as authenticator:
            await authenticator.start()
            connections = Connections(backend)
            engine = Engine(self._schema, backend.config.limits)
            persisted, transfers = PersistedQueries(backend.config), TransferLimiter(backend.config)
            self._service = ApiResources(backend, engine, persisted, authenticator, connections, transfers)
            if self._subgraph:
                self._subgraph_endpoint.service = replace(self._service, engine=engine.for_schema(self._subgraph))
            async with running_upkeep(connections.key_checks(), connections.move_checks()):
                try:
                    yield
                finally:
                    await connections.drain()

    @property
    def backend(self) -> Backend:
        return self._service.backend

    @property
    def transfers(self) -> TransferLimiter:
        return self._service.transfers

    @property
    def connections(self) -> Connections:
        return self._service.connections

    @property
    def subscriptions(self) -> int:
        return self._service.connections.subscriptions

    async def close_sockets(self) -> None:
        """Ends every socket and stream, and any that come later, so that their clients connect elsewhere."""
        self._service.engine.end_waits()
        await self._service.connections.drain()

    async def prepare_for_guests(self) -> None:
        await self._service.authenticator.prepare_for_guests()

    async def authenticate(
        self, request: HTTPConnection, *, action: str | None = None, admits_staff: bool = False
    ) -> Caller:
        """Finds the caller of a route but /graphql. Its writes are audited as `action`, or by method and path."""
        caller = await self._service.authenticator.authenticate(AuthHeaders.of_request(request.scope["headers"]))
        if caller.viewer:
            raise Forbidden("X-View-As is only for /graphql.")
        if caller.scope.is_staff and not admits_staff:
            raise not_for_staff("this route")
        audit_route(request, caller, action)
        return caller

    def guard(self, app: ASGIApp) -> ASGIApp:
        @cache
        def configured() -> OriginCheck:
            return OriginCheck(app, self.backend.config.auth.origins, self._service.authenticator.is_open)

        def guarded(scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
            if is_tracing() and scope.get("method") == "POST":
                return _in_span(configured(), scope, receive, send)
            return (app if scope["type"] == "lifespan" else configured())(scope, receive, send)

        return guarded

    def __call__(self, scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        return _serve(self._service, self._graphiql, scope, receive, send)
