"""The caller, and API keys."""

from datetime import datetime
from enum import Enum

import strawberry

from gql_server.api.context import Context
from gql_server.api.permissions import ADMIN, ANY_CALLER
from gql_server.auth import keys
from gql_server.values import parse_id

Info = strawberry.Info[Context, None]


@strawberry.enum(description="What a caller may reach.")
class CallerRole(Enum):
    ADMIN = strawberry.enum_value("ADMIN", description="The whole tenant.")
    USER = strawberry.enum_value("USER", description="Their own sessions, and the public fields of agents.")


@strawberry.type(description="Who the server takes the caller for.")
class Viewer:
    tenant: str = strawberry.field(description="All that the caller sees belongs to it.")
    subject: str | None = strawberry.field(
        description="Owns the sessions that the caller makes. An admin may have none."
    )
    role: CallerRole = strawberry.field(description="What the caller may reach.")


@strawberry.type(description="An API key, without its secret.")
class ApiKey:
    id: strawberry.ID = strawberry.field(description="Names the key to `revokeApiKey`.")
    name: str | None = strawberry.field(description="A note of what it is for.")
    role: CallerRole = strawberry.field(description="What its holder may reach.")
    prefix: str = strawberry.field(description="The secret's first characters, to recognise it by.")
    created_at: datetime = strawberry.field(description="When it was made.")
    revoked_at: datetime | None = strawberry.field(description="Null while it is valid.")

    @strawberry.field(description="Whom its holder acts as. An admin's key may have none.")
    @staticmethod
    def subject(key: strawberry.Parent[keys.ApiKey]) -> str | None:
        return key.subject or None


@strawberry.input(description="A new API key, in the caller's tenant.")
class CreateApiKeyInput:
    role: CallerRole = strawberry.field(description="What its holder may reach.")
    subject: str | None = strawberry.field(default=None, description="Whom its holder acts as. Required for a USER.")
    name: str | None = strawberry.field(default=None, description="A note of what it is for.")


@strawberry.type(description="A new API key.")
class CreateApiKeyPayload:
    api_key: keys.ApiKey = strawberry.field(graphql_type=ApiKey, description="The key's record.")
    secret: str = strawberry.field(description="Send it as `Authorization: Bearer <secret>`. It is shown only here.")


@strawberry.type(description="An API key that was changed.")
class ApiKeyPayload:
    api_key: keys.ApiKey = strawberry.field(graphql_type=ApiKey, description="The key's record.")


@strawberry.type
class KeyQueries:
    @strawberry.field(metadata=ANY_CALLER, description="Who the server takes the caller for.")
    @staticmethod
    def viewer(info: Info) -> Viewer:
        scope = info.context.scope
        role = CallerRole.ADMIN if scope.is_admin else CallerRole.USER
        return Viewer(tenant=scope.tenant, subject=scope.subject or None, role=role)

    @strawberry.field(
        metadata=ADMIN,
        graphql_type=list[ApiKey],
        description="The tenant's API keys, oldest first, revoked ones included. For admins.",
    )
    @staticmethod
    async def api_keys(info: Info) -> list[keys.ApiKey]:
        return await keys.list_keys(info.context.db, info.context.scope.tenant)


@strawberry.type
class KeyMutations:
    @strawberry.mutation(metadata=ADMIN, description="Makes an API key. For admins.")
    @staticmethod
    async def create_api_key(info: Info, input: CreateApiKeyInput) -> CreateApiKeyPayload:
        context = info.context
        role: keys.CallerRole = "ADMIN" if input.role is CallerRole.ADMIN else "USER"
        key, secret = await keys.create_key(context.db, context.scope.tenant, role, input.subject, input.name)
        return CreateApiKeyPayload(api_key=key, secret=secret)

    @strawberry.mutation(
        metadata=ADMIN, description="Ends a key at once, on every replica, and closes its open sockets. For admins."
    )
    @staticmethod
    async def revoke_api_key(info: Info, id: strawberry.ID) -> ApiKeyPayload:
        context = info.context
        return ApiKeyPayload(api_key=await keys.revoke_key(context.db, context.scope.tenant, parse_id(id)))
