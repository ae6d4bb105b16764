"""Stores, reads and deletes credentials. A secret is read back only for the URL that it was stored for."""

import re

from cachetools import LRUCache

from gql_server.base.config import SECRET_KEY_VARIABLE, Config
from gql_server.base.errors import BadInput, LimitExceeded, NotFound, misconfigured
from gql_server.base.scope import Scope
from gql_server.base.values import new_id
from gql_server.catalog.credentials.keyring import Keyring
from gql_server.catalog.credentials.rows import CREDENTIALS, Credential, Slot, destination_of
from gql_server.storage.db.database import Database, Reader
from gql_server.storage.db.listener import Listener

_KEYS_CHANNEL = "gql_provider_keys"
_LONGEST_SECRET = 16_384
_CACHED_TENANTS = 100_000
_ROTATION_BATCH = 500

_IN_SLOT = "tenant_id = $1 AND owner = $2 AND kind = $3 AND name = $4 AND step = $5"
_WRITE = f"""INSERT INTO credentials (tenant_id, owner, kind, name, step, id, is_grant, destination, key_id, ciphertext,
    expires_at) VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, now() + $11 * interval '1 second')
ON CONFLICT (tenant_id, owner, kind, name, step) DO UPDATE
SET id = $6, is_grant = $7, destination = $8, key_id = $9, ciphertext = $10, expires_at = EXCLUDED.expires_at,
    created_at = now()
WHERE $12 OR credentials.expires_at <= now() RETURNING {CREDENTIALS.columns}"""
_REPLACE = f"""UPDATE credentials SET is_grant = true, destination = $7, key_id = $8, ciphertext = $9,
    expires_at = now() + $10 * interval '1 second' WHERE {_IN_SLOT} AND ciphertext = $6 RETURNING id"""


class Credentials:
    def __init__(self, db: Database, config: Config, listener: Listener, keyring: Keyring) -> None:
        self.config = config
        self.keyring = keyring
        self._db = db
        self._provider_keys = LRUCache[str, dict[str, Credential]](_CACHED_TENANTS)
        self._changes = 0
        listener.on(_KEYS_CHANNEL, self._forget_provider_keys)

    async def set(self, slot: Slot, secret: str) -> Credential:
        """Stores a key or a token, in place of what the slot held."""
        if not (destination := destination_of(self.config, slot)):
            if slot.kind == "PROVIDER":
                raise BadInput(f"{slot.name!r:.200} is no provider that takes a key.", field="provider")
            raise BadInput(f'{slot.name!r:.200} is no tool server with auth = "user".', field="toolServer")
        if len(secret) > _LONGEST_SECRET:
            raise LimitExceeded(f"secret is longer than {_LONGEST_SECRET} characters.", field="secret")
        if not re.fullmatch(r"[!-~]+", secret := secret.strip()):
            raise BadInput('secret must be the key or token alone: ASCII, with no space or "Bearer".', field="secret")
        encrypted = self.keyring.encrypt(secret, slot.context(destination))
        async with self._db.transaction() as tx:
            records = await tx.fetch(_WRITE, *slot, new_id(), False, destination, *encrypted, None, True)
            await _announce(tx, slot)
        self._forget_provider_keys(slot.tenant)
        return CREDENTIALS.load(records)[0]

    async def delete(self, scope: Scope, id: str) -> None:
        sql = f"""DELETE FROM credentials WHERE tenant_id = $1 AND id = $2 AND step = ''
        AND ($3::text IS NULL OR owner = $3) RETURNING {CREDENTIALS.columns}"""
        async with self._db.transaction() as tx:
            if not (deleted := CREDENTIALS.load(await tx.fetch(sql, scope.tenant, id, scope.owner))):
                raise NotFound("credential", field="id")
            await _announce(tx, deleted[0].slot)
        self._forget_provider_keys(scope.tenant)

    async def find(self, slot: Slot) -> Credential | None:
        return await CREDENTIALS.read_one(self._db, f"{_IN_SLOT} AND (expires_at > now()) IS NOT FALSE", *slot)

    def secret_of(self, credential: Credential) -> str | None:
        """Decrypts it. None if it was stored for another URL than the configured one, or with a key that is gone."""
        context = credential.slot.context(destination_of(self.config, credential.slot) or "")
        return self.keyring.decrypt(credential.key_id, credential.ciphertext, context)

    async def swap_grant(self, slot: Slot, old: Credential | None, value: str | None, seconds: int | None) -> bool:
        """Writes or, for None, deletes a record of OAuth's. False if the slot has changed since `old` was read."""
        if value is None:
            sql = f"DELETE FROM credentials WHERE {_IN_SLOT} AND ciphertext = $6 RETURNING id"
            return bool(await self._db.fetch(sql, *slot, old and old.ciphertext))
        destination = destination_of(self.config, slot) or ""
        encrypted = self.keyring.encrypt(value, slot.context(destination))
        if old:
            return bool(await self._db.fetch(_REPLACE, *slot, old.ciphertext, destination, *encrypted, seconds))
        return bool(await self._db.fetch(_WRITE, *slot, new_id(), True, destination, *encrypted, seconds, False))

    async def renew_id(self, slot: Slot) -> Credential | None:
        """Makes it a new credential, after a sign-in that may have been to another account than the last."""
        sql = f"UPDATE credentials SET id = $6, created_at = now() WHERE {_IN_SLOT} RETURNING {CREDENTIALS.columns}"
        return next(iter(CREDENTIALS.load(await self._db.fetch(sql, *slot, new_id()))), None)

    async def slot_of_step(self, tenant: str, owner: str, step: str) -> Slot | None:
        """The credential that this step of one of the owner's sign-ins is for."""
        sql = "SELECT name FROM credentials WHERE tenant_id = $1 AND owner = $2 AND step = $3 AND expires_at > now()"
        name = await self._db.fetchval(sql, tenant, owner, step)
        return Slot(tenant, owner, "TOOL_SERVER", name) if name else None

    async def provider_key(self, tenant: str, provider: str) -> str | None:
        """The tenant's own key, if it has one. A tenant's keys are read once, and again when they change.

        Raises `RunFailure` for a key that can't be used, because the operator's key must not pay in its place.
        """
        if (keys := self._provider_keys.get(tenant)) is None:
            changes = self._changes
            condition = "tenant_id = $1 AND owner = '' AND kind = 'PROVIDER'"
            keys = {key.name: key for key in await CREDENTIALS.read(self._db, condition, tenant)}
            if changes == self._changes:
                self._provider_keys[tenant] = keys
        if not (credential := keys.get(provider)):
            return None
        if secret := self.secret_of(credential):
            return secret
        if credential.destination == destination_of(self.config, credential.slot):
            cause = f"was encrypted with a key that this process's {SECRET_KEY_VARIABLE} lacks"
        else:
            cause = "was stored for another URL than the provider has"
        raise misconfigured(f"The tenant's key for provider '{provider}' {cause}. Set it again, or delete it.")

    def _forget_provider_keys(self, tenant: str | None) -> None:
        self._changes += 1
        if tenant:
            self._provider_keys.pop(tenant, None)
        else:
            self._provider_keys.clear()


async def _announce(tx: Reader, slot: Slot) -> None:
    """Within the transaction, so that no process keeps an old key because this one died after its commit."""
    if slot.kind == "PROVIDER":
        await tx.fetch("SELECT pg_notify($1, $2)", _KEYS_CHANNEL, slot.tenant)


async def list_credentials(db: Reader, scope: Scope, owner: str | None) -> list[Credential]:
    """One owner's tokens. Without an owner, a user gets their own, and an admin the tenant's keys."""
    whose = (scope.owner or "") if owner is None else owner
    if scope.owner not in (None, whose):
        return []
    condition = """tenant_id = $1 AND owner = $2 AND step = ''
    ORDER BY kind, name"""
    return await CREDENTIALS.read(db, condition, scope.tenant, whose)


async def delete_credentials_of(db: Reader, tenant: str, owner: str) -> None:
    await db.fetch(
        "DELETE FROM credentials WHERE tenant_id = $1 AND owner = $2 AND kind = 'TOOL_SERVER'", tenant, owner
    )


async def purge_sign_ins(db: Reader) -> None:
    await db.fetch("DELETE FROM credentials WHERE expires_at <= now()")


async def reencrypt_all(db: Database, keyring: Keyring) -> tuple[int, int]:
    """Encrypts every secret with the first key. Returns how many it changed, and how many no key decrypts."""
    condition = f"key_id <> $1 AND ($2::uuid IS NULL OR id > $2) ORDER BY id LIMIT {_ROTATION_BATCH} FOR UPDATE"
    changed, unreadable, after = 0, 0, None
    while True:
        async with db.transaction() as tx:
            if not (batch := await CREDENTIALS.read(tx, condition, keyring.current_key_id, after)):
                await tx.fetch("SELECT pg_notify($1, '')", _KEYS_CHANNEL)
                return changed, unreadable
            for row in batch:
                context = row.slot.context(row.destination)
                if (secret := keyring.decrypt(row.key_id, row.ciphertext, context)) is None:
                    unreadable += 1
                    continue
                update = "UPDATE credentials SET key_id = $2, ciphertext = $3 WHERE id = $1"
                await tx.fetch(update, row.id, *keyring.encrypt(secret, context))
                changed += 1
        after = batch[-1].id
