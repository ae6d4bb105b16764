"""Reads of knowledge bases and documents. Only an admin sees any."""

from gql_server.base.scope import Scope
from gql_server.catalog.knowledge.rows import DOCUMENTS, KNOWLEDGE_BASES, Document, KnowledgeBase
from gql_server.storage.db.database import Reader
from gql_server.storage.db.paging import Listing, by_age
from gql_server.storage.db.where import for_admins

_BASES = by_age("knowledge bases", KNOWLEDGE_BASES)
_DOCUMENTS = by_age("documents", DOCUMENTS, parent="knowledge_base_id")


def list_knowledge_bases(scope: Scope) -> Listing[KnowledgeBase]:
    return Listing(_BASES, for_admins("knowledge_bases", scope))


def list_documents(scope: Scope, search: str | None = None, source: str | None = None) -> Listing[Document]:
    where = for_admins("documents", scope).given(
        "strpos(lower(concat_ws(E'\\n', title, source)), lower({})) > 0", search
    )
    if source is not None:
        where = where.also("md5(source) = md5({}) AND source = {}", source, source)
    return Listing(_DOCUMENTS, where)


async def knowledge_bases_by_id(db: Reader, scope: Scope, ids: list[str]) -> dict[str, KnowledgeBase]:
    return await KNOWLEDGE_BASES.by_id(db, for_admins("knowledge_bases", scope).among("id", ids))


async def documents_by_id(db: Reader, scope: Scope, ids: list[str]) -> dict[str, Document]:
    return await DOCUMENTS.by_id(db, for_admins("documents", scope).among("id", ids))
