"""JSON Web Tokens from the operator's identity provider."""

import os
import time
from typing import Any

import jwt

from gql_server.base.config import Jwt
from gql_server.base.errors import BadInput, StartupError, Unauthenticated
from gql_server.base.scope import DEFAULT_TENANT, Scope
from gql_server.base.values import UNSTORABLE, storable_json
from gql_server.catalog.auth.jwks import KeySet
from gql_server.catalog.auth.keys import check_name, refuse_guest_name

SECRET_BYTES = 32
# For `nbf` and `iat` only: a token is used the moment it is made, and the issuer's clock may be ahead.
CLOCK_SKEW_SECONDS = 60
LAST_DATE = 253_402_300_799
EXPIRED = "The token has expired. Get a new one."


def find_claim(claims: dict[str, Any], path: str) -> Any:
    """Follows a dotted path, in which a name may hold dots itself, as a URL does."""
    if path in claims:
        return claims[path]
    for name, value in claims.items():
        if isinstance(value, dict) and path.startswith(f"{name}."):
            found = find_claim(value, path[len(name) + 1 :])
            if found is not None:
                return found
    return None


def _holds(claim: Any, value: str) -> bool:
    return value in claim if isinstance(claim, list) else bool(claim == value)


def _is_anonymous(claims: dict[str, Any]) -> bool:
    """As Supabase and Firebase mark their guests."""
    return claims.get("is_anonymous") is True or find_claim(claims, "firebase.sign_in_provider") == "anonymous"


def _name_in(claims: dict[str, Any], path: str) -> str:
    match find_claim(claims, path):
        case (str() | int() as name) | [str() | int() as name] if not isinstance(name, bool):
            try:
                check_name(str(name), f"The token's claim {path}")
                refuse_guest_name(str(name), f"The token's claim {path}")
            except BadInput as error:
                raise Unauthenticated(error.message) from None
            return str(name)
    raise Unauthenticated(f"The token needs one string or integer in its claim {path}.")


def _groups_in(claims: dict[str, Any], path: str) -> tuple[str, ...]:
    claim = find_claim(claims, path)
    names = claim if isinstance(claim, list) else [] if claim is None else [claim]
    if not all(type(name) in (str, int) and not UNSTORABLE.search(str(name)) for name in names):
        raise Unauthenticated(f"The token's claim {path} must hold a group's name, or a list of them.")
    return tuple(map(str, names))


class TokenVerifier:
    def __init__(self, config: Jwt) -> None:
        self._config = config
        self._key_set = KeySet(str(config.jwks_url)) if config.jwks_url else None
        self._secret = os.environ.get(config.secret_env, "") if config.secret_env else ""
        if config.secret_env and len(self._secret.encode()) < SECRET_BYTES:
            raise StartupError(
                f"auth.jwt.secret_env: set the variable {config.secret_env} to a secret of at least "
                f"{SECRET_BYTES} bytes."
            )

    async def verify(self, token: str) -> tuple[Scope, float]:
        """The token's scope, and when it expires."""
        config = self._config
        try:
            claims = await self._decode(token)
        except jwt.ExpiredSignatureError:
            raise Unauthenticated(EXPIRED) from None
        except jwt.InvalidIssuerError:
            raise Unauthenticated("The token's issuer is not auth.jwt.issuer.") from None
        except jwt.MissingRequiredClaimError as error:
            raise Unauthenticated(f"The token lacks the claim {error.claim}.") from None
        except jwt.ImmatureSignatureError:
            raise Unauthenticated("The token is not valid yet. Check the clocks.") from None
        except (jwt.InvalidSignatureError, jwt.InvalidAlgorithmError):
            raise Unauthenticated("The token's signature does not match the configured key.") from None
        except (jwt.PyJWTError, ValueError, TypeError, OverflowError):
            raise Unauthenticated("The credential is neither an API key nor a well-formed JWT.") from None

        expires_at = float(min(int(claims["exp"]), LAST_DATE))
        if expires_at <= time.time():
            raise Unauthenticated(EXPIRED)
        if not _holds(find_claim(claims, config.audience_claim), config.audience):
            raise Unauthenticated(f"The token's claim {config.audience_claim} does not hold auth.jwt.audience.")
        if claims.get("sts") == "pending":  # Clerk's, while a sign-in has steps left
            raise Unauthenticated("The token's session is pending (sts). Finish signing in, and get a new token.")
        if not config.allow_anonymous and _is_anonymous(claims):
            raise Unauthenticated("The token is a guest's, and auth.jwt.allow_anonymous is false. Sign in.")
        tenant = _name_in(claims, config.tenant_claim) if config.tenant_claim else DEFAULT_TENANT
        role = find_claim(claims, config.role_claim) if config.role_claim else None
        is_admin = role is True or _holds(role, config.admin_role)
        is_staff = not is_admin and config.staff_role is not None and _holds(role, config.staff_role)
        listed = {path: value for path in config.tool_claims if (value := find_claim(claims, path)) is not None}
        subject = _name_in(claims, config.subject_claim)
        groups = _groups_in(claims, config.groups_claim) if config.groups_claim else ()
        return Scope(
            tenant, subject, is_admin, storable_json(listed), groups=groups, is_staff=is_staff, author=subject
        ), expires_at

    def close(self) -> None:
        if self._key_set:
            self._key_set.close()

    async def _decode(self, token: str) -> dict[str, Any]:
        # The key decides the algorithm; the token never does.
        key: jwt.PyJWK | str = self._secret
        if self._key_set:
            key = await self._key_set.key_for(jwt.get_unverified_header(token).get("kid"))
        return jwt.decode(
            token,
            key,
            algorithms=["HS256" if isinstance(key, str) else key.algorithm_name],
            issuer=self._config.issuer,
            leeway=CLOCK_SKEW_SECONDS,
            options={"require": ["exp"], "verify_aud": False, "verify_sub": False},
        )
