"""The ASGI application."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route, request_response

from gql_server.base.config import Settings
from gql_server.base.errors import ApiError, Forbidden
from gql_server.base.scope import DEFAULT_TENANT
from gql_server.server.api.extended_schema import SchemaAdditions, extend_schema
from gql_server.server.api.gateway import Gateway
from gql_server.server.api.routes.chat import chat_routes
from gql_server.server.api.routes.files import file_routes
from gql_server.server.api.routes.guests import guest_routes
from gql_server.server.api.routes.transfer import transfer_routes
from gql_server.server.api.subgraph import Subgraph
from gql_server.server.api.transport.responses import error_response
from gql_server.server.ops.health import health_routes
from gql_server.server.ops.pages import CONSOLE, GRAPHIQL, client_package, widget_script
from gql_server.server.ops.service import Service


def create_app(
    settings: Settings,
    *,
    tools: Sequence[Callable[..., Any]] = (),
    read_only_tools: Sequence[Callable[..., Any]] = (),
    **additions: Unpack[SchemaAdditions],
) -> Starlette:
    """The whole server. Its lifespan migrates the database, and runs the feed and the worker.

    `tools` are functions that agents can name as tools, each by its own name. So are `read_only_tools`, which change
    nothing, so that their calls may be repeated.
    `additions` are your own Strawberry types and extensions, which join the GraphQL schema.

    Starlette does not run the lifespan of a mounted app: enter `app.router.lifespan_context(app)` in your own.
    """
    config = settings.config.with_functions(tools).with_functions(read_only_tools, read_only=True)
    settings = replace(settings, config=config)
    schema = extend_schema(**additions)
    subgraph = Subgraph(schema, config.federation.prefix) if config.federation else None
    gateway = Gateway(schema, request_response(GRAPHIQL.index), subgraph)
    service = Service(settings, gateway)
    app = Starlette(
        routes=[
            *gateway.routes,
            *transfer_routes(gateway),
            *file_routes(gateway),
            *guest_routes(gateway),
            *chat_routes(gateway),
            *health_routes(service, partial(_refuse_all_but_operators, gateway)),
            Route("/", CONSOLE.index),
            Route("/client.tgz", client_package),
            Route("/widget.js", widget_script),
            CONSOLE.asset_route(),
            GRAPHIQL.asset_route(),
        ],
        middleware=[Middleware(gateway.guard)],
        lifespan=lambda _: service.running(),
    )
    app.state.service = service
    app.state.schema = schema
    return app


async def _refuse_all_but_operators(gateway: Gateway, request: Request) -> Response | None:
    """Metrics sum over all tenants, so an admin of just any tenant may not read them."""
    try:
        scope = (await gateway.authenticate(request)).scope
        if not (scope.is_admin and scope.tenant == DEFAULT_TENANT):
            raise Forbidden(f'Metrics are for admins of the tenant "{DEFAULT_TENANT}". Or use --metrics-port.')
    except ApiError as error:
        return error_response(error)
    return None
