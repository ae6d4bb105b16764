"""The documents that users add for themselves."""

from datetime import datetime
from typing import Annotated

import strawberry

from gql_server.base.values import parse_id
from gql_server.catalog.knowledge import own_documents as stored
from gql_server.catalog.knowledge import rows
from gql_server.server.api.context import Info
from gql_server.server.api.permissions import ANY_CALLER
from gql_server.server.api.types.common import DeletePayload, deleted, itself
from gql_server.server.api.types.fields import Id, about, field
from gql_server.server.api.types.knowledge import PutOwnDocumentInput, content_of


@strawberry.type(description="A document that a user added to a knowledge base, and that only their sessions find.")
class OwnDocument:
    id: strawberry.ID = field("Its id.")
    knowledge_base_id: strawberry.ID = field("The base that holds it.")
    title: str = field("Searched with its text.")
    source: str | None = field("Names it among the user's documents in its base.")
    text: str = field("Its whole text.")
    warnings: list[str] = field("What could not be read of its file, such as scanned pages.")
    created_at: datetime = field("When it was added.")
    updated_at: datetime = field("When it was last replaced.")


@strawberry.type(description="A user's document that was added or replaced.")
class OwnDocumentPayload:
    document: OwnDocument = field("The document as it now is.", itself)


async def own_documents(info: Info) -> list[rows.Document]:
    return await stored.list_own_documents(info.context.db, info.context.scope)


async def put_own_document(info: Info, input: Annotated[PutOwnDocumentInput, about("The document.")]) -> rows.Document:
    backend, scope = info.context.backend, info.context.scope
    base_id = parse_id(input.knowledge_base_id, "knowledgeBaseId")
    # Before a file is read for nothing.
    await stored.room_for_own_documents(backend.db, scope, base_id)
    stored.count_put(backend.own_document_rate, scope)
    content = await content_of(info, input)
    return await stored.put_own_document(backend.db, scope, backend.config.limits, base_id, input.source, content)


async def delete_own_document(info: Info, id: Id) -> DeletePayload:
    await stored.delete_own_document(info.context.db, info.context.scope, document_id := parse_id(id))
    return deleted(document_id)


@strawberry.type
class OwnDocumentQueries:
    own_documents: list[OwnDocument] = field(
        "The documents that the caller has added for themselves, oldest first.", own_documents, ANY_CALLER
    )


@strawberry.type
class OwnDocumentMutations:
    put_own_document: OwnDocumentPayload = field(
        "Creates or replaces the caller's document with this source, in a base that has `documentsPerUser`.",
        put_own_document,
        ANY_CALLER,
    )
    delete_own_document: DeletePayload = field(
        "Deletes a document that the caller added.", delete_own_document, ANY_CALLER
    )
