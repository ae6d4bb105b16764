"""API keys. Only a key's hash is stored."""

import hashlib
import secrets
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from gql_server.base.clock import database_time
from gql_server.base.errors import BadInput, Conflict, NotFound
from gql_server.base.scope import GUEST_PREFIX, Scope, is_guest
from gql_server.base.values import UNSTORABLE, new_id
from gql_server.catalog.audit.changes import current_actor_name
from gql_server.storage.db.database import Database, Reader, Transaction
from gql_server.storage.db.ids import claim_id
from gql_server.storage.db.tables import Table

CallerRole = Literal["ADMIN", "STAFF", "USER"]

KEY_PREFIX = "gqs_"
SHOWN_CHARACTERS = 10
# Tenants and subjects are parts of index keys, which Postgres bounds.
NAME_CHARACTERS = 255
# Its payload is the revoked key's id.
REVOKED_CHANNEL = "gql_key_revoked"


@dataclass(slots=True)
class ApiKey:
    tenant_id: str
    id: str
    name: str | None
    role: CallerRole
    subject: str
    prefix: str
    hash: str
    created_at: datetime
    revoked_at: datetime | None = None
    created_by: str | None = None

    @property
    def scope(self) -> Scope:
        return Scope(
            self.tenant_id,
            self.subject,
            self.role == "ADMIN",
            key_id=self.id,
            is_staff=self.role == "STAFF",
            author=self.subject or self.name or self.prefix,
        )


API_KEYS = Table("api_keys", ApiKey)


def hash_of(secret: str) -> str:
    """Hashes a key. A key is 256 random bits, so a slow hash would add nothing."""
    return hashlib.sha256(secret.encode()).hexdigest()


def check_name(text: str, field: str) -> None:
    if not text.strip() or len(text) > NAME_CHARACTERS or UNSTORABLE.search(text):
        raise BadInput(f"{field} must be 1 to {NAME_CHARACTERS} characters of text, and not blank.", field=field)


def refuse_guest_name(subject: str, field: str) -> None:
    if is_guest(subject):
        raise BadInput(f"{field} can't begin with {GUEST_PREFIX}, which marks the names of guests.", field=field)


async def create_key(
    db: Database,
    tenant: str,
    role: CallerRole,
    subject: str | None = None,
    name: str | None = None,
    id: str | None = None,
) -> tuple[ApiKey, str]:
    """The key's row, and its secret, which cannot be had again."""
    if role == "USER" and subject is None:
        raise BadInput("A user's key needs a subject: the name of the user whose sessions it reaches.", field="subject")
    if role == "STAFF" and subject is None:
        raise BadInput("A staff key needs a subject: the name under which its holder is on record.", field="subject")
    for field, text in {"tenant": tenant, "subject": subject, "name": name}.items():
        if text is not None:
            check_name(text, field)
    refuse_guest_name(subject or "", "subject")
    secret = KEY_PREFIX + secrets.token_hex(32)
    key = ApiKey(
        tenant, id or new_id(), name, role, subject or "", secret[:SHOWN_CHARACTERS], hash_of(secret), database_time()
    )
    key.created_by = current_actor_name()
    async with db.transaction() as tx:
        await claim_id(tx, tenant, id)
        if await tx.fetch("SELECT FROM api_keys WHERE tenant_id = $1 AND id = $2", tenant, key.id):
            raise Conflict("A key has this id. If you never got its secret, revoke it and make another.", field="id")
        tx.put(API_KEYS, key)
    return key, secret


async def list_keys(db: Reader, tenant: str) -> list[ApiKey]:
    return await API_KEYS.read(db, "tenant_id = $1 ORDER BY created_at, id", tenant)


async def revoke_key(db: Database, tenant: str, key_id: str) -> ApiKey:
    async with db.transaction() as tx:
        records = await tx.fetch(
            "UPDATE api_keys SET revoked_at = coalesce(revoked_at, now()) WHERE tenant_id = $1 AND id = $2 "
            f"RETURNING {API_KEYS.columns}",
            tenant,
            key_id,
        )
        if not records:
            raise NotFound("API key", field="id")
        [key] = API_KEYS.load(records)
        await tx.fetch("SELECT pg_notify($1, $2)", REVOKED_CHANNEL, key.id)
    return key


async def delete_keys_of_user(tx: Transaction, tenant: str, subject: str) -> None:
    await tx.fetch(
        """WITH deleted AS (DELETE FROM api_keys WHERE tenant_id = $1 AND subject = $2 AND role = 'USER' RETURNING id)
        SELECT pg_notify($3, id::text) FROM deleted""",
        tenant,
        subject,
        REVOKED_CHANNEL,
    )


async def find_valid_key(db: Reader, secret_hash: str) -> ApiKey | None:
    return await API_KEYS.read_one(db, "hash = $1 AND revoked_at IS NULL", secret_hash)


async def valid_among(db: Reader, tenants_by_key_id: dict[str, str]) -> set[str]:
    """Gives those of the ids whose API key, or guest's token, still holds."""
    records = await db.fetch(
        """WITH asked (id, tenant_id) AS (SELECT * FROM unnest($1::uuid[], $2::text[]))
        SELECT id FROM asked JOIN api_keys USING (tenant_id, id) WHERE revoked_at IS NULL
        UNION ALL SELECT id FROM asked JOIN guests USING (tenant_id, id)
        WHERE claimed_by IS NULL AND expires_at > now()""",
        list(tenants_by_key_id),
        list(tenants_by_key_id.values()),
    )
    return {record["id"] for record in records}
