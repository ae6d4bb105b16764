"""Creates, edits and deletes knowledge bases and their documents."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from gql_server.base.clock import database_time
from gql_server.base.config import Limits
from gql_server.base.errors import BadInput, Conflict, LimitExceeded, NotFound
from gql_server.base.scope import Scope
from gql_server.catalog.agents.handles import lock_roster
from gql_server.catalog.agents.rows import AGENTS
from gql_server.catalog.agents.store import put_agent
from gql_server.catalog.agents.versions import next_version
from gql_server.catalog.knowledge.audiences import check_audience_name, checked_groups
from gql_server.catalog.knowledge.passages import TERMS_VERSION, index_document, unindex_document
from gql_server.catalog.knowledge.rows import DOCUMENTS, KNOWLEDGE_BASES, Document, KnowledgeBase
from gql_server.catalog.knowledge.vectors import keeping_vectors
from gql_server.storage.db.database import Database, Transaction
from gql_server.storage.db.ids import claim_id

DOCUMENTS_CHANNEL = "gql_documents"
LABEL_CHARACTERS = 500
NOTE_CHARACTERS = 4_000
MOST_DOCUMENTS_PER_USER = 100
_LOCK_BY_ID = "tenant_id = $1 AND id = $2 FOR NO KEY UPDATE"


async def create_knowledge_base(
    db: Database,
    scope: Scope,
    name: str,
    description: str | None = None,
    documents_per_user: int = 0,
    id: str | None = None,
) -> KnowledgeBase:
    now = database_time()
    async with db.transaction() as tx:
        base = KnowledgeBase(scope.tenant, await claim_id(tx, scope.tenant, id), name, description, now, now)
        base.documents_per_user = documents_per_user
        save_knowledge_base(tx, base)
    return base


async def update_knowledge_base(db: Database, scope: Scope, id: str, changes: dict[str, Any]) -> KnowledgeBase:
    async with db.transaction() as tx:
        base = replace(await _edit_base(tx, scope, id, "id"), **changes)
        save_knowledge_base(tx, base)
    return base


def save_knowledge_base(tx: Transaction, base: KnowledgeBase) -> None:
    """Checks and stores a base, which is new or whose lock the caller holds."""
    _check_base(base)
    tx.put(KNOWLEDGE_BASES, base)


async def delete_knowledge_base(db: Database, scope: Scope, id: str) -> None:
    async with db.transaction() as tx:
        await remove_knowledge_base(tx, scope, id)


async def remove_knowledge_base(tx: Transaction, scope: Scope, id: str) -> None:
    if not await tx.fetch("DELETE FROM knowledge_bases WHERE tenant_id = $1 AND id = $2 RETURNING 1", scope.tenant, id):
        raise NotFound("knowledge base", field="id")
    await lock_roster(tx, scope.tenant)
    attached = "tenant_id = $1 AND $2 = ANY (knowledge_base_ids) AND NOT deleted FOR UPDATE"
    for agent in await tx.select(AGENTS, attached, scope.tenant, id):
        kept = [other for other in agent.knowledge_base_ids if other != id]
        await put_agent(tx, next_version(agent, {"knowledge_base_ids": kept}))


async def create_document(
    db: Database,
    scope: Scope,
    limits: Limits,
    base_id: str,
    title: str,
    text: str,
    source: str | None = None,
    **others: Any,
) -> Document:
    async with db.transaction() as tx:
        return await add_document(tx, scope, limits, base_id, title, text, source, **others)


async def add_document(
    tx: Transaction,
    scope: Scope,
    limits: Limits,
    base_id: str,
    title: str,
    text: str,
    source: str | None,
    id: str | None = None,
    **others: Any,
) -> Document:
    """Stores and indexes a new document. `others` are attributes of `Document`."""
    id = await claim_id(tx, scope.tenant, id)
    base = await _edit_base(tx, scope, base_id, "knowledgeBaseId")
    document = Document(scope.tenant, id, base.id, title, text, source, base.updated_at, base.updated_at, **others)
    _check_document(document, limits)
    base.document_count += 1
    await _save_document(tx, base, document, indexed=False)
    return document


async def put_document(
    tx: Transaction, scope: Scope, limits: Limits, base_id: str, title: str, text: str, source: str, **others: Any
) -> Document:
    """Creates the document with this source and owner, or replaces it. Of several, only the oldest stays."""
    _check_filled(source, "source")
    await _edit_base(tx, scope, base_id, "knowledgeBaseId")
    ids = await ids_with_source(tx, scope, base_id, source, others.get("owner"), others.get("added_by_owner", False))
    if not ids:
        return await add_document(tx, scope, limits, base_id, title, text, source, **others)
    for id in ids[1:]:
        await remove_document(tx, scope, id)
    return await change_document(tx, scope, limits, ids[0], {"title": title, "text": text, **others})


async def ids_with_source(
    tx: Transaction, scope: Scope, base_id: str, source: str, owner: str | None = None, added_by_owner: bool = False
) -> list[str]:
    """Oldest first. Each owner has sources of their own, and what users add stands apart from what admins do."""
    records = await tx.fetch(
        """SELECT id, owner FROM documents WHERE tenant_id = $1 AND knowledge_base_id = $2 AND md5(source) = md5($3)
        AND source = $3 AND added_by_owner = $5
        AND (owner = $4 OR owner IS NULL OR $4 IS NULL) ORDER BY created_at, id""",
        *(scope.tenant, base_id, source, owner, added_by_owner),
    )
    ids = [id for id, its_owner in records if its_owner == owner]
    if records and not ids:
        # A second document would leave a text open to everyone that may be meant for one owner.
        raise Conflict(
            f"The document with this source has {'no' if owner else 'an'} owner. "
            "Give the same owner, change it with updateDocument, or use another source.",
            field="owner",
        )
    return ids


async def update_document(
    db: Database, scope: Scope, limits: Limits, id: str, changes: dict[str, Any], expected_version: int | None = None
) -> Document:
    async with db.transaction() as tx:
        return await change_document(tx, scope, limits, id, changes, expected_version)


async def change_document(
    tx: Transaction, scope: Scope, limits: Limits, id: str, changes: dict[str, Any], expected_version: int | None = None
) -> Document:
    """Edits a document. An edit that changes nothing makes no version, unless it retries a failed embedding."""
    base, before = await _edit_document(tx, scope, id)
    if expected_version not in (None, before.version):
        raise Conflict(
            f"The document is at version {before.version}, not {expected_version}. Read it again, and redo the edit.",
            field="expectedVersion",
        )
    if replace(before, **changes) == before and not before.error:
        return before
    document = replace(before, updated_at=base.updated_at, version=before.version + 1, **changes)
    document.added_by_owner &= document.owner == before.owner
    _check_document(document, limits)
    indexed = (document.title, document.text, TERMS_VERSION) == (before.title, before.text, before.terms_version)
    if not indexed:
        await unindex_document(tx, base, id)
    await _save_document(tx, base, document, indexed=indexed)
    return document


async def reindex_document(db: Database, tenant: str, id: str) -> None:
    """Cuts and indexes it by the present rules. That is no edit, so its version and its times stay."""
    with suppress(NotFound):
        async with db.transaction() as tx:
            base, document = await _edit_document(tx, Scope.admin(tenant), id)
            if document.terms_version < TERMS_VERSION:
                sql = "SELECT updated_at FROM knowledge_bases WHERE tenant_id = $1 AND id = $2"
                base.updated_at = await tx.fetchval(sql, tenant, base.id)
                async with keeping_vectors(tx, tenant, id):
                    await unindex_document(tx, base, id)
                    await _save_document(tx, base, document, indexed=False)


async def _save_document(tx: Transaction, base: KnowledgeBase, document: Document, *, indexed: bool) -> None:
    """Stores a document, whose words can be found at the commit. A worker then has it embedded."""
    document.terms_version, document.embedding_model, document.error = TERMS_VERSION, "", None
    tx.put(DOCUMENTS, document)
    if not indexed:
        await index_document(tx, base, document)
    tx.put(KNOWLEDGE_BASES, base)
    tx.signal(DOCUMENTS_CHANNEL)


async def delete_document(db: Database, scope: Scope, id: str) -> None:
    async with db.transaction() as tx:
        await remove_document(tx, scope, id)


async def delete_documents_of(db: Database, tenant: str, owner: str) -> None:
    """Deletes an owner's documents one at a time, so that no base is locked for long."""
    for (id,) in await db.fetch("SELECT id FROM documents WHERE tenant_id = $1 AND owner = $2", tenant, owner):
        with suppress(NotFound):
            await delete_document(db, Scope.admin(tenant), id)


async def remove_document(tx: Transaction, scope: Scope, id: str) -> None:
    base, _ = await _edit_document(tx, scope, id)
    await unindex_document(tx, base, id)
    await tx.fetch("DELETE FROM documents WHERE tenant_id = $1 AND id = $2", scope.tenant, id)
    base.document_count -= 1
    tx.put(KNOWLEDGE_BASES, base)


async def _edit_base(tx: Transaction, scope: Scope, id: str, field: str) -> KnowledgeBase:
    if not (base := await KNOWLEDGE_BASES.read_one(tx, _LOCK_BY_ID, scope.tenant, id)):
        raise NotFound("knowledge base", field=field)
    return replace(base, updated_at=database_time())


async def _edit_document(tx: Transaction, scope: Scope, id: str) -> tuple[KnowledgeBase, Document]:
    sql = "SELECT knowledge_base_id FROM documents WHERE tenant_id = $1 AND id = $2"
    if base_id := await tx.fetchval(sql, scope.tenant, id):
        base = await _edit_base(tx, scope, base_id, "id")
        # Locked before its passages are touched, which is the order in which the job that embeds them locks too.
        if document := await DOCUMENTS.read_one(tx, _LOCK_BY_ID, scope.tenant, id):
            return base, document
    raise NotFound("document", field="id")


def _check_base(base: KnowledgeBase) -> None:
    _check_filled(base.name, "name")
    _check_length(base.name, "name", LABEL_CHARACTERS)
    _check_length(base.description, "description", NOTE_CHARACTERS)
    if not 0 <= base.documents_per_user <= MOST_DOCUMENTS_PER_USER:
        raise BadInput(f"documentsPerUser must be from 0 to {MOST_DOCUMENTS_PER_USER}.", field="documentsPerUser")


def _check_document(document: Document, limits: Limits) -> None:
    _check_filled(document.title, "title")
    _check_filled(document.text, "text")
    _check_length(document.title, "title", LABEL_CHARACTERS)
    _check_length(document.source, "source", NOTE_CHARACTERS)
    checked_groups(document.groups)
    if document.owner is not None:
        check_audience_name(document.owner, "owner")
    if len(document.text.encode()) > limits.document_bytes:
        raise LimitExceeded(
            f"text is larger than limits.document_bytes ({limits.document_bytes:,}). Split it into several documents.",
            field="text",
        )


def _check_filled(text: str, field: str) -> None:
    if not text.strip():
        raise BadInput(f"{field} can't be blank.", field=field)


def _check_length(text: str | None, field: str, limit: int) -> None:
    if text and len(text) > limit:
        raise LimitExceeded(f"{field} can hold at most {limit:,} characters.", field=field)
