"""The caller, and API keys."""

from datetime import datetime
from enum import Enum
from typing import Annotated, cast

import strawberry

from gql_server.base.scope import Scope
from gql_server.base.values import parse_id
from gql_server.catalog.auth import keys
from gql_server.server.api.context import Info
from gql_server.server.api.permissions import ADMIN, ANY_CALLER
from gql_server.server.api.types.fields import Id, about, field, optional_id
from gql_server.server.api.types.usage import Budget, viewer_budget


@strawberry.enum(description="What a caller may reach.")
class CallerRole(Enum):
    ADMIN = strawberry.enum_value("ADMIN", description="The whole tenant.")
    STAFF = strawberry.enum_value("STAFF", description="All sessions, to read them and to answer as staff.")
    USER = strawberry.enum_value("USER", description="Their own sessions, and the public fields of agents.")


def subject(root: Scope | keys.ApiKey) -> str | None:
    return root.subject or None


def role(root: Scope) -> CallerRole:
    return CallerRole.ADMIN if root.is_admin else CallerRole.STAFF if root.is_staff else CallerRole.USER


@strawberry.type(description="Who the server takes the caller for.")
class Viewer:
    tenant: str = field("All that the caller sees belongs to it.")
    subject: str | None = field("Owns the sessions that the caller makes. An admin may have none.", subject)
    role: CallerRole = field("What the caller may reach.", role)
    budget: Budget | None = field("The caller's own budget or else the default, with their use of it.", viewer_budget)


@strawberry.type(description="An API key, without its secret.")
class ApiKey:
    id: strawberry.ID = field("Names the key to `revokeApiKey`.")
    name: str | None = field("A note of what it is for.")
    role: CallerRole = field("What its holder may reach.")
    subject: str | None = field("Whom its holder acts as. An admin's key may have none.", subject)
    prefix: str = field("The secret's first characters, to recognise it by.")
    created_by: str | None = field("Who made it, by their credential. Null if that is not known.")
    created_at: datetime = field("When it was made.")
    revoked_at: datetime | None = field("Null while it is valid.")


@strawberry.input(description="A new API key, in the caller's tenant.")
class CreateApiKeyInput:
    role: CallerRole = field("What its holder may reach.")
    subject: str | None = field("Whom its holder acts as. Required for STAFF and for a USER.", default=None)
    name: str | None = field("A note of what it is for.", default=None)
    id: strawberry.ID | None = field(
        "A UUID made by the client. A repeat with it fails with CONFLICT, and so makes no double.", default=None
    )


@strawberry.type(description="A new API key.")
class CreateApiKeyPayload:
    api_key: keys.ApiKey = field("The key's record.", graphql_type=ApiKey)
    secret: str = field("Send it as `Authorization: Bearer <secret>`. It is shown only here.")


@strawberry.type(description="An API key that was changed.")
class ApiKeyPayload:
    api_key: keys.ApiKey = field("The key's record.", graphql_type=ApiKey)


def viewer(info: Info) -> Scope:
    return info.context.scope


async def api_keys(info: Info) -> list[keys.ApiKey]:
    return await keys.list_keys(info.context.db, info.context.scope.tenant)


async def create_api_key(info: Info, input: Annotated[CreateApiKeyInput, about("The new key.")]) -> CreateApiKeyPayload:
    context = info.context
    role = cast(keys.CallerRole, input.role.name)
    key, secret = await keys.create_key(
        context.db, context.scope.tenant, role, input.subject, input.name, optional_id(input.id, "id")
    )
    return CreateApiKeyPayload(api_key=key, secret=secret)


async def revoke_api_key(info: Info, id: Id) -> ApiKeyPayload:
    context = info.context
    key = await keys.revoke_key(context.db, context.scope.tenant, parse_id(id))
    # The notification could arrive after the caller's next request.
    context.backend.listener.deliver(keys.REVOKED_CHANNEL, key.id)
    return ApiKeyPayload(api_key=key)


@strawberry.type
class KeyQueries:
    viewer: Viewer = field("Who the server takes the caller for.", viewer, ANY_CALLER)
    api_keys: list[ApiKey] = field(
        "The tenant's API keys, oldest first, revoked ones too. Admins only.", api_keys, ADMIN
    )


@strawberry.type
class KeyMutations:
    create_api_key: CreateApiKeyPayload = field("Makes an API key. Admins only.", create_api_key, ADMIN)
    revoke_api_key: ApiKeyPayload = field(
        "Ends a key at once, on every replica, and closes its open sockets. Admins only.", revoke_api_key, ADMIN
    )
