"""An issuer's public keys, fetched from its JWKS URL and kept up with its rotation."""

import asyncio
import logging
import math
import time
from collections.abc import Callable
from http.client import HTTPException

import jwt

from gql_server.base.errors import Unauthenticated, Unavailable
from gql_server.base.rates import RateLimit

logger = logging.getLogger(__name__)

REFRESH_SECONDS = 300
# Anybody can send a token that names an unknown key, and must not be able to flood the issuer that way.
FETCHES_PER_MINUTE = 6
FETCH_SECONDS = 5
_NO_KEYS = (
    "auth.jwt.jwks_url lists no public key for signatures. It must name a JSON Web Key Set, which a list of X.509 "
    "certificates is not. If the issuer signs with a shared secret, set auth.jwt.secret_env instead."
)


class KeySet:
    def __init__(self, url: str, clock: Callable[[], float] = time.monotonic) -> None:
        # Some CDNs refuse urllib's own User-Agent.
        headers = {"User-Agent": "gql-server"}
        self._client = jwt.PyJWKClient(url, cache_jwk_set=False, headers=headers, timeout=FETCH_SECONDS)
        self._clock = clock
        self._fetches = RateLimit(FETCHES_PER_MINUTE, clock)
        self._keys: list[jwt.PyJWK] = []
        self._fetched_at = -math.inf
        self._reachable = False
        self._fetching: asyncio.Task[None] | None = None

    async def key_for(self, key_id: object) -> jwt.PyJWK:
        key = self._find(key_id)
        if key is None or self._clock() - self._fetched_at > REFRESH_SECONDS:
            if self._fetching is None and not self._fetches.take(None):
                self._fetching = asyncio.create_task(self._fetch())
            # A known key stays in use meanwhile, so that a slow issuer holds nobody up.
            if key is None and self._fetching:
                await asyncio.shield(self._fetching)
                key = self._find(key_id)
        if key:
            return key
        if not self._reachable:
            raise Unavailable("The token's issuer is out of reach, so the token cannot be checked. Try again shortly.")
        if not self._keys:
            raise Unauthenticated(_NO_KEYS)
        raise Unauthenticated("The token is signed with a key that auth.jwt.jwks_url does not list.")

    def close(self) -> None:
        if self._fetching:
            self._fetching.cancel()

    def _find(self, key_id: object) -> jwt.PyJWK | None:
        if key_id is None and len(self._keys) == 1:
            return self._keys[0]
        return next((key for key in self._keys if key.key_id == key_id), None)

    async def _fetch(self) -> None:
        try:
            key_set = await asyncio.to_thread(self._client.get_jwk_set)
        except jwt.PyJWKSetError:
            logger.warning(_NO_KEYS)
            self._reachable = not self._keys  # keys that it listed before stay in use, as in any outage
        except (jwt.PyJWTError, OSError, HTTPException, ValueError) as error:
            logger.warning("Cannot read auth.jwt.jwks_url: %s", error)
            self._reachable = False
        else:
            # A symmetric key that is published is no secret.
            self._keys = [key for key in key_set if key.key_type != "oct" and key.public_key_use in ("sig", None)]
            self._fetched_at = self._clock()
            self._reachable = True
        finally:
            self._fetching = None
