"""What a request says of who makes it, and for whom."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple, Self

from gql_server.base.errors import BadInput
from gql_server.base.values import UNSTORABLE
from gql_server.conversations.sessions.inputs import check_label

_ON_BEHALF_OF = "X-On-Behalf-Of"


class AuthHeaders(NamedTuple):
    authorization: str | None
    # Every value of X-On-Behalf-Of, unchecked.
    on_behalf_of: tuple[object, ...] = ()

    @classmethod
    def of_request(cls, headers: Iterable[tuple[bytes, bytes]]) -> Self:
        authorization, owners = None, []
        for name, value in headers:
            match name.lower():
                case b"authorization":
                    authorization = value.decode("latin-1")
                case b"x-on-behalf-of":
                    # No escapes are read: with them, a user could choose a name that spells another's.
                    owners.append(value.decode(errors="surrogateescape"))
        return cls(authorization, tuple(owners))

    def with_init_payload(self, payload: Mapping[str, object]) -> "AuthHeaders":
        """A socket's `connection_init` may replace the handshake's credential, but not the owner that it named."""
        given = (str(value) for key, value in payload.items() if key.lower() == "authorization" and value)
        owners = (value for key, value in payload.items() if key.lower() == _ON_BEHALF_OF.lower())
        return AuthHeaders(next(given, self.authorization), (*self.on_behalf_of, *owners))

    def named_owner(self) -> str | None:
        """An empty value is refused, so that a relay which has lost its user's name does not run as an admin."""
        if not self.on_behalf_of:
            return None
        owner, *others = self.on_behalf_of
        if any(other != owner for other in others):
            raise BadInput(f"{_ON_BEHALF_OF} was sent with different values. Send it once.")
        if not isinstance(owner, str) or not owner.strip() or UNSTORABLE.search(owner):
            raise BadInput(f"{_ON_BEHALF_OF} must be an owner's name, as text in UTF-8.")
        check_label(owner, _ON_BEHALF_OF)
        return owner
