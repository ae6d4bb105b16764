"""Creates, edits and deletes knowledge bases and their documents."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from gql_server.base.config import Limits
from gql_server.base.errors import BadInput, Conflict, LimitExceeded, NotFound
from gql_server.base.scope import Scope
from gql_server.base.values import new_id
from gql_server.catalog.agents.handles import lock_roster
from gql_server.catalog.agents.rows import AGENTS
from gql_server.catalog.agents.store import put_agent
from gql_server.catalog.agents.versions import next_version
from gql_server.catalog.knowledge.passages import TERMS_VERSION, index_document, unindex_document
from gql_server.catalog.knowledge.rows import DOCUMENTS, KNOWLEDGE_BASES, Document, KnowledgeBase
from gql_server.catalog.knowledge.vectors import keeping_vectors
from gql_server.storage.db.database import Database, Transaction

DOCUMENTS_CHANNEL = "gql_documents"
LABEL_CHARACTERS = 500
NOTE_CHARACTERS = 4_000


async def create_knowledge_base(db: Database, scope: Scope, name: str, description: str | None = None) -> KnowledgeBase:
    now = datetime.now(UTC)
    base = KnowledgeBase(scope.tenant, new_id(), name, description, now, now)
    async with db.transaction() as tx:
        save_knowledge_base(tx, base)
    return base


async def update_knowledge_base(db: Database, scope: Scope, id: str, changes: dict[str, Any]) -> KnowledgeBase:
    async with db.transaction() as tx:
        base = replace(await _edit_base(tx, scope, id, "id"), **changes)
        save_knowledge_base(tx, base)
    return base


def save_knowledge_base(tx: Transaction, base: KnowledgeBase) -> None:
    """The base is new, or the caller holds its lock."""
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
        put_agent(tx, next_version(agent, {"knowledge_base_ids": kept}))


async def create_document(
    db: Database, scope: Scope, limits: Limits, knowledge_base_id: str, title: str, text: str, source: str | None = None
) -> Document:
    async with db.transaction() as tx:
        return await add_document(tx, scope, limits, knowledge_base_id, title, text, source)


async def add_document(
    tx: Transaction,
    scope: Scope,
    limits: Limits,
    knowledge_base_id: str,
    title: str,
    text: str,
    source: str | None,
    warnings: Sequence[str] = (),
) -> Document:
    base = await _edit_base(tx, scope, knowledge_base_id, "knowledgeBaseId")
    document = Document(scope.tenant, new_id(), base.id, title, text, source, base.updated_at, base.updated_at)
    document.warnings = list(warnings)
    _check_document(document, limits)
    base.document_count += 1
    await _save_document(tx, base, document, indexed=False)
    return document


async def put_document(
    tx: Transaction,
    scope: Scope,
    limits: Limits,
    knowledge_base_id: str,
    title: str,
    text: str,
    source: str,
    warnings: Sequence[str] = (),
) -> Document:
    """Creates the document with this source, or replaces it. Of several, the oldest stays and the others go."""
    _check_filled(source, "source")
    await _edit_base(tx, scope, knowledge_base_id, "knowledgeBaseId")
    same_source = await tx.fetch(
        """SELECT id FROM documents WHERE tenant_id = $1 AND knowledge_base_id = $2 AND md5(source) = md5($3)
        AND source = $3 ORDER BY created_at, id""",
        scope.tenant,
        knowledge_base_id,
        source,
    )
    if not same_source:
        return await add_document(tx, scope, limits, knowledge_base_id, title, text, source, warnings)
    for (id,) in same_source[1:]:
        await remove_document(tx, scope, id)
    changes = {"title": title, "text": text, "warnings": list(warnings)}
    return await change_document(tx, scope, limits, same_source[0]["id"], changes)


async def update_document(
    db: Database, scope: Scope, limits: Limits, id: str, changes: dict[str, Any], expected_version: int | None = None
) -> Document:
    async with db.transaction() as tx:
        return await change_document(tx, scope, limits, id, changes, expected_version)


async def change_document(
    tx: Transaction, scope: Scope, limits: Limits, id: str, changes: dict[str, Any], expected_version: int | None = None
) -> Document:
    """An edit that changes nothing makes no new version, unless embedding has failed and so is tried again."""
    base, before = await _edit_document(tx, scope, id)
    if expected_version not in (None, before.version):
        raise Conflict(
            f"The document is at version {before.version}, not {expected_version}. Read it again, and redo the edit.",
            field="expectedVersion",
        )
    if replace(before, **changes) == before and not before.error:
        return before
    document = replace(before, updated_at=base.updated_at, version=before.version + 1, **changes)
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
    """Its words can be found at the commit. A worker then has it embedded."""
    document.terms_version, document.embedding_model, document.error = TERMS_VERSION, "", None
    tx.put(DOCUMENTS, document)
    if not indexed:
        await index_document(tx, base, document)
    tx.put(KNOWLEDGE_BASES, base)
    tx.signal(DOCUMENTS_CHANNEL)


async def delete_document(db: Database, scope: Scope, id: str) -> None:
    async with db.transaction() as tx:
        await remove_document(tx, scope, id)


async def remove_document(tx: Transaction, scope: Scope, id: str) -> None:
    base, _ = await _edit_document(tx, scope, id)
    await unindex_document(tx, base, id)
    await tx.fetch("DELETE FROM documents WHERE tenant_id = $1 AND id = $2", scope.tenant, id)
    base.document_count -= 1
    tx.put(KNOWLEDGE_BASES, base)


async def _edit_base(tx: Transaction, scope: Scope, id: str, field: str) -> KnowledgeBase:
    records = await tx.fetch(
        f"SELECT {KNOWLEDGE_BASES.columns} FROM knowledge_bases WHERE tenant_id = $1 AND id = $2 FOR NO KEY UPDATE",
        scope.tenant,
        id,
    )
    if not records:
        raise NotFound("knowledge base", field=field)
    return replace(KNOWLEDGE_BASES.load(records)[0], updated_at=datetime.now(UTC))


async def _edit_document(tx: Transaction, scope: Scope, id: str) -> tuple[KnowledgeBase, Document]:
    sql = "SELECT knowledge_base_id FROM documents WHERE tenant_id = $1 AND id = $2"
    if base_id := await tx.fetchval(sql, scope.tenant, id):
        base = await _edit_base(tx, scope, base_id, "id")
        # Locked before its passages are touched, which is the order in which the job that embeds them locks too.
        sql = f"SELECT {DOCUMENTS.columns} FROM documents WHERE tenant_id = $1 AND id = $2 FOR NO KEY UPDATE"
        if records := await tx.fetch(sql, scope.tenant, id):
            return base, DOCUMENTS.load(records)[0]
    raise NotFound("document", field="id")


def _check_base(base: KnowledgeBase) -> None:
    _check_filled(base.name, "name")
    _check_length(base.name, "name", LABEL_CHARACTERS)
    _check_length(base.description, "description", NOTE_CHARACTERS)


def _check_document(document: Document, limits: Limits) -> None:
    _check_filled(document.title, "title")
    _check_filled(document.text, "text")
    _check_length(document.title, "title", LABEL_CHARACTERS)
    _check_length(document.source, "source", NOTE_CHARACTERS)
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
