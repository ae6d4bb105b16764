"""The documents that users add for themselves, in the knowledge bases that take any."""

import math
from typing import Any

from gql_server.base.config import Limits
from gql_server.base.errors import BadInput, Forbidden, LimitExceeded, NotFound
from gql_server.base.rates import RateLimit
from gql_server.base.scope import Scope, is_guest
from gql_server.catalog.knowledge.rows import DOCUMENTS, Document
from gql_server.catalog.knowledge.store import put_document, remove_document
from gql_server.storage.db.database import Database, Reader

_OWN = "tenant_id = $1 AND owner = $2 AND added_by_owner"


async def list_own_documents(db: Reader, scope: Scope) -> list[Document]:
    return await DOCUMENTS.read(db, f"{_OWN} ORDER BY created_at, id", scope.tenant, scope.subject)


async def room_for_own_documents(db: Reader, scope: Scope, base_id: str) -> int:
    """How many documents each user may keep in the base. To a user, a base that takes none does not exist."""
    if is_guest(scope.subject):
        raise Forbidden("A guest can't add documents. Sign in first.")
    sql = "SELECT documents_per_user FROM knowledge_bases WHERE tenant_id = $1 AND id = $2"
    most: int | None = await db.fetchval(sql, scope.tenant, base_id)
    if not most:
        raise NotFound("knowledge base that takes users' documents", field="knowledgeBaseId")
    if not scope.subject:
        raise BadInput("This credential names no user. Use putDocument, with an owner.")
    return most


def count_put(rate: RateLimit, scope: Scope) -> None:
    """Counts one put, or refuses it. Each may cost requests to the embedding model."""
    if wait := rate.take(scope.identity):
        raise LimitExceeded(
            f"You have sent more than {rate.per_minute} documents in a minute "
            f"(limits.user_documents_per_minute). Try again in {math.ceil(wait)} s."
        )


async def put_own_document(
    db: Database, scope: Scope, limits: Limits, base_id: str, source: str, content: dict[str, Any]
) -> Document:
    """Creates or replaces a user's document. `content` holds the title, the text and the warnings."""
    if len(content["text"].encode()) > limits.user_document_bytes:
        raise LimitExceeded(
            f"The text is larger than limits.user_document_bytes ({limits.user_document_bytes:,}).", field="text"
        )
    async with db.transaction() as tx:
        most = await room_for_own_documents(tx, scope, base_id)
        document = await put_document(
            tx, scope, limits, base_id, source=source, owner=scope.subject, added_by_owner=True, **content
        )
        # Counted under the base's lock, which the put has taken.
        sql = f"SELECT count(*) FROM documents WHERE {_OWN} AND knowledge_base_id = $3"
        is_new = document.created_at == document.updated_at
        if is_new and await tx.fetchval(sql, scope.tenant, scope.subject, base_id) > most:
            raise LimitExceeded(f"You can keep at most {most:,} documents here. Delete one first.")
    return document


async def delete_own_document(db: Database, scope: Scope, id: str) -> None:
    async with db.transaction() as tx:
        if not await tx.fetch(f"SELECT FROM documents WHERE {_OWN} AND id = $3", scope.tenant, scope.subject, id):
            raise NotFound("document", field="id")
        await remove_document(tx, scope, id)
