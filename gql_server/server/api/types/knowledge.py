"""Knowledge bases, their documents, and the search that agents use."""

from collections.abc import Awaitable
from datetime import datetime
from enum import Enum
from pathlib import PurePosixPath
from typing import Annotated, Any

import strawberry

from gql_server.base.errors import BadInput, NotFound
from gql_server.base.values import parse_id
from gql_server.catalog.files.rows import files_by_id
from gql_server.catalog.knowledge import rows, search, store
from gql_server.catalog.knowledge.audiences import Searcher, checked_groups
from gql_server.catalog.knowledge.listing import (
    documents_by_id,
    knowledge_bases_by_id,
    list_documents,
    list_knowledge_bases,
)
from gql_server.server.api.context import Info
from gql_server.server.api.permissions import ADMIN
from gql_server.server.api.types.common import DeletePayload, Node, deleted, itself
from gql_server.server.api.types.connections import Connection, paged
from gql_server.server.api.types.fields import Id, about, change, changes_in, distinct_ids, field, optional_id, related
from gql_server.storage.db.paging import Listing, page_size

_NEW_ID = "A UUID made by the client. A repeat with it fails with CONFLICT, and so makes no double."


@paged
def documents(
    root: rows.KnowledgeBase,
    info: Info,
    search: Annotated[str | None, about("Only those whose title or source holds this, in upper or lower case.")] = None,
    source: Annotated[str | None, about("Only those with exactly this source.")] = None,
) -> Listing[rows.Document]:
    return list_documents(info.context.scope, search, source)


@strawberry.enum(description="Whether a document can be found by its meaning. Its words can be found in every status.")
class DocumentStatus(Enum):
    INDEXING = strawberry.enum_value("INDEXING", description="It waits to be embedded.")
    READY = strawberry.enum_value("READY", description="It is embedded, or the server has no embedding model.")
    FAILED = strawberry.enum_value("FAILED", description="Embedding was given up, and `error` says why.")


def status_of(root: rows.Document, info: Info) -> rows.DocumentStatus:
    if not (embedder := info.context.backend.embedder):
        return "READY"
    return root.status if root.embedding_model == embedder.name else "INDEXING"


def error_of(root: rows.Document, info: Info) -> str | None:
    return root.error if status_of(root, info) == "FAILED" else None


@strawberry.type(description="A text in a knowledge base.")
class Document(Node):
    knowledge_base: "KnowledgeBase" = related(
        "The base that holds it.", knowledge_bases_by_id, "knowledge_base_id", required=True
    )
    title: str = field("Searched with its text, and shown to the agent with each passage.")
    source: str | None = field("Where it comes from, such as a URL, for the agent to cite. It is never fetched.")
    text: str = field("Its whole text. A form feed ends each page of a PDF.")
    warnings: list[str] = field("What could not be read of its file, such as scanned pages.")
    groups: list[str] = field("If any, only sessions in one of these groups find it.")
    owner: str | None = field("If set, only this owner's sessions find it.")
    added_by_owner: bool = field("Whether its owner added it, with `putOwnDocument`.")
    version: int = field("Starts at 1, and grows with each edit.")
    status: DocumentStatus = field("How far it has been indexed.", status_of)
    error: str | None = field("Why its status is FAILED.", error_of)
    created_at: datetime = field("When it was added.")
    updated_at: datetime = field("When it was last edited.")


@strawberry.type(description="A named set of documents, which the agents that it is attached to can search.")
class KnowledgeBase(Node):
    name: str = field("What it is called.")
    description: str | None = field("What it holds.")
    document_count: int = field("How many documents it holds.")
    documents_per_user: int = field("How many documents each user may add for themselves, with `putOwnDocument`.")
    documents: Connection[Document] = field("Its documents, oldest first.", documents)
    created_at: datetime = field("When it was made.")
    updated_at: datetime = field("When it or its documents last changed.")


@strawberry.type(description="A piece of a document that a search found.")
class Passage:
    text: str = field("The document's words. Rows from the middle of a table come under its header.")
    heading: str | None = field('The headings that it stands under, as in "Billing > Refunds".')
    page: int | None = field("Its page, counted from 1, if the document has pages.")
    score: float = field("Higher is better. Scores compare only within one search.")
    document: Document = related("The document that it is from.", documents_by_id, "document_id", required=True)


@strawberry.input(description="A new knowledge base.")
class CreateKnowledgeBaseInput:
    name: str = field("What it is called.")
    description: str | None = field("What it holds.", default=None)
    documents_per_user: int = field("How many documents each user may add for themselves.", default=0)
    id: strawberry.ID | None = field(_NEW_ID, default=None)


@strawberry.input(description="A field left out stays as it is; null clears it, where it can be cleared.")
class UpdateKnowledgeBaseInput:
    id: strawberry.ID = field("The base to edit.")
    name: str | None = change("What it is called.")
    description: str | None = change("What it holds.")
    documents_per_user: int | None = change("How many documents each user may add for themselves.")


@strawberry.input(description="A new document.")
class CreateDocumentInput:
    knowledge_base_id: strawberry.ID = field("The base to add it to.")
    title: str = field("Searched with its text.")
    text: str = field("Plain text or Markdown.")
    source: str | None = field("Where it comes from, such as a URL.", default=None)
    groups: list[str] | None = field("If any, only sessions in one of these groups find it.", default=None)
    owner: str | None = field("If set, only this owner's sessions find it.", default=None)
    id: strawberry.ID | None = field(_NEW_ID, default=None)


@strawberry.input(description="A field left out stays as it is; null clears it, where it can be cleared.")
class UpdateDocumentInput:
    id: strawberry.ID = field("The document to edit.")
    title: str | None = change("Searched with its text.")
    text: str | None = change("Plain text or Markdown.")
    source: str | None = change("Where it comes from, such as a URL.")
    groups: list[str] | None = change("If any, only sessions in one of these groups find it.")
    owner: str | None = change("If set, only this owner's sessions find it.")
    expected_version: int | None = field("Fail with CONFLICT unless the document has this version.", default=None)


@strawberry.input(description="A document to create or replace. Give one of `text` and `fileId`.")
class PutOwnDocumentInput:
    knowledge_base_id: strawberry.ID = field("The base that holds it.")
    source: str = field("Names the document within its base, such as a path or a URL. It is never fetched.")
    title: str | None = field("By default the file's own title or its name, or else the source.", default=None)
    text: str | None = field("Plain text or Markdown.", default=None)
    file_id: strawberry.ID | None = field(
        "An uploaded PDF, DOCX, XLSX, PPTX, RTF, HTML, email, CSV or text file.", default=None
    )


@strawberry.input(description="A document to create or replace. Give one of `text` and `fileId`.")
class PutDocumentInput(PutOwnDocumentInput):
    groups: list[str] | None = change("If any, only sessions in one of these groups find it. Left out, they stay.")
    owner: str | None = field(
        "If set, only this owner's sessions find it. Each owner has their own sources.", default=None
    )


@strawberry.type(description="A knowledge base that was made or changed.")
class KnowledgeBasePayload:
    knowledge_base: KnowledgeBase = field("The base as it now is.", itself)


@strawberry.type(description="A document that was added or changed.")
class DocumentPayload:
    document: Document = field("The document as it now is.", itself)


def knowledge_base(info: Info, id: Id) -> Awaitable[rows.KnowledgeBase | None]:
    return info.context.loaders.find(knowledge_bases_by_id, parse_id(id))


@paged
def knowledge_bases(info: Info) -> Listing[rows.KnowledgeBase]:
    return list_knowledge_bases(info.context.scope)


def document(info: Info, id: Id) -> Awaitable[rows.Document | None]:
    return info.context.loaders.find(documents_by_id, parse_id(id))


async def search_knowledge(
    info: Info,
    knowledge_base_ids: Annotated[list[strawberry.ID], about("The bases to search together.")],
    query: Annotated[str, about("Words or a whole question. A passage needs only one of the words.")],
    limit: Annotated[int, about("The most passages to give.")] = 5,
    groups: Annotated[list[str] | None, about("Search as a turn in these groups does.")] = None,
    owner: Annotated[str | None, about("Search as a turn of this owner does.")] = None,
) -> list[search.Passage]:
    db, scope = info.context.db, info.context.scope
    ids = distinct_ids(knowledge_base_ids, "knowledgeBaseIds")
    if len(await knowledge_bases_by_id(db, scope, ids)) < len(ids):
        raise NotFound("knowledge base", field="knowledgeBaseIds")
    embedder, searcher = info.context.backend.embedder, Searcher(checked_groups(groups), owner or "")
    return await search.search_passages(db, scope.tenant, ids, query, page_size(limit, "limit"), embedder, searcher)


@strawberry.type
class Query:
    knowledge_base: KnowledgeBase | None = field("One knowledge base. For admins.", knowledge_base, ADMIN)
    knowledge_bases: Connection[KnowledgeBase] = field("Oldest first. For admins.", knowledge_bases, ADMIN)
    document: Document | None = field("One document. For admins.", document, ADMIN)
    search_knowledge: list[Passage] = field(
        "The passages that an agent's search would find, the best first. For admins.", search_knowledge, ADMIN
    )


async def create_knowledge_base(
    info: Info, input: Annotated[CreateKnowledgeBaseInput, about("The new base.")]
) -> rows.KnowledgeBase:
    return await store.create_knowledge_base(
        info.context.db,
        info.context.scope,
        input.name,
        input.description,
        input.documents_per_user,
        optional_id(input.id, "id"),
    )


async def update_knowledge_base(
    info: Info, input: Annotated[UpdateKnowledgeBaseInput, about("The edit.")]
) -> rows.KnowledgeBase:
    changes = changes_in(input, required=["name", "documents_per_user"])
    return await store.update_knowledge_base(info.context.db, info.context.scope, parse_id(input.id), changes)


async def delete_knowledge_base(info: Info, id: Id) -> DeletePayload:
    base_id = parse_id(id)
    await store.delete_knowledge_base(info.context.db, info.context.scope, base_id)
    return deleted(base_id)


async def create_document(
    info: Info, input: Annotated[CreateDocumentInput, about("The new document.")]
) -> rows.Document:
    context = info.context
    base_id = parse_id(input.knowledge_base_id, "knowledgeBaseId")
    limits = context.backend.config.limits
    return await store.create_document(
        context.db,
        context.scope,
        limits,
        base_id,
        input.title,
        input.text,
        input.source,
        id=optional_id(input.id, "id"),
        groups=checked_groups(input.groups),
        owner=input.owner,
    )


def _with_checked_groups(changes: dict[str, Any]) -> dict[str, Any]:
    return changes | {"groups": checked_groups(changes["groups"])} if "groups" in changes else changes


async def update_document(info: Info, input: Annotated[UpdateDocumentInput, about("The edit.")]) -> rows.Document:
    context = info.context
    changes = _with_checked_groups(changes_in(input, required=["title", "text"]))
    limits = context.backend.config.limits
    return await store.update_document(
        context.db, context.scope, limits, parse_id(input.id), changes, input.expected_version
    )


async def content_of(info: Info, input: PutOwnDocumentInput) -> dict[str, Any]:
    """The document's title, text and warnings, from the input or from the file that it names."""
    warnings: list[str] = []
    if input.text is not None and input.file_id is None:
        text, own_title = input.text, input.source
    elif input.text is None and input.file_id is not None:
        if not (file := await info.context.loaders.find(files_by_id, parse_id(input.file_id, "fileId"))):
            raise NotFound("file", field="fileId")
        extracted = await info.context.backend.files.text(file)
        text, own_title = extracted.text, extracted.title or PurePosixPath(file.name).stem
        warnings = extracted.warnings
    else:
        raise BadInput("Give exactly one of text and fileId.", field="text")
    title = own_title[: store.LABEL_CHARACTERS] if input.title is None else input.title
    return {"title": title, "text": text, "warnings": warnings}


async def put_document(info: Info, input: Annotated[PutDocumentInput, about("The document.")]) -> rows.Document:
    backend, scope = info.context.backend, info.context.scope
    base_id = parse_id(input.knowledge_base_id, "knowledgeBaseId")
    given = _with_checked_groups(changes_in(input)) | await content_of(info, input)
    async with backend.db.transaction() as tx:
        limits = backend.config.limits
        return await store.put_document(tx, scope, limits, base_id, source=input.source, owner=input.owner, **given)


async def delete_document(info: Info, id: Id) -> DeletePayload:
    document_id = parse_id(id)
    await store.delete_document(info.context.db, info.context.scope, document_id)
    return deleted(document_id)


@strawberry.type
class Mutation:
    create_knowledge_base: KnowledgeBasePayload = field(
        "Makes an empty knowledge base. For admins.", create_knowledge_base, ADMIN
    )
    update_knowledge_base: KnowledgeBasePayload = field(
        "Edits a knowledge base. For admins.", update_knowledge_base, ADMIN
    )
    delete_knowledge_base: DeletePayload = field(
        "Deletes a knowledge base with its documents, and detaches it from agents. For admins.",
        delete_knowledge_base,
        ADMIN,
    )
    create_document: DocumentPayload = field(
        "Adds a document, which can be found at once. For admins.", create_document, ADMIN
    )
    put_document: DocumentPayload = field(
        "Creates the document with this source, or replaces it. For admins.", put_document, ADMIN
    )
    update_document: DocumentPayload = field("Edits a document. For admins.", update_document, ADMIN)
    delete_document: DeletePayload = field("Deletes a document. For admins.", delete_document, ADMIN)
