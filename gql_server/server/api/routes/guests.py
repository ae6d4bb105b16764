"""`/guests`, which tells a visitor whom a guest can talk to, and gives them a token."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from ipaddress import IPv6Address, IPv6Network, ip_address

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from gql_server.base.config import Guests
from gql_server.base.errors import Forbidden
from gql_server.base.scope import GUEST_PREFIX, Scope
from gql_server.catalog.auth.guests import TooManyGuests, agents_for_guests, issue_guest
from gql_server.server.api.gateway import Gateway
from gql_server.server.api.routes.endpoint import HttpEndpoint, check_parameters
from gql_server.server.api.transport.responses import error_response
from gql_server.storage.db.shares import borrower

# One subscriber usually holds a whole network of this size.
_IPV6_PREFIX = 64


def guest_routes(gateway: Gateway) -> list[Route]:
    # Anyone can ask, so all who do share one database connection.
    one_at_a_time = asyncio.Lock()
    return [
        Route("/guests", HttpEndpoint(gateway, partial(_describe, one_at_a_time)), methods=["GET"]),
        Route("/guests", HttpEndpoint(gateway, partial(_issue, one_at_a_time)), methods=["POST"]),
    ]


@asynccontextmanager
async def _turn(one_at_a_time: asyncio.Lock, gateway: Gateway, config: Guests) -> AsyncIterator[None]:
    borrower.set(Scope(config.tenant, GUEST_PREFIX))  # a tenant that is moving is lent no connection
    async with one_at_a_time:
        await gateway.prepare_for_guests()
        yield


async def _describe(one_at_a_time: asyncio.Lock, gateway: Gateway, request: Request, _: AsyncExitStack) -> Response:
    """Any page may read this, so that one which is not set up for guests can say so."""
    config, origin, agents = gateway.backend.config.auth.guests, request.headers.get("origin"), []
    # A page of the server's own origin sends none with a GET.
    if config and origin in (None, *config.origins):
        async with _turn(one_at_a_time, gateway, config):
            agents = await agents_for_guests(gateway.backend.db, config)
    listed = [{"id": each.id, "handle": each.handle, "name": each.name, "avatar": each.avatar} for each in agents]
    return JSONResponse({"agents": listed}, headers={"access-control-allow-origin": "*", "cache-control": "no-store"})


async def _issue(one_at_a_time: asyncio.Lock, gateway: Gateway, request: Request, _: AsyncExitStack) -> Response:
    config = gateway.backend.config.auth.guests
    if config is None:
        raise Forbidden("This server takes no guests. Its operator can turn them on with [auth.guests].")
    if request.headers.get("origin") not in config.origins:
        raise Forbidden("This web page's origin is not in auth.guests.origins.")
    check_parameters(request)
    network = _network_of(_address_of(request, config.proxies))
    try:
        async with _turn(one_at_a_time, gateway, config):
            guest, token = await issue_guest(gateway.backend.db, config, network)
    except TooManyGuests as refusal:
        response = error_response(refusal)
        response.headers["retry-after"] = str(refusal.seconds)
        return response
    issued = {"token": token, "owner": guest.owner, "expiresAt": guest.expires_at.isoformat()}
    return JSONResponse(issued, headers={"cache-control": "no-store"})


def _address_of(request: Request, proxies: int) -> str:
    """Each proxy appends its peer to X-Forwarded-For. What stands before those entries is the visitor's own word."""
    forwarded = [entry.strip() for header in request.headers.getlist("x-forwarded-for") for entry in header.split(",")]
    peer = request.client.host if request.client else ""
    return forwarded[-proxies] if 0 < proxies <= len(forwarded) else peer


def _network_of(address: str) -> str:
    """Leaves out the port, which some proxies add, and the part of an IPv6 address that its holder can choose."""
    host = address[1:].partition("]")[0] if address.startswith("[") else address
    try:
        parsed = ip_address(host.partition(":")[0] if host.count(":") == 1 else host)
    except ValueError:
        return ""
    if isinstance(parsed, IPv6Address):
        return str(parsed.ipv4_mapped or IPv6Network((int(parsed), _IPV6_PREFIX), strict=False))
    return str(parsed)
