"""Reads of knowledge bases and documents. Only an admin sees any."""

from gql_server.base.scope import Scope
from gql_server.catalog.knowledge.rows import DOCUMENTS, KNOWLEDGE_BASES, Document, KnowledgeBase
from gql_server.storage.db.cursors import by_id, by_time
from gql_server.storage.db.database import Reader
from gql_server.storage.db.paging import Listing, Order
from gql_server.storage.db.where import Where, in_tenant

_BY_AGE = (by_time("created_at"), by_id("id"))
_BASES = Order("knowledge bases", "knowledge_bases", KNOWLEDGE_BASES.columns, KNOWLEDGE_BASES.load, _BY_AGE)
_DOCUMENTS = Order("documents", "documents", DOCUMENTS.columns, DOCUMENTS.load, _BY_AGE, parent="knowledge_base_id")


def _visible(table: str, scope: Scope) -> Where:
    return in_tenant(table, scope.tenant).also("true" if scope.is_admin else "false")


def list_knowledge_bases(scope: Scope) -> Listing[KnowledgeBase]:
    return Listing(_BASES, _visible("knowledge_bases", scope))


def list_documents(scope: Scope) -> Listing[Document]:
    return Listing(_DOCUMENTS, _visible("documents", scope))


async def knowledge_bases_by_id(db: Reader, scope: Scope, ids: list[str]) -> dict[str, KnowledgeBase]:
    where = _visible("knowledge_bases", scope).among("id", ids)
    records = await db.fetch(f"SELECT {KNOWLEDGE_BASES.columns} FROM knowledge_bases WHERE {where.sql}", *where.args)
    return {base.id: base for base in KNOWLEDGE_BASES.load(records)}


async def documents_by_id(db: Reader, scope: Scope, ids: list[str]) -> dict[str, Document]:
    where = _visible("documents", scope).among("id", ids)
    records = await db.fetch(f"SELECT {DOCUMENTS.columns} FROM documents WHERE {where.sql}", *where.args)
    return {document.id: document for document in DOCUMENTS.load(records)}
