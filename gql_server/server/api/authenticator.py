"""From a credential to a caller, with no query and no signature check for one seen lately."""

import logging
import time
from collections.abc import Awaitable, Callable

from cachetools import FIFOCache

from gql_server.base.errors import StartupError, Unauthenticated, Unavailable
from gql_server.base.sandboxes import is_sandbox
from gql_server.base.scope import DEFAULT_TENANT, Scope
from gql_server.catalog.audit.changes import unaudited
from gql_server.catalog.auth.caller import Caller
from gql_server.catalog.auth.guests import GUEST_IS_GONE, GUEST_TOKEN_PREFIX, agents_for_guests, find_valid_guest
from gql_server.catalog.auth.keys import KEY_PREFIX, REVOKED_CHANNEL, find_valid_key, hash_of
from gql_server.catalog.auth.tokens import TokenVerifier
from gql_server.catalog.manifest.tenants import provision_tenant
from gql_server.catalog.usage.budgets import set_guest_budget
from gql_server.conversations.backend import Backend
from gql_server.server.api.auth_headers import ON_BEHALF_OF, VIEW_AS, AuthHeaders, named_owner
from gql_server.storage.db.away import TenantAway, away_tenants, is_key_of_moved_tenant
from gql_server.storage.db.shares import borrower

log = logging.getLogger(__name__)

CACHED_CALLERS = 20_000
# Bounds how long a token outlives its signing key, and a key its row being changed by hand.
CACHE_SECONDS = 60


class Authenticator:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        auth = backend.config.auth
        self._tokens = TokenVerifier(auth.jwt) if auth.jwt else None
        self.is_open = backend.settings.is_open
        self._local_admin = Caller(Scope.admin(DEFAULT_TENANT))
        # By the credential's hash: the caller, and until when that holds.
        self._cache = FIFOCache[str, tuple[Caller, float]](CACHED_CALLERS)
        self._known_tenants: set[str] = set()
        self._is_ready_for_guests = False
        self._revocations = 0
        backend.listener.on(REVOKED_CHANNEL, self._forget)

    async def start(self) -> None:
        """Makes no tenant for the guests before one of them comes, because `tenants move` may be about to bring it."""
        if guests := self._backend.config.auth.guests:
            if guests.tenant in await away_tenants(self._backend.db):
                return
            if await self._backend.db.fetch("SELECT FROM tenants WHERE id = $1", guests.tenant):
                await self.prepare_for_guests()
            handles = {agent.handle.lower() for agent in await agents_for_guests(self._backend.db, guests)}
            for handle in sorted(set(guests.agents) - handles):
                log.warning("auth.guests.agents: the tenant %r has no public agent %r yet.", guests.tenant, handle)

    async def prepare_for_guests(self) -> None:
        """Makes their tenant and stores their budget, before any of them is let in."""
        if (guests := self._backend.config.auth.guests) and not self._is_ready_for_guests:
            await self._meet(guests.tenant)
            with unaudited():
                await set_guest_budget(self._backend.db, guests)
            self._is_ready_for_guests = True

    async def authenticate(self, headers: AuthHeaders) -> Caller:
        """Whom the request runs as. Raises Unauthenticated, Unavailable, or an error about the owner named.

        From here on, the running task borrows database connections within the caller's share.
        """
        caller = await self._caller_of(headers.authorization)
        if headers.on_behalf_of:
            caller = caller.on_behalf_of(named_owner(ON_BEHALF_OF, headers.on_behalf_of))
        if headers.view_as:
            caller = caller.viewing_as(named_owner(VIEW_AS, headers.view_as))
        borrower.set(caller.viewer or caller.scope)
        return caller

    async def _caller_of(self, authorization: str | None) -> Caller:
        if not authorization:
            if self.is_open:
                return self._local_admin
            raise Unauthenticated("Send an API key or a token, as `Authorization: Bearer ...`.")
        scheme, _, credential = authorization.strip().partition(" ")
        credential = credential.strip()
        if scheme.lower() != "bearer" or not credential or not credential.isascii():
            raise Unauthenticated("Authorization must be the word Bearer, a space, and an API key or a token.")

        digest = hash_of(credential)
        if cached := self._cache.get(digest):
            caller, until = cached
            # Without the listener, a revocation would go unheard.
            if time.time() < until and (caller.key_id is None or self._backend.listener.healthy):
                return caller

        if credential.startswith(KEY_PREFIX):
            caller = await self._unrevoked(self._key_holder, digest)
        elif credential.startswith(GUEST_TOKEN_PREFIX):
            caller = await self._unrevoked(self._guest, digest)
        else:
            caller = await self._bearer(credential)
        until = time.time() + CACHE_SECONDS
        self._cache[digest] = caller, min(until, caller.expires_at or until)
        return caller

    def close(self) -> None:
        if self._tokens:
            self._tokens.close()

    async def _unrevoked(self, read: Callable[[str], Awaitable[Caller]], digest: str) -> Caller:
        while True:
            revocations = self._revocations
            caller = await read(digest)
            # A revocation heard meanwhile may be newer than the row.
            if revocations == self._revocations:
                return caller

    async def _key_holder(self, digest: str) -> Caller:
        key = await find_valid_key(self._backend.db, digest)
        if key is None:
            if await is_key_of_moved_tenant(self._backend.db, digest):
                raise TenantAway
            raise Unauthenticated("The API key is unknown, or was revoked.")
        await self._meet(key.tenant_id)
        return Caller(key.scope, key_created_by=key.created_by)

    async def _guest(self, digest: str) -> Caller:
        auth = self._backend.config.auth
        if not auth.guests or not (guest := await find_valid_guest(self._backend.db, auth.guests.tenant, digest)):
            if await is_key_of_moved_tenant(self._backend.db, digest):
                raise TenantAway
            raise Unauthenticated(GUEST_IS_GONE)
        await self.prepare_for_guests()
        name = guest.owner
        scope = Scope(guest.tenant_id, name, key_id=guest.id, author=name, only_agents=auth.agents_open_to(name))
        return Caller(scope, expires_at=guest.expires_at.timestamp())

    async def _bearer(self, token: str) -> Caller:
        if self._tokens is None:
            raise Unauthenticated(f"An API key starts with {KEY_PREFIX}. To accept JWTs, configure auth.jwt.")
        scope, expires_at = await self._tokens.verify(token)
        await self._meet(scope.tenant)
        return Caller(scope, expires_at=expires_at)

    async def _meet(self, tenant: str) -> None:
        if tenant not in self._known_tenants:
            if is_sandbox(tenant):
                raise Unauthenticated("A tenant's name can't hold the character U+001F.")
            backend = self._backend
            try:
                await provision_tenant(backend.db, backend.config, tenant, backend.settings.model)
            except StartupError as error:  # the manifest was edited after the start
                log.error("Cannot set up the tenant %r: %s", tenant, error)
                raise Unavailable("The tenant could not be set up. The server's log says why.") from None
            self._known_tenants.add(tenant)

    def _forget(self, key_id: str | None) -> None:
        """Drops that key, or every key after a gap in listening."""
        self._revocations += 1
        for digest, (caller, _) in list(self._cache.items()):
            if caller.key_id and key_id in (None, caller.key_id):
                del self._cache[digest]
