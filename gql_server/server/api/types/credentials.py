"""Tenants' keys for providers, and owners' tokens for tool servers."""

from datetime import datetime
from typing import Annotated

import strawberry

from gql_server.base.errors import BadInput, Forbidden
from gql_server.base.values import parse_id
from gql_server.catalog.credentials import rows
from gql_server.catalog.credentials.store import list_credentials
from gql_server.conversations.runs import sign_ins
from gql_server.server.api.context import Info
from gql_server.server.api.permissions import ANY_CALLER
from gql_server.server.api.types.common import DeletePayload, deleted
from gql_server.server.api.types.fields import Id, about, field


def owner(root: rows.Credential) -> str | None:
    return root.owner or None


def provider(root: rows.Credential) -> str | None:
    return root.name if root.kind == "PROVIDER" else None


def tool_server(root: rows.Credential) -> str | None:
    return root.name if root.kind == "TOOL_SERVER" else None


@strawberry.type(description="A tenant's key for a provider, or an owner's token for a tool server. It can't be read.")
class Credential:
    id: strawberry.ID = field("Names it to `deleteCredential`.")
    owner: str | None = field("Whose token it is. Null for a provider's key.", owner)
    provider: str | None = field("The provider that it is a key for.", provider)
    tool_server: str | None = field("The tool server that it is a token for.", tool_server)
    created_at: datetime = field("When it was set, or its owner signed in.")


@strawberry.input(description="A secret to store, with either `provider` or `toolServer`.")
class SetCredentialInput:
    owner: str | None = field("Whose token it is. A user's own by default. A provider's key has none.", default=None)
    provider: str | None = field("The provider that gets this key with all of the tenant's requests.", default=None)
    tool_server: str | None = field('A tool server with `auth = "user"`.', default=None)
    secret: str = field("The key or the bearer token.")


@strawberry.type(description="A credential that was stored.")
class CredentialPayload:
    credential: rows.Credential = field("Its record.", graphql_type=Credential)


async def credentials(
    info: Info, owner: Annotated[str | None, about("Whose tokens to list.")] = None
) -> list[rows.Credential]:
    return await list_credentials(info.context.db, info.context.scope, owner)


async def set_credential(
    info: Info, input: Annotated[SetCredentialInput, about("The secret, and what it is for.")]
) -> CredentialPayload:
    backend, scope = info.context.backend, info.context.scope
    if input.tool_server is not None and input.provider is None:
        stored = await sign_ins.store_token(backend, scope, input.owner, input.tool_server, input.secret)
    elif input.tool_server is not None or input.provider is None:
        raise BadInput("Give exactly one of provider and toolServer.", field="provider")
    elif not scope.is_admin:
        raise Forbidden("Only an admin can store a provider's key.", field="provider")
    elif input.owner is not None:
        raise BadInput("A provider's key is the whole tenant's. Leave out owner.", field="owner")
    else:
        stored = await backend.credentials.set(rows.Slot(scope.tenant, "", "PROVIDER", input.provider), input.secret)
    return CredentialPayload(credential=stored)


async def delete_credential(info: Info, id: Id) -> DeletePayload:
    await info.context.backend.credentials.delete(info.context.scope, credential_id := parse_id(id))
    return deleted(credential_id)


async def finish_sign_in(
    info: Info, callback_url: Annotated[str, about("The whole URL that the user's browser was sent back to.")]
) -> CredentialPayload:
    context = info.context
    return CredentialPayload(credential=await sign_ins.finish_sign_in(context.backend, context.scope, callback_url))


@strawberry.type
class CredentialQueries:
    credentials: list[Credential] = field(
        "One owner's tokens. Without `owner`, a user gets their own, and an admin the tenant's keys.",
        credentials,
        ANY_CALLER,
    )


@strawberry.type
class CredentialMutations:
    set_credential: CredentialPayload = field(
        "Stores a secret in place of the one before. A token resolves the AUTHORIZATION interrupts that wait for it. "
        "A user can store only their own tokens.",
        set_credential,
        ANY_CALLER,
    )
    delete_credential: DeletePayload = field(
        "Deletes a key or a token. A user can delete only their own tokens.", delete_credential, ANY_CALLER
    )
    finish_sign_in: CredentialPayload = field(
        "Ends the sign-in that an AUTHORIZATION interrupt's link began, and resolves the interrupt. "
        "It works once, and only for the owner whom the link was made for.",
        finish_sign_in,
        ANY_CALLER,
    )
