"""MCP's OAuth flow, by the SDK's `OAuthApp` on the store of credentials. The SDK takes a second to import.

The SDK does discovery, registration, PKCE and refreshing. Its lock on a refresh is a record in the store, so it holds
across processes.
"""

import hashlib
import os
from collections.abc import Awaitable, Callable
from urllib.parse import parse_qs

import httpx2
from mcp.client.oauth import (
    AuthorizationFailedError,
    BearerAuth,
    Challenge,
    OAuthApp,
    OAuthError,
    OAuthUnavailableError,
    RegisteredClient,
    ServerSettings,
    StoreKey,
    UserAuth,
)

from gql_server.base.errors import BadInput, Conflict, Unavailable
from gql_server.base.scope import Scope
from gql_server.catalog.credentials.rows import Credential, Slot, destination_of
from gql_server.catalog.credentials.store import Credentials

# How long the SDK accepts the answer to a link.
LINK_SECONDS = 1_800
# The SDK ties a flow to a browser's session. Here it is tied to its owner, who finishes it with their credential.
_SESSION = "owner"
# What a link's record holds once nothing is left to do for it.
_FINISHED = "finished"


class _Store:
    """The SDK's `OAuthStore`, for one owner at one tool server. No key of it reaches another's record."""

    def __init__(self, credentials: Credentials, slot: Slot) -> None:
        self._credentials = credentials
        self._slot = slot

    async def get(self, key: StoreKey, /) -> str | None:
        return self._value(await self._credentials.find(self._slot_for(key)))

    async def compare_and_set(self, key: StoreKey, expected: str | None, value: str | None, ttl: int | None, /) -> bool:
        old = await self._credentials.find(slot := self._slot_for(key))
        return self._value(old) == expected and await self._credentials.swap_grant(slot, old, value, ttl)

    def _slot_for(self, key: StoreKey) -> Slot:
        return self._slot if key.kind == "tokens" else self._slot._replace(step=str(key))

    def _value(self, row: Credential | None) -> str | None:
        return self._credentials.secret_of(row) if row and row.is_grant else None


def _user_auth(credentials: Credentials, slot: Slot) -> UserAuth:
    section = credentials.config.tool_servers[slot.name]
    assert section.url
    settings = ServerSettings()
    if oauth := section.oauth:
        client = None
        if oauth.client_id and oauth.issuer:
            secret = os.environ.get(oauth.client_secret_env or "")
            client = RegisteredClient(issuer=oauth.issuer, client_id=oauth.client_id, client_secret=secret)
        settings = ServerSettings(
            redirect_uri=oauth.redirect_url,
            # The configuration gives each tool server a path of its own, which tells whose answer a callback is.
            allow_fixed_redirect_uri=True,
            issuer=oauth.issuer,
            scopes=oauth.scopes,
            client=client,
        )
    name = oauth.client_name if oauth else ""
    app = OAuthApp(name, store=_Store(credentials, slot), server_settings={section.url: settings})
    # A digest, because the SDK logs this id.
    return app.auth(section.url, user_id=hashlib.sha256(slot.context("")).hexdigest())


def auth_for(credentials: Credentials, credential: Credential) -> httpx2.Auth | None:
    """What signs requests to the credential's tool server. None if the credential can't be used."""
    if not (secret := credentials.secret_of(credential)):
        return None
    if credential.is_grant:
        return _user_auth(credentials, credential.slot)
    return BearerAuth(secret, allow_insecure_http=True)  # the URL is the operator's choice, as with api_key_env


async def start_sign_in(credentials: Credentials, slot: Slot, challenge: Challenge | None) -> str:
    """The link at which the owner signs in. Raises `OAuthError`."""
    request = await _user_auth(credentials, slot).start_authorization(challenge, session_id=_SESSION)
    await credentials.swap_grant(slot._replace(step=_link_step(request.state)), None, "", LINK_SECONDS)
    return request.url


async def finish_sign_in(
    credentials: Credentials, scope: Scope, callback_url: str, end_waits: Callable[[Slot, bool], Awaitable[None]]
) -> Credential:
    """Exchanges the code in the URL for a grant, if the caller is the one whom the link was made for.

    `end_waits` is told whether the spent link gave a grant. If a fault comes before that, a repeat does the rest.
    """
    state = parse_qs(callback_url.partition("?")[2].partition("#")[0]).get("state", [""])[0]
    slot = await credentials.slot_of_step(scope.tenant, scope.subject, _link_step(state))
    if not (slot and destination_of(credentials.config, slot)):
        raise BadInput(
            f"callbackUrl answers no link that was made for you in the last {LINK_SECONDS // 60} minutes. "
            "Send the whole URL that the browser was sent back to, as the user who was asked to sign in.",
            field="callbackUrl",
        )
    try:
        await _user_auth(credentials, slot).finish_authorization(callback_url, session_id=_SESSION)
    except OAuthUnavailableError as error:
        raise Unavailable(f"The sign-in could not be finished. {error}.") from None
    except OAuthError as error:
        is_denied = isinstance(error, AuthorizationFailedError) and error.reason == "access_denied"
        await end_waits(slot, False)
        cause = "Access was denied" if is_denied else error
        raise Conflict(f"The sign-in failed. {cause}.", field="callbackUrl") from None
    link = await credentials.find(slot._replace(step=_link_step(state)))
    if not link or credentials.secret_of(link) == _FINISHED or not (credential := await credentials.renew_id(slot)):
        raise Conflict("This link has been used.", field="callbackUrl")
    await end_waits(slot, True)
    await credentials.swap_grant(link.slot, link, _FINISHED, LINK_SECONDS)
    return credential


def _link_step(state: str) -> str:
    return f"link/{hashlib.sha256(state.encode()).hexdigest()}"
