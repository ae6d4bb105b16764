"""What keeps a file from being purged: the messages that refer to it.

A reference goes with its message's row, and a trigger then has the purge look at the file.
"""

from gql_server.base.errors import NotFound
from gql_server.base.scope import Scope
from gql_server.catalog.files.rows import FILES, File
from gql_server.storage.db.database import Reader, Transaction
from gql_server.storage.db.where import in_scope_by_key


async def keep_files(tx: Transaction, scope: Scope, message_id: str, ids: list[str]) -> list[File]:
    """Keeps the files, which must be the caller's, for as long as the message. Gives them in the order of `ids`.

    The message's row may be written later in the transaction.
    """
    where = in_scope_by_key("files", scope).among("id", ids).also("readable")
    # The lock keeps the purge away until the reference is committed.
    found = {file.id: file for file in await FILES.read(tx, f"{where.sql} ORDER BY id FOR NO KEY UPDATE", *where.args)}
    if found.keys() != set(ids):
        raise NotFound("file", field="fileIds")
    await tx.fetch(
        """INSERT INTO file_references (tenant_id, message_id, file_id) SELECT $1, $2, unnest($3::uuid[])
        ON CONFLICT DO NOTHING""",
        scope.tenant,
        message_id,
        list(found),
    )
    return [found[id] for id in ids]


async def release_files(tx: Transaction, tenant: str, message_ids: list[str]) -> None:
    """Drops the references of messages that lose their content but keep their row."""
    await tx.fetch("DELETE FROM file_references WHERE tenant_id = $1 AND message_id = ANY ($2)", tenant, message_ids)


async def discard_files_of(db: Reader, tenant: str, owner: str) -> None:
    """Hides all of an owner's files at once. The next purge deletes them, whatever refers to them."""
    await db.fetch(
        "UPDATE files SET readable = false, purge_at = now() WHERE tenant_id = $1 AND owner = $2", tenant, owner
    )
